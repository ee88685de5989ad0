"""Stores a model's translations, since rankings are of these very texts and other hardware may change a word."""

import hashlib
from collections.abc import Callable, Collection
from pathlib import Path

from rlmt.common.progress import Progress
from rlmt.preferences.database import PreferenceDatabase
from rlmt.preferences.records import digest

Generate = Callable[[list[str]], list[list[str]]]
# A larger batch decodes faster, and more of it is lost to an interruption.
_AT_ONCE = 256


def model_version(folder: Path) -> str:
    """Hashes a model's files, so that the version survives a move, and not a retraining."""
    hashes = []
    for path in sorted(filter(Path.is_file, folder.iterdir())):
        with path.open("rb") as file:
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest(hashes)


def stored_drafts(
    database: PreferenceDatabase, version: object, sources: Collection[str], generate: Generate, progress: Progress
) -> list[list[str]]:
    """Returns each source's drafts, and generates those not yet stored. `version` is all that decides what they are."""
    keys = {source: digest(version, source) for source in sources}
    drafts = database.read_cache("drafts")
    missing = [source for source, key in keys.items() if key not in drafts]
    for start in range(0, len(missing), _AT_ONCE):
        progress.update("translate", start, len(missing))
        batch = missing[start : start + _AT_ONCE]
        new = {keys[source]: texts for source, texts in zip(batch, generate(batch), strict=True)}
        database.write_cache("drafts", new)
        drafts |= new
    if missing:
        progress.update("translate", len(missing), len(missing))
    return [drafts[key] for key in keys.values()]
