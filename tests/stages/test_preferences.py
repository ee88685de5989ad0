import json

import pytest
from sacrebleu import sentence_chrf

from rlmt.common.errors import UserError
from rlmt.config.preferences import Preferences
from rlmt.data.corpus import Corpus
from rlmt.preferences import Origin
from rlmt.preferences.queue import EVERYONE, Queue, QueueStats, Request
from rlmt.rewards.overlap import SentenceChrf
from rlmt.stages.preferences import RankingsNeeded, check, collect
from tests.preferences.helpers import EN_DE, Notes, completion, drafts, field, item, run_stage, sensible, trains


def rank(queue, name, scores=(1, 0)):
    shown = queue.assign(name).item
    queue.answer(name, shown, {"overall": scores})
    return shown


def test_each_draft_is_revised_under_one_prompt_and_the_prompts_take_turns(database, llm):
    counts = run_stage(database, 20, llm=llm.settings(), ranked_by="llm", sources=10)
    assert counts == {"sources": 10, "items": 10, "revisions_kept": 20, "verdicts_kept": 20, "rankings_by_llm": 10}
    orders = set()
    for ranking in database.rankings():
        assert (ranking.item.texts[1], ranking.scores) == (ranking.item.reference, (-1, 1))
        orders.add(tuple(candidate.origin.name for candidate in ranking.item.candidates))
    assert orders == {("fake (refine_steps)", "fake (refine_open)"), ("fake (refine_open)", "fake (refine_steps)")}


def test_only_ranks_sends_nothing_to_the_llm(database, llm):
    run_stage(database, llm=llm.settings(), refine=False, ranked_by="metric", reward=SentenceChrf())
    assert (len(database.rankings()), llm.requests) == (4, [])
    for ranking in database.rankings():
        assert (ranking.origin, [ranking.item.texts]) == (Origin("metric", "chrf"), drafts([ranking.item.source]))
        expected = [sentence_chrf(text, [ranking.item.reference]).score / 100 for text in ranking.item.texts]
        assert ranking.scores == pytest.approx(expected)


def test_a_larger_budget_pays_only_for_what_it_adds(database, llm):
    asked = []

    def generate(sources):
        asked.extend(sources)
        return drafts(sources)

    for budget in (3, 3, 5):
        run_stage(database, 20, generate, llm=llm.settings(), ranked_by="llm", sources=budget)
    assert (len(asked), len(llm.requests), len(database.rankings())) == (5, 5 * 4, 5)


def test_another_model_drafts_anew(database, tmp_path):
    (model := tmp_path / "model").mkdir()
    generated = []
    for weights in ("old", "old", "new"):
        (model / "weights").write_text(weights)
        with pytest.raises(RankingsNeeded):
            collect(
                Preferences(),
                database,
                trains(1),
                0,
                Notes(),
                lambda s, w=weights: generated.append(w) or drafts(s),
                None,
                model,
            )
    assert generated == ["old", "new"]


def test_dropped_answers_are_counted_and_leave_the_draft(database, llm):
    llm.reply, notes = lambda p: completion("Sure!\nHere you are.") if "Station" in p else sensible(p), Notes()
    run_stage(database, llm=llm.settings(), ranked_by="metric", reward=SentenceChrf(), notes=notes)
    assert "the LLM's revisions: 4 kept; dropped 4 chatty" in notes
    assert {tuple(c.origin.kind for c in ranking.item.candidates) for ranking in database.rankings()} == {
        ("model", "llm")
    }


def test_revisions_that_converge_are_ranked_against_a_draft(database, llm):
    llm.reply = lambda prompt: completion(field(prompt, "Reference"))
    run_stage(database, 1, llm=llm.settings(), ranked_by="metric", reward=SentenceChrf())
    [ranking] = database.rankings()
    assert ranking.item.texts == [ranking.item.reference, drafts([ranking.item.source])[0][0]]


def test_a_useless_llm_does_not_pass_for_refinement_or_judgement(database, llm):
    llm.reply = lambda _: completion("A")
    with pytest.raises(UserError, match="nothing could be refined"):
        run_stage(database, llm=llm.settings())
    with pytest.raises(UserError, match="no ranking but ties"):
        run_stage(database, llm=llm.settings(), refine=False, ranked_by="llm")


def test_the_run_waits_for_people_and_no_model_stands_in(database):
    run_stage(database, ranked_by="metric", reward=SentenceChrf())
    with pytest.raises(RankingsNeeded, match=f"ranked 0 of the 4 items(?s:.*)rlmt label {database.path.parent}\n"):
        run_stage(database)
    queue = Queue(database)
    rank(queue, "ana"), rank(queue, "ana")
    assert run_stage(database, enough=2)["rankings_by_person"] == 2
    with pytest.raises(RankingsNeeded, match="ranked 2 of the 4"):
        run_stage(database)
    rank(queue, "ana"), rank(queue, "ana", scores=())
    assert run_stage(database)["rankings_by_person"] == 3


def test_the_share_ranked_twice_goes_to_a_second_person(database):
    with pytest.raises(RankingsNeeded):
        run_stage(database, 10, twice=0.3)
    queue = Queue(database)
    assert len({rank(queue, "ana") for _ in range(10)}) == 10
    assert (queue.assign("ana").item, queue.assign("ben").left) == (None, 3)
    for scores in ((5, 2), (1, 0), (0, 0)):
        rank(queue, "ben", scores)
    assert (queue.assign("cai").item, queue.stats()) == (None, QueueStats(10, 10, compared=3, agreed=2))


def test_the_most_informative_item_comes_first(database):
    reference = "Der Zug verlässt heute den Bahnhof."
    candidates = {
        "nearly the same": ["Der Zug verlässt nun den Bahnhof.", "Der Zug verlässt nun den Bahnhof!"],
        "settled by the reference": [reference, "Morgen regnet es wieder sehr stark."],
        "different, and as close": ["Der Zug verlässt jetzt die Station.", "Die Bahn fährt heute aus dem Bahnhof."],
        "no choice": ["Zug.", "Zug."],
    }
    corpus = Corpus.from_texts("made up", [*candidates, "no choice"], [[reference]] * 5)
    with pytest.raises(RankingsNeeded, match="of the 3 items"):
        collect(Preferences(), database, corpus, 0, Notes(), lambda sources: [candidates[s] for s in sources])
    assert Queue(database).assign("ana").item.source == "different, and as close"


def test_people_at_once_get_different_items_and_none_is_stranded(database):
    queue, (first, second) = Queue(database), [item(source, "a", "b") for source in "12"]
    queue.ask_for("training", [Request(first, 1, 2.0), Request(second, 1, 1.0)])
    assert [queue.assign(name).item for name in ("ana", "ben", "ana")] == [first, second, first]
    # Ana has walked away, and Ben skips: both items are still offered.
    assert [rank(queue, "ben", ()), rank(queue, "ben"), queue.assign("cai").item] == [second, first, second]
    assert queue.assign("ben").previous == first.id
    queue.undo("ben", first)
    assert (queue.assign("ben").item, queue.assign("ben").previous, database.rankings()) == (first, second.id, [])


def test_a_survey_goes_to_everyone_least_answered_first(database):
    queue, items = Queue(database), [item(source, "a", "b") for source in "12"]
    queue.ask_for("training", [Request(each, EVERYONE, -place) for place, each in enumerate(items)])
    assert [rank(queue, name).source for name in ("ana", "ben", "ben", "ana")] == list("1212")


def test_files_alone_are_enough(database, tmp_path):
    (path := tmp_path / "old.jsonl").write_text(json.dumps({"prompt": "a", "chosen": "b", "rejected": "c"}))
    assert run_stage(database, generate=None, files=str(path), sources=0)["rankings_by_unknown"] == 1
    with pytest.raises(UserError, match=r"missing\.jsonl"):
        check(Preferences(files=[tmp_path / "missing.jsonl"]), EN_DE)


def test_settings():
    assert Preferences(search={"candidates": 3}).search.length_penalty == 0.7
    for wrong in ({"refine": True}, {"ranked_by": "llm"}, {"search": {"candidates": 1}}):
        with pytest.raises(ValueError, match="needs"):
            Preferences(**wrong)


def test_machines_rankings_under_abandoned_settings_are_not_learned_from(database, tmp_path):
    line = {"prompt": "a", "chosen": "b", "rejected": "c", "origin": {"kind": "metric", "name": "elsewhere"}}
    (path := tmp_path / "old.jsonl").write_text(json.dumps(line))
    by_metric = {"ranked_by": "metric", "reward": SentenceChrf()}
    assert run_stage(database, 10, files=str(path), sources=8, **by_metric)["rankings_by_metric"] == 9
    checked = rank(Queue(database), "ana")
    run_stage(database, 10, sources=2, **by_metric)
    kept = {(each.origin.kind, each.origin.name, each.item.source) for each in database.rankings()}
    assert len(kept) == 4 and {("metric", "elsewhere", "a"), ("person", "ana", checked.source)} < kept
    assert run_stage(database, 10, sources=0)["rankings_by_metric"] == 1
