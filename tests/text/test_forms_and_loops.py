import unicodedata

import pytest

from rlmt.text.forms import restore_orthography
from rlmt.text.loops import is_looping


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("zh", "他问：“你好吗？”我说：好，很好！（真的）……"),
        ("zh-TW", "10:30 有 1,000 人（約 5%），見 https://example.org/a?b=c,d，或 {0:.2f}。"),
        ("zh", "他写下 Hello, world 和 f(x) = 1。"),
        ("zh", "Hello, (world)!"),
        ("th", "น้ำทำงาน"),
        ("lo", "ນ້ຳໝາກໄມ້ໜຶ່ງ"),
        ("de", "Er schrieb: 你好, (so)!"),
    ],
)
def test_normalised_text_gets_its_form_back(language, text):
    assert restore_orthography(unicodedata.normalize("NFKC", text), language) == text
    assert restore_orthography(text, language) == text


@pytest.mark.parametrize("language", ["zh", "th", "lo"])
def test_a_perfect_translation_equals_its_real_reference(data_folder, language):
    lines = (data_folder / f"flores200/devtest.{language}").read_text(encoding="utf-8").split("\n")
    decoded = [unicodedata.normalize("NFKC", line) for line in lines]
    assert sum(map(str.__eq__, decoded, lines)) < 0.5 * len(lines)
    formed = sum(
        restore_orthography(a, language) == restore_orthography(b, language)
        for a, b in zip(decoded, lines, strict=True)
    )
    assert formed > 0.98 * len(lines)


@pytest.mark.parametrize(
    ("text", "source", "expected"),
    [
        ("Das ist das Haus, das Haus, das Haus, das Haus", "That is the house", True),
        ("Ein Schiffschiffschiffschiffschiff", "A ship", True),
        ("他说他说他说他说他说", "He said", True),
        ("Ja" + "." * 40, "Yes.", True),
        ("Wir haben das ganze Haus gestern neu gestrichen, " * 2, "We painted the house", True),
        ("Niemals, niemals, niemals, niemals!", "Never, never, never, never!", False),
        ("Die Frau, die die Diele putzt, ist sehr, sehr müde.", "The woman who cleans is very tired.", False),
        ("", "Nothing", False),
    ],
)
def test_loops(text, source, expected):
    assert is_looping(text, source) is expected


@pytest.mark.parametrize("language", ["de", "zh", "th", "lo"])
def test_human_translations_do_not_loop(data_folder, language):
    texts, sources = ((data_folder / f"flores200/devtest.{code}").read_text("utf-8") for code in (language, "en"))
    assert sum(map(is_looping, texts.split("\n"), sources.split("\n"))) <= 1
