"""The page as a Ray Serve application."""

from typing import Any

from fastapi import FastAPI
from ray import serve

from rlmt.preferences import PreferenceDatabase
from serve.label.app import build_app


@serve.deployment(
    ray_actor_options={"num_cpus": 0},
    max_ongoing_requests=32,
    max_queued_requests=256,
    graceful_shutdown_wait_loop_s=0.2,
    logging_config={"enable_access_log": False},
)
@serve.ingress()
class Labelling:
    def __init__(self, database: PreferenceDatabase, volunteers: dict[str, str]) -> None:
        self._database, self._volunteers = database, volunteers

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_app(self._database, self._volunteers)


def application(database: PreferenceDatabase, volunteers: dict[str, str]) -> Any:
    return Labelling.bind(database, volunteers)  # type: ignore[attr-defined]
