from itertools import pairwise, product

import pytest
import sacrebleu
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rlmt.common.languages import bleu_tokenizer
from rlmt.evaluation.metrics import corpus_score
from rlmt.rewards.base import TextGroup
from rlmt.rewards.overlap import SentenceBleu, SentenceChrf

PIECES = [
    "a",
    "b",
    "ab",
    " ",
    " ",
    ".",
    ",",
    "-",
    "1",
    "\n",
    "\u2028",
    "&amp;",
    "<skipped>",
    "中",
    "文",
    "，",
    "ລາວ",
    "😀",
]
texts = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)
groups = st.lists(
    st.tuples(st.lists(texts, min_size=1, max_size=3), st.lists(texts, max_size=4)), min_size=1, max_size=3
)


def assert_equal_to_sacrebleu(pairs, language):
    batch = [TextGroup("", references, candidates, [True] * len(candidates)) for references, candidates in pairs]
    bleu = sacrebleu.BLEU(tokenize=bleu_tokenizer(language), effective_order=True)
    for ours, theirs in [(SentenceBleu(language), bleu), (SentenceChrf(), sacrebleu.CHRF())]:
        for group, scores in zip(batch, ours.score(batch), strict=True):
            expected = [theirs.sentence_score(text, group.references).score / 100 for text in group.candidates]
            assert scores == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("language", ["de", "zh", "lo"])
@settings(derandomize=True, deadline=None, max_examples=120)
@given(pairs=groups)
@example(pairs=[(["a b a b a", "a b a"], ["a b a b", "", "a-\nb"])])
def test_awkward_text_scores_as_in_sacrebleu(language, pairs):
    assert_equal_to_sacrebleu(pairs, language)


@pytest.mark.parametrize("language", ["de", "zh", "lo", "th"])
def test_real_text_scores_as_in_sacrebleu(data_folder, language):
    lines = (data_folder / f"ntrex/ntrex.{language}").read_text(encoding="utf-8").split("\n")[:61]
    pairs = [
        ([line, after][: 1 + index % 2], [line, after, line[: len(line) // 2] + after[len(after) // 2 :], line * 2])
        for index, (line, after) in enumerate(pairwise(lines))
    ]
    assert_equal_to_sacrebleu(pairs, language)


def test_short_words_with_marks_are_split_as_in_sacrebleu():
    words = ["".join(letters) for size in range(1, 6) for letters in product('ä1-.")', repeat=size)]
    tokenize = sacrebleu.BLEU().tokenizer
    assert_equal_to_sacrebleu([([tokenize(word)], [word]) for word in words[::5]], "de")


def test_tokenizer_follows_the_script():
    expected = {"de": "13a", "ar": "13a", "zh-TW": "zh", "yue": "zh", "zho_Hans": "zh", "lo": "char", "ja": "char"}
    assert {language: bleu_tokenizer(language) for language in expected} == expected


def test_corpus_scores_take_a_varying_number_of_references():
    translations = ["我们今天去公园散步。", "他买了三本书。"]
    references = [["我们今天去公园。"], ["她买了两本书。", "他买了三本新书。"]]
    streams = [[references[0][0], references[1][0]], [None, references[1][1]]]
    bleu = corpus_score("bleu", translations, references, "zh")
    assert bleu.value == sacrebleu.corpus_bleu(translations, streams, tokenize="zh").score > 0
    assert "nrefs:var" in bleu.signature and "tok:zh" in bleu.signature
    assert (
        corpus_score("chrf", translations, references, "zh").value == sacrebleu.corpus_chrf(translations, streams).score
    )


def test_corpus_score_refuses_a_missing_translation():
    with pytest.raises(ValueError, match="1 translations for 2 sources"):
        corpus_score("bleu", ["a"], [["a"], ["b"]], "de")
