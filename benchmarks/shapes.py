"""Decoding and the SimCLNMT update on random weights of real shapes, beside transformers, on the GPU if there is one.

It needs only torch and transformers. Every output has the same fixed length.
"""

import argparse
import copy
import random
from collections import namedtuple
from functools import partial
from typing import Any

import rlmt  # noqa: F401  # isort: skip  # Before torch, as in any run.
import peers
import torch
import transformers
from harness import HEADER, Row, fastest, in_turns, require_alike, timed

from rlmt.common.hardware import compute_dtype, default_device, reuse_freed_memory
from rlmt.decoding.decoder import Decoder
from rlmt.decoding.request import Hypothesis, Request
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
# The fields of rlmt's `Search`, which needs pydantic.
Search = namedtuple("Search", "method candidates top_k top_p temperature length_penalty int8")
TOP_10 = Search("sample", CANDIDATES, 10, None, 1.0, 1.0, False)
BEAM_4 = Search("beam", 4, None, None, 1.0, 1.0, False)
PEER_SETTINGS = {
    TOP_10: {"do_sample": True, "top_k": 10, "num_return_sequences": CANDIDATES},
    BEAM_4: {"num_beams": 4},
}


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


def decoding(
    work: str, model: Any, dtype: torch.dtype, sources: list[list[int]], search: Search, rounds: int
) -> list[list[Hypothesis]]:
    """Times a search beside `generate`. Only the best beam's tokens count."""
    count, length, name = len(sources), len(sources[0]), str(dtype).removeprefix("torch.")
    decoder = Decoder(FrozenModel(family_of(copy.deepcopy(model), NEVER), dtype))
    requests = [Request(source, search, length, (seed,)) for seed, source in enumerate(sources)]
    settings = PEER_SETTINGS[search] | {"suppress_tokens": [0, 1]}
    peer = copy.deepcopy(model).to(dtype)
    generate = partial(peers.generate_with, peer, sources, [length] * count, settings=settings)
    # The first call captures CUDA graphs, and the second does so again for any buffer that has since grown.
    first = timed(partial(decoder.generate, requests))
    decoder.generate(requests)
    generate(count)
    size = fastest([count >> halvings for halvings in range(4) if count >> halvings], generate)
    timings = in_turns({"peer": partial(generate, size), "ours": partial(decoder.generate, requests)}, rounds)
    kept = settings.get("num_return_sequences", 1)
    tokens = sum(len(each.tokens) for found in first.result for each in found[:kept])
    theirs = sum(len(row) for group in timings["peer"].result for row in group)
    require_alike("the count of tokens", [tokens, theirs], 0)
    rates = [tokens / each.seconds for each in timings.values()]
    ours = f"{name}; {first.seconds:.2f} s at first, then {timings['ours'].seconds:.2f}"
    print(Row(f"{work}, tokens/s", f"generate, {name}, batches of {size}", ours, *rates), flush=True)
    return first.result


def measure(shape: str, count: int, length: int, rounds: int) -> None:
    device, rng, (kind, sizes) = default_device(), random.Random(0), SHAPES[shape]
    dtype = compute_dtype("auto", device)
    config = transformers.AutoConfig.for_model(kind, **sizes, pad_token_id=0, decoder_start_token_id=0, eos_token_id=1)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config).to(device).eval()
    # At their initial scale, T5's logits leave a single choice, and all samples would be one row.
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) * 0.02)
    # Both searches fill as many rows.
    sources = [rng.choices(range(4, 30000), k=length) for _ in range(count * CANDIDATES // BEAM_4.candidates)]
    decoding(f"{shape}, beam 4", model, dtype, sources, BEAM_4, rounds)
    sources = sources[:count]
    samples = decoding(f"{shape}, 32 samples", model, dtype, sources, TOP_10, rounds)
    sizes = [size for size in (1, 2, 4, 8, 16, 32, 64) if count / 16 <= size <= count]
    name, tokens = str(dtype).removeprefix("torch."), count * CANDIDATES * length

    groups = [
        (source, [*([max(token, 1) for token in each.tokens] for each in found), source], [rng.random() for _ in found])
        for source, found in zip(sources, samples, strict=True)
    ]
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-12, fused=True)
    updates = {
        "peer": partial(peers.simcl_update_with, model, optimizer, groups, dtype=dtype),
        "ours": partial(own_update, Policy(family_of(model, NEVER), dtype), optimizer, groups),
    }
    largest = 16 if device.type == "cuda" else 8
    best = {side: fastest([size for size in sizes if size <= largest], update) for side, update in updates.items()}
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
