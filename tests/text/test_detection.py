"""The sample texts are model-written."""

import pytest

from rlmt.text.detection import UNLIKELY, detect


@pytest.mark.parametrize(
    ("text", "expected", "found"),
    [
        ("Demain, le train partira une heure plus tôt.", ["en"], "fr"),
        ("Cancel", ["en-GB"], "en-GB"),
        ("Guten Morgen", ["en", "de"], "de"),
        ("Toget kommer i morgen ettermiddag.", ["en", "nb"], "nb"),
        ("火車明天下午到達。", ["zh-TW"], "zh-TW"),
        ('<p class="the quick brown fox jumps over the lazy dog">Gracias por tu pedido, {name}.</p>', ["en"], "es"),
        ("Today the evening train is running late. " * 2000, ["de"], "en"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_the_likeliest_language(text, expected, found):
    probabilities = detect(text, expected)
    assert next(iter(probabilities)) == found and set(expected) <= probabilities.keys()
    assert sum(probabilities.values()) <= 1.0001


def test_nothing_is_claimed_without_evidence():
    assert detect("", ["en"]) == detect("42 % {name} <b/>", ["en"]) == {}
    assert "haw" not in detect("Aloha kakahiaka", ["haw"])
    assert detect("Hotel", ["en"])["en"] < 0.95


@pytest.mark.parametrize(
    ("file", "own", "other", "least"),
    [
        ("wmt-en-de/newstest2014.en", "en", "de", 0.9),
        ("wmt-en-de/newstest2014.de", "de", "en", 0.9),
        ("tatoeba-en-de/test.de", "de", "en", 0.8),
        ("markup-en-de/terms.en", "en", "de", 0.9),
        ("flores200/devtest.zh", "zh", "ja", 0.9),
        ("flores200/devtest.lo", "lo", "th", 0.9),
    ],
)
def test_real_text_is_foreign_only_to_another_language(data_folder, file, own, other, least):
    lines = (data_folder / file).read_text().splitlines()[:500]
    wrongly, rightly = (sum(detect(line, [code]).get(code, 1) < UNLIKELY for line in lines) for code in (own, other))
    print(f"{file}: of {len(lines)} lines, {wrongly} are foreign to {own}, and {rightly} to {other}")
    assert wrongly <= 1 and rightly >= least * len(lines)
    assert detect(" ".join(lines), [other])[own] > 0.9
