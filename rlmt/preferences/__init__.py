"""Collects and stores people's and models' rankings of translations."""

from rlmt.preferences.database import FILE_NAME, PreferenceDatabase
from rlmt.preferences.records import Candidate, Item, Origin, PostEdit, Ranking

__all__ = ["FILE_NAME", "Candidate", "Item", "Origin", "PostEdit", "PreferenceDatabase", "Ranking"]
