"""The private APIs of Ray Serve that rlmt's servers use. The tests of `rlmt serve` fail if they change."""

import time
from typing import Any

import ray
from ray._common.tls_utils import add_port_to_grpc_server
from ray._private.authentication.authentication_utils import is_token_auth_enabled as is_token_auth_enabled
from ray.serve._private import replica
from ray.serve.context import _get_global_client


def bind_replica_to_node_address() -> None:
    """Makes this replica's gRPC server listen on its node's address, where Ray would open it on every interface.

    Call it in a deployment's constructor. On rlmt's own Ray, that address is loopback.
    """
    host = ray.util.get_node_ip_address()
    address = f"[{host}]:0" if ":" in host else f"{host}:0"
    replica.add_port_to_grpc_server = lambda server, _: add_port_to_grpc_server(server, address)


def drain_proxies(seconds: float) -> None:
    """Closes Serve's HTTP port and waits up to `seconds` for the open requests, which `serve.shutdown` would cut."""

    # Nested, so that they are pickled whole: a proxy may be unable to import this module.
    def close(proxy: Any) -> bool:
        serving, uvicorn = proxy._start_http_server_task.result()
        uvicorn.should_exit = True
        return serving.done()

    def disconnect(proxy: Any) -> None:
        _, uvicorn = proxy._start_http_server_task.result()
        for connection in list(uvicorn.server_state.connections):
            connection.transport.abort()

    proxies = ray.get(_get_global_client()._controller.get_proxies.remote()).values()
    deadline = time.monotonic() + seconds
    try:
        while not all(ray.get([each.__ray_call__.remote(close) for each in proxies])) and time.monotonic() < deadline:
            time.sleep(0.1)
    finally:
        # A disconnect cancels the request. Otherwise the replicas would finish work that nobody can receive.
        ray.get([each.__ray_call__.remote(disconnect) for each in proxies])


def shut_down_within(seconds: float) -> None:
    """Starts Serve's shutdown, and waits only so long. A replica can miss a cancellation, and would then hold it up."""
    _get_global_client().shutdown(timeout_s=seconds)
