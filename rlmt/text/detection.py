"""Tells which language a text is in, by py3langid."""

from collections import Counter
from collections.abc import Collection
from functools import cache
from typing import Any

from rlmt.common.languages import same_language
from rlmt.text.patterns import PROTECTED, has_words

UNLIKELY = 0.1
"""A text is clearly not in an expected language whose probability is below this. A higher limit catches more short
foreign texts, and more names and single words that are not foreign."""
# A longer sample takes longer, and hardly changes the answer.
_SAMPLE_CHARACTERS = 2000
_LIKELIEST = 3
_NO_LANGUAGE = "zxx"


@cache
def identifier() -> Any:
    """Returns py3langid's classifier, which takes half a second and 100 MB to load."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def detect(text: str, expected: Collection[str]) -> dict[str, float]:
    """Returns the probabilities of the likeliest languages and of the expected ones, likeliest first.

    A word or two fit many languages, so each expected one starts out as likely as all others together. One that
    py3langid does not know is left out. A text without words, or of code, gives nothing.
    """
    # Repeated words would make py3langid less sure.
    words = list(dict.fromkeys(PROTECTED.sub(" ", text).split()))
    # From all over the text, which may begin with a quotation.
    sample = " ".join(words[:: 1 + sum(map(len, words)) // _SAMPLE_CHARACTERS])[:_SAMPLE_CHARACTERS]
    if not has_words(sample) or (ranked := identifier().rank(sample))[0][0] == _NO_LANGUAGE:
        return {}
    weights = {label: probability for label, probability in ranked if label != _NO_LANGUAGE}
    labels = {code: label for code in expected if (label := _label(code))}
    for label in set(labels.values()):
        weights[label] *= len(ranked)
    total = sum(weights.values())
    others = Counter({label: weight for label, weight in weights.items() if label not in labels.values()})
    shown = {code: weights[label] for code, label in labels.items()} | dict(others.most_common(_LIKELIEST))
    return {code: weight / total for code, weight in sorted(shown.items(), key=lambda entry: -entry[1])}


@cache
def _label(code: str) -> str | None:
    """Returns py3langid's name for a language. Its own comes before a variety's, such as `arz` for `ar`."""
    return min((label for label in identifier().labels if same_language(label, code)), key=len, default=None)
