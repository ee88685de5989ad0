"""Whole texts around a scripted model, which can misbehave on demand."""

import time
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlmt.common.languages import language_pair
from rlmt.config.search import Search
from rlmt.models.codec import Codec
from rlmt.text.document import Document
from rlmt.translation.job import retry_search, segment, translate_texts
from rlmt.translation.translator import Candidate


def translate(codec, text, model, html=False, alternatives=0):
    document = Document(text, codec.card.languages, html)
    for sentence in filter(None, segment([document], codec)):
        sentence.add_candidates([(written, True) for written in model(sentence.masked.text)], keep_all=True)
    return document.translation(alternatives)


def shout(sentence):
    return [sentence.upper()]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.text(max_size=4) | st.sampled_from([*"<>{}%\n. a", "<b>", "</b>", "{x}", "Go. ", "<p>"])).map("".join)
)
def test_a_model_that_copies_gives_back_the_very_text(codec, text):
    assert translate(codec, text, lambda sentence: [sentence]).text.replace("\u00ad", "") == text.replace("\u00ad", "")


def test_blank_wordless_and_repeated_text_skips_the_model(codec):
    seen = []
    text = " \n12:30 – 14:00\n{name} 🙂\nSave\nSave\n"
    assert translate(codec, text, lambda sentence: seen.append(sentence) or ["Sichern"]).text == text.replace(
        "Save", "Sichern"
    )
    assert seen == ["Save"]


def test_an_overlong_sentence_loses_no_word(codec):
    text = " ".join(f"word{number}," for number in range(600))
    lengths = []
    result = translate(codec, text, lambda piece: lengths.append(len(codec.tokenizer.tokenize(piece))) or shout(piece))
    assert result.text == text.upper()
    assert max(lengths) <= 160


def test_html_keeps_its_markup_and_entities(codec):
    page = (
        "<ul>\n  <li title='a > b'>Don&#39;t eat caf&eacute; &lt;b&gt; &amp; <i>tea</i></li>\n</ul><style>p {}</style>"
    )
    expected = "<ul>\n  <li title='a > b'>DON'T EAT CAFÉ &lt;B&gt; &amp; <i>TEA</i></li>\n</ul><style>p {}</style>"
    assert translate(codec, page, shout, html=True).text == expected


@pytest.mark.parametrize("written", ["<script>a</script>", "ZX1script ZX2"])
def test_a_model_cannot_add_a_tag_to_html(codec, written):
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(translate(codec, "<p>So a < b > c</p>", lambda _: [written], html=True).text)
    assert tags == ["p"]


@pytest.mark.parametrize(
    ("source", "target", "text", "written", "expected"),
    [("en", "zh", "One. Two.\nThree.", "好。", "好。好。\n好。"), ("zh", "en", "One！Two？", "Good.", "Good. Good.")],
)
def test_sentences_are_spaced_as_the_target_language_does(codec, source, target, text, written, expected):
    other = Codec(codec.card.model_copy(update={"languages": language_pair(source, target)}))
    other.tokenizer = codec.tokenizer
    assert translate(other, text, lambda _: [written]).text == expected


def test_faults_are_flagged_where_they_stand(codec):
    written = {"Loop.": ["Haus, " * 9], "Say it.": ["", "."], "Hi ZX1.": ["Hallo."], "Fine.": ["", "Gut."]}
    text = "Loop. Say it. Hi {name}. Fine.\n你好"
    result = translate(codec, text, written.get)
    assert [(flag.fault, text[flag.start : flag.end]) for flag in result.flags] == [
        ("looping", "Loop."),
        ("empty", "Say it."),
        ("placeholder", "Hi {name}."),
        ("unreadable", "你好"),
    ]
    assert result.text.endswith(" Say it. Hallo {name}. Gut.\n你好")


def test_alternatives_are_whole_texts(codec):
    written = {"One.": ["Eins.", "Eine.", "", "Einer."], "Two.": ["Zwei."]}
    assert translate(codec, "One. Two.", written.get, alternatives=5).alternatives == ["Eine. Zwei.", "Einer. Zwei."]


def test_only_faulty_sentences_get_a_second_try(codec):
    calls = []

    def candidates(sentences, search):
        calls.append((list(sentences), search))
        if search == retry_search(Search()):
            return [[Candidate([1], [-9.0], True, "Unwahrscheinlich."), Candidate([1], [-1.0], True, "Zwei.")]]
        return [[Candidate([1], [-1.0], True, "Eins.")], [Candidate([1], [-1.0], False, "Zwei zwei " * 9)]]

    assert translate_texts(["One. Two.", ""], codec, Search(), candidates) == ["Eins. Zwei.", ""]
    assert calls == [(["One.", "Two."], Search()), (["Two."], retry_search(Search()))]


@pytest.mark.parametrize("unit", ["🇩🇪", "🇩", "`"], ids=ascii)
def test_a_long_row_of_symbols_is_segmented_in_linear_time(codec, unit):
    """Quadratic time takes from twenty seconds to minutes here."""
    text, started = "Hello " + unit * (200_000 // len(unit)), time.process_time()
    assert translate(codec, text, lambda sentence: [sentence]).text == text
    assert codec.masker.mask(text).text == "Hello"
    assert time.process_time() - started < 10


def test_a_flag_is_not_cut_in_half(codec):
    text = "Hello " + "🇩🇪" * 1501 + " world"
    document = Document(text, codec.card.languages, is_html=False)
    list(segment([document], codec))
    assert all(sentence.source.count("🇩") == sentence.source.count("🇪") for *_, sentence in document.sentences)
