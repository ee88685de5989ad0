"""Joins the Ray cluster that RAY_ADDRESS names, or starts a private one on loopback."""

import json
import logging
import os
import secrets
import signal
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from rlmt.common.errors import UserError

_PRIVATE = {
    # Despite its name, this keeps every Ray port on 127.0.0.1.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "VLLM_HOST_IP": "127.0.0.1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # At Ray's default of 15, workers starve beside any busy program.
    "RAY_worker_niceness": "0",
    # At ten times a second each, Serve's own housekeeping takes a twentieth of two cores.
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "2000",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.3",
}
_FOR_WORKERS = {
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",
}


def given_address() -> str | None:
    """`ray job submit` sets it."""
    address = os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address or None


@contextmanager
def connect(private: bool = False, dashboard: bool = True) -> Iterator[None]:
    """A private cluster ends with the block. `private` asks for one even where a cluster is given."""
    address = None if private else given_address()
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
    elif address:
        with _joined(address):
            yield
    else:
        with tempfile.TemporaryDirectory(prefix="rlmt-", ignore_cleanup_errors=True) as folder, _own(folder, dashboard):
            yield


@cache
def _send_rays_output_to_stderr() -> None:
    """Ray has no setting to keep its messages, and its workers' output, off stdout, which is for results."""
    from ray._private import worker

    show = worker.print_worker_logs

    def on_stderr(data: dict[str, Any], _: object, ignore_prefix: bool = False) -> None:
        # Every orderly end of Ray Serve reports this.
        lines = [line for line in data["lines"] if "ServeController.graceful_shutdown failed" not in line]
        show(data | {"lines": lines}, sys.stderr, ignore_prefix)

    worker.print_worker_logs = on_stderr


def _runtime_env(**variables: str) -> dict[str, object]:
    return {"worker_process_setup_hook": "rlmt.common.imports.prepare_imports", "env_vars": variables}


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})


@contextmanager
def _joined(address: str) -> Iterator[None]:
    import ray

    _send_rays_output_to_stderr()
    try:
        with _environment(_FOR_WORKERS):
            unset = {name: value for name, value in _FOR_WORKERS.items() if name not in _job_variables()}
            try:
                ray.init(address, runtime_env=_runtime_env(**unset), logging_level=logging.WARNING)
            except (ConnectionError, ray.exceptions.AuthenticationError) as error:
                raise UserError(f"RAY_ADDRESS is {address}, and that cluster cannot be joined: {error}") from None
            yield
    finally:
        ray.shutdown()


def _job_variables() -> dict[str, str]:
    """Ray refuses a variable that both the job and its driver set."""
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    return (job.get("runtime_env") or {}).get("env_vars") or {}


@contextmanager
def _own(folder: str, dashboard: bool) -> Iterator[None]:
    home = Path.home()
    variables = _PRIVATE | _FOR_WORKERS | _token(home) | {"RAY_TMPDIR": folder}
    # Ray's dashboard asks cloud metadata services where it runs, unless the home folder has this file.
    (Path(folder) / "ray_bootstrap_config.yaml").write_text("{}")
    elsewhere = {"HOME": folder, "PYTHONUSERBASE": site.getuserbase()}
    earlier = set(psutil.Process().children(recursive=True))
    with _environment(variables):
        import ray
        from ray._private import ray_constants

        # Ray read this at its import, which may have come first.
        ray_constants.ENABLE_RAY_CLUSTER = False
        _send_rays_output_to_stderr()
        try:
            with _environment(elsewhere):
                context = ray.init(
                    "local",
                    num_cpus=_allowed_cpus(),
                    include_dashboard=dashboard,
                    runtime_env=_runtime_env(HOME=str(home)),
                    logging_level=logging.WARNING,
                )
            # Ray replaces the handler with one that exits without unwinding.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            if dashboard:
                print(f"Ray dashboard: http://{context.dashboard_url} (token: `ray get-auth-token`)", file=sys.stderr)
            yield
        finally:
            started = set(psutil.Process().children(recursive=True)) - earlier
            ours = [process for process in started if _belongs_to(process, folder)]
            ray.shutdown()
            for process in ours:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(ours, timeout=1)


def _allowed_cpus() -> int | None:
    """Ray reads a container's quota, but not the cores that `taskset` or Slurm has left to this process."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else None
    return allowed if allowed != os.cpu_count() else None


def _belongs_to(process: psutil.Process, folder: str) -> bool:
    """Workers outlive Ray's shutdown by a few seconds. The caller's other children are none of our business."""
    with suppress(psutil.Error):
        return any(folder in word for each in (process, *process.parents()) for word in each.cmdline())
    return False


def _token(home: Path) -> dict[str, str]:
    """Ray's usual token, so that its own commands work against this cluster."""
    if "RAY_AUTH_TOKEN" in os.environ or "RAY_AUTH_TOKEN_PATH" in os.environ:
        return {}
    path = home / ".ray" / "auth_token"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(secrets.token_hex(32))
    return {"RAY_AUTH_TOKEN_PATH": str(path)}
