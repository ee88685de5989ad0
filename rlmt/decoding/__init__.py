"""Sampling and beam search over prefix trees."""
