"""Prints the plans in docs/cluster.md, from published models' shapes. It needs no GPU and downloads nothing.

python benchmarks/plans.py
"""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

from actors.backend import workload
from actors.budget import fit
from actors.memory import GB, Device
from actors.placement import Cluster, Node
from rlmt.run.config import config_class

SHAPES = {
    "mT5-base": {"model_type": "mt5", "vocab_size": 250112, "d_model": 768, "d_ff": 2048, "d_kv": 64}
    | {"num_layers": 12, "num_decoder_layers": 12, "num_heads": 12},
    "NLLB-3.3B": {"model_type": "m2m_100", "vocab_size": 256206, "d_model": 2048}
    | {
        f"{stack}_{key}": value
        for stack in ("encoder", "decoder")
        for key, value in [("layers", 24), ("ffn_dim", 8192)]
    },
    "Gemma 2 9B": {"model_type": "gemma2", "vocab_size": 256000, "hidden_size": 3584, "intermediate_size": 14336}
    | {"num_hidden_layers": 42, "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 256},
}
# The model, whether with LoRA, the engine, the GPUs and the size of each.
CASES = [
    ("mT5-base", False, "rlmt", 2, 24),
    ("NLLB-3.3B", False, "rlmt", 4, 40),
    ("Gemma 2 9B", True, "rlmt", 1, 80),
    ("Gemma 2 9B", True, "vllm", 1, 80),
    ("Gemma 2 9B", True, "vllm", 8, 80),
]


def write_config(model: str, folder: Path) -> Path:
    (folder / "config.json").write_text(json.dumps(SHAPES[model]))
    return folder


def cluster_of(gpus: int, gigabytes: float) -> Cluster:
    """One node. Cards are sold in GB, and some have no more than that many billion bytes."""
    return Cluster([Node("node", 8 * gpus, gpus, 64 * GB * gpus)], Device(gigabytes * 1e9, True, True))


def row(model: str, lora: bool, engine: str, gpus: int, gigabytes: float) -> str:
    settings = {"model": model, "languages": {"source": "en", "target": "de"}, "data": {"train": "-"}, "output": "-"}
    config = config_class()(**settings, stages=["ppo"], ppo={"reward": "comet", "lora": {} if lora else None})
    with tempfile.TemporaryDirectory() as folder:
        work = replace(workload(config, write_config(model, Path(folder))), engine=engine)
    budget, size = fit(cluster_of(gpus, gigabytes), work, config.resources), work.stages["ppo"]
    roles = ", ".join(f"{role} {allocation}" for role, allocation in budget.plan.items())
    decoding = f"{'vLLM' if engine == 'vllm' else 'rlmt'}, {budget.rows:,} rows"
    trainer = budget.describe(size, budget.options(size, config.resources))
    return f"| {model}{', LoRA' * lora} | {gpus} x {gigabytes} GB | {roles} | {trainer} | {decoding} |"


if __name__ == "__main__":
    print(*(row(*case) for case in CASES), sep="\n")
