"""Term bases in TBX 2 and 3."""

from pathlib import Path

from rlmt.common.languages import LanguagePair
from rlmt.data.columns import closest
from rlmt.data.corpus import Reading
from rlmt.data.formats import Rows
from rlmt.data.formats.markup import XML, Element, text_of, units

_UNWANTED = ("deprecated", "superseded", "notrecommended", "obsolete", "forbidden")


def read(path: Path, languages: LanguagePair, reading: Reading) -> Rows:
    """Gives a row for each source term of a concept, with the concept's translations that may be used."""
    reading.layout = "TBX"
    for concept in units(path, "termEntry", "conceptEntry"):
        sections = list(concept.iterchildren("{*}langSet", "{*}langSec"))
        tags = tuple(section.get(f"{XML}lang", "") for section in sections)
        reading.languages.update(filter(None, tags))
        sources, targets = (
            [term for index in closest(tags, languages, side) for term in sections[index].iter("{*}term")]
            for side in (1, -1)
        )
        if sources and (allowed := [text_of(term) for term in targets if not _is_unwanted(term)]):
            yield from ((concept.sourceline, text_of(source), *allowed) for source in sources)
        else:
            reading.skip("without a usable term in both languages", concept.sourceline)


def _is_unwanted(term: Element) -> bool:
    notes = term.getparent().iter("{*}termNote", "{*}administrativeStatus")
    return any((note.text or "").strip().lower().replace(" ", "").startswith(_UNWANTED) for note in notes)
