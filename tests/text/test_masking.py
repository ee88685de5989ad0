import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlmt.text.patterns import PROTECTED, may_be_protected

VALUES = [
    *["{name}", "{{sum}}", "{0}", "{0:.2f}", "${total}", "%{count}", "%1$s", "%(user)s"],
    *["%s", "%.2f", "%@", "%1", "%%", "%PATH%", "$HOME", "&nbsp;", "\\n"],
    *["{{ user.name }}", "{% if x %}", "{n, number, integer}", "`ls -l`", "<code>a < b</code>", "C:\\new\\a.txt"],
    *[
        '<span translate="no">Big Blue</span>',
        "https://example.org/a_(b)?c=1&d=é",
        "www.example.org",
        "a.b@example.org",
    ],
    *["\x1b[32m", "<x1/>", "<!-- a > b -->", "</s>", "🙂", "👨‍👩‍👧", "🇩🇪", "1️⃣", "™", "m²", "½", "São", "~", "你好"],
]


@pytest.mark.parametrize("value", VALUES)
def test_the_model_sees_a_name_in_place_of(codec, value):
    masked = codec.masker.mask(f"Send {value} today, or {value}.")
    assert masked.text == "Send ZX1 today, or ZX2."
    assert masked.restore("Heute ZX1 senden, oder ZX2.") == f"Heute {value} senden, oder {value}."
    assert masked.mask_reference(f"Heute {value} senden, oder {value}.") == "Heute ZX1 senden, oder ZX2."


@pytest.mark.parametrize("text", ["A 50% discount, 100%sure.", "US$5 or $5 & more", "Café „Grüße“ #1 at 5.", "3 > 2"])
def test_ordinary_text_is_not_masked(codec, text):
    assert codec.masker.mask(text).text == text


@pytest.mark.parametrize(
    ("source", "seen", "written", "restored"),
    [
        ("Pay <b>{{sum}}</b> to %1$s 🙂", "Pay ZX1 to ZX2", "ZX2 ZX1 zahlen", "%1$s <b>{{sum}}</b> zahlen 🙂"),
        (
            "<g0>Click <b>here</b>.</g0>",
            "Click ZX1 here ZX2.",
            "ZX1 Hier ZX2 klicken.",
            "<g0><b>Hier</b> klicken.</g0>",
        ),
        ("It is {n}px wide", "It is ZX1 px wide", "Es ist ZX1 px breit", "Es ist {n}px breit"),
        ("The ZX1 costs {n}", "The ZX1 costs ZX2", "ZX2 kostet der ZX1", "{n} kostet der ZX1"),
        (
            "A wrapped\n  line of text",
            "A wrapped line of text",
            "Eine lange Zeile mit Text",
            "Eine lange\n  Zeile mit Text",
        ),
        ("trans\u00adlation", "translation", "Übersetzung", "Übersetzung"),
        # Dropped, doubled and invented names.
        ("Hello {name}, come in.", "Hello ZX1, come in.", "Hallo und herein.", "Hallo {name} und herein."),
        ("Say hello to {name}.", "Say hello to ZX1.", "Sag hallo.", "Sag hallo {name}."),
        ("Hello {name}.", "Hello ZX1.", "Hallo ZX1 und ZX1, ZX7 du.", "Hallo {name} und, du."),
        # Moves that would break the markup, or hand a number to %s.
        ("A <b>red</b> car", "A ZX1 red ZX2 car", "Ein ZX2 rotes ZX1 Auto", "Ein <b>rotes</b> Auto"),
        ("%s has %d", "ZX1 has ZX2", "ZX2 hat ZX1", "%s hat %d"),
        ("<b>a</b> or <i>b</i>", "ZX1 a ZX2 or ZX3 b ZX4", "ZX3 b ZX4 vor ZX1 a ZX2", "<i>b</i> vor <b>a</b>"),
    ],
)
def test_parts_return_to_their_places(codec, source, seen, written, restored):
    masked = codec.masker.mask(source)
    assert masked.text == seen
    assert masked.restore(written) == restored


def test_a_reference_loses_the_edges_that_its_source_lost(codec):
    masked = codec.masker.mask("<g0>Click <b>here</b>.</g0> 🙂")
    assert masked.mask_reference("<g0><b>Hier</b> klicken.</g0> 🙂") == "ZX1 Hier ZX2 klicken."


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    st.lists(
        st.sampled_from(["{a}", "%1$s", "<b>", "</b>", "<g0/>", "🙂", "{{b}}", "%d ", "word", " ", ", "]), max_size=12
    ),
    st.lists(st.sampled_from(["ZX1", "ZX2", "ZX3", "ZX12", "Wort", " ", ".", "好"]), max_size=10),
)
def test_each_part_comes_back_once_whatever_the_model_writes(codec, pieces, written):
    source = "".join(pieces)
    restored = codec.masker.mask(source).restore("".join(written))
    for part in ("{a}", "%1$s", "<b>", "</b>", "<g0/>", "🙂", "{{b}}", "%d"):
        assert restored.count(part) == pieces.count(part) + pieces.count(f"{part} ")
    assert restored.count("Wort") == written.count("Wort")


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
