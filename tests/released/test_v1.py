"""What the first release stored opens whole. make.py says how it was made."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM

from rlmt.config.rewards import FIRST_GUARDS
from rlmt.config.search import Search
from rlmt.evaluation.dev_set import DevSet
from rlmt.models.card import open_model
from rlmt.models.codec import Codec
from rlmt.run.folder import RunFolder
from rlmt.stages.registry import STAGES
from rlmt.training.policy_selector import PolicySelector
from rlmt.translation.translator import Translator
from tests.released.make import ARCHIVE, curves
from tests.toy import steps_logged, train


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Enters the project folder, and gives what the release printed and logged there."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def printed(*words):
    return subprocess.run([sys.executable, "-m", "rlmt", *words], stdout=subprocess.PIPE, text=True, check=True).stdout


def files(folder):
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in Path(folder).rglob("*") if file.is_file()}


def test_its_models_and_preferences_give_the_same_and_a_finished_run_is_left_untouched(expected):
    before = files("finished")
    assert printed("train", "finished.yaml") == f"{expected['report']}{Path.cwd() / 'finished'}\n"
    assert files("finished") == before
    # Nearly all that this model writes is faulty, and today's retries differ. So transformers is the measure.
    assert len(printed("translate", "finished", "sources.txt").splitlines()) == len(
        expected["translations"].splitlines()
    )
    translator, model = (
        Translator(open_model("finished"), "fp32"),
        AutoModelForSeq2SeqLM.from_pretrained("finished/model"),
    )
    [request] = translator.requests(["a b c"], Search(candidates=1))
    [[best]] = translator.decoder.generate([request])
    assert (
        best.tokens == model.generate(torch.tensor([request.source]), max_new_tokens=request.max_tokens)[0, 1:].tolist()
    )
    languages = '"languages": {"source": "en", "target": "de"}, "rlmt_format"'
    assert printed("preferences", "export", "finished") == expected["preferences"].replace('"rlmt_format"', languages)
    rewards = printed("score", "reward_model:finished", "--data", "test.tsv", "-s", "en", "-t", "de")
    assert [*map(float, rewards.split())] == pytest.approx([*map(float, expected["rewards"].split())], abs=0.02)


@pytest.mark.parametrize("name", ["finished", "variants"])
def test_every_stage_reproduces_its_recorded_curve(expected, name, monkeypatch):
    # The release had fewer guards. It also trained on <unk>, which these models often sample, like any other token.
    guarded = [f"{key}.guards={json.dumps(FIRST_GUARDS)}" for key in ("simcl.reward", "preferences.metric")]
    monkeypatch.setattr(Codec, "unknown", None)
    # Dev scores depend on how faulty output is retried, so each stage is made to select the step that it did then.
    selected, evaluate = expected["selected"][name], PolicySelector.evaluate

    def as_released(selector, step):
        return evaluate(selector, step)._replace(scores={"chrf": float(step == selected[selector._folder.name])})

    monkeypatch.setattr(DevSet, "score", lambda *_: {"chrf": 0})
    monkeypatch.setattr(PolicySelector, "evaluate", as_released)
    monkeypatch.setattr(RunFolder, "first_format_stages", lambda _: list(STAGES))
    train("output=again", *guarded, "preferences.metric.mix=chrf", config=f"{name}.yaml")
    ours = curves(Path("again"))
    assert ours.keys() == expected["curves"][name].keys()
    for stage, steps in expected["curves"][name].items():
        for step, recorded in zip(ours[stage], steps, strict=True):
            # The release logged the risk as "rank".
            step["rank"] = step.get("risk", step.get("rank"))
            assert {key: step[key] for key in recorded} == pytest.approx(recorded, rel=1e-3, abs=1e-4), stage


def test_a_finished_run_is_lengthened(expected):
    earlier = steps_logged(Path("finished/dpo"))
    report, shown = train("dpo.steps=6", config="finished.yaml")
    assert "ppo: finished earlier" in shown and "dpo: resuming after step 4" in shown
    assert steps_logged(Path("finished/dpo"))[:4] == earlier
    assert report.stages["dpo"]["steps"] == len(steps_logged(Path("finished/dpo"))) == 6


def test_a_run_that_was_cut_off_resumes_with_all_competitors_scored_alike(expected):
    earlier = steps_logged(Path("cut/simcl"))[:4]
    report, shown = train("simcl.steps=8", config="cut.yaml")
    assert "sft: finished earlier" in shown and "simcl: resuming after step 4" in shown
    assert steps_logged(Path("cut/simcl"))[:4] == earlier and len(steps_logged(Path("cut/simcl"))) == 8
    assert "length_penalty" in report.stages["simcl"]["start"].keys() & report.stages["simcl"]["dev"].keys()
    assert open_model("cut").search.length_penalty == report.length_penalty["value"]


def test_a_new_run_from_one_on_the_same_corpus_holds_out_the_same_pairs(expected):
    train("model=finished/model", "output=next", "seed=5", "stages=[sft]", "sft.steps=1", config="cut.yaml")
    assert sorted(Path("next/dev.jsonl").read_text().splitlines()) == sorted(
        Path("finished/dev.jsonl").read_text().splitlines()
    )
