"""The commands: the one place that wires rlmt, actors and serve together."""
