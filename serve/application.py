"""The Serve application: a gateway that speaks HTTP, and behind it one deployment for each model."""

import math
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import ray
from fastapi import FastAPI
from ray import serve

from actors.ray_internals import WORKER_PROCESS_SETUP_HOOK_ENV_VAR
from actors.ray_internals.serve import bind_replica_to_node_address, is_token_auth_enabled
from actors.survey import OWN_GPUS_ONLY, describe_unusable, survey
from actors.translators import engine_for
from rlmt.common.errors import UserError
from rlmt.config.resources import Resources
from rlmt.models.size import model_size
from rlmt.translation.service import OpenedModel
from serve.api.access import key_digest
from serve.api.app import build_app
from serve.api.models import Route
from serve.hosting import SECONDS_TO_FINISH, hosted
from serve.model import Model
from serve.replicas import gpu_share

# More threads answer one request sooner, but the same cores serve more requests as further replicas.
_MOST_THREADS = 8
# Higher limits fill batches and ride out bursts; lower ones refuse sooner, and so bound the wait.
_REQUESTS_PER_REPLICA = 128
_WAITING_REQUESTS = 256
# Ray turns `worker_process_setup_hook` into this variable for a whole job only, and `serve deploy` has no job of ours.
_IMPORT_HOOK = {WORKER_PROCESS_SETUP_HOOK_ENV_VAR: "rlmt.common.imports.prepare_imports"}


@serve.ingress()
class _Ingress:
    """A deployment that answers HTTP with the FastAPI application that `build(*arguments)` returns."""

    def __init__(self, build: Callable[..., FastAPI], *arguments: Any) -> None:
        bind_replica_to_node_address()
        self._app = build(*arguments)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._app


def ingress(name: str, capacity: int) -> Any:
    """Returns a deployment to be bound to a function that builds a FastAPI application, and to its arguments."""
    return _deployment(_Ingress, name, {"num_cpus": 0}, max_ongoing_requests=capacity, max_queued_requests=capacity)


def _deployment(target: type, name: str, resources: dict[str, Any], surges: bool = True, **options: Any) -> Any:
    return serve.deployment(
        target,
        name=name,
        # Old replicas keep serving until new ones are ready, and then finish what they hold.
        max_surge_percent=100 * surges,
        graceful_shutdown_timeout_s=SECONDS_TO_FINISH,
        graceful_shutdown_wait_loop_s=0.5,
        health_check_period_s=2,
        logging_config={"log_level": "WARNING", "enable_access_log": False},
        ray_actor_options=resources | {"runtime_env": {"env_vars": _IMPORT_HOOK | OWN_GPUS_ONLY}},
        **options,
    )


def application(models: list[OpenedModel], threads: int | None = None, allow_unauthenticated_ray: bool = False) -> Any:
    """Builds the Serve application, with replicas sized for the Ray cluster that this process is connected to."""
    if not (is_token_auth_enabled() or allow_unauthenticated_ray):
        raise UserError(
            "this Ray cluster has no authentication, so its ports bypass the API key: start it with "
            "RAY_AUTH_MODE=token, or pass --allow-unauthenticated-ray (`allow_unauthenticated_ray` in a Serve config)"
        )
    cluster = survey(Resources())
    for line in describe_unusable(cluster):
        print(line, file=sys.stderr)
    nodes, gpus = cluster.nodes, sum(node.gpus for node in cluster.nodes)
    threads = threads or max(1, min(_MOST_THREADS, int(max(node.cpus for node in nodes))))
    if cluster.gpu:
        sizes = [model_size(model.card.local_folder()) for model in models]
        share = gpu_share([(size, engine_for(size.kind)) for size in sizes], gpus, cluster.gpu)
        resources = {"num_gpus": share, "num_cpus": 0, "label_selector": cluster.selector}
        most, has_room = gpus // len(models), ray.available_resources().get("GPU", 0) >= share
    else:
        # A replica reserves half its share, so that its successor can start beside it.
        cpus = threads / (2 * len(models))
        resources = {"num_cpus": math.floor(cpus) or cpus}
        most, has_room = sum(int(node.cpus) // threads for node in nodes), True
    autoscaling = {
        "min_replicas": 1,
        "max_replicas": max(1, most),
        "target_ongoing_requests": 32,
        "upscale_delay_s": 10,
    }
    routes = []
    for model in models:
        deployment = _deployment(
            Model,
            str(model.card.languages),
            resources,
            # A successor would wait for ever for a GPU that its predecessor holds.
            surges=has_room,
            autoscaling_config=autoscaling,
            max_ongoing_requests=_REQUESTS_PER_REPLICA,
            max_queued_requests=_WAITING_REQUESTS,
        )
        handle = deployment.bind(model, threads, cluster.gpu)
        glossaries = {name: len(glossary.entries) for name, glossary in model.glossaries.items()}
        routes.append(Route(model.card.languages, handle, model.feedback is not None, glossaries))
    # The gateway takes more than the models do, so that a refusal comes in the caller's own format.
    capacity = len(models) * (_WAITING_REQUESTS + _REQUESTS_PER_REPLICA * autoscaling["max_replicas"])
    return ingress("gateway", 2 * capacity).bind(build_app, routes, key_digest())


def published(models: list[OpenedModel], host: str = "127.0.0.1", port: int = 0) -> AbstractContextManager[str]:
    """Serves the models on the connected Ray until the block ends, and yields the base URL."""
    return hosted(application(models), host, port)
