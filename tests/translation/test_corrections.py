"""Which source each edit is filed under. The German and Chinese here are model-written."""

import json
import random
from collections import Counter

import pytest

from rlmt.common.languages import language_pair
from rlmt.text.document import Document, Sentence
from rlmt.text.html_text import shown_attributes
from rlmt.text.sentences import sentence_spans
from rlmt.translation.corrections import post_edits

MODEL = {
    "The station is closed.": "Der Bahnhof ist geschlossen.",
    "We are sorry.": "Es tut uns leid.",
    "You can return the bike tomorrow and you will not pay a fee.": (
        "Sie können das Fahrrad morgen zurückgeben und Sie zahlen keine Gebühr."
    ),
    "Thank you.": "Vielen Dank.",
    "A red bike": "Ein rotes Fahrrad",
    "The station\n  is closed.": "Der Bahnhof ist geschlossen.",
    "<b>We are sorry.</b>": "<b>Es tut uns leid.</b>",
    'See <a title="A red bike">this</a>.': 'Siehe <a title="A red bike">dies</a>.',
}
CLOSED, SORRY, RETURN, THANKS, *_ = MODEL
ZU, LEID, ZURUECK, DANK, *_ = MODEL.values()


def translated(source, model=MODEL, is_html=False, target="de"):
    document = Document(source, language_pair("en", target), is_html)
    for start, end in sentence_spans(source, "en", lambda _: True, is_html):
        document.sentences.append((start, end, Sentence(source[start:end], is_html, [model[source[start:end]]])))
    document.attributes = {value: translated(value) for value in shown_attributes(source) if is_html}
    return document


def stored(source, correction, shown=None, **options):
    return [(edit.source, edit.text) for edit in post_edits(translated(source, **options), correction, shown)]


def test_a_merge_and_a_split_are_not_paired_by_count():
    correction = "Der Bahnhof ist leider geschlossen. Du kannst das Rad morgen zurückgeben. Du zahlst keine Gebühr."
    source = f"{CLOSED} {SORRY} {RETURN}"
    assert stored(source, correction) == [(source, correction)]
    merged, split = "Der Bahnhof ist geschlossen, das tut uns leid.", correction.partition(". ")[2]
    assert stored(source, f"{merged} {split}") == [(f"{CLOSED} {SORRY}", merged), (RETURN, split)]


@pytest.mark.parametrize(
    ("correction", "expected"),
    [
        (f"{ZU} Verzeihung! {DANK}", [(SORRY, "Verzeihung!")]),
        (f"{LEID} {ZU} {DANK}", [(f"{CLOSED} {SORRY}", f"{LEID} {ZU}")]),
        (f"{ZU} {DANK}", [(f"{CLOSED} {SORRY} {THANKS}", f"{ZU} {DANK}")]),
        (f"{ZU} {LEID} {DANK} Tschüss.", [(THANKS, f"{DANK} Tschüss.")]),
        (f"{ZU}\n\n{LEID}  {DANK}", []),
        (f"{ZU} {LEID} {DANK}", [(CLOSED, ZU), (SORRY, LEID), (THANKS, DANK)]),
    ],
    ids=["rewritten", "swapped", "dropped", "added", "layout", "approved"],
)
def test_only_what_changed_is_stored(correction, expected):
    assert stored(f"{CLOSED} {SORRY} {THANKS}", correction) == expected


def test_a_line_that_no_model_reads_can_be_corrected():
    assert stored(f"{CLOSED}\n$4.50\n{THANKS}", f"{ZU}\n4,50 $\n{DANK}") == [("$4.50", "4,50 $")]


def test_rewritten_lines_are_paired_by_their_layout():
    assert stored(f"- {SORRY}\n- {THANKS}", "- Verzeihung!\n- Merci!") == [(SORRY, "Verzeihung!"), (THANKS, "Merci!")]


def test_html_gives_one_whole_sentence_for_one_edit():
    source = f'<h1>{THANKS}</h1>\n<p>The station\n  is closed. <b>{SORRY}</b></p>\n<img alt="A red bike" src="a.png">'
    document = translated(source, is_html=True)
    for old, new, expected in [
        ("ist geschlossen", "ist\n  f&uuml;r heute zu", (CLOSED, "Der Bahnhof ist für heute zu.", ZU)),
        ("rotes Fahrrad", "rotes Rad &amp; mehr", ("A red bike", "Ein rotes Rad & mehr", "Ein rotes Fahrrad")),
    ]:
        [edit] = post_edits(document, document.text().replace(old, new))
        assert (edit.source, edit.text, edit.machine) == expected


def test_an_attribute_inside_a_sentence_is_a_text_of_its_own():
    source = 'See <a title="A red bike">this</a>.'
    assert stored(source, 'Siehe <a title="Ein Rad">hier</a>.', is_html=True) == [
        (source, 'Siehe <a title="A red bike">hier</a>.'),
        ("A red bike", "Ein Rad"),
    ]


def test_a_tag_that_moves_ties_its_sentences_together():
    source, correction = f"{CLOSED} <b>{SORRY}</b>", f"<b>{ZU}</b> {LEID}"
    assert stored(source, correction) == [(source, correction)]


def test_an_edit_is_measured_against_what_the_person_saw():
    shown = f"Die Station ist geschlossen. {LEID}"
    [edit] = post_edits(translated(f"{CLOSED} {SORRY}"), shown.replace("uns", "mir"), shown)
    assert (edit.source, edit.text, edit.machine) == (SORRY, "Es tut mir leid.", LEID)


def single_sentences(texts, language):
    return all(len(list(sentence_spans(f"{text} {text}", language, lambda _: True))) == 2 for text in texts)


@pytest.mark.parametrize("language", ["zh", "th", "lo"])
def test_other_scripts_are_paired_by_sentence(data_folder, language):
    sides = [(data_folder / f"ntrex/ntrex.{code}").read_text("utf-8").splitlines() for code in ("en", language)]
    rows = [(source, text) for source, text in zip(*(side[:120] for side in sides), strict=True)]
    rows, exact = [row for row in rows if single_sentences(row[:1], "en")][:80], 0
    for start in range(0, len(rows), 4):
        model = dict(rows[start : start + 4])
        document, (source, text) = translated(" ".join(model), model, target=language), rows[start + 1]
        changed = text[:5] + text[8:]
        [edit] = post_edits(document, document.text().replace(text, changed))
        assert source in edit.source and changed in edit.text
        exact += (edit.source, edit.text) == (source, changed)
    assert exact >= 18


def restructured(texts, rng):
    """Joins two neighbours, splits a sentence at a comma, and sometimes swaps two."""
    texts, join = list(texts), rng.randrange(len(texts) - 1)
    if commas := [place for place, text in enumerate(texts) if ", " in text[15:-15]]:
        head, _, tail = texts[place := rng.choice(commas)][15:].partition(", ")
        texts[place] = f"{texts[place][:15]}{head}. {tail[0].upper()}{tail[1:]}"
    texts[join] = texts[join][:-1] + "," if texts[join].endswith(".") else texts[join]
    order = list(range(len(texts)))
    if rng.random() < 0.3:
        swap = rng.randrange(len(texts) - 1)
        order[swap : swap + 2] = swap + 1, swap
    return texts, " ".join(texts[place] for place in order)


def pairing_counts(path, restructure):
    """Corrects a system's paragraphs of four sentences into a translator's own, who never saw the system's."""
    rng, counts, rows = random.Random(0), Counter(), []
    for line in map(json.loads, path.read_bytes().splitlines()):
        texts = {each["human"]: each["text"] for each in reversed(line["translations"])}
        machine, human = texts.get(False, ""), texts.get(True, "")
        if machine and single_sentences([line["source"]], "en") and single_sentences([human], "de"):
            rows.append((line["source"], machine, human))
    for start in range(0, len(rows) - 3, 4):
        sources, machine, human = zip(*rows[start : start + 4], strict=True)
        human, correction = restructured(human, rng) if restructure else (human, " ".join(human))
        try:
            document = translated(" ".join(sources), dict(zip(sources, machine, strict=True)))
        except KeyError:
            continue
        for edit in post_edits(document, correction):
            own = [text for source, text in zip(sources, human, strict=True) if source in edit.source]
            is_right = all(text in edit.text for text in own) and len(" ".join(own)) == len(edit.text)
            counts.update(pairs=1, wrong=not is_right, single=len(own) == 1)
        counts.update(sentences=4)
    return counts


@pytest.mark.slow
def test_real_paragraphs_are_seldom_paired_wrongly(data_folder):
    path = data_folder / "human-scores/mqm-newstest2020.en-de.jsonl"
    plain, changed = (pairing_counts(path, restructure) for restructure in (False, True))
    print(f"\nsentence for sentence: {dict(plain)}\nwith a merge, a split and swaps: {dict(changed)}")
    assert plain["wrong"] == 0 and plain["single"] > 0.7 * plain["sentences"] > 400
    assert changed["wrong"] <= 0.025 * changed["pairs"]
