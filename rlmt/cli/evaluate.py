"""`rlmt evaluate`."""

import argparse
import json
from dataclasses import asdict

from rlmt.cli.display import Display
from rlmt.data.reader import read_corpus
from rlmt.evaluation.scores import evaluate, require_references, score_table
from rlmt.models.card import open_models


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="hub names, model folders or run folders")
    parser.add_argument("--data", required=True, metavar="CORPUS", help="sources and their references")
    parser.add_argument("-s", "--source", help="source language, unless a tuned model knows it")
    parser.add_argument("-t", "--target", help="target language, unless a tuned model knows it")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> None:
    cards = open_models(arguments.models, arguments.source, arguments.target)
    corpus = read_corpus(arguments.data, cards[0].languages)
    require_references(corpus)

    from rlmt.translator import Translator

    evaluations = {}
    with Display() as display:
        for name, card in zip(arguments.models, cards, strict=True):
            translator = Translator(card)
            evaluations[name] = evaluate(corpus, translator.codec, translator.candidates, display, name)
    if arguments.json:
        models = [
            {"model": name, **{metric: asdict(score) for metric, score in evaluation.scores.items()}}
            for name, evaluation in evaluations.items()
        ]
        print(json.dumps({"data": arguments.data, "segments": len(corpus), "models": models}, indent=2))
    else:
        print(score_table(arguments.data, evaluations))
