import json
import shutil

import pytest
from scipy.stats import binomtest

from rlmt.evaluation.pairwise import comparison_items, summarise, table, wilson
from rlmt.preferences import Origin, PreferenceDatabase, Ranking
from rlmt.preferences.queue import Queue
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
