"""Asks Ray what the cluster has."""

from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from actors.memory import GB, Device
from actors.placement import Cluster, Node
from actors.ray_internals import node_group_limits
from rlmt.common.errors import UserError
from rlmt.common.remote import address
from rlmt.config.resources import Resources


def survey(settings: Resources) -> Cluster:
    """Lists the live nodes, and measures one GPU, which stands for all."""
    nodes = [
        Node(node["NodeID"], has.get("CPU", 0), int(has.get("GPU", 0)), has.get("memory", 0))
        for node in ray.nodes()
        if node["Alive"]
        for has in [node["Resources"]]
    ]
    gpu = None
    if gpu_node := next((node for node in nodes if node.gpus), None):
        gpu = ray.get(_measure_gpu.options(scheduling_strategy=on_node(gpu_node)).remote())
        if settings.gpu_memory_gb:
            gpu = Device(settings.gpu_memory_gb * GB, True, gpu.has_bf16)
    limits = node_group_limits()
    return Cluster(nodes, gpu, autoscales=any(limit < 0 for limit in limits) or sum(limits) > len(nodes))


def on_node(node: Node, soft: bool = False) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node.id, soft=soft)


def on_this_node() -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)


def require_visible(path: Path, what: str, cluster: Cluster) -> None:
    """Raises unless every node that could run a role, which takes CPUs, sees `path`."""
    if address(path):
        return
    here = ray.get_runtime_context().get_node_id()
    others = [node for node in cluster.nodes if node.id != here and node.cpus]
    seen = ray.get([_exists.options(scheduling_strategy=on_node(node)).remote(path) for node in others])
    if not all(seen):
        raise UserError(
            f"{seen.count(False)} of the cluster's nodes cannot see {what} {path.parent}:"
            " put it on a disk that all nodes mount at that path, or at an s3:// address"
        )


@ray.remote(num_cpus=0)
def _exists(path: Path) -> bool:
    return path.exists()


# It reserves no GPU, so that it answers on a busy cluster too.
@ray.remote(num_cpus=0, max_calls=1, runtime_env={"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}})
def _measure_gpu() -> Device:
    import torch

    if not torch.cuda.is_available():
        return Device(None, is_gpu=True)
    properties = torch.cuda.get_device_properties(0)
    return Device(properties.total_memory, is_gpu=True, has_bf16=properties.major >= 8)
