"""A run's result depends neither on ranks, nor on micro-batches, nor on interruptions."""

import errno
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import torch
from safetensors.torch import load_file

from actors import checkpoints
from rlmt.common.errors import UserError
from rlmt.training.folder import StageFolder
from tests import tiny
from tests.toy import largest_difference, largest_move, last_weights, run_stage, steps_logged, toy_stage
from tests.training.ranks import CASES, TIED, TWO_RANKS, TWO_STEPS, run_case, run_half

TOLERANCE = 1e-5


@pytest.fixture(scope="module")
def undisturbed(toy_model, tmp_path_factory):
    root = tmp_path_factory.mktemp("one-rank")
    folders = {case: run_case(case, toy_model, root / case) for case in CASES}
    for case, folder in folders.items():
        weights = last_weights(folder)
        # LoRA's second matrices start at zero.
        moved = (
            max(v.abs().max() for n, v in weights.items() if "lora_B" in n)
            if case == "lora"
            else largest_move(weights, toy_model)
        )
        assert moved > 100 * TOLERANCE
    return folders


@pytest.fixture(scope="module")
def two_ranks(toy_model, tmp_path_factory):
    root = tmp_path_factory.mktemp("two-ranks")
    for kind, _ in TIED:
        tiny.save(kind, root / kind)
    ranks = [subprocess.Popen([sys.executable, "-m", "tests.training.ranks", rank, toy_model, root]) for rank in "01"]
    try:
        assert [rank.wait(timeout=1200) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return root


def assert_same_weights(ours, theirs):
    """Adam divides by a gradient's size, and so magnifies the rounding of the odd one that is nearly zero."""
    assert largest_difference(ours, theirs) < 10 * TOLERANCE
    assert sum(((ours[name] - theirs[name]).abs() >= TOLERANCE).sum() for name in ours) <= 2


def assert_same_run(folder, expected):
    assert_same_weights(last_weights(folder), last_weights(expected))
    for ours, theirs in zip(steps_logged(folder), steps_logged(expected), strict=True):
        for name in ("step", "loss", "grad_norm", "kl_weight"):
            assert ours.get(name, 0) == pytest.approx(theirs.get(name, 0), rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_four_steps_equal_two_a_resume_and_two_more(undisturbed, toy_model, tmp_path, case):
    run_half(case, toy_model, tmp_path / case)
    assert_same_run(run_case(case, toy_model, tmp_path / case), undisturbed[case])


@pytest.mark.parametrize(("case", "zero"), TWO_RANKS)
def test_two_ranks_equal_one(undisturbed, two_ranks, case, zero):
    assert_same_run(two_ranks / f"{case}-{zero}", undisturbed[case])


@pytest.mark.parametrize(("kind", "case"), TIED)
def test_tied_models_under_zero_3_equal_one_rank(two_ranks, tmp_path, kind, case):
    alone, split = run_case(case, two_ranks / kind, tmp_path / case, **TWO_STEPS), two_ranks / f"{kind}-{case}"
    assert_same_run(split, alone)
    assert_same_weights(*(load_file(each / "model/model.safetensors") for each in (split, alone)))


@pytest.mark.parametrize(("case", "zero"), TWO_RANKS)
def test_a_run_resumes_on_another_number_of_ranks(undisturbed, two_ranks, toy_model, case, zero):
    assert_same_run(run_case(case, toy_model, two_ranks / f"{case}-{zero}-half"), undisturbed[case])


@pytest.mark.parametrize(
    "options", [{"micro_batch_tokens": 1}, {"zero": 2, "offload": True, "micro_batch_tokens": 60}], ids=str
)
def test_engine_settings_change_nothing(undisturbed, toy_model, tmp_path, options):
    run_half("ppo", toy_model, tmp_path / "ppo", options)
    assert_same_run(run_case("ppo", toy_model, tmp_path / "ppo", options), undisturbed["ppo"])


def test_dropout_is_the_same_after_a_resume(undisturbed, toy_model, tmp_path):
    whole = run_case("sft", toy_model, tmp_path / "whole", dropout=0.3)
    run_half("sft", toy_model, tmp_path / "parts", dropout=0.3)
    assert_same_run(run_case("sft", toy_model, tmp_path / "parts", dropout=0.3), whole)
    assert largest_difference(last_weights(whole), last_weights(undisturbed["sft"])) > 100 * TOLERANCE


def test_stored_candidates_are_reused_on_resume(toy_model, tmp_path):
    settings = {"batch_sources": 100, "search": {"candidates": 2}, "regenerate_every": None}
    run_stage(toy_stage("simcl", toy_model, tmp_path / "simcl", steps=2, **settings))
    second_epoch = toy_stage("simcl", toy_model, tmp_path / "simcl", steps=4, **settings)
    second_epoch.workers.reward.score = None
    run_stage(second_epoch)
    assert len(steps_logged(tmp_path / "simcl")) == 4


def test_candidates_are_dropped_once_no_resume_can_need_them(toy_model, tmp_path):
    settings = {"batch_sources": 2, "search": {"candidates": 2}, "regenerate_every": 2, "validate_every": 3}
    run_stage(toy_stage("simcl", toy_model, tmp_path / "simcl", steps=6, **settings))
    # When the last were made, the checkpoint was at step 3, which those of step 2 serve.
    with closing(sqlite3.connect(tmp_path / "simcl/candidates.sqlite")) as sql:
        assert sql.execute("SELECT step, count(*) FROM candidates GROUP BY step").fetchall() == [(2, 4), (4, 4)]


def test_a_full_disk_leaves_the_last_checkpoint(undisturbed, toy_model, tmp_path, monkeypatch):
    def fill_up(tensors, path):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    folder = run_half("sft", toy_model, tmp_path / "sft")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(checkpoints, "save_file", fill_up)
        run_case("sft", toy_model, folder)
    assert_same_run(run_case("sft", toy_model, folder), undisturbed["sft"])
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["step-000000004"]


@pytest.mark.parametrize("zero", [0, 2])
def test_a_nan_never_reaches_a_checkpoint(toy_model, tmp_path, zero):
    folder = run_half("sft", toy_model, tmp_path / "sft")
    stage = toy_stage("sft", toy_model, folder, steps=3)
    build = stage.build

    def poisoned(*arguments):
        policy = build(*arguments)
        policy.head.register_forward_pre_hook(
            lambda _, inputs: inputs[0].register_hook(lambda grad: grad * torch.nan) and None
        )
        return policy

    stage.build = poisoned
    with pytest.raises(UserError, match="update 3"):
        run_stage(stage, zero=zero)
    assert StageFolder(folder).checkpoint_state()["step"] == 2
