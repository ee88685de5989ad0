"""`rlmt compare` has people and LLM judges compare models pairwise. The same command again updates the table."""

import argparse
import json
import shlex
from collections import Counter
from dataclasses import asdict
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from rlmt.cli.display import Display
from rlmt.common.errors import UserError
from rlmt.common.progress import Progress
from rlmt.common.validation import first_problem
from rlmt.config.llm import Llm
from rlmt.data.reader import read_corpus
from rlmt.evaluation.pairwise import LEGEND, comparison_items, raw_answers, still_written, summarise, table, to_ask
from rlmt.llm.client import LlmClient, check_llm, describe
from rlmt.llm.judge import judge
from rlmt.preferences import PreferenceDatabase
from rlmt.preferences.drafts import Generate, model_version, stored_drafts
from rlmt.preferences.queue import EVERYONE, Queue, Request
from rlmt.preferences.sample import sample_sources
from rlmt.translation.service import OpenedModel, ServedModel


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", metavar="MODEL", nargs="+", help="two or more; each meets all those before it")
    parser.add_argument("--data", required=True, metavar="CORPUS", help="the test set to draw the sample from")
    parser.add_argument("--output", required=True, type=Path, metavar="DIR", help="keeps the sample and all answers")
    parser.add_argument("-s", "--source", help="the language to translate from; a tuned model knows it")
    parser.add_argument("-t", "--target", help="the language to translate into; a tuned model knows it")
    parser.add_argument("--sample", type=int, default=100, metavar="N", help="sentences (default: %(default)s)")
    parser.add_argument(
        "--judge",
        action="append",
        metavar="KEY=VALUE",
        help="an LLM judge, by the keys of preferences.llm: --judge model=NAME --judge endpoint=URL",
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print the table as JSON")
    output.add_argument("--answers", action="store_true", help="print each answer instead, as JSON Lines")


def _judge_settings(words: list[str]) -> Llm:
    if not all("=" in word for word in words):
        raise UserError("--judge takes KEY=VALUE, as in --judge model=NAME --judge endpoint=URL")
    given = dict(word.split("=", 1) for word in words)
    try:
        return Llm.model_validate({key: None if value == "null" else value for key, value in given.items()})
    except ValidationError as error:
        raise UserError(f"--judge {first_problem(error)}") from None


def _labels(names: list[str]) -> list[str]:
    """Names models by as few of their paths' last parts as tell them apart, which any working directory agrees on."""
    paths = [(path.parent if path.name == "model" else path).parts for path in map(Path.absolute, map(Path, names))]
    for depth in range(1, max(map(len, paths)) + 1):
        labels = [str(Path(*parts[-depth:])) for parts in paths]
        if len(set(labels)) == len(labels) > 1:
            return labels
    raise UserError("give two or more models, each once")


def _translate(model: OpenedModel, sources: list[str], database: PreferenceDatabase, progress: Progress) -> list[str]:
    @cache
    def load() -> Generate:
        from rlmt.translation.engine import TextTranslator
        from rlmt.translation.job import Job

        translator = TextTranslator(model)
        return lambda batch: [[each.text] for each in translator.run(Job(batch))]

    drafts = stored_drafts(database, model_version(model.card.folder), sources, lambda batch: load()(batch), progress)
    return [text for [text] in drafts]


def _compare(arguments: argparse.Namespace, progress: Progress) -> str:
    labels = _labels(arguments.models)
    if arguments.sample < 1:
        raise UserError("--sample must be 1 or more")
    settings = _judge_settings(arguments.judge) if arguments.judge else None
    models = [
        ServedModel(model=name, source=arguments.source, target=arguments.target).open() for name in arguments.models
    ]
    languages = models[0].card.languages
    if any(model.card.languages != languages for model in models):
        raise UserError("the models translate different language pairs: choose one with -s and -t")
    if settings:
        check_llm(settings, languages)
    sample = sample_sources(read_corpus(arguments.data, languages), arguments.sample, 0, languages.target)
    database = PreferenceDatabase.in_folder(arguments.output, languages)

    translations = {
        label: _translate(model, list(sample), database, progress) for label, model in zip(labels, models, strict=True)
    }
    items = comparison_items(sample, translations)
    asked, queue = to_ask(items, database.items("comparison")), Queue(database)
    # People may be answering, so what an earlier command asked stays.
    queued = dict.fromkeys([*asked, *still_written(queue.items("comparison"), items)])
    # A random order, so that a survey that is left half done is still a fair sample.
    queue.ask_for("comparison", [Request(item, EVERYONE, int(item.id[:8], 16)) for item in queued])

    if settings:
        llm, counts = LlmClient(settings, database, progress), Counter[str]()
        database.replace_verdicts(asked, judge(llm, asked, counts), only=llm.origin)
        for line in describe(counts):
            progress.note(line)
    if asked:
        progress.note(f"{queue.stats('comparison')}; for more, run: rlmt label {shlex.quote(str(arguments.output))}")
    else:
        progress.note(
            f"the models translate all {len(sample):,} sentences alike: try a larger --sample or other --data"
        )
    rankings = database.rankings("comparison")
    if other := {ranking.item.question for ranking in rankings} - {item.question for item in items}:
        progress.note(f"left out: the answers to {len(other):,} items of other models, sentences or translations")
    if arguments.answers:
        return "\n".join(json.dumps(answer, ensure_ascii=False) for answer in raw_answers(items, rankings))
    rows = summarise(labels, items, rankings)
    if arguments.json:
        return json.dumps({"format": 1, "rows": list(map(asdict, rows))}, indent=2)
    return f"{table(rows)}\n\n{LEGEND}"


def run(arguments: argparse.Namespace) -> None:
    with Display() as progress:
        result = _compare(arguments, progress)
    if result:
        print(result)
