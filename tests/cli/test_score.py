import subprocess
import sys

import pytest
import sacrebleu

SOURCES = ["The old bridge is closed today.", "", "We will meet at the station.", ""]
REFERENCES = ["Die alte Brücke ist heute gesperrt.", "", "Wir treffen uns am Bahnhof.", ""]
TRANSLATIONS = ["Die alte Brücke ist heute zu.", "", SOURCES[2], ""]


@pytest.fixture
def score(tmp_path):
    for name, lines in {"text.en": SOURCES, "text.de": REFERENCES, "mine.txt": TRANSLATIONS}.items():
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    (tmp_path / "own.py").write_text("def size(sources, translations):\n    return [len(t) for t in translations]\n")

    def run(*words, stdin=""):
        command = [sys.executable, "-m", "rlmt", "score", "--data", "text", "-s", "en", "-t", "de", *words]
        return subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True, encoding="utf-8")

    return run


def chrf(line):
    return sacrebleu.sentence_chrf(TRANSLATIONS[line], [REFERENCES[line]]).score / 100


def test_one_line_out_per_line_in(score):
    result = score("chrf", "--translations", "mine.txt")
    assert result.stdout == f"{chrf(0):.6f}\n\n{chrf(2) - 1.1:.6f}\n\n"
    assert "1 lowered by the 'copied' guard" in result.stderr


def test_a_mix_without_guards_from_a_pipe(score):
    result = score("{chrf: 1, own:size: 1}", "--no-guards", "--translations", "-", stdin="\n".join(TRANSLATIONS[::2]))
    assert result.stdout.split("\n")[:-1] == [f"{(chrf(line) + len(TRANSLATIONS[line])) / 2:.6f}" for line in (0, 2)]


def test_a_reference_free_reward_scores_the_corpus_itself(score):
    assert score("own.py:size").stdout == "35.000000\n\n27.000000\n\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["bleu"], "--translations FILE"),
        (["blue"], "did you mean 'bleu'"),
        (["bleu", "--translations", "-"], "0 lines"),
    ],
)
def test_mistakes_get_one_line(score, words, message):
    result = score(*words)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr and result.stderr.count("\n") == 1
