"""`rlmt score` prints a reward, one score per line."""

import argparse
import math
import sys
from pathlib import Path

import yaml
from pydantic import ValidationError

from rlmt.common.errors import UserError
from rlmt.common.languages import language_pair
from rlmt.common.validation import first_problem
from rlmt.config.rewards import RewardSpec
from rlmt.data.reader import read_corpus, read_lines
from rlmt.rewards.base import TextGroup
from rlmt.rewards.build import build_reward, check_reward, needs_references
from rlmt.rewards.parts import without_parts

# More lines fill a model's batches better, and delay the first output.
_LINES_AT_ONCE = 512
_EFFECTS = {"truncated": "cut to the model's length", "unscored": "could not be scored"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "reward",
        metavar="REWARD",
        help="bleu, chrf, comet[:MODEL], reward_model:MODEL, MODULE:FUNCTION, or a mix such as '{bleu: 1, chrf: 2}'",
    )
    parser.add_argument("--data", metavar="CORPUS", required=True, help="the sources, and any references")
    parser.add_argument(
        "--translations", metavar="FILE", help="one per line, or - for standard input (default: the corpus's targets)"
    )
    parser.add_argument("-s", "--source", required=True, help="the source language")
    parser.add_argument("-t", "--target", required=True, help="the target language")
    parser.add_argument("--no-guards", action="store_true", help="do not lower the scores of broken translations")


def _read_spec(text: str, with_guards: bool) -> RewardSpec:
    try:
        spec = RewardSpec.model_validate(yaml.safe_load(text) if text.startswith("{") else text)
    except yaml.YAMLError:
        raise UserError(f"'{text}' is not a mix of rewards such as '{{bleu: 1, chrf: 2}}'") from None
    except ValidationError as error:
        raise UserError(f"{text}: {first_problem(error).removeprefix('mix: ')}") from None
    return (spec if with_guards else spec.model_copy(update={"guards": ()})).anchored(Path.cwd())


def run(arguments: argparse.Namespace) -> None:
    languages = language_pair(arguments.source, arguments.target)
    spec = _read_spec(arguments.reward, not arguments.no_guards)
    corpus = read_corpus(arguments.data, languages)
    if arguments.translations:
        lines = list(read_lines(sys.stdin.buffer if arguments.translations == "-" else arguments.translations))
        translations, references = corpus.align(lines, arguments.translations), corpus.references
        line_count = len(lines)
    elif corpus.has_references and not needs_references(spec, languages):
        translations, references = [texts[0] for texts in corpus.references], [[] for _ in corpus.references]
        line_count = corpus.reading.entries
    else:
        raise UserError("give the translations to be scored, as --translations FILE")
    check_reward(spec, languages, corpus.has_references, has_reward_model=False)
    reward = build_reward(spec, languages)

    # A blank or unscored pair gets a blank line, so that the scores stay aligned with the input.
    places = range(len(corpus)) if line_count == len(corpus) else corpus.store.column("entry")[corpus.rows].tolist()
    total, scored, written = 0.0, 0, 0
    for start in range(0, len(corpus), _LINES_AT_ONCE):
        block = range(start, min(start + _LINES_AT_ONCE, len(corpus)))
        groups = [TextGroup(corpus.sources[i], references[i], [translations[i]], [True]) for i in block]
        for index, [score] in zip(block, reward.score(groups), strict=True):
            if not math.isnan(score):
                sys.stdout.write("\n" * (places[index] - written) + f"{score:.6f}\n")
                total, scored, written = total + score, scored + 1, places[index] + 1
        sys.stdout.flush()
    sys.stdout.write("\n" * (line_count - written))

    print(f"mean {total / scored if scored else math.nan:.4f} over {scored:,} translations", file=sys.stderr)
    for skip in corpus.reading.skips():
        print(f"skipped {skip}", file=sys.stderr)
    for name, count in without_parts(+reward.counts).items():
        effect = f"lowered by the '{name}' guard" if name in spec.guards else _EFFECTS.get(name, f"counted as {name}")
        print(f"{count:,} {effect}", file=sys.stderr)
