"""The `Trainer` protocol on one DeepSpeed engine for each rank."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from deepspeed.runtime.zero import GatheredParameters
from torch import distributed

from actors.checkpoints import load_moments, load_parameters, save_checkpoint
from actors.deepspeed_internals import is_sharded
from actors.zero import EngineOptions, start_engine
from rlmt.common.errors import UserError
from rlmt.common.hardware import (
    compute_dtype,
    default_device,
    return_freed_memory,
    reuse_freed_memory,
    unmap_freed_memory,
)
from rlmt.data.batching import even_parts
from rlmt.models.types import Weights
from rlmt.models.weights import LazyWeights
from rlmt.training.protocols import Metrics, Sized, Update
from rlmt.training.stage import Stage


class DeepSpeedTrainer:
    """The leader, rank 0, sends each call that it gets to the other ranks, and then all do their share of it."""

    def __init__(self, stage: Stage, options: EngineOptions) -> None:
        """Builds the stage's model and loads its checkpoint, if there is one. Needs torch's default process group."""
        # What ZeRO-3 gathers and frees would leave holes in the heap, as large as the whole model.
        unmap_freed_memory() if options.zero == 3 else reuse_freed_memory()
        self._rank, self._ranks = distributed.get_rank(), distributed.get_world_size()
        self._stage, self._micro_batch_tokens = stage, options.micro_batch_tokens
        self._frees_memory = options.frees_memory
        device, checkpoint = default_device(), stage.folder.checkpoint
        torch.manual_seed(stage.seed)
        self.module = stage.build(compute_dtype(options.precision, device), options.gradient_checkpointing)
        if checkpoint:
            load_parameters(self.module, checkpoint)
        self._engine, self._optimizer = start_engine(self.module, stage.settings, options)
        self.updates = load_moments(self._engine, self._optimizer, checkpoint)
        self._parameters = dict(self.module.named_parameters())
        return_freed_memory()

    def lead(self, work: Callable[[], None]) -> None:
        """Runs `work` on the leader. The other ranks answer its calls until it has ended."""
        if self._rank == 0:
            work()
            self._broadcast(None)
            return
        while call := self._broadcast(None):
            getattr(self, call[0])(*call[1])

    def update(self, update: Update, learning_rate: float) -> Metrics:
        return self._on_all_ranks(self._update, update, learning_rate)

    def map[Item: Sized, Result](
        self, items: Sequence[Item], work: Callable[[Any, Sequence[Item]], Sequence[Result]]
    ) -> list[Result]:
        return self._on_all_ranks(self._map, items, work)

    def weights(self) -> Weights:
        def fetch(name: str) -> torch.Tensor:
            parameter = self._parameters[name]
            return (self._on_all_ranks(self._whole, name) if is_sharded(parameter) else parameter.detach()).float()

        return LazyWeights(self._parameters, fetch)

    def save(self, folder: Path) -> None:
        self._on_all_ranks(self._save, folder)

    def _update(self, update: Update, learning_rate: float) -> Metrics:
        self._engine.train()
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate * group["rate_factor"]
        torch.manual_seed(
            int(np.random.SeedSequence([self._stage.seed, self.updates, self._rank]).generate_state(1)[0])
        )
        sums: dict[str, Any] = Counter()
        batches = list(self._micro_batches(update.items))
        for place, (batch, counts) in enumerate(batches, start=1):
            self._engine.set_gradient_accumulation_boundary(place == len(batches))
            terms = self._stage.loss(self._engine, batch)
            # DeepSpeed averages gradients over the ranks, and these losses are parts of one sum.
            self._engine.backward(terms["loss"] / update.normalizer * self._ranks * counts, scale_wrt_gas=False)
            self._engine.step()
            for name, value in terms.items():
                sums[name] += value.detach() * counts
        self.updates += 1
        shares = self._gather({name: float(value) for name, value in sums.items()})
        totals = {name: sum(share[name] for share in shares) / update.normalizer for name in sums}
        totals["grad_norm"] = float(self._engine.get_global_grad_norm())
        # ZeRO reports a norm that is not finite as -1.
        if not (math.isfinite(totals["loss"]) and 0 <= totals["grad_norm"] < math.inf):
            raise UserError(
                f"update {self.updates} gave a loss of {totals['loss']} and a gradient norm of {totals['grad_norm']}."
                " The last checkpoint and the best model are untouched. Try a new run with a lower rate."
            )
        return totals

    @torch.no_grad()
    def _map[Item: Sized, Result](
        self, items: Sequence[Item], work: Callable[[Any, Sequence[Item]], Sequence[Result]]
    ) -> list[Result]:
        self._engine.eval()
        results: list[Result] = []
        for batch, counts in self._micro_batches(items):
            results += work(self._engine, batch)[: len(batch) * counts]
        return [result for share in self._gather(results) for result in share]

    def _whole(self, name: str) -> torch.Tensor:
        # Leaving the block only drops the parameter's own reference to the gathered values.
        with GatheredParameters(self._parameters[name]):
            return self._parameters[name].detach()

    def _save(self, folder: Path) -> None:
        save_checkpoint(self.module, self._optimizer, self.updates, folder)

    def _micro_batches[Item: Sized](self, items: Sequence[Item]) -> Iterator[tuple[Sequence[Item], bool]]:
        """Yields this rank's batches, and whether each counts: ranks hang unless all run equally many."""
        sizes = [item.size for item in items]
        shares = even_parts(sizes, self._ranks)
        count = max(min(len(sizes[share]), math.ceil(sum(sizes[share]) / self._micro_batch_tokens)) for share in shares)
        mine = shares[self._rank]
        for part in even_parts(sizes[mine], count):
            batch = items[mine][part]
            yield batch or [items[sizes.index(min(sizes))]], bool(batch)

    def _on_all_ranks[Result](self, method: Callable[..., Result], *arguments: Any) -> Result:
        self._broadcast((method.__name__, arguments))
        return method(*arguments)

    def _broadcast(self, value: Any) -> Any:
        values = [value]
        if self._ranks > 1:
            distributed.broadcast_object_list(values)
        return values[0]

    def _gather[Result](self, value: Result) -> list[Result]:
        """Ends a call on all ranks, with each one's result."""
        if self._frees_memory:
            torch.cuda.empty_cache()
        values = [value] * self._ranks
        if self._ranks > 1:
            distributed.all_gather_object(values, value)
        return values
