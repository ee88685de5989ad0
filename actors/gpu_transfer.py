"""Sends weights to the rollout actors by vLLM's own NCCL transfer. It has never been run."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import ray
from torch import Tensor
from vllm.distributed.weight_transfer.base import ParamMeta, WeightSource
from vllm.distributed.weight_transfer.nccl_engine import NCCLTrainerInitInfo, NCCLTrainerWeightTransferEngine
from vllm.utils.network_utils import get_open_port

from rlmt.common.hardware import default_device
from rlmt.models.types import Weights

Call = Callable[..., None]
"""Calls a method of one actor's vLLM workers, by name."""


class _Source(WeightSource):
    weights: Weights

    def metadata(self) -> list[ParamMeta]:
        return [ParamMeta(name, tensor.dtype, tuple(tensor.shape)) for name, tensor in self.weights.items()]

    def __iter__(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, tensor.to(default_device())) for name, tensor in self.weights.items())


def _client(call: Call) -> Any:
    return SimpleNamespace(
        init_weight_transfer_engine=lambda info: call("init_weight_transfer_engine", init_info=info),
        start_weight_update=partial(call, "start_weight_update"),
        update_weights=lambda info: call("update_weights", update_info=info),
        finish_weight_update=partial(call, "finish_weight_update"),
    )


class GpuTransfer:
    """One NCCL group with each actor."""

    def __init__(self, calls: Sequence[Call], gpus_each: int) -> None:
        self._source, host = _Source(), ray.util.get_node_ip_address()
        self._senders = [
            NCCLTrainerWeightTransferEngine.trainer_init(
                NCCLTrainerInitInfo(master_address=host, master_port=get_open_port(), world_size=1 + gpus_each, rank=0),
                client=_client(call),
                source=self._source,
            )
            for call in calls
        ]

    def send(self, weights: Weights) -> None:
        self._source.weights = weights
        for sender in self._senders:
            sender.send_weights()
