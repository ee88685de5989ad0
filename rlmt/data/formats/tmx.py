"""Translation memories."""

from functools import lru_cache, partial
from pathlib import Path

from rlmt.common.languages import LanguagePair
from rlmt.data.columns import closest
from rlmt.data.corpus import Reading
from rlmt.data.formats import Rows
from rlmt.data.formats.markup import XML, text_of, units


def read(path: Path, languages: LanguagePair, reading: Reading) -> Rows:
    choose = lru_cache(partial(_choose, languages=languages, reading=reading))
    for unit in units(path, "tu"):
        variants = list(unit.iterchildren("{*}tuv"))
        # TMX 1.1 and 1.2 say `lang`.
        chosen = choose(tuple([variant.get(f"{XML}lang") or variant.get("lang", "") for variant in variants]))
        if chosen:
            texts = [text_of(next(variants[index].iterchildren("{*}seg"), None)) for index in chosen]
            dated = variants[chosen[1]], unit
            reading.date = max(each.get("changedate") or each.get("creationdate", "") for each in dated)
            yield (unit.sourceline, *texts)
        else:
            reading.skip("without both languages", unit.sourceline)


def _choose(tags: tuple[str, ...], languages: LanguagePair, reading: Reading) -> list[int]:
    """Picks a unit's source and references. For `pt`, pt-BR and pt-PT give one source, or two references."""
    reading.languages.update(filter(None, tags))
    sources, targets = closest(tags, languages, 1), closest(tags, languages, -1)
    if not sources or not targets:
        return []
    reading.layout = reading.layout or f"TMX: {tags[sources[0]]} -> {', '.join(tags[index] for index in targets)}"
    return [sources[0], *targets]
