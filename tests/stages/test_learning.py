"""What each stage computes and learns."""

import math
import shutil
from statistics import fmean

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM

from rlmt.common.errors import UserError
from rlmt.config.run import RunConfig
from rlmt.config.search import Search
from rlmt.models.card import open_model
from rlmt.models.rates import weight_sizes
from rlmt.preferences.rankings import ScoredTexts
from rlmt.training.candidates import CandidateStore
from rlmt.training.folder import StageFolder
from rlmt.translation.translator import Candidate, Translator
from tests.oracles import logits_along, logprobs_of
from tests.toy import (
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
    run_stage(stage, tmp_path / "sft", micro_batch_tokens=30)
    model, examples = AutoModelForSeq2SeqLM.from_pretrained(toy_model), stage.bench.examples.take(stage.batches[0])
    expected = sum(smoothed(model, example, 0.2) for example in examples) / sum(len(e.target_ids) for e in examples)
    assert steps_logged(tmp_path / "sft")[0]["loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("pairs", "batch_tokens"), [(1_000, 1024), (25_000, None), (60_000, 4096)])
def test_the_default_sft_batch_follows_the_corpus(toy_model, tmp_path, pairs, batch_tokens):
    stage = toy_stage("sft", toy_model, tmp_path / "sft", corpus=toy_corpus(pairs))
    tokens = stage.bench.examples.source_lengths.sum() + stage.bench.examples.target_lengths.sum()
    assert stage.batches.per_epoch == pytest.approx(tokens / batch_tokens if batch_tokens else 128, abs=1)


@pytest.mark.parametrize(
    "search", [{"method": "diverse_beam"}, {"method": "sample"}, {"method": "sample", "top_k": 10}]
)
def test_simcl_loss_is_equation_6(toy_model, tmp_path, search):
    folder = tmp_path / "simcl"
    paper = {"objective": "hinge", "length_alpha": 1.5, "xent_weight": 0.3}
    stage = toy_stage("simcl", toy_model, folder, steps=1, batch_sources=5, search=search, **paper)
    run_stage(stage, folder, micro_batch_tokens=200)
    model, examples = AutoModelForSeq2SeqLM.from_pretrained(toy_model), stage.bench.examples.take(stage.batches[0])
    rank = 0
    for example, stored in zip(examples, CandidateStore(folder).get(0, [e.index for e in examples]), strict=True):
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
    run_stage(stage, folder, micro_batch_tokens=200)
    model, examples = AutoModelForSeq2SeqLM.from_pretrained(toy_model), stage.bench.examples.take(stage.batches[0])
    risk = 0
    for example, stored in zip(examples, CandidateStore(folder).get(0, [e.index for e in examples]), strict=True):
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


@pytest.mark.parametrize("extra", [{}, {"lora": {"rank": 4}}], ids=["full", "lora"])
def test_ppo_starts_with_no_kl_and_a_ratio_of_one(toy_model, tmp_path, extra):
    stage = toy_stage("ppo", toy_model, tmp_path / "ppo", steps=3, learning_rate=3e-3, kl_target=1e-9, **extra)
    run_stage(stage, tmp_path / "ppo")
    first, second, third = steps_logged(tmp_path / "ppo")
    assert first["kl"] == pytest.approx(0, abs=1e-4)
    assert first["ratio"] == pytest.approx(1, abs=1e-5)
    assert abs(third["kl"]) > 1e-2
    assert third["rollout_mismatch"] == pytest.approx(1, abs=1e-4)
    assert third["kl_weight"] != second["kl_weight"]
    model, examples = AutoModelForSeq2SeqLM.from_pretrained(toy_model), stage.bench.examples.take(stage.batches[0])
    references = torch.cat([logprobs_of(model, each.source_ids, each.target_ids, 0.8) for each in examples])
    assert first["pretrain_loss"] == pytest.approx(-references.mean().item(), rel=1e-4)


def test_a_skipped_weight_sync_stops_ppo(toy_model, tmp_path):
    stage = toy_stage("ppo", toy_model, tmp_path / "ppo", steps=6, learning_rate=1e-2)
    stage.bench.generator.load = lambda weights: None
    with pytest.raises(UserError, match="do not have the trainer's weights"):
        run_stage(stage, tmp_path / "ppo")


@pytest.mark.parametrize(
    ("name", "settings", "learns"),
    [
        (
            "ppo",
            {"samples": 6, "batch_sources": 8, "temperature": 1, "passes": 2, "minibatches": 2, "baseline": "critic"},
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
    stage = toy_stage(name, toy_model, tmp_path / name, steps=40, learning_rate=1e-2, validate_every=40, **settings)
    before = sampled_reward(stage.bench.generator)
    run_stage(stage, tmp_path / name)
    after = sampled_reward(stage.bench.generator)
    assert after > before + 0.3 if learns else after < before


def test_ppo_needs_no_references(toy_model, tmp_path):
    corpus = toy_corpus(20, references=False)
    run_stage(toy_stage("ppo", toy_model, tmp_path / "ppo", corpus, steps=2, samples=1), tmp_path / "ppo")
    assert [step["pretrain_loss"] for step in steps_logged(tmp_path / "ppo")] == [0, 0]


def test_overlapped_rollouts_are_one_step_stale(toy_model, tmp_path):
    run_stage(
        toy_stage("ppo", toy_model, tmp_path / "ppo", bench={"overlap": True}, steps=3, validate_every=9),
        tmp_path / "ppo",
    )
    assert [step["stale_steps"] for step in steps_logged(tmp_path / "ppo")] == [0, 1, 1]


def test_sft_learns_to_translate_and_the_best_model_is_kept(toy_model, tmp_path):
    folder = tmp_path / "sft"
    run_stage(
        toy_stage("sft", toy_model, folder, steps=80, batch_tokens=500, learning_rate=1e-2, dropout=0, metric="chrf"),
        folder,
    )
    result, card = StageFolder(folder).result, open_model(folder / "model")
    assert result["dev"]["chrf"] > result["start"]["chrf"] + 10
    stage = toy_stage("sft", toy_model, tmp_path / "again", bench={"generator": Translator(card, "fp32")})
    assert stage.dev_scores() == result["dev"]


def test_the_start_is_kept_when_no_step_beats_it(toy_model, tmp_path):
    folder = tmp_path / "sft"
    run_stage(
        toy_stage("sft", toy_model, folder, bench={"start_scores": {"bleu": 99}}, steps=4, learning_rate=1e-2), folder
    )
    assert StageFolder(folder).result["step"] == 0
    kept, start = (AutoModelForSeq2SeqLM.from_pretrained(model).state_dict() for model in (folder / "model", toy_model))
    torch.testing.assert_close(kept, start, atol=0, rtol=0)


def test_the_last_weights_compete_at_their_own_length_penalty(toy_model, tmp_path):
    """Here the tuned model translates well only at 1.4, and worse than its start at 1."""
    folder, references = tmp_path / "sft", dict(toy_pairs(12, seed=1))
    stage = toy_stage("sft", toy_model, folder, bench={"chooses_length_penalty": True}, steps=1, metric="chrf")

    def candidates(sentences, search):
        words = 2 if not stage.state["updates"] else 99 if search.length_penalty == 1.4 else 1
        return [[Candidate([], [], True, " ".join(references[each].split()[:words]))] for each in sentences]

    stage.bench.generator.candidates = candidates
    run_stage(stage, folder)
    result = StageFolder(folder).result
    assert (result["step"], result["dev"]["chrf"], result["dev"]["length_penalty"]) == (1, 100, 1.4)
    assert open_model(folder / "model").search.length_penalty == 1.4


def test_the_mean_of_the_last_weights_is_kept_when_it_wins(toy_model, tmp_path):
    folder, scores, seen = tmp_path / "sft", iter([1, 2, 3, 4, 5]), []
    stage = toy_stage("sft", toy_model, folder, steps=3, validate_every=1, average_last=2, learning_rate=1e-2)
    stage.dev_scores = lambda: {"bleu": next(scores)}
    stage.bench.generator.load = lambda weights: seen.append(weights["lm_head.weight"].clone())
    run_stage(stage, folder)
    kept = AutoModelForSeq2SeqLM.from_pretrained(folder / "model").lm_head.weight
    torch.testing.assert_close(kept, (seen[2] + seen[3]) / 2)
    assert not torch.allclose(kept, seen[3])


@pytest.mark.parametrize(
    "settings", [{"objective": "dpo"}, {"objective": "dpo", "lora": {}}, {"objective": "cpo"}], ids=str
)
def test_stored_rankings_teach_the_better_translation(toy_model, tmp_path, settings):
    rankings = [ScoredTexts(source, None, {"a b": 0, target: 1}) for source, target in toy_pairs(8)]
    stage = toy_stage("dpo", toy_model, tmp_path / "dpo", extra=[rankings], steps=8, learning_rate=3e-3, **settings)
    run_stage(stage, tmp_path / "dpo", micro_batch_tokens=30)
    first, *_, last = (step["loss"] for step in steps_logged(tmp_path / "dpo"))
    assert (first == pytest.approx(math.log(2), abs=1e-4)) == (settings["objective"] == "dpo")
    assert last < 0.8 * first


def test_one_update_needs_no_scoring_pass_and_gives_the_same_weights(toy_model, tmp_path):
    for scores_first in (False, True):
        folder = tmp_path / str(scores_first)
        stage = toy_stage("ppo", toy_model, folder, steps=2, baseline="rloo", learning_rate=1e-3, batch_sources=5)
        stage._scores_first = scores_first
        run_stage(stage, folder)
    assert largest_difference(last_weights(tmp_path / "False"), last_weights(tmp_path / "True")) < 1e-4
    assert largest_move(last_weights(tmp_path / "False"), toy_model) > 1e-3


@pytest.mark.parametrize("references", [True, False])
def test_groups_that_tie_are_not_scored(toy_model, tmp_path, references):
    corpus, seen = toy_corpus(4, references=references), []
    stage = toy_stage("ppo", toy_model, tmp_path / "ppo", corpus, steps=1, baseline="rloo", samples=2, minibatches=4)
    stage.rewards = lambda examples, groups: [[0, 1], [1, 1], [0, 0], [0, 0]]
    loss = stage._loss
    stage._loss = lambda *arguments: seen.extend(arguments[-1]) or loss(*arguments)
    run_stage(stage, tmp_path / "ppo")
    assert sorted(len(episode.targets) for episode in seen) == ([0, 0, 0, 2] if references else [2])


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
    run_stage(toy_stage("sft", uneven, tmp_path / "sft", steps=1, **{key: 0.01}), tmp_path / "sft")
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
    config = RunConfig(model=model, **keys, **({"sft": sft} if sft else {}))
    assert config.sft.learning_rate == RunConfig(**config.model_dump()).sft.learning_rate == rate
