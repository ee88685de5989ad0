"""The typed schema of a run's settings, and its loader."""
