"""`rlmt evaluate`."""

import argparse
import json
from pathlib import Path

from rlmt.cli.display import Display
from rlmt.data.reader import read_corpus
from rlmt.errors import UserError
from rlmt.evaluation.comparison import compare
from rlmt.evaluation.report import Report
from rlmt.evaluation.translating import require_references, translate_corpus
from rlmt.models.card import open_models


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="hub names, model folders or run folders")
    parser.add_argument("--data", required=True, metavar="CORPUS", help="sources and their references")
    parser.add_argument("-s", "--source", help="source language, unless a tuned model knows it")
    parser.add_argument("-t", "--target", help="target language, unless a tuned model knows it")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--report", type=Path, metavar="DIR", help="also write report.html and report.json there")


def run(arguments: argparse.Namespace) -> None:
    cards = open_models(arguments.models, arguments.source, arguments.target)
    corpus = read_corpus(arguments.data, cards[0].languages)
    require_references(corpus)
    if arguments.report:
        try:
            arguments.report.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"--report {arguments.report}: {error.strerror}") from None

    from rlmt.translator import Translator

    translations = {}
    with Display() as display:
        for name, card in zip(arguments.models, cards, strict=True):
            translator = Translator(card)
            translations[name] = translate_corpus(corpus, translator.codec, translator.candidates, display, name)
    report = Report({arguments.data: compare(corpus, cards[0].languages.target, translations)})
    print(json.dumps(report.record(), indent=2, ensure_ascii=False) if arguments.json else report.text())
    if arguments.report:
        report.write(arguments.report)
