"""What a run does before, between and after its stages, in this process."""

import json
from pathlib import Path

import pytest
import sacrebleu

from rlmt.common.errors import UserError
from rlmt.common.languages import language_pair
from rlmt.models.card import open_model
from rlmt.preferences import Candidate, Item, Origin, PreferenceDatabase, Ranking
from rlmt.run.config_file import load_config
from rlmt.run.inputs import read_inputs
from rlmt.translation import translator
from tests.commands import write_project
from tests.toy import LocalBackend, Quiet, steps_logged, toy_pairs, train


@pytest.fixture
def project(toy_model, tmp_path, monkeypatch):
    monkeypatch.chdir(write_project(tmp_path, toy_model, stages=["sft"]))


def write_corpus(name, rows, header="en\tde"):
    Path(name).write_text("".join(f"{line}\n" for line in [header, *map("\t".join, rows)]))


def splits_of(*overrides):
    return read_inputs(load_config(Path("config.yaml"), ["output=next", *overrides]), Quiet())


def files(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


class GoodOnlyAtOnePenalty:
    """Translates alike whatever its weights."""

    def __init__(self):
        self.references = dict(toy_pairs(8, seed=1) + toy_pairs(8, seed=2))

    def load(self, weights):
        pass

    def candidates(self, sentences, search):
        words = 99 if search.length_penalty == 0.6 else 2
        texts = [" ".join(self.references[each].split()[:words]) for each in sentences]
        return [[translator.Candidate([1], [0], True, text)] for text in texts]


def test_a_better_length_penalty_is_not_credited_to_training(project):
    class Backend(LocalBackend):
        def generator(self, card):
            return GoodOnlyAtOnePenalty()

    report, _ = train("search=null", "sft.steps=1", backend=Backend)
    assert report.stages["sft"]["step"] == 0
    assert report.length_penalty == {"value": 0.6, "base": 0.6, "metric": "chrf", "dev": 100}
    assert report.verdicts == {"result": "no evidence"}
    assert open_model("run").search.length_penalty == 0.6


def test_a_run_from_another_holds_out_only_pairs_that_it_never_trained_on(project):
    train("data.dev=null", "sft.steps=1")
    held_out = {json.loads(line)["source"] for line in Path("run/dev.jsonl").read_text().splitlines()}
    for model in ("run", "run/model", "run/sft", "run/sft/model"):
        assert set(splits_of(f"model={model}", "data.dev=null", "seed=7").dev.sources) == held_out

    # Two runs later, in a corpus that has grown.
    write_corpus("more.tsv", more := toy_pairs(20, seed=5))
    train("model=run", "output=second", "data.train=more.tsv", "sft.steps=1")
    later = splits_of("model=second", "data.dev=null", "data.train=[train.tsv, more.tsv]")
    assert set(later.dev.sources) <= held_out - dict(more).keys()
    with pytest.raises(UserError, match=r"has been trained on all of more\.tsv"):
        splits_of("model=second", "data.dev=null", "data.train=more.tsv")


def test_a_run_from_another_takes_its_dev_set_from_its_own_corpus_and_languages(project):
    train("data.dev=null", "sft.steps=1")
    write_corpus("french.tsv", french := [(source, f"le {target}") for source, target in toy_pairs(80)], "en\tfr")
    write_corpus("domain.tsv", domain := [(f"{source} z", f"{target} y") for source, target in toy_pairs(80)])
    for pairs, keys in (french, ["data.train=french.tsv", "languages.target=fr"]), (domain, ["data.train=domain.tsv"]):
        dev = splits_of("model=run", "data.dev=null", "data.test=[]", *keys).dev
        assert len(dev) > 5
        assert {(source, text) for source, [text] in zip(dev.sources, dev.references, strict=True)} <= set(pairs)


def test_a_dev_set_that_is_split_off_keeps_all_its_references(project):
    lines = [{"source": source, "target": [target, f"{target} a"]} for source, target in toy_pairs(40)]
    Path("two.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    train("data.dev=null", "data.train=two.jsonl", "sft.steps=1")
    assert set(splits_of("data.dev=run/dev.jsonl").dev.reference_counts) == {2}


def test_pairs_of_test_are_removed_from_dev(project):
    write_corpus("both.tsv", toy_pairs(8, seed=1) + toy_pairs(3, seed=2))
    assert splits_of("data.dev=both.tsv").dev.sources == [source for source, _ in toy_pairs(8, seed=1)]
    with pytest.raises(UserError, match=r"all of test\.tsv is also in test"):
        splits_of("data.dev=test.tsv")


@pytest.mark.parametrize("shorter", [["sft.steps=3"], ["sft.steps=null", "sft.epochs=0.1"]])
def test_a_stage_cannot_end_before_the_steps_that_it_has_taken(project, shorter):
    train()
    before = files("run")
    with pytest.raises(UserError, match="sft has taken 6 steps, and would now end after"):
        train(*shorter)
    assert before.items() <= files("run").items()


def add_rankings(pairs):
    person = Origin("person", "test")
    items = [Item(source, (Candidate(target, person), Candidate("a b", person))) for source, target in pairs]
    PreferenceDatabase(Path("run"), language_pair("en", "de")).add_rankings(Ranking(i, (1, 0), person) for i in items)


@pytest.mark.parametrize("stage", ["dpo", "reward_model"])
def test_a_new_ranking_costs_a_stage_none_of_its_work(project, tiny_encoder, stage):
    keys = f"stages=[{stage}]", f"reward_model.encoder={tiny_encoder}", f"{stage}.validate_every=2"
    Path("run").mkdir()
    add_rankings(toy_pairs(12, seed=7) + toy_pairs(1, seed=1))
    _, shown = train(*keys, f"{stage}.steps=2")
    assert "1 rankings are held out" in shown
    earlier = steps_logged(Path("run", stage))
    add_rankings(toy_pairs(1, seed=8))
    _, shown = train(*keys, f"{stage}.steps=4")
    assert "resuming after step 2" in shown and "goes on with the 12 rankings" in shown
    assert steps_logged(Path("run", stage))[:2] == earlier


def test_a_finished_run_keeps_only_what_resuming_and_serving_need(project):
    keys = "stages=[simcl, sft]", "simcl.steps=2", "simcl.average_last=2"
    report, _ = train(*keys)
    large = {file.stat().st_ino: file.parts[1:3] for file in sorted(Path("run").rglob("*.safetensors"))}
    assert sorted(large.values()) == [("sft", "checkpoints"), ("sft", "model"), ("simcl", "model")]
    assert not any(Path("run").glob("cache")) and not any(Path("run").glob("*/*.sqlite"))
    before = files("run")
    assert train(*keys)[0].text() == report.text()
    assert files("run") == before
    assert train(*keys, "sft.steps=8")[0].stages["sft"]["steps"] == 8


def test_the_report_names_the_run_and_keeps_its_translations(project, toy_model):
    report, _ = train("sft.steps=1", "data.dev=null", f"data.test={Path.cwd() / 'test.tsv'}")
    facts = dict(report.facts)
    assert (facts["run"], facts["base model"], facts["selected"]) == ("run", str(toy_model), "run/model")
    assert facts["test"] == "test.tsv (8 segments)" and facts["dev"].startswith("split off train (")
    assert "verdict on selected: " in report.text() and "result" not in report.text()
    [systems] = report.tests.values()
    references = Path("run/translations/test.tsv.reference.txt").read_text().splitlines()
    for name, system in zip(("base-model", "selected"), systems, strict=True):
        saved = Path(f"run/translations/test.tsv.{name}.txt").read_text().splitlines()
        assert sacrebleu.corpus_chrf(saved, [references]).score == pytest.approx(system.scores["chrf"].value)
        assert "any" in system.faults


def test_another_test_set_gives_a_finished_run_a_new_report(project):
    train("sft.steps=1")
    write_corpus("other.tsv", [("z z y", "y y z")])
    assert list(train("sft.steps=1", "data.test=[test.tsv, other.tsv]")[0].tests) == ["test.tsv", "other.tsv"]
