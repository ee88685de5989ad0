"""CUDA graphs, which launch the hundreds of kernels of a decoding step in one call."""

import warnings
from collections.abc import Callable, Hashable

import torch

# More graphs are captured again less often, and each holds a few megabytes.
_MAX_GRAPHS = 256


def _waits_for_device(step: Callable[[], None]) -> bool:
    """Runs a step, and says whether it made the host wait, as a mixture of experts may. No graph can do that."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        before = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return any("called a synchronizing" in str(warning.message) for warning in caught)


class Graphs:
    """Runs steps that change tensors in place. On a GPU it captures each kind of step once, and then replays it."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph | None] = {}
        self._addresses: Hashable = None

    def run(self, step: Callable[[], None], times: int, kind: Hashable, addresses: Hashable) -> None:
        """Runs `step` several times. Steps of one `kind` do the same work, for as long as `addresses` is the same."""
        if addresses != self._addresses or len(self._graphs) > _MAX_GRAPHS:
            self._graphs, self._addresses = {}, addresses
        if self._stream and kind not in self._graphs:
            self._graphs[kind], times = None if _waits_for_device(step) else self._capture(step), times - 1
        graph = self._graphs.get(kind)
        for _ in range(times):
            graph.replay() if graph else step()

    def _capture(self, step: Callable[[], None]) -> torch.cuda.CUDAGraph:
        # Steps leave no results in their own memory, so all graphs can share it.
        pool = next((graph.pool() for graph in self._graphs.values() if graph), None)
        graph = torch.cuda.CUDAGraph()
        # `torch.cuda.graph` would also empty the allocator's cache, which costs more than the capture.
        with torch.cuda.stream(self._stream):
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                step()
            finally:
                graph.capture_end()
        return graph
