"""Corpus metrics and reports."""
