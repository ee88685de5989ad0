import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from rlmt.common.errors import UserError
from rlmt.common.languages import language_pair
from rlmt.config.rewards import RewardSpec
from rlmt.rewards.base import TextGroup
from rlmt.rewards.build import build_reward, needs_references
from rlmt.translation.reranking import Reranker
from tests.commands import Command, write_project

ORACLE_PYTHON = Path(__file__).parents[2] / ".venv-comet/bin/python"
pytestmark = pytest.mark.skipif(not ORACLE_PYTHON.exists(), reason="needs COMET's own environment in .venv-comet")

LANGUAGES = language_pair("en", "de")
TEXTS = [
    (
        "The old bridge is closed today.",
        "Die alte Brücke ist heute gesperrt.",
        [
            "Die alte Brücke ist heute zu.",
            "",
            "Die alte Brücke ist heute zu.",
            " Zwei  Leerzeichen\tund Ende ",
            "Brücke " * 90,
        ],
    ),
    (
        "ສະບາຍດີ\u200bທຸກຄົນ",
        "大家好！",
        ["你们好，ＡＢＣ。", "大家好！", "สวัสดี 😀 \u00a0<b>ﬁn</b> </s> x\u2028y", "a\u200b \u200b b <mask> c"],
    ),
]


def groups(with_references=True):
    return [
        TextGroup(source, [reference] * with_references, texts, [True] * len(texts))
        for source, reference, texts in TEXTS
    ]


def spec(path):
    return RewardSpec.model_validate({f"comet:{path}": 1, "guards": False})


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory, tiny_encoder):
    root = tmp_path_factory.mktemp("comet")
    shutil.copytree(tiny_encoder, root / "encoder")
    samples = [{"src": source, "mt": text, "ref": reference} for source, reference, texts in TEXTS for text in texts]
    (root / "samples.json").write_text(json.dumps(samples))
    subprocess.run([ORACLE_PYTHON, Path(__file__).with_name("comet_oracle.py"), root], check=True, cwd=root)
    return root


def assert_as_predicted(scores, checkpoints, name):
    expected = json.loads((checkpoints / "scores.json").read_text())[name]
    assert np.std(expected) > 1e-3
    assert np.concatenate(scores) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "needs"),
    [("regression", True), ("referenceless", False), ("ranking", True), ("kiwi", False), ("xcomet", False)],
)
def test_scores_are_those_of_predict(checkpoints, name, needs):
    assert needs_references(spec(checkpoints / name), LANGUAGES) == needs
    reward = build_reward(spec(checkpoints / name), LANGUAGES)
    assert_as_predicted(reward.score(groups()), checkpoints, name)
    assert reward.counts == {"truncated": 1}
    if not needs:
        scores = reward.score(groups(with_references=False))
        assert_as_predicted(scores, checkpoints, "xcomet without references" if name == "xcomet" else name)


def test_several_references_are_averaged(checkpoints):
    reward = build_reward(spec(checkpoints / "regression/checkpoints/model.ckpt"), LANGUAGES)
    choices = [["Guten Tag."], ["Hallo zusammen!"], ["Guten Tag.", "Hallo zusammen!"]]
    [first], [second], [both] = reward.score([TextGroup("Hello.", each, ["Hallo."], [True]) for each in choices])
    assert first != second and both == pytest.approx((first + second) / 2)


def test_missing_weights_are_refused(checkpoints, tmp_path):
    weights = shutil.copytree(checkpoints / "referenceless", tmp_path / "model") / "checkpoints/model.ckpt"
    saved = torch.load(weights)
    del saved["state_dict"]["estimator.ff.0.weight"]
    torch.save(saved, weights)
    with pytest.raises(UserError, match=r"cannot be loaded.*estimator\.ff\.0\.weight"):
        build_reward(spec(weights), LANGUAGES)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"needs the file .*model\.ckpt"):
        needs_references(spec(tmp_path), LANGUAGES)


def test_reranking_takes_the_other_candidates_for_references(checkpoints):
    source, _, candidates = TEXTS[1]
    reward = build_reward(spec(checkpoints / "regression"), LANGUAGES)
    one_by_one = [[reward.score([TextGroup(source, [b], [a], [True])])[0][0] for b in candidates] for a in candidates]
    [scores] = Reranker(spec(checkpoints / "regression"), LANGUAGES).scores([source], [candidates])
    assert scores == pytest.approx(np.mean(one_by_one, axis=1), abs=1e-5)


@pytest.mark.slow
def test_a_run_learns_from_comet_and_reports_it(checkpoints, toy_model, tmp_path):
    model = checkpoints / "regression"
    project = write_project(tmp_path, toy_model, comet=str(model), ppo={"steps": 2, "reward": f"comet:{model}"})
    with Command("rlmt", "train", "config.yaml", cwd=project) as run:
        assert "COMET" in run.succeeds().stdout
    with Command("rlmt", "evaluate", "run", "--data", "test.tsv", "--comet", model, "--json", cwd=project) as alone:
        [standing] = json.loads(alone.succeeds().stdout)["tests"]["test.tsv"]
    assert standing["scores"]["comet"]["margin"] > 0
