import json
import random

import pytest
import sacrebleu

from rlmt.data.corpus import Corpus
from rlmt.evaluation.comparison import compare
from rlmt.evaluation.report import Report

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
    return references, systems, Report({"test": compare(corpus, "de", systems)})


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
    assert good.share_worse == pytest.approx(sum(gain < -1e-9 for gain in gains) / len(gains))


def test_the_page_keeps_text_as_text_and_says_when_the_start_won(compared, tmp_path):
    stages = {"ppo": {"step": 0, "steps": 2, "metric": "bleu", "start": {"bleu": 1}, "dev": {"bleu": 1}}}
    Report(compared[2].tests, stages, {"ppo": [{"step": 1, "kl": 0}, {"step": 2, "kl": 3}]}).write(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert "the start was kept" in page and 'points="50.0,40.0 100.0,0.0"' in page
    assert json.loads((tmp_path / "report.json").read_text())["verdicts"]["good"] == "better"
