"""`rlmt check`: a tiny model goes through every role, and each result is compared with the CPU's."""
