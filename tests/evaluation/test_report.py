import json
import random
import subprocess
import sys
import tarfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
from sacrebleu.significance import PairedTest
from scipy import stats

from rlmt.common.errors import UserError
from rlmt.data.corpus import Corpus
from rlmt.evaluation.comparison import compare
from rlmt.evaluation.dev_set import tune_length_penalty
from rlmt.evaluation.metrics import corpus_score
from rlmt.evaluation.outputs import Output, RankingAgreement
from rlmt.evaluation.report import Report
from rlmt.evaluation.significance import Estimate, mean_estimate, paired_t_test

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


def test_the_page_keeps_text_as_text_and_says_when_no_step_won(compared, tmp_path):
    stages = {"ppo": {"step": 0, "steps": 2, "metric": "bleu", "start": {"bleu": 1}, "dev": {"bleu": 1}}}
    Report(compared[2].tests, stages, {"ppo": [{"step": 1, "kl": 0}, {"step": 2, "kl": 3}]}).write(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert "No step improved dev bleu" in page and 'points="50.0,40.0 100.0,0.0"' in page
    assert json.loads((tmp_path / "report.json").read_text())["verdicts"]["good"] == "better"


def test_intervals_and_p_values_are_sacrebleus(compared):
    references, systems, report = compared
    different = list(systems.items())[:-1]
    metrics = {"bleu": sacrebleu.BLEU(), "chrf": sacrebleu.CHRF()}
    _, table = PairedTest(different, metrics, [references], test_type="bs")()
    for name, results in (("bleu", table["BLEU"]), ("chrf", table["chrF2"])):
        for system, expected in zip(report.tests["test"], results, strict=False):
            assert system.scores[name].p_value == expected.p_value
            assert system.scores[name].margin == pytest.approx(expected.ci, abs=1e-3)


@pytest.mark.parametrize(
    ("language", "tokenizer", "one", "other"),
    [
        ("zh", "zh", "你好，世界！我们今天去公园（北京）。", "你好,世界!我们今天去公园(北京)。"),
        ("th", "char", "ดื่มน\u0e49\u0e33ชาทุกวัน", "ดื่มน\u0e49\u0e4d\u0e32ชาทุกวัน"),
        ("lo", "char", "ສະບາຍດີ \u0edc\u0ec9ອຍ", "ສະບາຍດີ \u0eab\u0e99\u0ec9ອຍ"),
        ("de", "13a", "Er geht zur Tür hinaus.", "Er geht zur Tu\u0308r hinaus."),
        ("de", "13a", "Er sagt „Haus“ zu uns.", 'Er sagt "Haus" zu uns.'),
    ],
)
def test_a_score_with_sacrebleus_signature_is_sacrebleus(language, tokenizer, one, other):
    for translation, reference in ((one, other), (other, one)):
        corpus = Corpus.from_texts("test", ["Hello"], [[reference]])
        [system] = compare(corpus, language, {"model": Output([translation])})
        for name, metric in {"bleu": sacrebleu.BLEU(tokenize=tokenizer), "chrf": sacrebleu.CHRF()}.items():
            expected = metric.corpus_score([translation], [[reference]]).score, str(metric.get_signature())
            for score in (system.scores[name], corpus_score(name, [translation], [[reference]], language)):
                assert (score.value, score.signature) == expected
            normalised = system.scores[f"plain_{name}"]
            assert normalised.value == pytest.approx(100) and normalised.signature != expected[1]


def test_memory_does_not_grow_with_the_resamples():
    references = [f"{number} b" for number in range(600)]
    corpus = Corpus.from_texts("test", references, [[text] for text in references])
    tracemalloc.start()
    try:
        compare(corpus, "de", {"model": Output(references)})
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # The indices of all 1,000 resamples alone would take 8 kB for each segment.
    assert peak < 6000 * len(references)


def test_opposite_changes_cancel_and_like_ones_add_up():
    def combined(*results):
        return mean_estimate([Estimate(0, 0, change, p_value, "") for change, p_value in results]).p_value

    assert combined((1, 0.02), (-1, 0.02)) == pytest.approx(1)
    assert combined((-1, 0.05), (-2, 0.05)) == pytest.approx(2 * stats.norm.sf(1.959964 * 2**0.5))


def test_a_t_test_without_variance():
    assert [paired_t_test(np.array(each)) for each in ([0.0, 0.0], [2.0], [2.0, 2.0])] == [1, 1, 0]


@pytest.fixture
def released(tmp_path):
    """A folder with the runs of the first release."""
    with tarfile.open(Path(__file__).parents[1] / "released/v1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_a_report_is_read_as_it_was_written(compared, tmp_path):
    report = Report(compared[2].tests, length_penalty={"value": 1.4, "metric": "bleu", "dev": 20.0, "base": 0.0})
    report.write(tmp_path)
    assert Report.read(tmp_path) == report
    assert "The base model decodes with 0.0" in (tmp_path / "report.html").read_text()
    (tmp_path / "report.json").write_text('{"format": 1, "tests": {"news": [{}]}}')
    with pytest.raises(UserError, match=r"report\.json is damaged: tests\.news\.0\.model"):
        Report.read(tmp_path)


def test_a_released_report_is_read(released):
    report = Report.read(released / "finished")
    stored = json.loads((released / "finished/report.json").read_text())
    for system in stored["tests"]["test.tsv"]:
        system |= {"faults": {}, "fault_examples": []}
    assert {"format": 1, **report.record()} == stored | {"setup": None, "objections": {}, "feedback": None}
    assert report.text() + "\n" == json.loads((released / "expected.json").read_text())["report"]
    Report(report.tests, report.stages, length_penalty={"value": 1.4, "metric": "bleu", "dev": 20.0}).write(released)
    page = (released / "report.html").read_text()
    assert "The selected model is better than the base model" in page and "<th>base model<th>selected" in page
    assert "untuned" in page and "fault" not in page


@pytest.mark.parametrize("run", ["finished", "cut"])
def test_evaluate_leaves_a_runs_report_alone(released, run):
    before = {path: path.read_bytes() for path in (released / run).glob("report.*")}
    command = [sys.executable, "-m", "rlmt", "evaluate", "finished", "--data", "test.tsv", "--report", run]
    result = subprocess.run(command, cwd=released, capture_output=True, text=True)
    assert result.returncode == 2 and f"try --report {run}/evaluation" in result.stderr
    assert {path: path.read_bytes() for path in (released / run).glob("report.*")} == before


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
    assert all(title in (tmp_path / "report.html").read_text() for title in ("on average", "normalised", "COMET"))


@pytest.mark.parametrize(("peak", "expected", "passes"), [(1.9, 1.8, 3), (0.5, 0.6, 3), (1.05, 1.0, 2), (9, 3.0, 5)])
def test_the_length_penalty_climbs_to_the_peak(peak, expected, passes):
    tried = []
    penalty = tune_length_penalty(lambda value: tried.append(value) or -abs(value - peak), 1.0)
    assert (penalty, len(set(tried) - {1.0})) == (expected, passes)
