"""Runs in the environment that has vLLM: test_vllm.py starts it."""

import inspect

import pytest
import torch

from actors.translators import choose_engine, open_translator
from rlmt.common.errors import UserError
from rlmt.config.search import Search
from rlmt.models.card import open_model
from rlmt.models.size import model_size
from rlmt.training.folder import StageFolder
from rlmt.training.policy_selector import PolicySelector
from rlmt.training.selector import Selector
from rlmt.translation.translator import Translator
from tests.toy import run_stage, steps_logged, toy_stage

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SENTENCES = ["Good morning!"]


@pytest.fixture(scope="module")
def card():
    return open_model(MODEL, "en", "de")


@pytest.fixture(scope="module")
def vllm(card):
    assert choose_engine(card) == "vllm"
    return open_translator(card, "vllm", "fp32")


def test_searches_equal_our_own_decoders(card, vllm):
    own = Translator(card, "fp32")
    for settings in ({"candidates": 1}, {"candidates": 2, "method": "diverse_beam"}):
        search = Search(**settings, max_length_ratio=0.01)
        for ours, theirs in zip(own.candidates(SENTENCES, search), vllm.candidates(SENTENCES, search), strict=True):
            assert [(each.tokens, each.finished) for each in theirs] == [(each.tokens, each.finished) for each in ours]
            assert theirs[0].logprobs == pytest.approx(ours[0].logprobs, abs=1e-3)


def test_the_nccl_transfer_fits_vllms_interfaces(vllm):
    """It cannot run without two GPUs, so its calls are checked against vLLM's signatures."""
    from vllm.distributed.weight_transfer.base import VLLMWeightSyncClient
    from vllm.v1.worker.gpu_worker import Worker

    from actors import vllm_engine

    client = vllm_engine._client(lambda method, **given: inspect.signature(getattr(Worker, method)).bind(None, **given))
    assert set(vars(client)) == {name for name in vars(VLLMWeightSyncClient) if not name.startswith("_")}
    client.init_weight_transfer_engine({})
    client.start_weight_update()
    client.update_weights({})
    client.finish_weight_update()

    transfer = vllm_engine.GpuTransfer([], 1)
    transfer.send({"bias": torch.zeros(2)})
    assert [each.name for each in transfer.metadata()] == list(dict(transfer)) == ["bias"]
    info = vllm_engine.NCCLTrainerInitInfo(master_address="127.0.0.1", master_port=0, world_size=2, rank=0)
    start = vllm_engine.NCCLTrainerWeightTransferEngine.trainer_init
    inspect.signature(start).bind(info, client=client, source=transfer)


def test_the_settings_for_gpus_are_vllms_and_size_its_cache(card):
    """With a size, vLLM does not measure its cache from the free memory, which its neighbours change as they load."""
    from vllm.engine.arg_utils import EngineArgs

    from actors.vllm_engine import _on_gpus

    whole, split = (
        EngineArgs(str(card.folder), **_on_gpus(model_size(card.folder), True, gpus, 64, False)) for gpus in (0.25, 3)
    )
    # 30 layers, each with 3 keys and 3 values of 64 numbers.
    assert whole.kv_cache_memory_bytes == 3 * split.kv_cache_memory_bytes == 64 * 128 * 30 * 6 * 64 * 2
    assert (whole.tensor_parallel_size, split.tensor_parallel_size) == (1, 3)


def ppo(card, vllm, folder, monkeypatch, **settings):
    """Four steps, so that the last rollout follows three updates. Returns its largest log-prob difference."""
    vllm.load({})
    context = {"base": card.model_copy(update={"search": Search(max_length_ratio=0.01)})}
    common = {"steps": 4, "batch_sources": 1, "samples": 2, "schedule": "constant", "pretrain_weight": 1}
    stage = toy_stage("ppo", MODEL, folder, None, context, {"generator": vllm}, baseline="critic", **common, **settings)
    # These would write or read a large file.
    monkeypatch.setattr(PolicySelector, "finish", lambda _: None)
    monkeypatch.setattr(Selector, "validate", lambda *_: {})
    monkeypatch.setattr(StageFolder, "keep_checkpoint", lambda *_: None)
    differences, loss = [], stage.loss

    def recording(model, items):
        differences.append(max(abs(each.columns["old"] - each.columns["rollout"]).max() for each in items))
        return loss(model, items)

    stage.loss = recording
    run_stage(stage)
    return differences[-1]


@pytest.mark.parametrize(
    "settings", [{"learning_rate": 3e-5}, {"learning_rate": 3e-4, "lora": {}}], ids=["full", "lora"]
)
def test_logprobs_match_the_trainers_after_three_updates(card, vllm, tmp_path, monkeypatch, settings):
    difference = ppo(card, vllm, tmp_path / "ppo", monkeypatch, **settings)
    print(f"largest difference: {difference:.1e}")
    assert difference < 1e-3
    assert abs(steps_logged(tmp_path / "ppo")[-1]["kl"]) > 0.05


def test_a_skipped_sync_is_caught(card, vllm, tmp_path, monkeypatch):
    loads = [vllm.load]
    monkeypatch.setattr(vllm, "load", lambda weights: loads and loads.pop()(weights))
    with pytest.raises(UserError, match="do not have the trainer's weights"):
        ppo(card, vllm, tmp_path / "ppo", monkeypatch, learning_rate=1e-3, lora={})
