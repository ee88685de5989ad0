import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from rlmt.text.masking import Masker
from rlmt.text.patterns import PROTECTED, may_be_protected

VALUES = [
    *["{file name}", "{{x}}", "{0}", "${path}", "%{file}", "%1$s", "%(title)s"],
    *["%s", "%@", "%1", "%%", "%PATH%", "$HOME", "&nbsp;", "\\n"],
    *["{{ site.title }}", "{% if x %}", "`ls -l`", "<code>a < b</code>", "C:\\new\\a.txt"],
    *[
        '<span translate="no">Big Blue</span>',
        "https://example.org/a_(b)?c=1&d=é",
        "www.example.org",
        "a.b@example.org",
    ],
    *["%title%", ":attribute", "[[link]]", "$t(common.help)", "$2", ":heart:", "#house", "max_retries", "API_KEY"],
    *["example.com/contact", "/etc/apt/sources.list", "~/.config/app", "report.pdf", "images/house.png"],
    '<span translate="no"><a href="/u"><span>a garden</span></a></span>',
    *["\x1b[32m", "<x1/>", "🙂", "👨‍👩‍👧", "🇩🇪", "1️⃣", "™", "m²", "½", "São", "~", "你好"],
]


@pytest.mark.parametrize("value", VALUES)
def test_the_model_sees_a_name_in_place_of(codec, value):
    masked = codec.masker.mask(f"Send {value} today, or {value}.")
    assert masked.text == "Send ZX1 today, or ZX2."
    assert masked.restore("Heute ZX1 senden, oder ZX2.") == f"Heute {value} senden, oder {value}."
    assert codec.masker.mask_reference(masked, f"Heute {value} senden, oder {value}.") == "Heute ZX1 senden, oder ZX2."


@pytest.mark.parametrize(
    "text",
    [
        *["A 50% discount, 100%sure.", "US$5 or $5 million, $2.50 & more", "Café „Grüße“ #1 at 5.", "3 > 2"],
        *[
            "R&D at AT&T",
            "He or she and/or they, e.g. at 10:30.",
            "It ended.It began [sic].",
            "USA",
            "PDF",
            "5 * 3 ** 2",
        ],
    ],
)
def test_ordinary_text_is_not_masked(codec, text):
    assert codec.masker.mask(text).text == text


@pytest.mark.parametrize(
    ("source", "seen", "written", "restored"),
    [
        # Stand-ins of the placeholder's kind, which the sentence does not have already.
        ("%d files were deleted", "37 files were deleted", "37 Dateien", "%d Dateien"),
        ("{0} items of {total}, not 37", "58 items of 46, not 37", "46 zu 58, nicht 37", "{total} zu {0}, nicht 37"),
        ("{userName} met Martin", "David met Martin", "Davids Martin", "{userName}s Martin"),
        ("Thanks @garden", "Thanks Martin", "Danke, Martin", "Danke, @garden"),
        ("Pay <b>{{sum}}</b> to %1$s 🙂", "Pay 37 to ZX1", "ZX1 37 zahlen", "%1$s <b>{{sum}}</b> zahlen 🙂"),
        ("It is {n}px wide", "It is 37 px wide", "Es ist 37 px breit", "Es ist {n}px breit"),
        ("The ZX1 needs {x}", "The ZX1 needs ZX2", "ZX2 braucht der ZX1", "{x} braucht der ZX1"),
        ("%s has %d", "ZX1 has 37", "37 hat ZX1", "%s hat %d"),
        # Dropped, doubled and invented stand-ins.
        ("Say hello to {x}.", "Say hello to ZX1.", "Sag hallo.", "Sag hallo {x}."),
        ("Hello {x}.", "Hello ZX1.", "Hallo ZX1 und ZX1, ZX7 du.", "Hallo {x} und, du."),
        # Tags, here without a model's attention.
        ("<g0>Ask <b>Anna</b>.</g0>", "Ask Anna.", "Anna fragen.", "<g0><b>Anna</b> fragen.</g0>"),
        ("CO<sub>2</sub> rose", "CO2 rose", "Es stieg CO2", "Es stieg CO<sub>2</sub>"),
        ("See [Paris](a.md) or **Rome**", "See Paris or Rome", "Rom oder Paris", "**Rom** oder [Paris](a.md)"),
        ("[X0X]Linux:[X9X] good", "Linux: good", "Linux: gut", "[X0X]Linux:[X9X] gut"),
        ("Anna</b> or <i>Berta", "Anna or Berta", "Anna oder Berta", "Anna</b> oder <i>Berta"),
        ("One <!-- x --> two", "One two", "Eins zwei", "Eins <!-- x --> zwei"),
        ("A wrapped\n  line", "A wrapped line", "Eine Zeile", "Eine Zeile"),
        ("trans\u00adlation", "translation", "Übersetzung", "Übersetzung"),
        # Menu labels and capitals.
        ("C_onnect", "Connect", "Sofort verbinden", "S_ofort verbinden"),
        ("&File", "File", "Datei", "&Datei"),
        ("Save &As...", "Save As...", "另存为...", "另存为(&A)..."),
        ("Cut && Paste", "Cut & Paste", "Ausschneiden & Einfügen", "Ausschneiden && Einfügen"),
        ("CLOSE {x} NOW", "Close ZX1 now", "Schließe ZX1 jetzt", "SCHLIESSE {x} JETZT"),
    ],
)
def test_parts_return_to_their_places(codec, source, seen, written, restored):
    masked = codec.masker.mask(source)
    assert masked.text == seen
    assert masked.restore(written) == restored


def test_a_name_is_no_stand_in_where_it_would_be_spelt_anew(codec):
    assert Masker(codec.tokenizer, "ru").mask("Hello {user}, {count} wait").text == "Hello ZX1, 37 wait"


@pytest.mark.parametrize(
    ("source", "reference", "learned"),
    [
        ("<g0>Click <b>here</b>.</g0> 🙂", "<g0><b>Hier</b> klicken.</g0> 🙂", "Hier klicken."),
        ("{user} has <b>%d</b> files", "<b>%d</b> Dateien hat {user}", "37 Dateien hat Martin"),
        ("_Open file", "Datei _laden", "Datei laden"),
        ("&Open", "打开(&O)", "打开"),
        ("CLOSE THE DOOR", "DIE TÜR ZU", "die Tür zu"),
    ],
)
def test_a_model_is_trained_on_text_as_it_will_see_it(codec, source, reference, learned):
    assert codec.masker.mask_reference(codec.masker.mask(source), reference) == learned
    assert codec.encode_pairs([source], [reference])[0] == codec.encode_sources([source])


WRITTEN = st.lists(st.sampled_from(["ZX1", "ZX2", "ZX12", "37", "Wort", " ", ".", "好"]), max_size=10).map("".join)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    st.lists(
        st.sampled_from(["{a}", "%1$s", "<b>", "</b>", "<g0/>", "🙂", "{{b}}", "%d ", "word", " ", ", "]), max_size=12
    ),
    WRITTEN,
)
def test_each_part_comes_back_once_whatever_the_model_writes(codec, pieces, written):
    restored = codec.masker.mask("".join(pieces)).restore(written)
    for part in ("{a}", "%1$s", "<b>", "</b>", "<g0/>", "🙂", "{{b}}", "%d"):
        assert restored.count(part) == pieces.count(part) + pieces.count(f"{part} ")
    assert restored.count("Wort") == written.count("Wort")


ELEMENTS = st.recursive(
    st.sampled_from(["one", "two ", " three, ", "{a} four", "five<x/>"]),
    lambda inner: st.tuples(st.sampled_from("abi"), st.lists(inner, min_size=1, max_size=3)).map(
        lambda element: f"<{element[0]}>{''.join(element[1])}</{element[0]}>"
    ),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(ELEMENTS, min_size=1, max_size=3).map("".join), WRITTEN)
def test_tags_come_back_well_formed_and_never_empty(codec, source, written):
    before, after = (
        etree.fromstring(f"<r>{text}</r>") for text in (source, codec.masker.mask(source).restore(f"{written} Wort"))
    )
    assert sorted(each.tag for each in after.iter()) == sorted(each.tag for each in before.iter())
    assert all(re.search(r"\w", "".join(each.itertext())) for each in after.iter("a", "b", "i"))


@pytest.mark.parametrize(
    "unit", ["<a translate=no>", "<!DOCTYPE a [", "[a](", "**a", "a.", "a/", "abc_", "{n,plural,a{", " :a", "$t(", "[["]
)
def test_the_search_for_parts_takes_linear_time(unit):
    def seconds(count):
        started = time.process_time()
        list(PROTECTED.finditer(unit * count))
        return time.process_time() - started

    assert seconds(16_000) < 16 * seconds(2_000) + 0.2


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*VALUES, "WWW.a.b", "mailto:a", "A" * 64, " ", "a", "\n"]) | st.text(max_size=2)).map(
        "".join
    )
)
def test_the_quick_search_misses_nothing_that_is_protected(text):
    assert all(may_be_protected(match[0]) for match in PROTECTED.finditer(text))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(
        st.lists(st.sampled_from([" ", "  ", "\t", "\u00a0", "\u0301", "Haus", "▁", "."]) | st.text(max_size=2)).map(
            "".join
        ),
        min_size=1,
    )
)
def test_remembered_words_give_the_tokenizers_own_ids(codec, texts):
    assert codec._ids("text", texts) == codec.tokenizer(texts, add_special_tokens=False)["input_ids"]
