import json
import random

import numpy as np
import pytest
import sacrebleu
from scipy import stats

from rlmt.data.corpus import Corpus
from rlmt.evaluation.comparison import compare
from rlmt.evaluation.length_penalty import tune_length_penalty
from rlmt.evaluation.outputs import Output, RankingAgreement
from rlmt.evaluation.report import Report
from rlmt.evaluation.statistics import combined_p_value, paired_t_test, spearman

WORDS = ["<script>alert(1)</script>", *(f"word{number}" for number in range(200))]


def damaged(texts, share, seed):
    rng = random.Random(seed)
    return [" ".join("wrong" if rng.random() < share else word for word in text.split()) for text in texts]


@pytest.fixture(scope="module")
def compared():
    rng = random.Random(0)
    references = [" ".join([WORDS[0], *rng.choices(WORDS, k=10)]) for _ in range(60)]
    systems = {
        "baseline": damaged(references, 0.3, 1),
        "good": damaged(references, 0.1, 2),
        "bad": damaged(references, 0.6, 3),
        "alike": damaged(references, 0.3, 4),
        "same": damaged(references, 0.3, 1),
    }
    corpus = Corpus.from_texts("test", references, [[text] for text in references])
    return (
        references,
        systems,
        Report({"test": compare(corpus, "de", {name: Output(texts) for name, texts in systems.items()})}),
    )


def test_verdicts(compared):
    assert compared[2].verdicts == {"good": "better", "bad": "worse", "alike": "no evidence", "same": "no evidence"}


def test_scores_and_examples_agree_with_sacrebleu(compared):
    references, systems, report = compared
    good = report.tests["test"][1]
    assert good.scores["bleu"].value == pytest.approx(sacrebleu.corpus_bleu(systems["good"], [references]).score)
    assert good.scores["chrf"].value == pytest.approx(sacrebleu.corpus_chrf(systems["good"], [references]).score)
    gains = [
        sacrebleu.sentence_chrf(after, [reference]).score - sacrebleu.sentence_chrf(before, [reference]).score
        for reference, before, after in zip(references, systems["baseline"], systems["good"], strict=True)
    ]
    assert good.most_improved[0].chrf == pytest.approx(max(gains), abs=1e-4)
    before, after = (
        np.array(
            [
                sacrebleu.sentence_bleu(text, [wanted]).score
                for text, wanted in zip(systems[name], references, strict=True)
            ]
        )
        for name in ("baseline", "good")
    )
    assert good.decrease_rate == pytest.approx((after < before - 1e-9).mean())
    assert good.t_test == pytest.approx(stats.ttest_rel(after, before).pvalue, rel=1e-3, abs=0)


def test_the_page_keeps_text_as_text_and_says_when_the_start_won(compared, tmp_path):
    stages = {"ppo": {"step": 0, "steps": 2, "metric": "bleu", "start": {"bleu": 1}, "dev": {"bleu": 1}}}
    Report(compared[2].tests, stages, {"ppo": [{"step": 1, "kl": 0}, {"step": 2, "kl": 3}]}).write(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert "the start was kept" in page and 'points="50.0,40.0 100.0,0.0"' in page
    assert json.loads((tmp_path / "report.json").read_text())["verdicts"]["good"] == "better"


def test_statistics_equal_scipys():
    first, second = np.random.default_rng(0).integers(6, size=(2, 25)).astype(float)
    assert paired_t_test(first - second) == pytest.approx(stats.ttest_rel(first, second).pvalue)
    assert paired_t_test(first - second + 2) == pytest.approx(stats.ttest_rel(first + 2, second).pvalue)
    assert spearman(first, second) == pytest.approx(stats.spearmanr(first, second).statistic)
    one_sided = stats.combine_pvalues([0.01, 1 - 0.2], method="stouffer").pvalue
    assert combined_p_value([0.5, -0.1], [0.02, 0.4]) == pytest.approx(2 * one_sided)


def test_quotes_averages_and_comet(tmp_path):
    references = [f"Er sagt „Haus {number}“ zu uns ." for number in range(30)]
    corpus = Corpus.from_texts("test", references, [[text] for text in references])
    straight = [text.replace("„", '"').replace("“", '"') for text in references]
    noise = np.random.default_rng(0).normal(0.7, 0.1, 30)
    outputs = {
        "straight": Output(straight, RankingAgreement(50, 0), list(noise)),
        "curly": Output(references, None, list(noise + 0.02)),
    }
    same = {"straight": outputs["straight"], "curly": outputs["straight"]}
    report = Report({"one": compare(corpus, "de", outputs), "two": compare(corpus, "de", same)})
    scores = report.tests["one"][1].scores
    assert scores["bleu"].change > 20 and scores["plain_bleu"].change == scores["plain_chrf"].change == 0
    assert scores["comet"].change == pytest.approx(2) and scores["comet"].p_value < 0.01
    assert scores["comet"].margin == pytest.approx(100 * 1.96 * stats.sem(noise), rel=0.15)
    assert report.averages[1].scores["bleu"].change == pytest.approx(scores["bleu"].change / 2)
    report.write(tmp_path)
    assert all(title in (tmp_path / "report.html").read_text() for title in ("on average", "plain quotes", "COMET"))


@pytest.mark.parametrize(("peak", "expected", "passes"), [(1.9, 1.8, 3), (0.5, 0.6, 3), (1.05, 1.0, 2), (9, 3.0, 5)])
def test_the_length_penalty_climbs_to_the_peak(peak, expected, passes):
    tried = []
    penalty, _ = tune_length_penalty(lambda value: tried.append(value) or -abs(value - peak), 1.0, -abs(1 - peak))
    assert (penalty, len(tried)) == (expected, passes)
