"""Where rlmt runs: Ray actors, Ray Train and DeepSpeed."""
