"""From text to text: segment, protect, decode, check and restore."""
