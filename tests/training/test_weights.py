"""How weights are loaded, held, sent to the rollouts and saved. It runs on a GPU where there is one."""

from pathlib import Path

import psutil
import pytest
import torch
import transformers

from actors import deepspeed_internals
from rlmt.common.hardware import default_device
from rlmt.config.search import Search
from rlmt.models import loading
from rlmt.models.adapters import merged, saved_adapters
from rlmt.models.card import open_model
from rlmt.models.loading import load_family, map_model
from rlmt.models.policy import Policy, TokenGroup
from rlmt.models.weights import in_bf16
from rlmt.translation.translator import Translator
from tests import tiny
from tests.toy import largest_difference, run_stage, script_dev_scores, steps_logged, toy_stage

LORA = {
    "steps": 2,
    "validate_every": 2,
    "learning_rate": 1e-2,
    "schedule": "constant",
    "lora": {"rank": 4, "alpha": 12},
}


def load(folder):
    is_seq2seq = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
    auto_class = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    return auto_class.from_pretrained(folder, dtype=torch.float32)


def save_in_bf16(kind, folder):
    load(tiny.save(kind, folder.with_name("fp32"))).bfloat16().save_pretrained(tiny.save(kind, folder))
    return folder


def on_cpu(named_tensors):
    return {name: tensor.detach().cpu() for name, tensor in named_tensors}


def in_files(tensors, folder):
    """Counts the tensors whose memory is a file in `folder`."""
    regions = [each.addr for each in psutil.Process().memory_maps(grouped=False) if Path(each.path).parent == folder]
    spans = [range(*(int(end, 16) for end in region.split("-"))) for region in regions]
    return sum(any(tensor.data_ptr() in span for span in spans) for tensor in tensors)


@pytest.mark.parametrize("kind", ["mt5", "m2m_100", "llama"])
def test_a_bf16_checkpoint_is_mapped_and_loads_as_transformers_loads_it(tmp_path, kind):
    folder = save_in_bf16(kind, tmp_path / "model")
    card, expected = open_model(tiny.save("t5", tmp_path / "card"), "en", "de").at(folder), load(folder)
    mapped = list(map_model(card).parameters())
    assert in_files(mapped, folder) == len(mapped)
    if kind == "m2m_100":
        # The tiny tokenizer lacks its language tags. Its position table is a buffer.
        model = map_model(card)
    else:
        model = load_family(card, default_device()).model
        assert {each.dtype for each in model.parameters()} == {torch.float32}
    assert largest_difference(on_cpu(model.named_parameters()), on_cpu(expected.named_parameters())) == 0
    assert all(
        torch.equal(ours.cpu(), theirs) for ours, theirs in zip(model.buffers(), expected.buffers(), strict=True)
    )


def test_zero_3_splits_each_parameter_before_it_reads_the_next(tmp_path, monkeypatch):
    folder = save_in_bf16("llama", tmp_path / "model")
    stage, modules, unread = toy_stage("sft", folder, tmp_path / "sft", steps=1), [], []
    build, sharder = stage.build, deepspeed_internals.sharder

    def watching(config):
        shard = sharder(config)
        return lambda parameter: (unread.append(in_files(modules[0].parameters(), folder)), shard(parameter))

    stage.build = lambda *arguments: modules.append(build(*arguments)) or modules[0]
    monkeypatch.setattr(deepspeed_internals, "sharder", watching)
    run_stage(stage, zero=3)
    assert unread == list(reversed(range(len(list(modules[0].parameters())))))


@pytest.mark.parametrize(("kind", "zero"), [("mt5", 0), ("llama", 3), ("gpt2", 0)])
def test_lora_freezes_in_bf16_and_saves_adapters_that_peft_merges_into_the_saved_model(tmp_path, kind, zero):
    peft = pytest.importorskip("peft")
    base = tiny.save(kind, tmp_path / "base")
    stage = toy_stage("sft", base, tmp_path / "sft", batch_tokens=60, **LORA)
    script_dev_scores(stage, 0, 1)
    trainer = run_stage(stage, zero=zero, precision="bf16", gradient_checkpointing=zero == 3)
    types = {name: each.dtype for name, each in trainer.module.named_parameters()}
    assert {types[name] for name in types if ".lora_" in name} == {torch.float32}
    assert kind == "gpt2" or {types[name] for name in types if ".base_layer.weight" in name} == {torch.bfloat16}
    assert all(".lora_" in name for name in stage.rollouts.weights())

    adapter = tmp_path / "sft/model/adapter"
    assert peft.PeftConfig.from_pretrained(adapter).base_model_name_or_path == str(base)
    expected = on_cpu(peft.PeftModel.from_pretrained(load(base), adapter).merge_and_unload().named_parameters())
    assert largest_difference(on_cpu(load(tmp_path / "sft/model").named_parameters()), expected) < 1e-6
    assert largest_difference(on_cpu(load(base).named_parameters()), expected) > 1e-3


@pytest.mark.parametrize("kind", ["mt5", "llama"])
def test_frozen_weights_in_bf16_give_what_autocast_gives(tmp_path, kind):
    card, groups = open_model(tiny.save(kind, tmp_path), "en", "de"), [TokenGroup([5, 6, 7], [[8, 9, 1], [8, 1]])]
    rounded, exact = (
        Policy(load_family(card, default_device(), held), torch.bfloat16)(groups).logprobs
        for held in (torch.bfloat16, torch.float32)
    )
    assert torch.equal(rounded, exact)


def test_under_lora_the_rollouts_follow_and_the_frozen_weights_are_the_reference(tmp_path):
    base, settings = (
        tiny.save("llama", tmp_path / "base"),
        LORA | {"steps": 3, "batch_sources": 3, "samples": 2, "learning_rate": 0.05},
    )
    generator = Translator(toy_stage("sft", base, tmp_path / "sft").base, "bf16")
    stage = toy_stage("ppo", base, tmp_path / "ppo", workers={"generator": generator}, **settings)
    run_stage(stage, precision="bf16")
    last = steps_logged(tmp_path / "ppo")[-1]
    assert stage.workers.reference is None and abs(last["kl"]) > 0.3 and last["rollout_mismatch"] < 1.03


def test_the_mean_of_adapters_is_the_mean_of_the_models(toy_model, tmp_path):
    models = []
    for winner, scores in enumerate([(0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)]):
        stage = toy_stage("sft", toy_model, tmp_path / str(winner), **LORA | {"validate_every": 1, "average_last": 2})
        script_dev_scores(stage, *scores)
        run_stage(stage)
        models.append(on_cpu(load(stage.folder.model).named_parameters()))
    first, second, mean = models
    assert largest_difference(mean, {name: (first[name] + second[name]) / 2 for name in mean}) < 1e-5
    assert largest_difference(mean, second) > 1e-3
    assert largest_difference(mean, on_cpu(merged(load(toy_model), saved_adapters(stage.folder.model)).items())) < 1e-6


def test_a_sync_in_bf16_changes_no_probability(toy_model):
    translator = Translator(open_model(toy_model, "en", "de"), "bf16")
    weights = {name: value * 1.01 for name, value in on_cpu(load(toy_model).named_parameters()).items()}
    rounded, results = in_bf16(weights, translator.bf16_names), []
    assert sum(each.nbytes for each in rounded.values()) < 0.6 * sum(each.nbytes for each in weights.values())
    for each in (weights, {}, rounded):
        translator.load(each)
        results.append(translator.candidates(["a b c"], Search(candidates=1))[0][0].logprobs)
    assert results[0] == results[2] != results[1]


@pytest.mark.parametrize("kind", ["mt5", "llama"])
def test_a_model_is_saved_one_bucket_at_a_time(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(loading, "FILE_BYTES", 20_000)
    card = open_model(tiny.save(kind, tmp_path / "base"), "en", "de")
    family = load_family(card, default_device())
    weights = {name: value + 1 for name, value in on_cpu(family.model.named_parameters()).items()}
    loading.save_translator(family, weights, card, tmp_path / "saved")
    assert not list(tmp_path.glob("saved/.*"))
    assert largest_difference(on_cpu(load(tmp_path / "saved").named_parameters()), weights) == 0
