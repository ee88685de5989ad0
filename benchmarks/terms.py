"""Measures how a glossary changes terms, BLEU and speed, on sentences with required terms (Dinu et al. 2019).

python benchmarks/terms.py iate.jsonl
"""

import argparse
import json
import random
import string
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import rlmt  # noqa: F401  # isort: skip  # Before torch, as in any run.
from harness import MODEL, in_turns
from sacrebleu import corpus_bleu

from rlmt.text.document import Translation
from rlmt.text.terms import Glossary
from rlmt.translation.engine import TextTranslator
from rlmt.translation.job import Job
from rlmt.translation.service import ServedModel

TERMS = 10_000


def with_own_glossaries(translator: TextTranslator, sources: list[str]) -> list[Translation]:
    jobs = [Job([source], glossary=str(row)) for row, source in enumerate(sources, 1)]
    for job in jobs:
        translator.add(job)
    while translator.busy:
        translator.step()
    return [job.translations()[0] for job in jobs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--first", type=int, help="only so many lines")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="where to write the translations")
    arguments = parser.parse_args()
    rows = [json.loads(line) for line in arguments.file.read_bytes().splitlines()][: arguments.first]
    sources, rng = [row["source"] for row in rows], random.Random(0)
    # Where sentences want different translations of a term, one glossary has the most frequent.
    entries = {
        s: [t] for (s, t), _ in Counter(pair for row in rows for pair in row["terms"].items()).most_common()[::-1]
    }
    while len(entries) < TERMS:
        source, target = ("".join(rng.choices(string.ascii_lowercase, k=9)) for _ in range(2))
        entries[source] = [target]
    own = {str(n): Glossary((s, [t]) for s, t in row["terms"].items()) for n, row in enumerate(rows, 1)}
    model = ServedModel(model=arguments.model, source="en", target="de").open()
    plain, large, each_own = (
        TextTranslator(replace(model, glossaries=glossaries))
        for glossaries in ({}, {"": Glossary(entries.items())}, own)
    )
    plain.run(Job(sources[:8]))
    ways = {
        "No glossary": lambda: plain.run(Job(sources)),
        f"One glossary of {TERMS:,} terms": lambda: large.run(Job(sources)),
        "Each sentence's own terms": partial(with_own_glossaries, each_own, sources),
    }
    print("| Glossary | Terms as written | Also inflected | Flagged | BLEU | Lines/s |\n" + "|---" * 6 + "|")
    for number, (name, timing) in enumerate(in_turns(ways, 1).items()):
        texts = [translation.text for translation in timing.result]
        exact = [term in text for row, text in zip(rows, texts, strict=True) for term in row["terms"].values()]
        missing = sum(map(len, map(Glossary.missing, own.values(), sources, texts)))
        flagged = sum(flag.fault == "missing_term" for translation in timing.result for flag in translation.flags)
        bleu = corpus_bleu(texts, [[row["target"] for row in rows]]).score
        shares = f"{sum(exact) / len(exact):.1%} | {1 - missing / len(exact):.1%}"
        print(f"| {name} | {shares} | {flagged} | {bleu:.2f} | {len(rows) / timing.seconds:.1f} |")
        if arguments.save:
            (arguments.save / f"{number}.txt").write_text("".join(f"{text}\n" for text in texts))


if __name__ == "__main__":
    main()
