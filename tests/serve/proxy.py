"""nginx with TLS on loopback, set up as the manual says."""

import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.browser import opened
from tests.preferences.helpers import free_port, wait_until

MANUAL = Path(__file__).parents[2] / "docs/serving.md"
CONFIG = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off; {temporary}
    server {{ listen 127.0.0.1:{ports[0]} ssl; {tls} {at_root} }}
    server {{ listen 127.0.0.1:{ports[1]} ssl; {tls} {prefixed} location / {{ return 404; }} }}
}}
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def behind_proxy(browser, upstream, folder):
    """Yields a page, and the upstream's URLs at a root and under a prefix. A request for anything else fails."""
    if not (shutil.which("nginx") and shutil.which("openssl")):
        pytest.skip("no nginx or openssl on PATH")
    certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    subprocess.run([*certify.split(), "-keyout", "key", "-out", "cert"], cwd=folder, check=True, capture_output=True)
    prefixed = re.search("```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1].replace(
        "http://127.0.0.1:8000", upstream
    )
    ports = free_port(), free_port()
    config = CONFIG.format(
        temporary=" ".join(
            f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        ),
        tls="ssl_certificate cert; ssl_certificate_key key;",
        ports=ports,
        at_root=prefixed.replace("/rlmt/", "/"),
        prefixed=prefixed,
    )
    (folder / "nginx.conf").write_text(config)
    # Without the last slash, as people type it.
    urls = f"https://127.0.0.1:{ports[0]}", f"https://127.0.0.1:{ports[1]}/rlmt"
    with (
        subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx,
        opened(browser, ignore_https_errors=True) as page,
    ):
        try:
            wait_until(lambda: nginx.poll() is not None or all(map(is_listening, ports)))
            requested = []
            page.on("request", lambda request: requested.append(request.url))
            yield page, urls
            assert [url for url in requested if not url.startswith((*urls, "data:"))] == []
        finally:
            nginx.terminate()
