"""Passes a model's weights around one tensor at a time, so that no process needs room for all of them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

import torch
from torch import Tensor, nn

from rlmt.models.types import Weights


class LazyWeights(Mapping[str, Tensor]):
    """Weights whose tensors are fetched or computed each time that they are read."""

    def __init__(self, names: Iterable[str], fetch: Callable[[str], Tensor]) -> None:
        self._names, self._fetch = dict.fromkeys(names), fetch

    def __getitem__(self, name: str) -> Tensor:
        if name not in self:
            raise KeyError(name)
        return self._fetch(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def in_buckets(weights: Weights, limit: int) -> Iterator[dict[str, Tensor]]:
    """Yields the weights on the CPU, in at least one bucket of about `limit` bytes. The next empties the one before."""
    bucket: dict[str, Tensor] = {}
    size = 0
    for name, tensor in weights.items():
        if bucket and size + tensor.nbytes > limit:
            yield bucket
            bucket.clear()
            size = 0
        bucket[name], size = tensor.detach().cpu(), size + tensor.nbytes
    yield bucket


def in_bf16(weights: Weights, names: Collection[str]) -> Weights:
    """Gives the weights with those in `names` rounded."""
    return LazyWeights(weights, lambda name: weights[name].bfloat16() if name in names else weights[name])


def linear_weights(module: nn.Module) -> set[Tensor]:
    """Finds the matrices that are only ever multiplied in the compute type, and so lose nothing when held in it.

    Embeddings are added to the residual stream, which is fp32. An output head that is tied to them is left out too.
    """
    linear = {each.weight for each in module.modules() if isinstance(each, nn.Linear)}
    return linear - {each.weight for each in module.modules() if isinstance(each, nn.Embedding)}


def place(
    module: nn.Module,
    device: torch.device,
    dtype: torch.dtype,
    shard: Callable[[nn.Parameter], None] | None = None,
) -> None:
    """Moves a module to `device`, with its frozen linear weights in `dtype` and the rest in fp32.

    `shard` gets each parameter as it arrives, before the next one takes any room.
    """
    linear = linear_weights(module)
    for parameter in module.parameters():
        rounds = parameter in linear and not parameter.requires_grad
        # Pages of a mapped file that are written to stay in memory for as long as any of the file is mapped.
        is_written = parameter.requires_grad or shard is not None
        parameter.data = parameter.data.to(device, dtype if rounds else torch.float32, copy=is_written)
        if shard:
            shard(parameter)
    for owner in module.modules():
        for name, buffer in owner.named_buffers(recurse=False):
            setattr(owner, name, buffer.to(device, copy=True))
