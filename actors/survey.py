"""Asks Ray what the cluster has."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from actors.memory import GB, Device
from actors.placement import Cluster, Node
from actors.ray_internals import node_group_limits
from rlmt.common.errors import UserError
from rlmt.common.remote import address
from rlmt.config.resources import Resources

OWN_GPUS_ONLY = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1"}
"""Without these variables, Ray shows all of a node's GPUs to a process that has reserved none."""


def survey(settings: Resources) -> Cluster:
    """Lists the live nodes, and tries a GPU on each. Those that fail count only with `gpu_memory_gb`."""
    nodes = [
        Node(node["NodeID"], has.get("CPU", 0), int(has.get("GPU", 0)), has.get("memory", 0))
        for node in ray.nodes()
        if node["Alive"]
        for has in [node["Resources"]]
    ]
    calls = {node.id: _try_gpu.options(scheduling_strategy=on_node(node)).remote() for node in nodes if node.gpus}
    found = dict(zip(calls, ray.get(list(calls.values())), strict=True))
    unusable = {node: reason for node, reason in found.items() if isinstance(reason, str)}
    gpus = [each for each in found.values() if isinstance(each, Device)]
    if gpus or not settings.gpu_memory_gb:
        nodes = [replace(node, gpus=0) if node.id in unusable else node for node in nodes]
    gpu = None
    if any(node.gpus for node in nodes):
        memory = settings.gpu_memory_gb * GB if settings.gpu_memory_gb else min(each.memory or 0 for each in gpus)
        gpu = Device(memory, True, all(each.has_bf16 for each in gpus))
    limits = node_group_limits()
    return Cluster(nodes, gpu, any(limit < 0 for limit in limits) or sum(limits) > len(nodes), unusable)


def describe_unusable(cluster: Cluster) -> list[str]:
    counts = Counter(cluster.unusable.values())
    return [f"the GPUs of {count} node(s) are not used: {reason}" for reason, count in counts.items()]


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
def _try_gpu() -> Device | str:
    """Measures this node's smallest GPU, or says why torch cannot compute on it."""
    import torch

    if not (torch.version.cuda or torch.version.hip):
        return f"torch {torch.__version__} was built without CUDA; install a build that has it"
    try:
        # A driver that is too old fails here, and so does a card for which this build has no kernels.
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        if "out of memory" not in str(error):
            return f"torch {torch.__version__} cannot run on them: {str(error).strip().splitlines()[0]}"
    cards = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    return Device(min(card.total_memory for card in cards), True, all(card.major >= 8 for card in cards))
