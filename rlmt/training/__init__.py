"""What the stages share: the loop, the selector, checkpoints, metrics and rollouts."""
