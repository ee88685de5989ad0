"""The Serve application: a gateway that speaks HTTP, and behind it one deployment for each model."""

import math
from contextlib import AbstractContextManager
from typing import Any

import ray
from fastapi import FastAPI
from ray import serve
from ray._private.ray_constants import WORKER_PROCESS_SETUP_HOOK_ENV_VAR

from rlmt.common.languages import LanguagePair
from rlmt.translation.service import OpenedModel
from serve.api.access import key_digest
from serve.api.app import build_app
from serve.api.models import Route
from serve.hosting import hosted
from serve.model import Model

_MOST_THREADS = 8
_REQUESTS_PER_REPLICA = 128
_WAITING_REQUESTS = 256
_SECONDS_TO_FINISH = 900
# Ray turns `worker_process_setup_hook` into this variable for a whole job only, and `serve deploy` has no job of ours.
_IMPORT_HOOK = {WORKER_PROCESS_SETUP_HOOK_ENV_VAR: "rlmt.common.imports.prepare_imports"}


@serve.ingress()
class Gateway:
    def __init__(self, models: list[tuple[LanguagePair, Any, bool]], key: bytes | None) -> None:
        self._routes, self._key = [Route(*model) for model in models], key

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_app(self._routes, self._key)


def _deployment(target: type, name: str, resources: dict[str, float], **options: Any) -> Any:
    return serve.deployment(
        target,
        name=name,
        # Old replicas keep serving until new ones are ready, and then finish what they hold.
        max_surge_percent=100,
        graceful_shutdown_timeout_s=_SECONDS_TO_FINISH,
        graceful_shutdown_wait_loop_s=0.5,
        health_check_period_s=2,
        logging_config={"log_level": "WARNING", "enable_access_log": False},
        ray_actor_options=resources | {"runtime_env": {"env_vars": _IMPORT_HOOK}},
        **options,
    )


def application(models: list[OpenedModel], threads: int | None = None) -> Any:
    """Replicas are sized for the Ray cluster that this process is connected to."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    threads = threads or max(1, min(_MOST_THREADS, int(max(node.get("CPU", 0) for node in nodes))))
    gpus = sum(int(node.get("GPU", 0)) for node in nodes)
    # A replica reserves half its share, so that its successor can start beside it.
    share = 1 / (2 * len(models))
    cpus = threads * share
    resources = {"num_gpus": share, "num_cpus": 0} if gpus else {"num_cpus": math.floor(cpus) or cpus}
    autoscaling = {
        "min_replicas": 1,
        "max_replicas": max(1, gpus or sum(int(node.get("CPU", 0)) // threads for node in nodes)),
        "target_ongoing_requests": 32,
        "upscale_delay_s": 10,
    }
    routes = []
    for model in models:
        deployment = _deployment(
            Model,
            str(model.card.languages),
            resources,
            autoscaling_config=autoscaling,
            max_ongoing_requests=_REQUESTS_PER_REPLICA,
            max_queued_requests=_WAITING_REQUESTS,
        )
        routes.append(
            (model.card.languages, deployment.bind(model, threads, share if gpus else 1), model.feedback is not None)
        )
    # The gateway takes more than the models do, so that a refusal comes in the caller's own format.
    capacity = len(models) * (_WAITING_REQUESTS + _REQUESTS_PER_REPLICA * autoscaling["max_replicas"])
    gateway = _deployment(
        Gateway, "gateway", {"num_cpus": 0}, max_ongoing_requests=2 * capacity, max_queued_requests=2 * capacity
    )
    return gateway.bind(routes, key_digest())


def published(
    models: list[OpenedModel], host: str = "127.0.0.1", port: int | None = None
) -> AbstractContextManager[str]:
    """Serves on the connected Ray until the block ends, and yields the base URL."""
    return hosted(application(models), host, port)
