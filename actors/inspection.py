"""Asks processes where they compute, whatever the plan says."""

import os
import socket

import ray

from rlmt.check.results import Process

_SERVE_NAMESPACE = "serve"


def count_gpus() -> int:
    return int(ray.cluster_resources().get("GPU", 0))


class RayInspector:
    """Implements `rlmt.check.roles.Inspector`."""

    def this_process(self, precision: str) -> Process:
        import torch

        from rlmt.common.hardware import compute_dtype

        count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
        used = [index for index in range(count) if torch.cuda.max_memory_allocated(index)]
        # torch numbers only the GPUs that it may see, and Ray all of the node's.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",") if visible else [str(index) for index in range(count)]
        dtype = compute_dtype(precision, torch.device("cuda" if used or _holds_gpus() else "cpu"))
        return Process(
            os.getpid(),
            f"{socket.gethostname()} (node {ray.get_runtime_context().get_node_id()[:6]})",
            torch.cuda.get_device_name(used[0]) if used else "CPU",
            "bf16" if dtype == torch.bfloat16 else "fp32",
            tuple(names[index] for index in used),
            tuple(map(str, ray.get_gpu_ids())),
        )

    def actors(self, role: str, precision: str) -> list[Process]:
        """Describes a role's actors, or with "serving" the replicas that hold a model."""
        if role == "serving":
            listed = ray.util.list_named_actors(all_namespaces=True)
            found = [each for each in listed if each["namespace"] == _SERVE_NAMESPACE and "#en-de#" in each["name"]]
        else:
            found = [{"name": name} for name in sorted(ray.util.list_named_actors()) if name.startswith(f"{role}-")]
        return ray.get([ray.get_actor(**each).__ray_call__.remote(_describe, precision) for each in found])


def _holds_gpus() -> bool:
    import torch

    return bool(ray.get_gpu_ids()) and torch.cuda.is_available()


def _describe(actor: object, precision: str) -> Process:
    return RayInspector().this_process(precision)
