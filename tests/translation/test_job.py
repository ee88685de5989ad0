"""Whole texts around a scripted model, which can misbehave on demand."""

import time
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlmt.common.languages import language_pair
from rlmt.config.search import Search
from rlmt.models.codec import Codec
from rlmt.translation.job import Job, run_in_batches, translate_texts
from rlmt.translation.retries import sampling
from rlmt.translation.translator import Candidate


def translate(codec, text, model, html=False, **options):
    def candidates(sentences, search):
        masked = map(codec.masker.mask, sentences)
        return [
            [Candidate([1], [0], True, m.restore(each), m.is_intact(each)) for each in model(m.text)] for m in masked
        ]

    return run_in_batches(Job([text], html, **options), codec, Search(), candidates)[0]


def shout(sentence):
    return [sentence.upper()]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.text(max_size=4) | st.sampled_from([*"<>{}%\n. a", "<b>", "</b>", "{x}", "Go. ", "<p>"])).map("".join)
)
def test_a_model_that_copies_loses_nothing(codec, text):
    copy = translate(codec, text, lambda sentence: [sentence]).text
    assert sorted("".join(copy.split()).replace("\u00ad", "")) == sorted("".join(text.split()).replace("\u00ad", ""))
    assert copy.count("\n") == text.count("\n")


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
    expected = "<ul>\n  <li title='A &gt; B'>DON'T EAT CAFÉ &lt;B&gt; &amp; <i>TEA</i></li>\n</ul><style>p {}</style>"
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
    written = {"Loop.": ["Haus, " * 9], "Say it.": ["", "."], "Hi Martin.": ["Hallo."], "Fine.": ["", "Gut."]}
    text = "Loop. Say it. Hi {name}. Fine.\n你好"
    result = translate(codec, text, lambda sentence: written[sentence.removeprefix("- ")])
    assert list({text[flag.start : flag.end]: flag.fault for flag in result.flags[::-1]}.items())[::-1] == [
        ("Loop.", "looping"),
        ("Say it.", "empty"),
        ("Hi {name}.", "placeholder"),
        ("你好", "unreadable"),
    ]
    assert result.text.endswith(" Say it. Hallo {name}. Gut.\n你好")


def test_an_invention_is_not_replaced_by_another_that_the_checks_miss(codec):
    written = {
        "The room was cold.": ["Das Frühstück war reichhaltig und reichhaltig, das Personal war nett.", "Gute Lage."],
        "- The room was cold.": ["- Das Zimmer war kalt."],
    }
    result = translate(codec, "The room was cold.", written.get)
    assert (result.text, [flag.fault for flag in result.flags]) == ("Das Zimmer war kalt.", ["invented"])


def test_alternatives_are_whole_texts(codec):
    written = {"One.": ["Eins.", "Eine.", "", "Einer."], "Two.": ["Zwei."]}
    assert translate(codec, "One. Two.", written.get, alternatives=5).alternatives == ["Eine. Zwei.", "Einer. Zwei."]


def test_only_faulty_sentences_get_a_second_try(codec):
    calls = []

    def candidates(sentences, search):
        calls.append((list(sentences), search))
        if search == sampling(Search()):
            return [[Candidate([1], [-9.0], True, "Drei."), Candidate([1], [-1.0], True, "Zwei.")]]
        return [[Candidate([1], [-1.0], each == "One.", "Eins.")] for each in sentences]

    assert translate_texts(["One. Two.", ""], codec, Search(), candidates) == ["Eins. Zwei.", ""]
    assert calls == [(["One.", "Two."], Search()), (["- Two."], Search()), (["Two."], sampling(Search()))]


@pytest.mark.parametrize("unit", ["🇩🇪", "🇩", "`"], ids=ascii)
def test_a_long_row_of_symbols_is_segmented_in_linear_time(codec, unit):
    """Quadratic time takes from twenty seconds to minutes here."""
    text, started = "Hello " + unit * (200_000 // len(unit)), time.process_time()
    assert translate(codec, text, lambda sentence: [sentence]).text == text
    assert codec.masker.mask(text).text == "Hello"
    assert time.process_time() - started < 10


def test_a_flag_is_not_cut_in_half(codec):
    job = Job(["Hello " + "🇩🇪" * 1501 + " world"])
    list(job.prepare(codec, Search()))
    assert all(attempt.sentence.source.count("🇩") == attempt.sentence.source.count("🇪") for attempt in job.waiting)


def test_a_long_sentence_that_the_model_cuts_off_is_translated_in_halves(codec):
    clauses = [f"the {word} child saw a very old house by the river" for word in ("first", "second", "third", "last")]

    def model(sentence):
        return [" ".join(word[::-1].strip(",.") + word[-1] * (word[-1] in ",.") for word in sentence.split()[:25])]

    result = translate(codec, ", ".join(clauses) + ".", model)
    assert (result.text.count("revir"), result.text[-1], result.flags) == (4, ".", [])


@pytest.mark.parametrize(
    ("text", "seen", "expected"),
    [
        (
            "It is {state, select, a {on} other {off}} now. Yes.",
            {"It is on now.", "It is off now.", "Yes."},
            "IT IS {state, select, a {ON} other {OFF}} NOW. YES.",
        ),
        (
            "Add {n, plural, one {# file} other {# files {g, select, a {here} other {there}}}}",
            {"Add 1 file", "Add 37 files here", "Add 37 files there"},
            "ADD {n, plural, one {# FILE} other {# FILES {g, select, a {HERE} other {THERE}}}}",
        ),
    ],
)
def test_each_branch_of_a_message_is_translated_in_its_sentence(codec, text, seen, expected):
    asked = set()
    assert (
        translate(codec, text, lambda sentence: asked.add(sentence.removeprefix("- ")) or shout(sentence)).text
        == expected
    )
    assert asked == seen


def test_many_messages_in_a_sentence_do_not_multiply_without_bound(codec):
    text = "Take " + " ".join(f"{{n{n}, select, a {{one}} b {{two}} other {{six}}}}" for n in range(40))
    result = translate(codec, text, shout)
    assert result.text.lower() == text.lower() and "one" not in result.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<t><![CDATA[Tom & Ann]]> Tom & Ann</t>", "<t><![CDATA[TOM & ANN]]> TOM &amp; ANN</t>"),
        ('<!DOCTYPE b [\n<!ENTITY p "an x">\n]>\n<b>Go</b>', '<!DOCTYPE b [\n<!ENTITY p "an x">\n]>\n<b>GO</b>'),
        (
            '<img alt="A &quot;b&quot;" src="c"><node title="d"/>',
            '<img alt="A &quot;B&quot;" src="c"><node title="d"/>',
        ),
        ("Run <keep>My App</keep> now", "RUN <keep>My App</keep> NOW"),
    ],
)
def test_markup_that_is_not_text_stays_and_attributes_that_are_text_do_not(codec, text, expected):
    assert translate(codec, text, shout, html=True, ignored_tags=frozenset(["keep"])).text == expected


def test_a_flag_after_an_ignored_element_points_into_the_users_text(codec):
    text = "<p><keep>App</keep></p><p>Go.</p>"
    [flag] = translate(codec, text, lambda _: [""], html=True, ignored_tags=frozenset(["keep"])).flags
    assert text[flag.start : flag.end] == "Go."


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit",
    [
        *["<b>a", "</b>a ", "<b>so</b> ", "<b></b>", "<x/>a ", "{a} b ", "%d", "[a](b) ", "**a** ", "[X1X]a ", "&a "],
        *["{n, plural, one {# a} other {# b}} ", "{n, select, a {", '<a title="{0}">b</a>', "<![CDATA[a]]>", "ABCD "],
        *["<i translate=no>", "a.com/", "a_bcd ", "4098 ", "no. 5 ", "a\n", "```\n", "a | ", "Öa "],
    ],
)
def test_each_kind_of_text_takes_time_in_proportion_to_its_length(codec, unit):
    def seconds(characters):
        text = "".join(unit.replace("{0}", str(n)) + f" w{n}" * (n % 8 == 7) for n in range(characters // len(unit)))
        started = time.process_time()
        translate(codec, text, lambda sentence: [sentence.swapcase()], html=True)
        return time.process_time() - started

    # The server's limit, and a tenth of it. Quadratic work would take a hundred times as long.
    assert seconds(500_000) < 20 * seconds(50_000) + 0.5
