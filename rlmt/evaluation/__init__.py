"""Scores models on corpora, compares them, and reports the results."""
