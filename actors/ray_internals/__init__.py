"""Every use of Ray's private APIs."""
