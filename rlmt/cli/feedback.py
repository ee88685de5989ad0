"""`rlmt feedback` stores translators' corrections in a run's preference database."""

import argparse
import shlex
import sys
from pathlib import Path

from rlmt.common.errors import UserError
from rlmt.data.reader import read_corpus
from rlmt.preferences import Origin, PostEdit, PreferenceDatabase
from rlmt.run.folder import RunFolder
from rlmt.translation.service import ServedModel

# A larger part translates faster, and more of it is lost to an interruption.
_STORED_AT_ONCE = 2000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", type=Path, help="the run whose translations were corrected")
    parser.add_argument("corpus", metavar="CORPUS", help="sources with corrected translations: TMX, XLIFF, PO, ...")


def run(arguments: argparse.Namespace) -> None:
    model = ServedModel(model=str(arguments.folder)).open() if (arguments.folder / "config.yaml").is_file() else None
    if model is None or model.feedback is None:
        raise UserError(f"{arguments.folder} is not the output folder of a finished `rlmt train` on a mounted disk")
    corpus = read_corpus(arguments.corpus, model.card.languages)
    pairs = [(source, text) for source, texts in zip(corpus.sources, corpus.references, strict=True) for text in texts]
    if not pairs:
        raise UserError(f"{arguments.corpus} has source text only; feedback needs the corrected translations too")
    database = PreferenceDatabase(model.feedback, model.card.languages)
    known = {(edit.source, edit.text) for edit in database.post_edits()}
    new = [pair for pair in dict.fromkeys(pairs) if pair not in known]
    corrected = 0
    if new:
        from rlmt.cli.display import Display
        from rlmt.translation.engine import TextTranslator
        from rlmt.translation.job import Job

        translator, origin = TextTranslator(model), Origin("person", Path(arguments.corpus).name)
        for start in range(0, len(new), _STORED_AT_ONCE):
            part = new[start : start + _STORED_AT_ONCE]
            # A correction teaches by its difference from what the model writes.
            with Display() as display:
                machine = translator.run(Job([source for source, _ in part]), display)
            edits = [PostEdit(*pair, own.text, origin) for pair, own in zip(part, machine, strict=True)]
            database.add_post_edits(edits, restore=True)
            corrected += sum(edit.text != edit.machine for edit in edits)
    for skipped in corpus.reading.skips():
        print(f"skipped {skipped}", file=sys.stderr)
    print(f"{corrected:,} corrections, {len(new) - corrected:,} unchanged, {len(pairs) - len(new):,} already stored")
    print(f"To learn from them:\n  {_next_run(model.feedback.parent)}", file=sys.stderr)


def _next_run(run: Path) -> str:
    """Returns the command that learns from the corrections. The run's own config gives the same dev and test sets."""
    overrides = [f"model={run}", f"output={run}-next", f"preferences.files={run}", "preferences.sources=0"]
    # The first release stored its defaults there, with which the stage learns next to nothing.
    overrides += ["dpo={}"] * ("dpo" in RunFolder(str(run)).first_format_stages())
    return shlex.join(["rlmt", "train", str(run / "config.yaml"), *overrides, "stages=[preferences,dpo]"])
