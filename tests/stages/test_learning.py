"""What each stage computes and learns."""

import math
import shutil
from statistics import fmean

import numpy as np
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM

from rlmt.common.errors import UserError
from rlmt.config.search import Search
from rlmt.evaluation.dev_set import DevSet
from rlmt.models.card import open_model
from rlmt.models.rates import weight_sizes
from rlmt.preferences.rankings import ScoredTexts
from rlmt.run.config import config_class
from rlmt.training.candidates import read_candidates
from rlmt.training.folder import StageFolder
from rlmt.training.rollouts import Rollouts
from rlmt.translation.translator import Translator
from tests.oracles import logits_along, logprobs_of
from tests.toy import (
    Quiet,
    favourite_share,
    largest_difference,
    largest_move,
    last_weights,
    run_stage,
    steps_logged,
    toy_corpus,
    toy_pairs,
    toy_stage,
)

SAMPLES = {"method": "sample", "candidates": 6, "max_length_ratio": 0.5}


def smoothed(model, example, smoothing):
    logprobs = logits_along(model, example.source_ids, example.target_ids)[:-1].log_softmax(-1)
    wanted = torch.full_like(logprobs, smoothing / (logprobs.shape[1] - 1))
    wanted[range(len(wanted)), example.target_ids] = 1 - smoothing
    return -(wanted * logprobs).sum().item()


def sampled_reward(generator):
    groups = generator.candidates(toy_corpus(30, seed=9).sources, Search(**SAMPLES), [(seed,) for seed in range(30)])
    return fmean(favourite_share(candidate.text) for group in groups for candidate in group)


def test_sft_loss_is_equation_2(toy_model, tmp_path):
    stage = toy_stage("sft", toy_model, tmp_path / "sft", steps=1, batch_tokens=100, dropout=0, label_smoothing=0.2)
    run_stage(stage, micro_batch_tokens=30)
    model, examples = AutoModelForSeq2SeqLM.from_pretrained(toy_model), stage.batch(0)
    expected = sum(smoothed(model, example, 0.2) for example in examples) / sum(len(e.target_ids) for e in examples)
    assert steps_logged(tmp_path / "sft")[0]["loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("pairs", "batch_tokens"), [(1_000, 1024), (25_000, None), (60_000, 4096)])
def test_the_default_sft_batch_follows_the_corpus(toy_model, tmp_path, pairs, batch_tokens):
    stage = toy_stage("sft", toy_model, tmp_path / "sft", corpus=toy_corpus(pairs))
    tokens = stage.examples.source_lengths.sum() + stage.examples.target_lengths.sum()
    assert stage.batches.per_epoch == pytest.approx(tokens / batch_tokens if batch_tokens else 128, abs=1)


@pytest.mark.parametrize(
    "search", [{"method": "diverse_beam"}, {"method": "sample"}, {"method": "sample", "top_k": 10}]
)
def test_simcl_loss_is_equation_6(toy_model, tmp_path, search):
    folder = tmp_path / "simcl"
    paper = {"objective": "hinge", "length_alpha": 1.5, "xent_weight": 0.3}
    stage = toy_stage("simcl", toy_model, folder, steps=1, batch_sources=5, search=search, **paper)
    run_stage(stage, micro_batch_tokens=200)
    model, examples = AutoModelForSeq2SeqLM.from_pretrained(toy_model), stage.batch(0)
    rank = 0
    for example, stored in zip(
        examples, read_candidates(folder / "candidates.sqlite", 0, [e.index for e in examples]), strict=True
    ):
        stored = stored.without(stage.unknown)
        scores = [logprobs_of(model, example.source_ids, ids).sum().item() / len(ids) ** 1.5 for ids in stored.tokens]
        pairs = list(zip(scores, map(favourite_share, stored.texts), strict=True))
        rank += sum(max(0, p - q) for p, reward in pairs for q, other in pairs if reward < other)
    xent = sum(smoothed(model, example, 0.1) for example in examples)
    assert rank > 0
    expected = (rank + 0.3 * xent) / sum(len(example.target_ids) for example in examples)
    assert steps_logged(folder)[0]["loss"] == pytest.approx(expected, rel=1e-4)


def test_the_default_simcl_loss_is_the_risk_of_each_token_and_cross_entropy(toy_model, tmp_path):
    folder = tmp_path / "simcl"
    stage = toy_stage("simcl", toy_model, folder, steps=1, batch_sources=5, search=SAMPLES)
    run_stage(stage, micro_batch_tokens=200)
    model, examples = AutoModelForSeq2SeqLM.from_pretrained(toy_model), stage.batch(0)
    risk = 0
    for example, stored in zip(
        examples, read_candidates(folder / "candidates.sqlite", 0, [e.index for e in examples]), strict=True
    ):
        stored = stored.without(stage.unknown)
        rewards = dict(zip(map(tuple, stored.tokens), stored.rewards, strict=True))
        weights = {
            ids: math.exp(5 * logprobs_of(model, example.source_ids, list(ids)).mean().item()) for ids in rewards
        }
        expected_reward = sum(weights[ids] * rewards[ids] for ids in rewards) / sum(weights.values())
        risk += (max(rewards.values()) - expected_reward) * fmean(map(len, [*rewards, example.target_ids]))
    assert risk > 0
    xent = sum(smoothed(model, example, 0.1) for example in examples)
    expected = (risk + 0.1 * xent) / sum(len(example.target_ids) for example in examples)
    assert steps_logged(folder)[0]["loss"] == pytest.approx(expected, rel=1e-4)
    assert {"risk", "rank"} & steps_logged(folder)[0].keys() == {"risk"}


@pytest.mark.parametrize("extra", [{}, {"lora": {"rank": 4}}], ids=["full", "lora"])
def test_ppo_starts_with_no_kl_and_a_ratio_of_one(toy_model, tmp_path, extra):
    stage = toy_stage("ppo", toy_model, tmp_path / "ppo", steps=3, learning_rate=3e-3, kl_target=1e-9, **extra)
    run_stage(stage)
    first, second, third = steps_logged(tmp_path / "ppo")
    assert first["kl"] == pytest.approx(0, abs=1e-4)
    assert first["ratio"] == pytest.approx(1, abs=1e-5)
    assert abs(third["kl"]) > 1e-2
    assert third["rollout_mismatch"] == pytest.approx(1, abs=1e-4)
    assert third["kl_weight"] != second["kl_weight"]
    model, examples = AutoModelForSeq2SeqLM.from_pretrained(toy_model), stage.batch(0)
    references = torch.cat([logprobs_of(model, each.source_ids, each.target_ids) for each in examples])
    assert first["pretrain_loss"] == pytest.approx(-references.mean().item(), rel=1e-4)


@pytest.mark.parametrize("overlap", [False, True])
def test_a_skipped_weight_sync_stops_ppo(toy_model, tmp_path, overlap):
    stage = toy_stage("ppo", toy_model, tmp_path / "ppo", workers={"overlap": overlap}, steps=6, learning_rate=1e-2)
    stage.workers.generator.load = lambda weights: None
    with pytest.raises(UserError, match="do not have the trainer's weights"):
        run_stage(stage)


@pytest.mark.parametrize(
    ("name", "settings", "learns"),
    [
        (
            "ppo",
            {"samples": 6, "batch_sources": 8, "temperature": 1, "passes": 2, "minibatches": 2, "baseline": "critic"}
            | {"pretrain_weight": 0.1},
            True,
        ),
        (
            "simcl",
            {"search": SAMPLES, "batch_sources": 8, "regenerate_every": 2, "xent_weight": 0.01, "objective": "hinge"},
            True,
        ),
        (
            "ppo",
            {"batch_sources": 8, "temperature": 1, "baseline": "grpo", "kl_weight": 0, "pretrain_weight": 0.1},
            True,
        ),
        (
            "simcl",
            {"search": SAMPLES, "batch_sources": 8, "regenerate_every": 2, "xent_weight": 0},
            True,
        ),
        ("sft", {"batch_tokens": 100}, False),
    ],
)
def test_a_reward_that_no_reference_shows_is_learned_from_feedback_only(toy_model, tmp_path, name, settings, learns):
    stage = toy_stage(name, toy_model, tmp_path / name, steps=48, learning_rate=1e-2, validate_every=48, **settings)
    before = sampled_reward(stage.workers.generator)
    run_stage(stage)
    after = sampled_reward(stage.workers.generator)
    assert after > before + 0.3 if learns else after < before, (before, after)


def test_ppo_needs_no_references(toy_model, tmp_path):
    corpus = toy_corpus(20, references=False)
    run_stage(toy_stage("ppo", toy_model, tmp_path / "ppo", corpus, steps=2, samples=1))
    assert [step["pretrain_loss"] for step in steps_logged(tmp_path / "ppo")] == [0, 0]


def test_overlapped_rollouts_are_one_step_stale_but_for_those_that_check_the_sync(toy_model, tmp_path):
    settings = {"steps": 11, "validate_every": 4, "batch_sources": 2, "samples": 2, "learning_rate": 3e-3}
    run_stage(toy_stage("ppo", toy_model, tmp_path / "ppo", workers={"overlap": True}, **settings))
    steps = steps_logged(tmp_path / "ppo")
    assert [step["step"] for step in steps if not step["stale_steps"]] == [1, 9, 11]
    # The second step's samples are the base model's, and the policy has moved from it.
    assert abs(steps[1]["kl"]) > 1e-2


def test_sft_learns_to_translate_and_the_best_model_is_kept(toy_model, tmp_path):
    folder = tmp_path / "sft"
    run_stage(
        toy_stage("sft", toy_model, folder, steps=80, batch_tokens=500, learning_rate=1e-2, dropout=0, metric="chrf")
    )
    result, card = StageFolder(folder).result, open_model(folder / "model")
    assert result["dev"]["chrf"] > result["start"]["chrf"] + 10
    dev = DevSet(toy_corpus(12, seed=1), "chrf", tunes_length_penalty=False)
    assert dev.score(card, Translator(card, "fp32").candidates, Quiet()) == result["dev"]


@pytest.mark.parametrize(
    "settings", [{"objective": "dpo"}, {"objective": "dpo", "lora": {}}, {"objective": "cpo"}], ids=str
)
def test_stored_rankings_teach_the_better_translation(toy_model, tmp_path, settings):
    rankings = [ScoredTexts(source, None, {"a b": 0, target: 1}) for source, target in toy_pairs(8)]
    settings = settings | {"steps": 8, "learning_rate": 3e-3, "replay": 0}
    stage = toy_stage("dpo", toy_model, tmp_path / "dpo", context={"rankings": rankings}, **settings)
    run_stage(stage, micro_batch_tokens=30)
    first, *_, last = (step["loss"] for step in steps_logged(tmp_path / "dpo"))
    assert (first == pytest.approx(math.log(2), abs=1e-4)) == (settings["objective"] == "dpo")
    assert last < 0.8 * first


def test_one_update_needs_no_scoring_pass_and_gives_the_same_weights(toy_model, tmp_path, monkeypatch):
    settings = {"steps": 2, "baseline": "rloo", "learning_rate": 1e-3, "batch_sources": 5}
    run_stage(toy_stage("ppo", toy_model, tmp_path / "fresh", **settings))
    # Stale samples get the scoring pass.
    monkeypatch.setattr(Rollouts, "is_stale", property(lambda _: True, lambda *_: None), raising=False)
    run_stage(toy_stage("ppo", toy_model, tmp_path / "scored", **settings))
    assert largest_difference(last_weights(tmp_path / "fresh"), last_weights(tmp_path / "scored")) < 1e-4
    assert largest_move(last_weights(tmp_path / "fresh"), toy_model) > 1e-3


def ppo_with_ties(toy_model, folder, rewards, shift, **settings):
    """One step, with `shift` nats between each token's log-prob and the reference model's. Returns its items."""
    stage, seen = toy_stage("ppo", toy_model, folder, toy_corpus(4), steps=1, samples=2, **settings), []
    reference, loss = stage.workers.reference.logprobs, stage.loss
    stage.workers.reward.score = lambda groups: rewards
    stage.workers.reference.logprobs = lambda *arguments: [each - shift(each) for each in reference(*arguments)]
    stage.loss = lambda model, items: seen.extend(items) or loss(model, items)
    run_stage(stage)
    return seen


def test_groups_that_tie_pay_the_kl_penalty_and_count_in_its_metric(toy_model, tmp_path):
    """Each group's first token is a nat likelier than under the reference model."""
    rewards = [[0, 1], [1, 1], [0, 0], [0, 0]]
    items = ppo_with_ties(toy_model, tmp_path / "ppo", rewards, lambda each: np.arange(len(each)) == 0)
    assert steps_logged(tmp_path / "ppo")[0]["kl"] == pytest.approx(0.5, abs=1e-3)
    assert [item.columns["advantages"][0] < 0 < item.columns["advantages"][-1] for item in items] == [True] * 4


@pytest.mark.parametrize("baseline", ["rloo", "grpo", "critic"])
def test_noise_among_groups_that_all_tie_stays_small(toy_model, tmp_path, baseline):
    def noise(logprobs):
        return np.float32(0.01) * (np.arange(len(logprobs)) == 0)

    items = ppo_with_ties(toy_model, tmp_path / "ppo", [[1, 1]] * 4, noise, baseline=baseline)
    assert 0 < max(abs(item.columns["advantages"]).max() for item in items) < 0.02


@pytest.mark.parametrize("key", ["relative_rate", "learning_rate"])
def test_each_tensor_moves_in_proportion_to_its_size_unless_a_learning_rate_is_set(toy_model, tmp_path, key):
    """Adam's first step moves a weight by the rate itself."""
    model, uneven = AutoModelForSeq2SeqLM.from_pretrained(toy_model), shutil.copytree(toy_model, tmp_path / "uneven")
    start = {name: parameter.detach() for name, parameter in model.named_parameters()}
    attention = "encoder.block.0.layer.0.SelfAttention"
    sizes = {"shared.weight": 20, f"{attention}.q.weight": 0.05, f"{attention}.v.weight": 0.6}
    for name, size in sizes.items():
        start[name] *= size / start[name].square().mean().sqrt()
    model.save_pretrained(uneven)
    run_stage(toy_stage("sft", uneven, tmp_path / "sft", steps=1, **{key: 0.01}))
    moved = last_weights(tmp_path / "sft")
    for name, size in sizes.items():
        move = (moved[f"model.{name}"] - start[name]).abs().max().item()
        assert move == pytest.approx(0.01 * size if key == "relative_rate" else 0.01, rel=0.2)


def test_zeros_adapters_and_gains_get_the_rate_of_a_typical_matrix():
    model = torch.nn.ModuleDict({"layer": torch.nn.Linear(8, 8), "norm": torch.nn.LayerNorm(8)})
    model["layer"].lora_A = torch.nn.Linear(8, 2, bias=False)
    torch.nn.init.constant_(model["layer"].weight, 1 / 32)
    torch.nn.init.constant_(model["layer"].bias, 1e-9)
    assert weight_sizes(model) == {
        "layer.weight": 1 / 32,
        "layer.bias": 1 / 512,
        "layer.lora_A.weight": 1 / 32,
        "norm.weight": 1 / 32,
        "norm.bias": 1 / 32,
    }


@pytest.mark.parametrize(
    ("model", "sft", "rate"),
    [({}, None, 3e-4), ({}, {"epochs": 9}, 3e-4), ({}, {"relative_rate": 0.1}, None), ("t5-small", {}, None)],
)
def test_a_model_from_nothing_gets_an_absolute_rate(model, sft, rate):
    keys = {"languages": {"source": "en", "target": "de"}, "data": {"train": "x"}, "output": "y", "stages": ["sft"]}
    config = config_class()(model=model, **keys, **({"sft": sft} if sft else {}))
    assert config.sft.learning_rate == config_class()(**config.model_dump()).sft.learning_rate == rate
