"""Joins the Ray cluster that RAY_ADDRESS names, or starts a private one on loopback."""

import json
import logging
import os
import secrets
import signal
import site
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from actors.reaper import reaped_folder, tied_to
from rlmt.common.errors import UserError

_PRIVATE = {
    # Despite its name, this keeps every Ray port on 127.0.0.1.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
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
    # How soon Ray Train notices that a rank has ended, for a call to each rank every time.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",
    # A call that nobody waits for only warms an actor up, and its error comes again with the next one.
    "RAY_IGNORE_UNHANDLED_ERRORS": "1",
    # c10d warns at each start of the ranks if their address has no host name.
    "TORCH_CPP_LOG_LEVEL": "ERROR",
    # Ray's handler answers SIGTERM, and any crash, with a native stack.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}


def given_address() -> str | None:
    """Returns the address of the cluster to join, if any. `ray job submit` sets it."""
    address = os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address or None


@contextmanager
def connect(private: bool = False, dashboard: bool = True) -> Iterator[None]:
    """Connects to Ray for the block, with which a private cluster ends. `private` ignores a given cluster."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    address = None if private else given_address()
    with ExitStack() as stack:
        stack.enter_context(_environment(_FOR_WORKERS if address else _FOR_WORKERS | _PRIVATE | _token()))
        # Ray reads many of these variables when it is imported.
        import ray

        folder = "" if address else stack.enter_context(reaped_folder())
        stack.callback(ray.shutdown)
        _join(address) if address else _start(folder, dashboard)
        # Ray's state API would search this machine for a cluster, and fail if there are two.
        stack.enter_context(_environment({"RAY_API_SERVER_ADDRESS": ray.get_runtime_context().gcs_address}))
        yield


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Sets environment variables for the block."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})


def _init(address: str, variables: dict[str, str], **options: Any) -> Any:
    """Calls `ray.init`, with `variables` for the workers, and takes back the SIGTERM handler that it replaces."""
    import ray

    from actors.ray_internals import quiet_driver

    quiet_driver()
    handler = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL
    runtime_env = {"worker_process_setup_hook": "rlmt.common.imports.prepare_imports", "env_vars": variables}
    context = ray.init(address, runtime_env=runtime_env, logging_level=logging.WARNING, **options)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
    return context


def _join(address: str) -> None:
    """Connects to a cluster that is already running."""
    from ray.exceptions import AuthenticationError

    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    # Ray refuses a variable that both the job and its driver set.
    taken = (job.get("runtime_env") or {}).get("env_vars") or {}
    try:
        _init(address, {name: value for name, value in _FOR_WORKERS.items() if name not in taken})
    except (ConnectionError, AuthenticationError) as error:
        raise UserError(f"RAY_ADDRESS is {address}, and that cluster cannot be joined: {error}") from None


def _start(folder: str, dashboard: bool) -> None:
    """Starts a private cluster, whose files are in `folder` and whose processes end with it."""
    from actors.ray_internals import stay_on_loopback

    stay_on_loopback()
    # Ray's dashboard asks cloud metadata services where it runs, unless the home folder has this file.
    (Path(folder) / "ray_bootstrap_config.yaml").write_text("{}")
    for_workers = {"HOME": str(Path.home())}
    with _environment(tied_to(folder) | {"HOME": folder, "RAY_TMPDIR": folder, "PYTHONUSERBASE": site.getuserbase()}):
        context = _init("local", for_workers, num_cpus=_allowed_cpus(), include_dashboard=dashboard)
    if dashboard:
        print(f"Ray dashboard: http://{context.dashboard_url} (token: `ray get-auth-token`)", file=sys.stderr)


def _allowed_cpus() -> int | None:
    """Counts the cores that `taskset` or Slurm has left to us, if not all. Ray reads only a container's quota."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else None
    return allowed if allowed != os.cpu_count() else None


def _token() -> dict[str, str]:
    """Returns the variable that names Ray's usual token file, so that its own commands work against this cluster."""
    if "RAY_AUTH_TOKEN" in os.environ or "RAY_AUTH_TOKEN_PATH" in os.environ:
        return {}
    path = Path.home() / ".ray" / "auth_token"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(secrets.token_hex(32))
    return {"RAY_AUTH_TOKEN_PATH": str(path)}
