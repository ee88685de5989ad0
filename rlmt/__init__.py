"""Make translation models better from feedback."""

__version__ = "0.1.0"
