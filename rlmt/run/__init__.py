"""A run: its config, its inputs, its folder, its stages in order, and its report."""
