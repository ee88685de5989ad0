"""Changes to how Ray Train starts the ranks, which take its private hooks."""

import socket
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
import torch
from ray.train.torch import TorchTrainer
from ray.train.torch.config import TorchConfig, _set_torch_distributed_env_vars, _TorchBackend
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.constants import ENV_VARS_TO_PROPAGATE
from ray.train.v2._internal.execution.callback import WorkerGroupCallback
from torch import distributed

# Ranks wait while rank 0 translates the dev set. A rank that dies is noticed by Ray Train, not by this.
_COLLECTIVE_TIMEOUT = timedelta(hours=6)
# `connect` sets it, and the actor that watches Ray Train's controller needs it.
ENV_VARS_TO_PROPAGATE.add("RAY_API_SERVER_ADDRESS")


def _listen() -> tuple[str, int, int]:
    """Opens the socket of the ranks' store, and returns its host, port and descriptor."""
    host = ray.util.get_node_ip_address()
    server = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    return host, server.getsockname()[1], server.detach()


def _join(rank: int, ranks: int, host: str, port: int, descriptor: int) -> None:
    """Joins this rank to the process group."""
    _set_torch_distributed_env_vars()
    leads, backend = rank == 0, "nccl" if torch.cuda.is_available() else "gloo"
    store = distributed.TCPStore(host, port, ranks, is_master=leads, master_listen_fd=descriptor if leads else None)
    distributed.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=_COLLECTIVE_TIMEOUT)


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        store_address, ranks = worker_group.execute_single(0, _listen), len(worker_group)
        ray.get([worker_group.execute_single_async(rank, _join, rank, ranks, *store_address) for rank in range(ranks)])


@dataclass
class OnNodeAddress(TorchConfig):
    """Has the ranks meet on rank 0's node address. torch's own store listens on every interface, with no password."""

    @property
    def backend_cls(self) -> type[_Backend]:
        return _Backend


class _NoDatasets(WorkerGroupCallback):
    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[None]]:
        return {"dataset_shard_provider": [None] * len(workers)}


class TrainerWithoutDatasets(TorchTrainer):
    """A `TorchTrainer` without the two actors that deal out Ray Data's shards, of which there are none."""

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()
        return [_NoDatasets() if isinstance(each, DatasetsCallback) else each for each in callbacks]
