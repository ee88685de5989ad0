"""Splits whole texts into the single sentences that a model can translate, and joins them again."""
