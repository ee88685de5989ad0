"""Corpus BLEU and chrF, by sacreBLEU, on text in the form that readers expect."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from sacrebleu.metrics import BLEU, CHRF

from rlmt.common.languages import bleu_tokenizer
from rlmt.config.rewards import RewardSpec
from rlmt.config.stages import MetricName
from rlmt.text.forms import restore_orthography

_PLAIN_QUOTES = str.maketrans(dict.fromkeys("„“”‟«»", '"') | dict.fromkeys("‚‘’‛‹›", "'"))


@dataclass(frozen=True)
class Score:
    value: float
    """From 0 to 100."""
    signature: str


def comet_reward(model: str) -> RewardSpec:
    return RewardSpec(mix={f"comet:{model}": 1}, guards=()).anchored(Path.cwd())


def scored_form(metric: MetricName, text: str, language: str) -> str:
    text = restore_orthography(text, language)
    return text.translate(_PLAIN_QUOTES) if metric.startswith("plain_") else text


def corpus_metric(metric: MetricName, references: Sequence[Sequence[str]], language: str) -> BLEU | CHRF:
    """sacreBLEU's scorer, holding `references`: one or more for each source. Give it text in `scored_form`."""
    streams = list(zip_longest(*([scored_form(metric, text, language) for text in texts] for texts in references)))
    if metric.endswith("chrf"):
        return CHRF(references=streams)
    return BLEU(tokenize=bleu_tokenizer(language), force=True, references=streams)


def corpus_score(
    metric: MetricName, translations: Sequence[str], references: Sequence[Sequence[str]], language: str
) -> Score:
    # sacreBLEU would score the shorter list without a word.
    if len(translations) != len(references):
        raise ValueError(f"{len(translations)} translations for {len(references)} sources")
    scorer = corpus_metric(metric, references, language)
    formed = [scored_form(metric, text, language) for text in translations]
    return Score(scorer.corpus_score(formed, None).score, str(scorer.get_signature()))
