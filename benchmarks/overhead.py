"""Measures the host's time outside torch for each decoding step, with the GPU's cache layout and 2,048 rows.

It counts admitting requests, regrouping the batch and collecting results. The step itself is one graph of operators,
and counts as torch. The model is narrow, which changes only the time inside torch.
"""

import random
import time
from collections.abc import Callable
from statistics import median
from typing import Any
from unittest.mock import patch

import rlmt  # noqa: F401  # isort: skip  # Before torch, as in any run.
import torch
import transformers
from shapes import BEAM_4, NEVER, TOP_10
from torch.overrides import TorchFunctionMode

from rlmt.decoding.decoder import Decoder
from rlmt.decoding.dense import DenseCache
from rlmt.decoding.graphs import Graphs
from rlmt.decoding.request import Request
from rlmt.models.families import family_of
from rlmt.models.frozen import FrozenModel

ROWS, STEPS = 2048, 32


class TorchClock(TorchFunctionMode):
    """Adds up the time inside torch. Its own cost counts as outside."""

    seconds = 0.0

    def __torch_function__(self, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.count(function, *args, **kwargs or {})

    def count(self, function: Callable, /, *args: Any, **kwargs: Any) -> Any:
        before, start = self.seconds, time.thread_time()
        result = function(*args, **kwargs)
        self.seconds = before + time.thread_time() - start
        return result


def seconds_outside(decoder: Decoder, requests: list[Request]) -> float:
    start, run = time.thread_time(), Graphs.run
    with TorchClock() as clock, patch.object(Graphs, "run", lambda *args: clock.count(run, *args)):
        decoder.generate(requests)
    return time.thread_time() - start - clock.seconds


def main() -> None:
    shape = transformers.T5Config(vocab_size=4096, d_model=32, d_kv=4, d_ff=32, decoder_start_token_id=0)
    model, rng = transformers.T5ForConditionalGeneration(shape).eval(), random.Random(0)
    family = family_of(model, NEVER)
    decoder = Decoder(FrozenModel(family, torch.float32), ROWS, DenseCache)
    for search in (TOP_10, BEAM_4):
        sources = [rng.choices(range(4, 4096), k=STEPS) for _ in range(ROWS // search.candidates)]
        requests = [Request(source, search, STEPS, (seed,)) for seed, source in enumerate(sources)]
        outside = median(seconds_outside(decoder, requests) for _ in range(3))
        print(f"{search.method}: {1000 * outside / STEPS:.2f} ms a step")


if __name__ == "__main__":
    main()
