"""The real t5-small on kinds of text that models damage. The samples are model-written."""

import re

import pytest

from rlmt.data.lines import read_lines
from rlmt.translation.engine import TextTranslator
from rlmt.translation.job import Job
from rlmt.translation.service import ServedModel

LEASE = (
    "The tenant shall, when the lease ends and at his own expense, return the flat, the cellar, the garage and all keys"
    " in the state in which he received them, repair any damage caused by himself, his family, his guests or his pets,"
    " remove all furniture and fittings that he has installed, repaint the walls and ceilings in a neutral colour,"
    " clean the windows, the carpets and the kitchen, and pay all open charges for water, heating, power and waste"
    " collection within thirty days, or else the landlord may keep the money."
)
RIGHT = {
    "de": {
        "Delete the <b>selected</b> files?": r"<b>ausgewählten</b> Dateien\?$",
        'Read the <a href="/a">contract</a> <i>today</i>.': r'(?=.*<i>heute</i>).*den <a href="/a">Vertrag</a>',
        "Look at the **red** [house](a.md).": r"\*\*rote\*\* \[Haus\]\(a\.md\)",
        "Click [X6X]here[X12X] to continue.": r"\[X6X\]hier\[X12X\]",
        "%d files were deleted": r"^%d Dateien wurden gelöscht$",
        "Thanks @garden for the #house on example.com/contact": r"@garden .*#house .*example\.com/contact$",
        "You have {n, plural, one {# message} other {# messages}}.": r"one \{# Nachricht\} other \{# Nachrichten\}\}",
        "&File": r"^&Datei$",
        "PLEASE CLOSE THE DOOR.": r"^BITTE SCHLIESSEN SIE DIE TÜR\.$",
        "He said no. 5 people left the room.": r"(?i)nein.*5 ",
        LEASE: r"Geld\b.*\.$",
    },
    "fr": {
        "The <b>red</b> house is <i>small</i>.": r"maison <b>rouge</b> est <i>petite</i>",
        "%d files were deleted": r"^%d fichiers ont été supprimés$",
        "PLEASE CLOSE THE DOOR.": r"FERME[RZ] LA PORTE",
    },
}


@pytest.mark.parametrize("language", RIGHT)
def test_each_kind_comes_back_right(t5_small, language):
    translator = TextTranslator(ServedModel(model=str(t5_small), source="en", target=language).open())
    results = dict(zip(RIGHT[language].values(), translator.run(Job(list(RIGHT[language]))), strict=True))
    assert [result for pattern, result in results.items() if result.flags or not re.search(pattern, result.text)] == []


@pytest.mark.parametrize(
    ("source", "needed"),
    [
        ("Open the door.", "[Öö]ffnen"),
        ("She paid one hundred and forty-seven dollars.", "(147|hundertsiebenundvierzig) .*Dollar"),
        ("The tax is $0.075.", r"0[,.]075.*(\$|Dollar)|\$ ?0[,.]075"),
        ("_Undo", "Rückgängig"),
        ("we got home late.", "spät nach Hause"),
        ("The staff were rude.", "unfreundlich|unhöflich|grob"),
    ],
)
def test_what_a_model_may_not_know_is_right_or_flagged(translator, source, needed):
    [result] = translator.run(Job([source]))
    assert re.search(needed, result.text) or result.flags, result


@pytest.mark.slow
def test_the_longest_lines_of_a_news_set_are_translated_to_their_end(t5_small, data_folder):
    sources, references = (list(read_lines(data_folder / f"wmt-en-de/newstest2013.{code}")) for code in ("en", "de"))
    longest = sorted(zip(sources, references, strict=True), key=lambda pair: -len(pair[0]))[:14]
    translator = TextTranslator(ServedModel(model=str(t5_small), source="en", target="de").open())
    for result, (_, reference) in zip(translator.run(Job([source for source, _ in longest])), longest, strict=True):
        assert re.search(r"[.!?][\"“”]?$", result.text) and len(result.text) > 0.75 * len(reference), result
