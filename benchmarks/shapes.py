"""Decoding and the SimCLNMT update on random weights of real shapes, beside transformers, on the GPU if there is one.

It needs only torch and transformers. Every output has the same fixed length.
"""

import argparse
import copy
import random
from functools import partial
from types import SimpleNamespace
from typing import Any

import rlmt  # noqa: F401  # isort: skip  # Before torch, as in any run.
import peers
import torch
import transformers
from harness import HEADER, Row, fastest, in_turns, require_alike

from rlmt.common.hardware import compute_dtype, default_device, reuse_freed_memory
from rlmt.decoding.decoder import Decoder
from rlmt.decoding.request import Request
from rlmt.losses.ranking import ranking_loss, sequence_scores
from rlmt.models.families import family_of
from rlmt.models.frozen import FrozenModel
from rlmt.models.policy import Policy, TokenGroup
from rlmt.models.types import Specials

_BASE = {"layers": 6, "attention_heads": 8, "ffn_dim": 2048}
SHAPES = {
    "mT5-base": ("mt5", {"vocab_size": 250112, "d_model": 768, "d_ff": 2048, "num_layers": 12, "num_heads": 12}),
    "mT5-small": ("mt5", {"vocab_size": 250112, "d_model": 512, "d_ff": 1024, "num_layers": 8, "num_heads": 6}),
    "Transformer-base": (
        "marian",
        {"vocab_size": 58101, "d_model": 512, "forced_eos_token_id": None}
        | {f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in _BASE.items()},
    ),
}
CANDIDATES = 32
# No token ends an output.
NEVER = Specials(prefix=(0,), ends=(-1,))
TOP_10 = SimpleNamespace(method="sample", candidates=CANDIDATES, top_k=10, top_p=None, temperature=1.0, int8=False)


def own_update(policy: Policy, optimizer: Any, groups: list[peers.Group], size: int) -> float:
    total, reference_tokens = 0.0, sum(len(targets[-1]) for _, targets, _ in groups)
    for start in range(0, len(groups), size):
        part = groups[start : start + size]
        logprobs, loss = policy([TokenGroup(source, targets) for source, targets, _ in part]).logprobs, 0
        for (_, targets, rewards), own in zip(part, logprobs.chunk(len(part)), strict=True):
            scores = sequence_scores(own, list(map(len, targets)), 1.5)[:-1]
            loss += (ranking_loss(scores, own.new_tensor(rewards)) - own[-len(targets[-1]) :].sum()) / reference_tokens
        loss.backward()
        total += loss.item()
    torch.nn.utils.clip_grad_norm_(policy.parameters(), 1)
    optimizer.step()
    optimizer.zero_grad()
    return total


def measure(shape: str, count: int, length: int, rounds: int) -> None:
    device, rng, (kind, sizes) = default_device(), random.Random(0), SHAPES[shape]
    dtype = compute_dtype("auto", device)
    config = transformers.AutoConfig.for_model(kind, **sizes, pad_token_id=0, decoder_start_token_id=0, eos_token_id=1)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config).to(device).eval()
    # At their initial scale, T5's logits leave a single choice, and all samples would be one row.
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) * 0.02)
    sources = [rng.choices(range(4, 30000), k=length) for _ in range(count)]
    sizes = [size for size in (1, 2, 4, 8, 16, 32, 64) if count / 16 <= size <= count]
    name, tokens = str(dtype).removeprefix("torch."), count * CANDIDATES * length

    decoder = Decoder(FrozenModel(family_of(copy.deepcopy(model), NEVER), dtype))
    requests = [Request(source, TOP_10, length, (seed,)) for seed, source in enumerate(sources)]
    settings = {"do_sample": True, "top_k": 10, "num_return_sequences": CANDIDATES, "suppress_tokens": [0, 1]}
    generate = partial(
        peers.generate_with, copy.deepcopy(model).to(dtype), sources, [length] * count, settings=settings
    )
    samples = decoder.generate(requests)
    size = fastest(sizes, generate)
    timings = in_turns({"peer": partial(generate, size), "ours": partial(decoder.generate, requests)}, rounds)
    require_alike(
        "the count of tokens", [tokens, sum(len(row) for group in timings["peer"].result for row in group)], 0
    )
    rates = [tokens / each.seconds for each in timings.values()]
    print(Row(f"{shape}, 32 samples, tokens/s", f"generate, {name}, batches of {size}", name, *rates), flush=True)
    del decoder, generate

    groups = [
        (source, [*([max(token, 1) for token in each.tokens] for each in found), source], [rng.random() for _ in found])
        for source, found in zip(sources, samples, strict=True)
    ]
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-12, fused=True)
    updates = {
        "peer": partial(peers.simcl_update_with, model, optimizer, groups, dtype=dtype),
        "ours": partial(own_update, Policy(family_of(model, NEVER), dtype), optimizer, groups),
    }
    best = {side: fastest([size for size in sizes if size <= 8], update) for side, update in updates.items()}
    timings = in_turns({side: partial(update, best[side]) for side, update in updates.items()}, rounds)
    require_alike("the loss", [each.result for each in timings.values()], 0.02 * timings["peer"].result)
    rates = [tokens / each.seconds for each in timings.values()]
    print(Row(f"{shape}, update, tokens/s", f"padded, {name}, batches of {best['peer']}", name, *rates), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["mT5-base", "Transformer-base"])
    parser.add_argument("--sources", type=int, default=64)
    parser.add_argument("--length", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    reuse_freed_memory()
    print(HEADER)
    for shape in arguments.shapes:
        measure(shape, arguments.sources, arguments.length, arguments.rounds)


if __name__ == "__main__":
    main()
