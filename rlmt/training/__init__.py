"""What all stages share: the loop, rollouts, the selector, checkpoints, metrics and examples."""
