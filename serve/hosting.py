"""Runs a Serve application for as long as a command does."""

import logging
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rlmt.common.errors import UserError

SECONDS_TO_FINISH = 900
"""How long open requests may delay a stop or an update: enough for the largest request on a small CPU."""
# Enough for idle replicas to end in good order.
_SECONDS_AFTER_INTERRUPT = 3
# Serve's controller calls a part of Ray that is deprecated, and would say so at each start.
_QUIET_CONTROLLER = {"runtime_env": {"env_vars": {"PYTHONWARNINGS": "ignore::DeprecationWarning"}}}


def claim_port(host: str, port: int) -> int:
    """Returns the port if it is free, or a free one for 0. Serve's proxy would take many seconds to fail."""
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return probe.getsockname()[1]
    except (OSError, OverflowError) as error:
        raise UserError(f"cannot listen on {host}, port {port}: {error}; choose another --host or --port") from None


@contextmanager
def hosted(application: Any, host: str = "127.0.0.1", port: int = 0) -> Iterator[str]:
    """Serves the application on the connected Ray and yields its base URL. Open requests finish when the block ends."""
    from ray import serve

    from actors.ray_internals.serve import drain_proxies, shut_down_within

    # A Serve that already runs would keep its own address.
    if serve.status().proxies:
        raise UserError("this Ray cluster already runs Ray Serve: add the application to its config for `serve deploy`")
    port = claim_port(host, port)
    quiet = {"log_level": "ERROR", "enable_access_log": False}
    logging.getLogger("ray.serve").setLevel(logging.WARNING)
    try:
        serve.start(
            proxy_location="HeadOnly",
            http_options={"host": host, "port": port},
            logging_config=quiet,
            controller_options=_QUIET_CONTROLLER,
        )
        try:
            serve.run(application, name="rlmt")
        except RuntimeError as error:
            raise UserError(f"the server did not start: {str(error).strip().splitlines()[-1]}") from None
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        try:
            drain_proxies(SECONDS_TO_FINISH)
        except KeyboardInterrupt:
            shut_down_within(_SECONDS_AFTER_INTERRUPT)
            raise
    finally:
        serve.shutdown()


def wait_for_stop(announcement: str) -> None:
    """Prints that the server is ready, and returns at Ctrl-C or SIGTERM."""
    with suppress(KeyboardInterrupt):
        print(announcement, flush=True)
        while True:
            signal.pause()
    print("stopping once the open requests are answered; Ctrl-C again stops now", file=sys.stderr)
