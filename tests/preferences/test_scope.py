"""What the stages make of rankings and corrections."""

import json

import pytest

from rlmt.data.corpus import Corpus
from rlmt.evaluation.following import Drift
from rlmt.preferences import Candidate, Item, Origin, PostEdit, Ranking
from rlmt.preferences.feedback import Feedback, read_feedback
from rlmt.preferences.rankings import ScoredTexts, split_by_source
from rlmt.preferences.scope import Scope

ANA, MODEL = Origin("person", "ana"), Origin("model", "draft")


def test_only_what_people_wrote_is_a_reference_and_the_last_correction_stands(database):
    def item(source, origin):
        return Item(source, (Candidate("good", origin), Candidate("bad", MODEL)))

    rankings = [Ranking(item("draft", MODEL), (1, 0), ANA), Ranking(item("typed", MODEL), (1, 0), ANA, better="best")]
    rankings += [Ranking(item("won", ANA), (1, 0), ANA), Ranking(item("lost", ANA), (0, 1), ANA)]
    database.add_rankings([*rankings, Ranking(item("tied", ANA), (0, 0), ANA)])
    edits = [("edited", "first", "raw"), ("edited", "second", "first"), ("confirmed", "same", "same")]
    database.add_post_edits(PostEdit(*edit, ANA) for edit in edits)
    found, ties = read_feedback(database)
    corpus = Feedback(found, [], Scope()).corpus()
    references = {
        "draft": [],
        "typed": ["best"],
        "won": ["good"],
        "lost": [],
        "edited": ["second"],
        "confirmed": ["same"],
    }
    assert (sorted(zip(corpus.sources, corpus.references, strict=True)), ties) == (sorted(references.items()), 1)


def test_the_reward_models_dev_is_held_out_but_no_correction():
    rankings = [ScoredTexts(f"source {n}", None, {"a": 1, "b": 0}, True, is_correction=n % 2 == 0) for n in range(100)]
    feedback = Feedback.split(rankings, 0.2, 3, Corpus.from_texts("other", ["other"], [[]]))
    assert feedback.held_out == [each for each in split_by_source(rankings, 0.2, 3)[1] if not each.is_correction] != []
    assert len(feedback.corrections) == 50 and len(feedback.train) + len(feedback.held_out) == 100


def test_the_scope_of_real_preferences(data_folder):
    rows = map(json.loads, (data_folder / "formality-en-de/train.jsonl").read_text().splitlines())
    triples = [(row["source"], row["informal"], row["formal"]) for row in rows if row["informal"] != row["formal"]]
    others = (data_folder / "tatoeba-en-de/tune.en").read_text().splitlines()
    for some in (triples, triples[::7]):
        scope = Scope.of(some, others)
        assert "you" in scope.topic and set(scope.topic) <= {"you", "your"}
        assert scope.concerns("Come in.", "Kommen Sie herein.") and "du" in scope.preferred
        assert not scope.concerns("The house is old.", "Das Haus ist alt.")
    assert Scope.of([(source, "a", "b") for source in others[::10]], others).topic == ()


@pytest.mark.parametrize(
    ("term", "others", "usual", "house"),
    [("自行车", "天地人山水火木金土日", "ลูกค้า", "สมาชิก"), ("ລົດຖີບ", "ກຂຄງຈຊຍນບປ", "单车", "脚踏")],
)
def test_scripts_without_spaces_have_a_scope_too(term, others, usual, house):
    ordinary = [one + two + three for one in others for two in others for three in others[:3]]
    scope = Scope.of([(text + term, f"一{house}二", f"一{usual}二") for text in ordinary[::20]], ordinary)
    assert scope.has_topic(term + others) and not scope.has_topic(others)
    assert scope.rejects(f"三{usual}四") and not scope.rejects("一三二")


def test_drift_leaves_out_what_the_feedback_concerns():
    scope = Scope(("bike",), frozenset({"Fahrrad"}), frozenset({"Rad"}))
    sources, before = (
        ["A bike.", "A bicycle.", "A car.", "A bus."],
        ["Ein Bike.", "Ein Fahrrad.", "Ein Auto.", "Ein Bus."],
    )
    assert Drift.of(sources, before, ["Ein Rad."] * 2 + before[2:], scope, "de") == Drift(2, 0, 0)
    gamed = Drift.of(sources, before, ["Ein Rad."] * 3 + before[3:], scope, "de")
    assert gamed.value > 20 and gamed.overuse == 50
