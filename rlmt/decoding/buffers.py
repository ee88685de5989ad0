"""Memory for the state of a batch, as requests leave and join it."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

# A larger least size gives fewer shapes, and more padding for short sentences.
_LEAST_SIZE = 32


class Buffers:
    """Gives each tensor new memory, of its exact size."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def padded(self, size: int) -> int:
        """Returns the room to make for this many positions."""
        return size

    def padded_count(self, requests: int) -> int:
        """Returns the room to make for this many requests."""
        return requests

    def indices(self, values: Iterable[int]) -> Tensor:
        return torch.tensor(list(values), dtype=torch.int64, device=self._device)

    def join(self, name: str, parts: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
        """Concatenates `parts`, each cut to `shape`, or filled up to it with zeros. They must be copies."""
        joined, start = self._zeros(name, shape, parts[0].dtype), 0
        for part in parts:
            shared = [slice(min(sizes)) for sizes in zip(part.shape[1:], shape[1:], strict=True)]
            joined[start : start + len(part), *shared] = part[:, *shared]
            start += len(part)
        return joined

    def _zeros(self, name: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.zeros(*shape, dtype=dtype, device=self._device)


class StaticBuffers(Buffers):
    """Keeps each named tensor at one address, and its sizes to powers of two, as CUDA graphs need."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._memory: dict[str, Tensor] = {}
        self.moves = 0
        """How often a tensor has outgrown its memory, and got a new address."""

    def padded(self, size: int) -> int:
        return self.padded_count(max(size, _LEAST_SIZE))

    def padded_count(self, requests: int) -> int:
        return 1 << (requests - 1).bit_length()

    def _zeros(self, name: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        size = math.prod(shape)
        if name not in self._memory or len(self._memory[name]) < size:
            self.moves += name in self._memory
            self._memory[name] = torch.empty(size, dtype=dtype, device=self._device)
        return self._memory[name][:size].view(*shape).zero_()
