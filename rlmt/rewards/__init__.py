"""Rewards score candidate translations, given as text."""
