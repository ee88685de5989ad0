"""`rlmt evaluate` scores models and files of translations on test sets, and writes a report."""

import argparse
import json
import os
import sys
from datetime import datetime
from pathlib import Path

from rlmt.cli.display import Display
from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair, language_pair
from rlmt.data.corpus import Corpus
from rlmt.data.reader import read_corpus, read_lines
from rlmt.evaluation.comparison import compare
from rlmt.evaluation.metrics import comet_reward
from rlmt.evaluation.outputs import Output, assess, run_test
from rlmt.evaluation.report import Report, Setup
from rlmt.evaluation.translating import require_references
from rlmt.models.card import Card, open_models
from rlmt.rewards.build import build_reward, check_reward


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", metavar="MODEL", help="hub names, model folders or run folders")
    parser.add_argument("--data", required=True, action="append", metavar="CORPUS", help="a test set; may be repeated")
    parser.add_argument(
        "--translations",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="translations made elsewhere, one per line; they come after the models",
    )
    parser.add_argument("--comet", metavar="MODEL", help="also score with this COMET model")
    parser.add_argument("-s", "--source", help="source language, unless a tuned model knows it")
    parser.add_argument("-t", "--target", help="target language, unless a tuned model knows it")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--report", type=Path, metavar="DIR", help="for the report and translations (default: a new one in reports/)"
    )


def _make_report_folder(folder: Path) -> None:
    config = folder / "config.yaml"
    try:
        # A run's copy of its config has this key, and a config that the user wrote has not.
        if config.is_file() and b"record:" in config.read_bytes().splitlines():
            raise UserError(f"{folder} is a run, which has its own report: try --report {folder / 'evaluation'}")
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot write the report to {folder}: {error.strerror}; choose another --report") from None


def _languages(arguments: argparse.Namespace, cards: list[Card]) -> LanguagePair:
    if cards:
        return cards[0].languages
    if not (arguments.source and arguments.target):
        raise UserError("files of translations do not record their languages: give them, as in `-s en -t de`")
    return language_pair(arguments.source, arguments.target)


def _read_translations(file: str, corpus: Corpus) -> list[str]:
    if Path(file).is_dir():
        raise UserError(f"{file} is a folder, not a file of translations: name models before --translations")
    return corpus.align([line.strip() for line in read_lines(file)], file)


def run(arguments: argparse.Namespace) -> None:
    if not (arguments.models or arguments.translations):
        raise UserError("nothing to evaluate: name a MODEL, or give --translations FILE")
    if arguments.translations and len(set(arguments.data)) > 1:
        raise UserError("a file of translations belongs to one test set: give --data once")
    cards = open_models(arguments.models, arguments.source, arguments.target)
    languages = _languages(arguments, cards)
    tests = {name: read_corpus(name, languages) for name in arguments.data}
    for corpus in tests.values():
        require_references(corpus)
        for skip in corpus.reading.skips():
            print(f"{corpus.name}: skipped {skip}", file=sys.stderr)
    files = {file: _read_translations(file, tests[arguments.data[0]]) for file in arguments.translations}
    comet = comet_reward(arguments.comet) if arguments.comet else None
    if comet:
        check_reward(comet, languages, has_references=True, has_reward_model=False)
    folder = arguments.report or Path("reports", f"{datetime.now():%Y-%m-%d-%H%M%S}-{os.getpid()}")
    _make_report_folder(folder)

    scorer = build_reward(comet, languages) if comet else None
    outputs: dict[str, dict[str, Output]] = {test: {} for test in tests}
    with Display() as display:
        for name, card in zip(arguments.models, cards, strict=True):
            # Files alone need no torch.
            from rlmt.translation.translator import Translator

            translator = Translator(card)
            for test, corpus in tests.items():
                outputs[test][name] = run_test(corpus, translator.codec, translator.candidates, scorer, display, name)
    for test, corpus in tests.items():
        outputs[test] |= {file: assess(corpus, languages, texts, scorer) for file, texts in files.items()}
    systems, sizes = {name: name for name in (*arguments.models, *files)}, {test: len(tests[test]) for test in tests}
    report = Report(
        {test: compare(corpus, languages.target, outputs[test]) for test, corpus in tests.items()},
        setup=Setup(languages.source, languages.target, systems, sizes),
    )
    print(json.dumps(report.record(), indent=2, ensure_ascii=False) if arguments.json else report.text())
    report.write_translations(folder, tests, outputs)
    report.write(folder)
    print(f"report: {folder / 'report.html'}", file=sys.stderr)
