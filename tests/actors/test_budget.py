"""Memory plans for published models, on paper."""

from pathlib import Path

import pytest
import torch
from transformers import Qwen2Config

from actors.budget import Workload, fit
from actors.memory import GB, Device, cache_bytes, decoder_bytes, trainer_bytes, trainer_state_bytes
from actors.placement import Cluster, Node
from actors.zero import EngineOptions
from benchmarks.plans import CASES, SHAPES, cluster_of, row, write_config
from rlmt.common.errors import UserError
from rlmt.config.resources import Resources
from rlmt.config.stages import Tuning
from rlmt.models.adapters import choose_trainable, rounded_names, translator_weights
from rlmt.models.card import open_model
from rlmt.models.loading import map_family, map_model
from rlmt.models.policy import Policy
from rlmt.models.size import model_size
from rlmt.models.weights import in_bf16, place
from serve.replicas import gpu_share, replica_rows
from tests import tiny

ROLES = ("trainer", "rollout", "reference", "reward")
LORA = Tuning(lora={})


@pytest.fixture(scope="module")
def sizes(tmp_path_factory):
    folders = {name: write_config(name, tmp_path_factory.mktemp("config")) for name in SHAPES}
    full = {name: model_size(folder) for name, folder in folders.items()}
    return full | {"LoRA": model_size(folders["Gemma 2 9B"], LORA)}


def fitted(size, cluster, engine="rlmt", roles=ROLES, **resources):
    budget = fit(cluster, Workload(roles, True, engine, size, {"ppo": size}), settings := Resources(**resources))
    return budget, budget.options(size, settings)


def test_sizes_from_a_config_are_the_published_ones(sizes):
    assert [round(sizes[name].parameters / 1e6) for name in SHAPES] == [582, 3345, 9242]


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_every_family_is_sized(tmp_path, kind):
    (model := tiny.build(kind)).save_pretrained(tmp_path)
    assert model_size(tmp_path).parameters == model.num_parameters()


@pytest.mark.parametrize("kind", ["t5", "flan", "mt5", "llama", "qwen2"])
@pytest.mark.parametrize("tuning", [Tuning(), LORA, Tuning(freeze_embeddings=True, freeze_layers=1)], ids=range(3))
def test_the_planned_weights_are_those_that_the_trainer_holds(tmp_path, kind, tuning):
    family = map_family(open_model(tiny.save(kind, tmp_path), "en", "de"))
    choose_trainable(family, tuning)
    place(family.model, torch.device("cpu"), torch.bfloat16)
    size, parameters = model_size(tmp_path, tuning), list(family.model.parameters())
    assert size.trained == pytest.approx(sum(each.numel() for each in parameters if each.requires_grad), rel=0.02)
    weights = [trainer_state_bytes(size, EngineOptions(zero=3, offload=True), ranks, True) for ranks in (1, 2)]
    assert 2 * (weights[0] - weights[1]) == pytest.approx(sum(each.nbytes for each in parameters), rel=0.02)


def test_lora_syncs_under_2_percent_of_a_small_model(t5_small):
    family = map_family(card := open_model(t5_small, "en", "de"))
    choose_trainable(family, LORA)
    policy = Policy(family, torch.bfloat16)
    sent = in_bf16(translator_weights(dict(policy.named_parameters()), policy), rounded_names(map_model(card)))
    assert 0 < sum(each.nbytes for each in sent.values()) < 0.02 * (t5_small / "model.safetensors").stat().st_size


def test_the_manual_has_todays_plans():
    manual = (Path(__file__).parents[2] / "docs/cluster.md").read_text()
    assert [line for case in CASES if (line := row(*case)) not in manual] == []


def test_on_one_gpu_the_trainer_gets_what_the_others_leave(sizes):
    roles = "trainer", "rollout"
    own, _ = fitted(sizes["mT5-base"], cluster_of(1, 40), roles=roles)
    assert own.trainer.memory > 0.6 * 40e9
    assert own.trainer.memory + decoder_bytes(sizes["mT5-base"], "rlmt", True, own.rows) <= 40e9
    # vLLM sleeps during an update, and is awake beside what the trainer keeps.
    turns, options = fitted(size := sizes["LoRA"], cluster_of(1, 80), "vllm", roles)
    assert turns.trainer.memory > 0.85 * 80e9 and options.frees_memory
    assert trainer_state_bytes(size, options, 1, True) + decoder_bytes(size, "vllm", True, turns.rows) <= 80e9
    assert cache_bytes(size, "vllm", True, turns.rows) > 10 * GB


def test_a_large_model_gets_more_ranks_before_it_offloads(sizes):
    budget, options = fitted(sizes["Gemma 2 9B"], cluster_of(8, 40), "vllm", ("trainer", "rollout"))
    assert budget.plan["trainer"].count > 4 and (options.zero, options.offload) == (3, False)


def test_mt5_base_fits_two_11_gb_cards_without_bf16(sizes):
    cluster = Cluster([Node("node", 8, 2, 64 * GB)], Device(11 * GB, is_gpu=True))
    _, options = fitted(sizes["mT5-base"], cluster, roles=ROLES[:3])
    assert options.offload and trainer_bytes(sizes["mT5-base"], options, 1, bf16=False) < 11 * GB


def test_memory_is_saved_only_when_it_is_short(sizes):
    _, roomy = fitted(sizes["mT5-base"], cluster_of(2, 80))
    assert (roomy.zero, roomy.offload, roomy.gradient_checkpointing) == (0, False, False)
    assert fitted(sizes["mT5-base"], cluster_of(4, 80), zero=1)[1].zero == 1


@pytest.mark.parametrize(
    ("model", "cluster", "resources", "advice"),
    [
        ("Gemma 2 9B", cluster_of(1, 80), {}, "`ppo.lora: {}`"),
        ("NLLB-3.3B", cluster_of(4, 40), {"zero": 0}, "unset resources.zero"),
        ("NLLB-3.3B", Cluster([Node("laptop", 8, 0, 16 * GB)]), {}, "add GPUs"),
        ("NLLB-3.3B", Cluster([Node("node", 8, 2, 16 * GB)], Device(48 * GB, True, True)), {"offload": True}, "host"),
        ("LoRA", cluster_of(2, 40), {}, "resources.reference.gpus: 0"),
    ],
)
def test_what_cannot_fit_is_refused_with_what_to_change(sizes, model, cluster, resources, advice):
    with pytest.raises(UserError, match="does not fit") as refusal:
        fitted(sizes[model], cluster, **resources)
    assert advice in str(refusal.value)


def test_a_cluster_that_has_yet_to_grow_is_planned_for_the_given_gpus(sizes):
    empty, roles = (
        Cluster([Node("head", 0, 0, 16 * GB)], autoscales=True),
        {"trainer": {"gpus": 1}, "rollout": {"gpus": 1}},
    )
    assert fitted(sizes["LoRA"], empty, "vllm", ROLES[:2], gpu_memory_gb=80, **roles)[0].rows == 512
    with pytest.raises(UserError, match="does not fit"):
        fitted(sizes["LoRA"], empty, "vllm", ROLES[:2], gpu_memory_gb=16, **roles)


def test_a_replica_gets_a_whole_gpu_where_there_are_enough_or_it_needs_one(sizes, tmp_path):
    shape = {"hidden_size": 3584, "intermediate_size": 18944, "num_attention_heads": 28, "num_key_value_heads": 4}
    Qwen2Config(**shape, num_hidden_layers=28, vocab_size=152064).save_pretrained(tmp_path)
    card, small, large = Device(24e9, True, True), (sizes["mT5-base"], "rlmt"), (model_size(tmp_path), "vllm")
    assert [gpu_share([small] * models, gpus, card) for models, gpus in [(1, 1), (1, 4), (2, 2), (3, 2)]] == [
        0.5,
        1,
        1,
        0.5,
    ]
    assert gpu_share([large], 1, card) == 1 and replica_rows("7B", *large, card, 1) >= 256
    with pytest.raises(UserError, match="7B needs 17 GB of a GPU"):
        replica_rows("7B", *large, card, 0.5)
