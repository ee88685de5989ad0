"""`rlmt preferences` imports, exports or summarises a run's rankings."""

import argparse
import sys
from collections import Counter
from pathlib import Path

from rlmt.common.errors import UserError
from rlmt.common.languages import language_pair
from rlmt.preferences import FILE_NAME, PreferenceDatabase
from rlmt.preferences.exchange import open_preferences, pair_lines, scored_lines, store
from rlmt.preferences.queue import Queue


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("summary", "import", "export"))
    parser.add_argument("folder", metavar="RUN", type=Path, help="a run folder, or a preference database")
    parser.add_argument("files", metavar="FILE", type=Path, nargs="*", help="import: JSON Lines, or an earlier run")
    parser.add_argument(
        "--by",
        choices=("person", "llm", "metric"),
        default="unknown",
        help="import: who ranked, where a line does not say",
    )
    parser.add_argument("--pairs", action="store_true", help="export: as prompt, chosen and rejected")
    parser.add_argument("-s", "--source", help="import: the source language, if RUN has no database yet")
    parser.add_argument("-t", "--target", help="import: the target language, likewise")


def run(arguments: argparse.Namespace) -> None:
    if (arguments.action == "import") != bool(arguments.files):
        raise UserError("`import` needs a FILE, and the other actions take none: they print to standard output")
    if arguments.action == "import":
        _import(arguments)
    elif arguments.action == "summary":
        _summarise(PreferenceDatabase(arguments.folder))
    else:
        for line in (pair_lines if arguments.pairs else scored_lines)(PreferenceDatabase(arguments.folder)):
            sys.stdout.buffer.write(line.encode() + b"\n")


def _import(arguments: argparse.Namespace) -> None:
    # Every file is read before any is stored, so that a bad line leaves the database as it was.
    opened = [open_preferences(path, arguments.by) for path in arguments.files]
    languages = language_pair(arguments.source, arguments.target) if arguments.source and arguments.target else None
    folder: Path = arguments.folder
    if folder.is_file() or (folder / FILE_NAME).exists():
        database = PreferenceDatabase(folder, languages)
    elif languages:
        database = PreferenceDatabase.in_folder(folder, languages)
    else:
        raise UserError(f"{folder} has no preference database yet: give its languages, as in `-s en -t de`")
    for path, records in zip(arguments.files, opened, strict=True):
        print(f"{path}: {store(database, records):,} new preferences", file=sys.stderr)


def _summarise(database: PreferenceDatabase) -> None:
    print(f"languages: {database.languages}")
    for noun, records in (("rankings", database.rankings()), ("post-edits", database.post_edits())):
        for origin, count in Counter(record.origin for record in records).most_common():
            print(f"{noun} by {origin.kind} {origin.name}: {count:,}")
    print(Queue(database).stats())
