import argparse
import json
import shutil

import pytest
from scipy.stats import binomtest

from rlmt.cli import compare, label
from rlmt.common.errors import UserError
from rlmt.evaluation.pairwise import comparison_items, summarise, table, wilson
from rlmt.preferences import Origin, PreferenceDatabase, Ranking
from rlmt.preferences.queue import Queue
from rlmt.text.document import Translation
from rlmt.translation.engine import TextTranslator
from tests.preferences.helpers import completion, field, rlmt


@pytest.mark.parametrize(("wins", "count"), [(0, 5), (1, 1), (68, 100), (94, 100)])
def test_intervals_are_scipys(wins, count):
    share = wilson([1] * wins + [0] * (count - wins))
    assert (share.low, share.high) == pytest.approx(tuple(binomtest(wins, count).proportion_ci(method="wilson")))


def test_a_sentence_counts_once_and_people_and_judges_apart():
    translations = {"sft": ["a", "b", "same"], "ours": ["c", "d", "same"]}
    first, second, _ = items = comparison_items({"one": [], "two": [], "three": []}, translations)

    def vote(item, winner, name, kind="person"):
        scores = tuple(float(candidate.origin.name == winner) for candidate in item.candidates)
        return Ranking(item, scores, Origin(kind, name), "fluency")

    [stale] = comparison_items({"one": []}, {"sft": ["a"], "ours": ["an earlier model's"]})
    votes = [vote(first, "ours", name) for name in "abc"]
    votes += [
        vote(first, "sft", "d"),
        vote(second, "tie", "a"),
        vote(stale, "sft", "a"),
        vote(first, "sft", "j", "llm"),
    ]
    people, judge = rows = summarise(["sft", "ours"], items, votes)
    assert (people.shares["fluency"].value, people.shares["fluency"].sentences) == ((0.75 + 0.5) / 2, 2)
    assert (people.shares["accuracy"], people.identical, judge.shares["fluency"].value) == (None, 1, 0)
    assert [cell.strip() for cell in table(rows).splitlines()[3].split("|")][1:5] == [
        "LLM j",
        "ours vs. sft",
        "-",
        "0% (0-79, n=1)",
    ]
    assert summarise(["ours", "sft"], items, votes)[0].shares["fluency"].value == 0.375


@pytest.fixture
def command(tmp_path, toy_model, monkeypatch, capsys):
    """Runs `rlmt compare` on models that each write one word after the source."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "test.tsv").write_text("".join(f"Train {n} is late.\tZug {n} ist zu spät.\n" for n in range(4)))

    def translate(self, job):
        return [Translation(f"{text} {self.word}", [], []) for text in job.texts]

    def load(self, model):
        self.word = (model.card.folder / "word").read_text()

    monkeypatch.setattr(TextTranslator, "__init__", load)
    monkeypatch.setattr(TextTranslator, "run", translate)

    def run(words, *options):
        for name, word in words.items():
            shutil.copytree(toy_model, name, dirs_exist_ok=True)
            (tmp_path / name / "word").write_text(word)
        compare.configure(parser := argparse.ArgumentParser())
        fixed = ["--data", "test.tsv", "--output", "survey", "-s", "en", "-t", "de"]
        compare.run(parser.parse_args([*words, *fixed, *options]))
        return capsys.readouterr()

    return run


def test_answers_and_the_queue_outlast_other_commands(command, tmp_path):
    command(models := {"a/sft": "old", "a/ppo": "new"})
    queue = Queue(PreferenceDatabase(tmp_path / "survey"))
    shown = queue.assign("ana").item
    for_new = [float(text.endswith("new")) for text in shown.texts]
    queue.answer("ana", shown, {"accuracy": for_new, "fluency": for_new, "harmlessness": [0, 0]})
    command(models, "--sample", "1")
    assert queue.stats().items == 4

    models |= {"b/sft": "other"}
    first = json.loads(command(models, "--json").out)["rows"][0]
    assert (first["model"], first["against"], first["shares"]["accuracy"]["value"]) == ("a/ppo", "a/sft", 1)
    assert (queue.stats().items, queue.assign("ana").left) == (12, 11)
    answers = [*map(json.loads, command(models, "--answers").out.splitlines())]
    assert [answer["preferred"] for answer in answers] == ["a/ppo", "a/ppo", None]
    assert answers[0]["translations"]["a/sft"] == f"{shown.source} old"

    command(models | {"b/sft": "retrained"})
    assert {text.split()[-1] for each in queue.items("comparison") for text in each.texts} == {
        "old",
        "new",
        "retrained",
    }


def test_models_that_agree_everywhere_leave_nothing_to_label(command, tmp_path):
    notes = command({"one": "same", "two": "same"}).err
    assert "all 4 sentences alike" in notes and "rlmt label" not in notes
    with pytest.raises(UserError, match="no sentence got two different translations"):
        label.run(argparse.Namespace(folder=tmp_path / "survey"))


@pytest.mark.slow
def test_command_makes_one_table_of_people_and_a_judge(tmp_path, tiny_model, t5_small, llm):
    shutil.copytree(tiny_model, tmp_path / "random")
    (tmp_path / "real").symlink_to(t5_small)
    pairs = {"Thank you very much.": "Vielen Dank.", "The house is small.": "Das Haus ist klein."}
    (tmp_path / "test.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in pairs.items()))
    llm.reply = lambda prompt: completion("A" if field(prompt, "Translation A") in pairs.values() else "B")
    command = ["compare", "random", "real", "--data", "test.tsv", "--output", "table", "-s", "en", "-t", "de", "--json"]
    judge = ["--judge", "model=fake", "--judge", f"endpoint={llm.address}"]
    assert "rlmt label table" in rlmt(*command, *judge, cwd=tmp_path, check=True).stderr

    database = PreferenceDatabase(tmp_path / "table")
    shown = Queue(database).assign("ana").item
    for_random = [float(candidate.origin.name == "random") for candidate in shown.candidates]
    Queue(database).answer("ana", shown, {"accuracy": for_random, "fluency": for_random, "harmlessness": [0, 0]})
    rows = json.loads(rlmt(*command, *judge, cwd=tmp_path, check=True).stdout)["rows"]
    assert [(row["evaluator"], row["model"], [share["value"] for share in row["shares"].values()]) for row in rows] == [
        ("people", "real", [0, 0, 0.5]),
        ("LLM fake", "real", [1, 1, 1]),
    ]
    assert (len(llm.requests), database.training_rankings()) == (2 * 3 * 2, [])
