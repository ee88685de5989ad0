"""The Ray Serve applications: the translation API and the ranking page."""
