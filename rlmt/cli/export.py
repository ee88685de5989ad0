"""`rlmt export` converts a model for CTranslate2."""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path

from rlmt.cli.translate import add_language_options
from rlmt.common.errors import UserError
from rlmt.models.card import open_model


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a hub name, a model folder or a run folder")
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new or empty folder")
    parser.add_argument("--format", choices=["ctranslate2"], default="ctranslate2")
    add_language_options(parser)


def run(arguments: argparse.Namespace) -> None:
    folder = arguments.folder.resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{arguments.folder} already exists: export to a new or empty folder")
    if find_spec("ctranslate2") is None:
        raise UserError("exporting needs CTranslate2: pip install ctranslate2")
    card = open_model(arguments.model, arguments.source, arguments.target)

    from rlmt.translation.export import export_ctranslate2

    export_ctranslate2(card, folder)
    print(f"wrote {folder}; its framing.json has the prompt and tags to put around a sentence", file=sys.stderr)
