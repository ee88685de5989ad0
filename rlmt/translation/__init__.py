"""Translates whole texts: segment, protect, decode, check and restore."""
