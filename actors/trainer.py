"""The trainer protocol on one DeepSpeed engine. All collectives are in here."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn

from actors.snapshots import load_moments, load_parameters, save_snapshot, whole_parameters
from actors.zero import EngineOptions, start_engine
from rlmt.common.errors import UserError
from rlmt.common.hardware import compute_dtype, default_device, reuse_freed_memory
from rlmt.data.batching import even_parts
from rlmt.models.types import Weights
from rlmt.training.protocols import Item, Metrics, Result, Stage


class DeepSpeedTrainer:
    def __init__(self, stage: Stage, options: EngineOptions, seed: int, checkpoint: Path | None) -> None:
        """Needs torch's default process group."""
        reuse_freed_memory()
        self._rank, self._ranks = distributed.get_rank(), distributed.get_world_size()
        self.is_leader = self._rank == 0
        self._seed, self._micro_batch_tokens = seed, options.micro_batch_tokens
        self._device = default_device()
        torch.manual_seed(seed)
        dtype = compute_dtype(options.precision, self._device)
        self._module: nn.Module = stage.build(self._device, dtype, options.gradient_checkpointing)
        if checkpoint:
            load_parameters(self._module, checkpoint)
        self._engine, self._optimizer = start_engine(self._module, stage.settings, options)
        self._updates = load_moments(self._engine, self._optimizer, checkpoint)

    def from_leader(self, work: Callable[[], Result]) -> Result:
        if self._ranks == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.is_leader:
            try:
                outcome[0] = work()
            except (UserError, OSError) as error:
                # All ranks stop for it, rather than wait for one that has gone.
                outcome[1] = error
        distributed.broadcast_object_list(outcome)
        if outcome[1]:
            raise outcome[1]
        return outcome[0]

    @torch.no_grad()
    def map(self, items: Sequence[Item], work: Callable[[Any, Sequence[Item]], Sequence[Result]]) -> list[Result]:
        self._engine.eval()
        results: list[Result] = []
        for batch, counts in self._micro_batches(items):
            results += work(self._engine, batch)[: len(batch) * counts]
        return [result for share in self._gather(results) for result in share]

    def update(self, items: Sequence[Item], loss: Callable[[Any, Sequence[Item]], Mapping[str, Tensor]]) -> Metrics:
        self._engine.train()
        torch.manual_seed(int(np.random.SeedSequence([self._seed, self._updates, self._rank]).generate_state(1)[0]))
        sums: dict[str, Any] = Counter()
        batches = list(self._micro_batches(items))
        for place, (batch, counts) in enumerate(batches, start=1):
            self._engine.set_gradient_accumulation_boundary(place == len(batches))
            figures = loss(self._engine, batch)
            # DeepSpeed averages gradients over the ranks, and these losses are parts of one sum.
            self._engine.backward(figures["loss"] * self._ranks * counts, scale_wrt_gas=False)
            self._engine.step()
            for name, value in figures.items():
                sums[name] += value.detach() * counts
        self._updates += 1
        shares = self._gather({name: float(value) for name, value in sums.items()})
        totals = {name: sum(share[name] for share in shares) for name in sums}
        totals["grad_norm"] = float(self._engine.get_global_grad_norm())
        # ZeRO reports a norm that is not finite as -1.
        if not (math.isfinite(totals["loss"]) and 0 <= totals["grad_norm"] < math.inf):
            raise UserError(
                f"update {self._updates} gave a loss of {totals['loss']} and a gradient norm of {totals['grad_norm']}."
                " The last checkpoint and the best model are untouched. Try a new run with a lower rate."
            )
        return totals

    def weights(self) -> Weights:
        return dict(whole_parameters(self._module.named_parameters(), keep=self.is_leader))

    def set_learning_rate(self, rate: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["rate_factor"]

    def save(self, folder: Path) -> None:
        save_snapshot(self._module, self._optimizer, self._updates, folder, self.from_leader)

    def _micro_batches(self, items: Sequence[Item]) -> Iterator[tuple[Sequence[Item], bool]]:
        """This rank's batches, and whether each counts: ranks hang unless all run equally many."""
        sizes = [item.size for item in items]
        shares = even_parts(sizes, self._ranks)
        count = max(min(len(sizes[share]), math.ceil(sum(sizes[share]) / self._micro_batch_tokens)) for share in shares)
        mine = shares[self._rank]
        for part in even_parts(sizes[mine], count):
            batch = items[mine][part]
            yield batch or [items[sizes.index(min(sizes))]], bool(batch)

    def _gather(self, value: Result) -> list[Result]:
        values = [value] * self._ranks
        if self._ranks > 1:
            distributed.all_gather_object(values, value)
        return values
