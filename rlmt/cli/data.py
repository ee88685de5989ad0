"""`rlmt data`, which shows how a corpus is read."""

import argparse
import json
import sys
from itertools import chain

from rlmt.common.errors import UserError
from rlmt.common.languages import language_pair
from rlmt.data.corpus import Corpus
from rlmt.data.reader import read_corpus
from rlmt.data.report import report, short_form, tokenizer_losses


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "corpus", metavar="CORPUS", help="a file, the stem of line-aligned files, a sacreBLEU test set, or hf:NAME"
    )
    parser.add_argument("-s", "--source", metavar="LANGUAGE", required=True, help="source language, such as en")
    parser.add_argument("-t", "--target", metavar="LANGUAGE", required=True, help="target language, such as de")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--model", help="also list the characters that this model's tokenizer loses")
    output.add_argument("--jsonl", action="store_true", help='print the pairs, as {"source", "target"} lines')


def run(arguments: argparse.Namespace) -> None:
    languages = language_pair(arguments.source, arguments.target)
    corpus = read_corpus(arguments.corpus, languages)
    if arguments.jsonl:
        print(f"{corpus.name}: {short_form(corpus)}", file=sys.stderr)
        _print_pairs(corpus)
        return
    findings = report(corpus, languages)
    if arguments.model:
        findings = chain(findings, tokenizer_losses(corpus, languages, _tokenizer(arguments.model)))
    for heading, finding in findings:
        print(f"{heading:<13} {finding}")


def _tokenizer(model: str) -> object:
    from rlmt.models.card import locate_model
    from rlmt.models.tokenizer import load_tokenizer

    folder = locate_model(model)
    try:
        return load_tokenizer(folder)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot load the tokenizer of {model}: {error}") from None


def _print_pairs(corpus: Corpus) -> None:
    """Prints JSON Lines that read back as the same corpus: further references are `target2` and so on."""
    keys = ["source", "target", *(f"target{number}" for number in range(2, corpus.reference_counts.max() + 1))]
    encode = json.JSONEncoder(ensure_ascii=False).encode
    for batch in corpus.batches():
        pairs = zip(batch["source"].to_pylist(), batch["references"].to_pylist(), strict=True)
        text = "".join(encode(dict(zip(keys, [source, *texts], strict=False))) + "\n" for source, texts in pairs)
        # Many programs would end a line at these.
        for separator in "\x85\u2028\u2029":
            text = text.replace(separator, f"\\u{ord(separator):04x}")
        sys.stdout.buffer.write(text.encode())
