import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlmt.text.sentences import halves, sentence_spans


def split(text, language="en", fits=lambda _: True, unwrap=False):
    return [text[start:end] for start, end in sentence_spans(text, language, fits, unwrap)]


@pytest.mark.parametrize(
    ("language", "gap", "sentences"),
    [
        ("en", " ", ["Mr. Smith paid 3.50 for it.", "Was it worth it?", "Yes!"]),
        ("en", " ", ['He said "I am here.', 'Where are you?"', "Then he left."]),
        ("en", " ", ['"Really?" he asked.', "(She nodded.", "He smiled.)", "'Good.'", "It's the boys' turn."]),
        ("en", " ", ["See www.example.org/a.B?c=d.", "{name} has left.", "<b>Stop.</b>", '<a title="A. B">Go</a> on.']),
        ("en", " ", ["He said no.", "5 people left.", "The answer is no.", "3 of the members agree.", "I said no."]),
        ("en", " ", ["We like art.", "20 museums are free.", "She fell ill.", "2 days later she was well."]),
        ("en", " ", ["They voted no.", "{name} voted yes.", "Take bus no. 5 to town.", "See fig. 3 and art. 7 there."]),
        ("en", " ", ["It was No. 1 for weeks.", "Room no. 12 has a view."]),
        ("de", " ", ["Das ist so.", "5 Leute gingen nach Art. 5 des Gesetzes."]),
        ("de", " ", ["Das ist z. B. gut.", "Am 3. Mai kam Dr. Müller.", "Es war im 19. Jahrhundert.", "„Ja.“", "Gut."]),
        ("de-AT", " ", ["Sie gewann 2:1.", "Der 2. Platz ging an ihn."]),
        ("fr", " ", ["« Bonjour. »", "« Salut ! »", "Il est parti."]),
        ("zh", "", ["他说：“你好。", "我来了。”", "“好吗？”", "然后走了！"]),
        ("th", " ", ["วันนี้อากาศดีมากครับ", "ผมจะไปตลาดกับเพื่อนครับ", "คุณอยากไปด้วยกันไหม"]),
        ("lo", " ", ["ມື້ນີ້ອາກາດດີຫຼາຍ ແລະ ຂ້ອຍຈະໄປຕະຫຼາດກັບໝູ່ຂອງຂ້ອຍໃນຕອນເຊົ້າ"] * 7),
        ("lo", " ", ["ມື້ນີ້ອາກາດດີຫຼາຍ ແລະ ຂ້ອຍຈະໄປຕະຫຼາດກັບໝູ່ຂອງຂ້ອຍໃນຕອນເຊົ້າ ຖ້າເຈົ້າຢາກໄປນຳພວກເຮົາໃນມື້ນີ້"]),
        ("lo", " ", ["ດຣ. ສົມໃຈ ມາແລ້ວ."]),
        ("lo", " ", ["ມື້ນີ້ອາກາດດີ.", "ຂ້ອຍຈະໄປ ຕະຫຼາດ."]),
    ],
)
def test_sentences_are_found(language, gap, sentences):
    assert split(gap.join(sentences), language) == sentences


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("\ufeff  - One\r\n\t2. Two\u2028> ## Three\tFour\n\n42 - 7\n", ["One", "Two", "Three", "Four"]),
        ("<h1>One</h1><p>Two<br/>Three</p><script>var a = 'No. Way';</script>", ["One", "Two", "Three"]),
        ("{n, plural, =0 {No files} other {# files}}", ["No files", "# files"]),
        ('<a\n  href="x">One</a>', ['<a\n  href="x">One</a>']),
        ("https://example.org {name} 🙂", []),
        ("Home | About us | Contact · Terms", ["Home", "About us", "Contact", "Terms"]),
        ("| name | size |\n|---|---|\nhome | help | log in", ["name", "size", "home", "help", "log in"]),
        ("Type | to pipe a || b.\nA|B", ["Type | to pipe a || b.", "A|B"]),
        ("Run:\r\n```python\r\nfor item in items:\r\n\r\n```\r\nDone", ["Run:", "Done"]),
        ("> ````\n> ```\n> code\n> ````\nOne\n  ~~~sh\nls all\n  ~~~~\nTwo\n```\nnever closed", ["One", "Two"]),
        ("Title\n~~~~~\nText\n```a``` is code\nMore", ["Title", "Text", "```a``` is code", "More"]),
    ],
)
def test_layout_is_left_out(text, sentences):
    assert split(text) == sentences


def test_a_line_break_is_a_space_only_in_text_that_is_unwrapped():
    text = "The book that\r\n\tI bought in\n\n2020.\nA <b>new</b>\n<i>Ford</i> came"
    assert split(text, unwrap=True) == ["The book that\r\n\tI bought in\n\n2020.", "A <b>new</b>\n<i>Ford</i> came"]
    assert split(text) == ["The book that", "I bought in", "A <b>new</b>", "<i>Ford</i> came"]


def test_block_tags_and_lines_of_one_element_end_a_sentence_in_unwrapped_text():
    text = "<p>One</p>\n<p>two<br>\nthree</p>\n<a>Home</a>\n  <a>Help</a>\n<b>and more</b>"
    assert split(text, unwrap=True) == ["One", "two", "three", "<a>Home</a>", "<a>Help</a>\n<b>and more</b>"]


@pytest.mark.parametrize(
    ("language", "text", "pieces"),
    [
        ("en", "One two three, four five six; seven eight.", ["One two three, four five six;", "seven eight."]),
        ("en", "Yes, one two three\nfour five six seven.", ["Yes, one two three", "four five six seven."]),
        ("en", "Open <a title='a, b'>the door</a>", ["Open <a title='a, b'>the", "door</a>"]),
        ("en", "Incomprehensibilities.", ["Incomprehensibilities."]),
        ("en", "Total 1234", ["Total 1234"]),
        ("en", "", [""]),
        ("zh", "一二三四五六", ["一二三", "四五六"]),
    ],
)
def test_a_sentence_is_halved_at_its_safest_place(language, text, pieces):
    assert [text[start:end] for start, end in halves(text, language)] == pieces


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("One two, three four; five six seven eight", ["One two, three four;", "five six seven eight"]),
        ("One two three, four five six seven", ["One two three,", "four five six seven"]),
        ("Go <a href='a, b; c d e f g'>on", ["Go", "on"]),
        ("一二三四五六七八九十，" + "甲乙丙丁" * 5, ["一二三四五六七八九十，", "甲乙丙丁" * 5]),
    ],
)
def test_an_overlong_sentence_is_divided_at_the_safest_place(text, pieces):
    assert split(text, fits=lambda piece: len(piece) <= 25) == pieces


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.text(max_size=6) | st.sampled_from([". ", "Word ", "\n", '"', "。", "ดี ", "3.", "(", "\0"])).map(
        "".join
    ),
    st.sampled_from(["en", "de", "zh", "th", "lo", "ar", "el", "hy", "ja"]),
)
def test_every_letter_is_in_one_sentence_that_fits(text, language):
    text = text.translate(dict.fromkeys(map(ord, "<{%$&`~@\\")))
    spans = list(sentence_spans(text, language, lambda piece: len(piece) <= 20))
    assert all(0 < end - start <= 20 for start, end in spans)
    assert all(before[1] <= after[0] for before, after in itertools.pairwise(spans))
    assert [c for start, end in spans for c in text[start:end] if c.isalpha()] == [c for c in text if c.isalpha()]


@pytest.mark.parametrize(("language", "least"), [("en", 0.97), ("de", 0.93), ("zh", 0.95), ("lo", 0.95), ("th", 0.6)])
def test_real_sentences_that_were_joined_come_apart(data_folder, language, least):
    lines = (data_folder / f"flores200/devtest.{language}").read_text(encoding="utf-8").split("\n")[:300]

    def ends(sentences):
        return set(itertools.accumulate(sum(map(str.isalpha, sentence)) for sentence in sentences))

    found = ends(split(("" if language == "zh" else " ").join(lines), language))
    assert len(found & ends(lines)) >= least * len(lines)
    assert len(found) <= (1.6 if language == "th" else 1.25) * len(lines)


@pytest.mark.parametrize("corpus", ["flores200/devtest", "ntrex/ntrex"])
def test_a_thai_line_of_one_sentence_is_not_cut_into_clauses(data_folder, corpus):
    english, thai = (
        (data_folder / f"{corpus}.{code}").read_text(encoding="utf-8").split("\n") for code in ("en", "th")
    )
    single = [line for line, original in zip(thai, english, strict=True) if len(split(original)) == 1]
    assert sum(len(split(line, "th")) > 1 for line in single) <= 0.01 * len(single)


def test_a_line_longer_than_the_splitters_window_is_cut_at_its_sentences_only():
    sentences = [f"Mr. Smith bought {number} books{' and more' * (number % 9)}." for number in range(600)]
    assert split(" ".join(sentences)) == sentences
