"""How the ranks meet. torch's own way listens on every interface, without a password, even on a laptop."""

import socket
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
from ray.train.torch.config import TorchConfig, _set_torch_distributed_env_vars, _TorchBackend
from torch import distributed

# Ranks wait while rank 0 translates the dev set. A rank that dies is noticed by Ray Train, not by this.
_PATIENCE = timedelta(hours=6)


def _listen() -> tuple[str, int, int]:
    host = ray.util.get_node_ip_address()
    server = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    return host, server.getsockname()[1], server.detach()


def _join(backend: str, rank: int, ranks: int, host: str, port: int, descriptor: int) -> None:
    _set_torch_distributed_env_vars()
    leads = rank == 0
    store = distributed.TCPStore(host, port, ranks, is_master=leads, master_listen_fd=descriptor if leads else None)
    distributed.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=_PATIENCE)


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        meeting, ranks = worker_group.execute_single(0, _listen), len(worker_group)
        backend = backend_config.backend
        ray.get(
            [worker_group.execute_single_async(rank, _join, backend, rank, ranks, *meeting) for rank in range(ranks)]
        )


@dataclass
class OnNodeAddress(TorchConfig):
    @property
    def backend_cls(self) -> type[_Backend]:
        return _Backend
