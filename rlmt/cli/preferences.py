"""`rlmt preferences` imports, exports and summarises a run's preferences, and reviews its corrections."""

import argparse
import json
import shlex
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair, language_pair
from rlmt.preferences import FILE_NAME, Item, Origin, PostEdit, PreferenceDatabase, Ranking
from rlmt.preferences.exchange import Record, open_preferences, pair_lines, scored_lines, store
from rlmt.preferences.queue import Queue
from rlmt.preferences.records import Kind

_ID = "the ID of a correction, as `list` prints it"
_OPERANDS = {"import": "a FILE", "accept": _ID, "remove": _ID}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("summary", "import", "export", "list", "accept", "remove"))
    parser.add_argument("folder", metavar="RUN", type=Path, help="a run folder, or a preference database")
    parser.add_argument(
        "operands", metavar="FILE|ID", nargs="*", help="import: files, or earlier runs; else ids from `list`"
    )
    parser.add_argument(
        "--by",
        choices=("person", "llm", "metric"),
        help="import: who ranked, where a line does not say",
    )
    parser.add_argument("--name", help="import: the name of that person or judge (default: the file's)")
    parser.add_argument("--pairs", action="store_true", help="export: as prompt, chosen and rejected")
    parser.add_argument("-s", "--source", help="import: the source language, if RUN is no run yet")
    parser.add_argument("-t", "--target", help="import: the target language, likewise")


def run(arguments: argparse.Namespace) -> None:
    action, folder = arguments.action, arguments.folder
    if action in _OPERANDS and not arguments.operands:
        raise UserError(f"`{action}` needs {_OPERANDS[action]}")
    if action not in _OPERANDS and arguments.operands:
        raise UserError(f"`{action}` takes nothing after RUN: it prints to standard output")
    if action == "import":
        _import(arguments)
    elif action not in _OPERANDS and not _has_database(folder) and (languages := _languages_of_run(folder)):
        _print([f"languages: {languages}", "no preferences yet"] if action == "summary" else [])
    elif action == "summary":
        _print(_summary(PreferenceDatabase(folder)))
    elif action == "export":
        _export(PreferenceDatabase(folder), arguments.pairs)
    elif action == "list":
        _print(map(_listed, PreferenceDatabase(folder).post_edits()))
    else:
        _review(PreferenceDatabase(folder), arguments.operands, accepts=action == "accept")


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        sys.stdout.buffer.write(line.encode() + b"\n")


def _has_database(folder: Path) -> bool:
    return folder.is_file() or (folder / FILE_NAME).exists()


def _languages_of_run(folder: Path) -> LanguagePair | None:
    from rlmt.run.config_file import load_config

    return load_config(folder / "config.yaml").languages if (folder / "config.yaml").is_file() else None


def _import(arguments: argparse.Namespace) -> None:
    folder, paths = arguments.folder, [*map(Path, arguments.operands)]
    if bool(arguments.source) != bool(arguments.target):
        raise UserError("give both -s and -t, or neither")
    given = language_pair(arguments.source, arguments.target) if arguments.source else None
    database = PreferenceDatabase(folder, given) if _has_database(folder) else None
    if not (languages := database.languages if database else given or _languages_of_run(folder)):
        raise UserError(
            f"{folder} is no run, and has no preference database yet: give its languages, as in `-s en -t de`"
        )
    # Every file is read before any is stored, so that a bad line leaves the database as it was.
    kind: Kind = arguments.by or ("person" if arguments.name else "unknown")
    opened = [open_preferences(path, kind, languages) for path in paths]
    database = database or PreferenceDatabase.in_folder(folder, languages)
    names = Counter(path.name for path in paths)
    for path, records in zip(paths, opened, strict=True):
        if isinstance(records, list):
            name = arguments.name or (str(path) if names[path.name] > 1 else path.name)
            records = [_renamed(record, Origin(kind, path.name), name) for record in records]
        before = set(database.rankings())
        print(f"{path}: {store(database, records, restore=True):,} new preferences", file=sys.stderr)
        after = database.rankings()
        for name, count in Counter(ranking.origin.name for ranking in before.difference(after)).items():
            hint = ". If this is another person's file, import both again, each with --name" * (name == path.name)
            print(f"{path}: replaced {count:,} earlier answers by {name}{hint}", file=sys.stderr)
        Queue(database).offer(ranking.item for ranking in after if ranking not in before)
    if any(isinstance(record, Item) for records in opened if isinstance(records, list) for record in records):
        print(f"To have people rank them: rlmt label {shlex.quote(str(folder))}", file=sys.stderr)


def _renamed(record: Record, default: Origin, name: str) -> Record:
    if isinstance(record, Item) or record.origin != default:
        return record
    return replace(record, origin=Origin(default.kind, name))


def _export(database: PreferenceDatabase, as_pairs: bool) -> None:
    _print((pair_lines if as_pairs else scored_lines)(database))
    if database.rankings("comparison"):
        print("left out: comparisons of models, which `rlmt compare ... --answers` prints", file=sys.stderr)


def _listed(edit: PostEdit) -> str:
    """Returns a tab-separated line. Texts are quoted, so that a visitor's cannot pose as a line or steer a terminal."""
    texts = (json.dumps(text, ensure_ascii=False) for text in (edit.origin.name, edit.source, edit.machine, edit.text))
    return "\t".join([edit.id, *texts])


def _review(database: PreferenceDatabase, ids: list[str], accepts: bool) -> None:
    """Removes corrections. Accepting puts them back as the owner's own."""
    stored = {edit.id: edit for edit in database.post_edits()}
    if unknown := [key for key in ids if key not in stored]:
        raise UserError(f"{database.path} has no correction {unknown[0]}, so nothing was changed: see `list`")
    edits = [stored[key] for key in dict.fromkeys(ids)]
    accepted = [replace(edit, origin=Origin("person", "accepted")) for edit in edits if accepts]
    database.add_post_edits(accepted, restore=True, replacing=edits)
    _print(f"{'accepted' if accepts else 'removed'} {_listed(edit)}" for edit in accepted or edits)


def _summary(database: PreferenceDatabase) -> list[str]:
    edits = database.post_edits()
    records: dict[str, Iterable[Ranking | PostEdit]] = {
        "rankings": database.rankings(),
        "answers on models": database.rankings("comparison"),
        "post-edits": [edit for edit in edits if not edit.is_unchanged],
        "translations left unchanged": [edit for edit in edits if edit.is_unchanged],
    }
    lines = [
        f"{noun} by {origin.kind} {origin.name}: {count:,}"
        for noun, found in records.items()
        for origin, count in Counter(record.origin for record in found).most_common()
    ]
    return [
        f"languages: {database.languages}",
        *(lines or ["no preferences yet"]),
        *filter(None, [str(Queue(database).stats())]),
    ]
