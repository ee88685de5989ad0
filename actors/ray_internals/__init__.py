"""Every use of Ray's private APIs. Those of Ray Train are in `train`, which also imports torch."""

import sys
from typing import Any

from ray._private import ray_constants, worker
from ray._private.state import state

WORKER_PROCESS_SETUP_HOOK_ENV_VAR = ray_constants.WORKER_PROCESS_SETUP_HOOK_ENV_VAR
# Their reports of a dead worker repeat, at length, what the failed call raises.
_MUTED = {"raylet", "gcs_server", "TrainController", "PlacementGroupCleaner"}


def quiet_driver() -> None:
    """Shows only the workers' own output, plainly and on stderr, as stdout is for results. Precedes `ray.init`."""
    worker.print_to_stdstream = _print_worker_output
    # Ray read the variable of this name at its import, which may have come before `connect` set it.
    ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True


def _print_worker_output(data: dict[str, Any], ignore_prefix: bool) -> None:
    if not _MUTED & {data["pid"], data.get("actor_name")}:
        # Every orderly end of Ray Serve reports this.
        lines = [line for line in data["lines"] if "ServeController.graceful_shutdown failed" not in line]
        worker.print_worker_logs(data | {"lines": lines}, sys.stderr, ignore_prefix=True)


def stay_on_loopback() -> None:
    """Keeps every port on 127.0.0.1, even if Ray was imported before its variable was set. Precedes `ray.init`."""
    ray_constants.ENABLE_RAY_CLUSTER = False


def node_group_limits() -> list[int]:
    """Returns the most nodes that the autoscaler may start of each type; negative for no limit."""
    config = state.get_cluster_config()
    return [group.max_count for group in config.node_group_configs] if config else []
