"""Measures each rank's memory against the plan, and the bytes of a weight sync, on a random Llama of 503M parameters.

python benchmarks/memory.py                                      four gloo ranks under ZeRO-3; needs 14 GB
python benchmarks/memory.py --ranks 1 --zero 0 --tokens 8192     on a GPU

On a CPU it counts a process's own memory. The pages of mapped files are shared, and the system may drop them.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch
import transformers

sys.path.insert(0, str(Path(__file__).parents[1]))

from actors.memory import GB, trainer_bytes
from actors.trainer import DeepSpeedTrainer
from actors.zero import EngineOptions
from rlmt.common.hardware import compute_dtype, default_device
from rlmt.models.adapters import rounded_names, translator_weights
from rlmt.models.loading import map_model, save_translator
from rlmt.models.weights import in_bf16, in_buckets
from tests import tiny
from tests.toy import join_ranks, toy_corpus, toy_stage

SHAPE = {"vocab_size": 32000, "hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16}


def write_model(folder: Path, layers: int) -> None:
    """Stores it in bf16, as LLMs are published."""
    config = transformers.LlamaConfig(
        **SHAPE, num_hidden_layers=layers, tie_word_embeddings=True, eos_token_id=tiny.END
    )
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    values = (0.02 * torch.randn(SHAPE["vocab_size"] * SHAPE["hidden_size"])).bfloat16()
    weights = {name: values[: each.numel()].view(each.shape).clone() for name, each in model.named_parameters()}
    model.save_pretrained(tiny.save("llama", folder), state_dict=weights)


def held() -> int:
    if default_device().type == "cuda":
        free, total = torch.cuda.mem_get_info()
        return total - free
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


@contextmanager
def watching(peaks: dict[str, int], phase: str) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        while not done.is_set():
            peaks[phase] = max(peaks.get(phase, 0), held())
            time.sleep(0.02)

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def run_rank(arguments: argparse.Namespace, folder: Path, case: str) -> dict[str, float]:
    ranks, tokens = arguments.ranks, arguments.tokens
    settings = {"batch_tokens": int(0.95 * ranks * tokens), "lora": {} if case == "lora" else None}
    corpus, no_generator = toy_corpus(ranks * tokens), {"generator": object()}
    stage = toy_stage("sft", folder / "model", folder / case, corpus, workers=no_generator, dropout=0, **settings)
    options, found = EngineOptions("auto", arguments.zero, False, arguments.checkpointing, tokens), {"start": held()}
    with watching(found, "load"):
        trainer = DeepSpeedTrainer(stage, options)

    def work() -> None:
        for step in range(2):
            trainer.update(*stage.prepare(step).updates, 1e-4)
        found["after updates"], weights = held(), translator_weights(trainer.weights(), trainer.module)
        buckets = in_buckets(in_bf16(weights, rounded_names(map_model(stage.base))), 1 << 28)
        found["sync"] = sum(tensor.nbytes for bucket in buckets for tensor in bucket.values())
        for save in (lambda to: save_translator(trainer.module.family, weights, stage.base, to), trainer.save):
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                save(Path(scratch))

    with watching(found, "peak"):
        trainer.lead(work)
    size, is_gpu = stage.model_size(), default_device().type == "cuda"
    is_bf16 = compute_dtype("auto", default_device()) == torch.bfloat16
    return found | {"plan": trainer_bytes(size, options, ranks, is_bf16, is_gpu), "fp32": 4 * size.parameters}


def report(case: str, ranks: list[dict[str, float]]) -> None:
    leader, peaks = ranks[0], [max(each["load"], each["peak"]) for each in ranks]
    print(f"{case}: the model has {leader['fp32'] / 4e6:.0f}M parameters, {leader['fp32'] / GB:.2f} GB in fp32")
    print(f"  before loading: {leader['start'] / GB:.2f} GB")
    print("  added until the engine is ready:", *(f"{(each['load'] - each['start']) / GB:.2f}" for each in ranks), "GB")
    print("  peak:", *(f"{peak / GB:.2f}" for peak in peaks), f"GB, planned {leader['plan'] / GB:.2f} GB")
    print(f"  added on rank 0 by a sync and by saving: {(peaks[0] - leader['after updates']) / GB:.2f} GB")
    print(f"  a sync moves {leader['sync'] / 1e6:.1f} MB, {2 * leader['sync'] / leader['fp32']:.1%} of the bf16 model")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"ranks": 4, "zero": 3, "tokens": 256, "layers": 28}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--checkpointing", action="store_true")
    parser.add_argument("--cases", nargs="+", choices=["full", "lora"], default=["full", "lora"])
    parser.add_argument("--rank", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.rank:
        rank, folder, case = int(arguments.rank[0]), Path(arguments.rank[1]), arguments.rank[2]
        join_ranks(rank, arguments.ranks, folder / f"{case}.meeting")
        (folder / f"{case}-{rank}.json").write_text(json.dumps(run_rank(arguments, folder, case)))
        return
    with tempfile.TemporaryDirectory() as name:
        write_model((folder := Path(name)) / "model", arguments.layers)
        for case in arguments.cases:
            commands = [[sys.executable, *sys.argv, "--rank", str(rank), name, case] for rank in range(arguments.ranks)]
            if any([rank.wait() for rank in list(map(subprocess.Popen, commands))]):  # noqa: C419
                sys.exit("a rank failed")
            report(case, [json.loads(file.read_text()) for file in sorted(folder.glob(f"{case}-*.json"))])


if __name__ == "__main__":
    main()
