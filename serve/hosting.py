"""Runs a Serve application for as long as a command does."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rlmt.common.errors import UserError

# Serve's controller calls a part of Ray that is deprecated, and would say so at each start.
_QUIET_CONTROLLER = {"runtime_env": {"env_vars": {"PYTHONWARNINGS": "ignore::DeprecationWarning"}}}


def claim_port(host: str, port: int | None) -> int:
    """Fails at once where Serve's proxy would fail after many seconds. No port, or 0, gives a free one."""
    try:
        with socket.create_server(
            (host, port or 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ) as probe:
            return probe.getsockname()[1]
    except (OSError, OverflowError) as error:
        raise UserError(f"cannot listen on {host}, port {port}: {error}; choose another --host or --port") from None


@contextmanager
def hosted(application: Any, host: str = "127.0.0.1", port: int | None = None) -> Iterator[str]:
    """Yields the base URL. Ray must be connected, and run no Serve yet: that one would keep its own address."""
    from ray import serve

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
    finally:
        serve.shutdown()
