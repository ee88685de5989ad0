"""Corpora and their batches."""
