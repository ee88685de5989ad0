"""The HTTP interface, in the wire formats of LibreTranslate, DeepL and Apertium."""
