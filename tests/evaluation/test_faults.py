"""Faults in the report: their counts, their weight in the verdict, and the translations saved with them."""

import argparse
import json
import re
import subprocess
import sys
from dataclasses import replace

import openpyxl
import pytest
from openpyxl.utils.escape import unescape

from rlmt.cli import evaluate
from rlmt.common.errors import UserError
from rlmt.common.languages import language_pair
from rlmt.data.corpus import Corpus
from rlmt.evaluation.comparison import compare
from rlmt.evaluation.faults import FaultCount, find_faults
from rlmt.evaluation.outputs import Output, RankingAgreement
from rlmt.evaluation.report import Report, Setup
from rlmt.evaluation.saving import save_translations
from tests.browser import browser, page  # noqa: F401

# Model-written.
SOURCES = [f"Bike {number} is waiting for you at the station." for number in range(40)]
RIGHT = [f"Das Rad {number} wartet an der Station auf dich." for number in range(40)]
CLUMSY = [f"Fahrrad {number} wartet auf Sie am Bahnhof." for number in range(40)]
CORPUS = Corpus.from_texts("test", SOURCES, [[text] for text in RIGHT])


def output(texts, **rows_by_kind):
    return Output(texts, faults=[[kind for kind, rows in rows_by_kind.items() if row in rows] for row in range(40)])


def report_of(*outputs_by_test):
    tests = {
        f"test{n}": compare(CORPUS, "de", {"old": old, "new": new}) for n, (old, new) in enumerate(outputs_by_test)
    }
    return Report(tests, setup=Setup("en", "de", {"old": "old", "new": "new"}, dict.fromkeys(tests, 40)))


def test_what_a_reference_also_does_is_no_fault():
    loop = "Das Rad ist sehr gut" + " sehr gut" * 8 + "."
    corpus = Corpus.from_texts(
        "test", ["The bike is very good."] * 3, [["Das Rad ist sehr gut.", loop], [loop], ["Gut."]]
    )
    found = find_faults(corpus, language_pair("en", "de"), [loop, "", loop])
    assert found[:2] == [[], ["empty"]] and found[2][0] == "looping"


@pytest.mark.parametrize(
    ("old", "new", "expected", "objection"),
    [
        (output(CLUMSY, looping=[1]), output(RIGHT, empty=[2]), "better", None),
        (output(CLUMSY, looping=[1]), output(RIGHT, looping=[1, 2]), "mixed", "2 with a fault against 1"),
        (
            output(CLUMSY, copied=range(20)),
            output(RIGHT, placeholder=range(8)),
            "mixed",
            "8 with “placeholder” against 0",
        ),
        (output(CLUMSY), output(CLUMSY, empty=[1]), "no evidence", "1 with a fault against 0"),
        (output(CLUMSY), output(CLUMSY, empty=range(8)), "worse", "8 with a fault against 0"),
        (output(CLUMSY, empty=range(8)), output(CLUMSY), "better", None),
        (output(RIGHT, empty=range(8)), output(CLUMSY), "mixed", None),
    ],
)
def test_a_system_that_breaks_more_text_is_never_better(old, new, expected, objection):
    report = report_of((old, new))
    assert report.verdicts == {"new": expected}
    assert objection in report.objections["new"] and objection in report.text() if objection else not report.objections


def test_faults_add_up_over_test_sets_and_are_stored(tmp_path):
    report = report_of(*[(output(CLUMSY, empty=[0, 1]), output(RIGHT, empty=[1, 2, 3], looping=[3]))] * 2)
    assert report.averages[1].faults["empty"] == report.averages[1].faults["any"] == FaultCount(6, 4, 2)
    assert [segment.line for segment in report.tests["test0"][1].fault_examples] == [3, 4]
    assert ["looping", "0", "2"] in [line.split() for line in report.text().splitlines()]
    report.write(tmp_path)
    assert Report.read(tmp_path) == report
    stored = json.loads((tmp_path / "report.json").read_text())
    assert stored["tests"]["test1"][1]["faults"]["looping"] == {"segments": 1, "new": 1, "mended": 0}


def test_the_p_value_is_mcnemars():
    assert FaultCount(9, 7, 1).p_value == pytest.approx(2 * (1 + 8) / 2**8)


def test_saved_text_stays_text(tmp_path):
    texts = [
        "=1+1",
        "+49 30",
        "-1",
        "@SUM(A1)",
        "1/2",
        "007",
        "#N/A",
        "a\tb",
        "two\nlines",
        "bell\a\r",
        "_x0041_",
        "ลาว",
    ]
    corpus = Corpus.from_texts("test", texts, [[text, "zwei"][: 1 + (row == 3)] for row, text in enumerate(texts)])
    checked = Output(texts, faults=[["looping", "copied"]] + [[]] * 11)
    save_translations(tmp_path, {"../a b": (corpus, {"=x": checked, "Source": checked, "y/" * 200: checked})})
    header, *rows = openpyxl.load_workbook(tmp_path / "a-b.xlsx").active.iter_rows()
    assert [cell.value for cell in header[:6]] == ["line", "source", "reference", "reference", "=x", "faults of =x"]
    assert {cell.data_type for row in (header, *rows) for cell in row[1:] if cell.value} == {"s"}
    assert [[unescape(row[column].value) for row in rows] for column in (1, 2, 4)] == [texts] * 3
    assert [cell.value for cell in rows[0]][:6] == [1, "=1+1", "=1+1", None, "=1+1", "looping, copied"]
    files = {file.name: file.read_text() for file in tmp_path.glob("*.txt")}
    assert len(files) == 6 and {len(text.splitlines()) for text in files.values()} == {12}
    assert files["a-b.reference-2.txt"].split() == ["zwei"] and "two lines\n" in files["a-b.x.txt"]


@pytest.fixture
def vendors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "test.tsv").write_text(
        "".join(f"{a}\t{b}\n" for a, b in [("en", "de"), *zip(SOURCES, RIGHT, strict=True)])
    )
    (tmp_path / "a.txt").write_text("\n".join(CLUMSY))
    (tmp_path / "b.txt").write_text("\r\n".join(["", *RIGHT[1:], "", ""]), encoding="utf-8-sig")
    return tmp_path


def test_files_are_scored_as_sacrebleu_scores_them_and_without_torch(vendors):
    program = "import sys; from rlmt.cli.main import main; main(); assert 'torch' not in sys.modules"
    words = "evaluate --data test.tsv --translations a.txt b.txt -s en -t de --json --report ."
    record = json.loads(subprocess.check_output([sys.executable, "-c", program, *words.split()]))
    assert record["verdicts"] == {"b.txt": "mixed"} and record["setup"]["tests"] == {"test.tsv": 40}
    second = record["tests"]["test.tsv"][1]
    assert second["faults"]["empty"]["segments"] == 1 and second["fault_examples"][0]["line"] == 2
    command = [sys.executable, "-m", "sacrebleu", "test.tsv.reference.txt", "-i", "test.tsv.b.txt", "-b", "-w", "4"]
    printed = subprocess.check_output(command, cwd=vendors / "translations")
    assert float(printed) == pytest.approx(second["scores"]["bleu"]["value"], abs=1e-4)


def run_in_process(*words):
    parser = argparse.ArgumentParser()
    evaluate.configure(parser)
    evaluate.run(parser.parse_intermixed_args([*map(str, words), "--data", "test.tsv"]))


def test_a_file_is_scored_beside_a_model(vendors, toy_model, capsys):
    run_in_process(toy_model, "--translations", "b.txt", "-s", "en", "-t", "de", "--json")
    model, file = json.loads(capsys.readouterr().out)["tests"]["test.tsv"]
    assert (model["model"], file["model"]) == (str(toy_model), "b.txt") and file["scores"]["bleu"]["change"] > 90


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        ("\n".join(RIGHT[1:]).encode(), "-s en -t de", "c.txt has 39 lines, but test.tsv has 40 sources"),
        ("\n".join(["Titel", *RIGHT]).encode(), "-s en -t de", "c.txt has 41 lines, but test.tsv has 40 sources"),
        ("Rad\nTür".encode("cp1252"), "-s en -t de", "c.txt, line 2: not UTF-8 text"),
        ("\n".join(RIGHT).encode("utf-16-le"), "-s en -t de", "c.txt, line 1: "),
        (b"", "", "give them, as in `-s en -t de`"),
        (b"", "-s en -t de --data other.tsv", "give --data once"),
    ],
    ids=["short", "long", "cp1252", "utf-16", "no languages", "two test sets"],
)
def test_a_wrong_file_is_refused_before_anything_is_written(vendors, content, words, message):
    (vendors / "c.txt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        run_in_process("--translations", "a.txt", "c.txt", *words.split())
    assert not (vendors / "reports").exists()


def test_the_page_on_a_phone(page, tmp_path):  # noqa: F811
    base = replace(output([RIGHT[0], *CLUMSY[1:]]), ordering=RankingAgreement(60, 0.3))
    selected = output(["<img src=x> " + "lang" * 50_000, *RIGHT[1:]], looping=[0])
    stages = {"sft": {"step": 9, "steps": 9, "metric": "bleu", "start": {"bleu": 1}, "dev": {"bleu": 2}}}
    metrics = {"sft": [{"step": 1, "loss": 3.56}, {"step": 5, "loss": 1.5}, {"step": 9, "loss": 1.72}]}
    setup = Setup("en", "de", {"start": "t5-small", "result": "bikes/model"}, {"/data/test.tsv": 40}, "runs/bikes")
    tests = {"/data/test.tsv": compare(CORPUS, "de", {"start": base, "result": selected})}
    Report(tests, stages, metrics, setup=setup).write(tmp_path)
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto((tmp_path / "report.html").as_uri())
    text = page.inner_text("body")
    for wanted in ("Run bikes", "t5-small", "German (de)", "test.tsv (40 segments)", setup.date, "<img src=x>"):
        assert wanted in text
    assert re.search(r"BLEU \+\S+ on test.tsv.*1 with a fault against 0", page.inner_text(".verdict.mixed"), re.S)
    assert "loss: 3.56 at step 1, 1.72 at step 9" in text and "no reason to hold a model back" in text
    assert "p < 0.001" in text and "0.000" not in text and "/data" not in text
    assert "lang" in page.inner_text("h3:has-text('worsened') + dl .loss mark >> nth=-1")
    assert page.evaluate(
        "[document.documentElement, document.querySelector('.wide')].every(e => e.scrollWidth <= e.clientWidth)"
    )
    assert page.locator("tr:has-text('chrF') td").last.bounding_box()["height"] < 60
