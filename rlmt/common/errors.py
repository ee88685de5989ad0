"""Errors that are the user's to fix."""


class UserError(Exception):
    """Shown as one message without a traceback, so it names the file, line or key, and the remedy."""
