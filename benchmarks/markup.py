"""How well tags and placeholders come through translation: `python benchmarks/markup.py DATA [OUTPUT_FOLDER]`.

The first third of each file in DATA/markup-en-de chose the alignment's weights, so only the tagged lines of the rest
are scored.
"""

import re
import sys
from collections import Counter
from pathlib import Path

from sacrebleu import corpus_bleu
from tabulate import tabulate

from rlmt.data.lines import read_lines
from rlmt.translation.engine import TextTranslator
from rlmt.translation.job import Job
from rlmt.translation.service import ServedModel

TAG = re.compile(r"</?[A-Za-z][^<>]*>")
PLACEHOLDER = re.compile(r"#[A-Z]+\d*#|\{[^{}\s]+\}")
INNERMOST = re.compile(r"<(?P<opening>(?P<name>\w+)[^<>/]*)>(?P<phrase>[^<>]*)</(?P=name)>")


def untagged(lines: list[str]) -> list[str]:
    return [" ".join(TAG.sub("", line).split()) for line in lines]


def tagged_phrases(line: str) -> list[tuple[str, str]]:
    return [(element["opening"], element["phrase"].strip()) for element in INNERMOST.finditer(line)]


def parts(line: str) -> Counter[str]:
    return Counter(TAG.findall(line) + PLACEHOLDER.findall(line))


def share_placed(references: list[str], outputs: list[str], plain: list[str]) -> float:
    """Of the references' tagged phrases that the plain translation has too, the share that is tagged exactly."""
    hits = [
        (tag, phrase) in tagged_phrases(output)
        for reference, output, bare in zip(references, outputs, plain, strict=True)
        for tag, phrase in tagged_phrases(reference)
        if any(map(str.isalnum, phrase)) and re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", bare)
    ]
    return sum(hits) / len(hits)


def main(data: Path, kept: Path | None = None) -> None:
    translator, rows = TextTranslator(ServedModel(model="google-t5/t5-small", source="en", target="de").open()), []
    for name in ("terms", "help", "eurlex"):
        sources, references = (list(read_lines(data / f"markup-en-de/{name}.{code}")) for code in ("en", "de"))
        scored = [row for row in range(len(sources) // 3, len(sources)) if TAG.search(sources[row])]
        sources, references = [sources[row] for row in scored], [references[row] for row in scored]
        texts = [translation.text for translation in translator.run(Job(sources + untagged(sources)))]
        outputs, plain = texts[: len(sources)], texts[len(sources) :]
        if kept:
            for suffix, lines in {"reference": references, "tagged": outputs, "plain": plain}.items():
                (kept / f"{name}.{suffix}").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        bleu = [corpus_bleu(each, [untagged(references)]).score for each in (plain, untagged(outputs))]
        whole = sum(parts(source) == parts(output) for source, output in zip(sources, outputs, strict=True))
        placed = share_placed(references, outputs, plain)
        rows.append([name, len(sources), f"{placed:.1%}", f"{bleu[0] - bleu[1]:.2f}", f"{whole / len(sources):.1%}"])
    print(tabulate(rows, ["", "Lines", "Tags placed", "BLEU that tags cost", "Lines with each part once"], "github"))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
