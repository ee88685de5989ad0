"""Makes volunteers' private links."""

import hmac
import ipaddress
import os
import secrets
import socket
from pathlib import Path
from urllib.parse import urlsplit

import psutil

SECRET_FILE = ".label-secret"
# Interfaces of containers, virtual machines and VPNs, which a phone in the same room cannot reach.
_VIRTUAL = ("docker", "br-", "veth", "virbr", "vmnet", "vboxnet", "bridge", "cni", "tun", "utun", "wg", "tailscale")


def addresses(url: str) -> list[str]:
    """Returns the URLs under which others reach a server that listens at `url`, the likeliest first."""
    parts = urlsplit(url)
    family = {"0.0.0.0": socket.AF_INET, "::": socket.AF_INET6}.get(parts.hostname or "")
    if family is None:
        return [url]
    is_up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    found = [
        ipaddress.ip_address(each.address)
        for name, own in sorted(psutil.net_if_addrs().items(), key=lambda entry: entry[0].startswith(_VIRTUAL))
        for each in own
        if name in is_up and each.family == family
    ]
    hosts = [f"[{ip}]" if ip.version == 6 else ip for ip in found if not (ip.is_loopback or ip.is_link_local)]
    return [f"http://{host}:{parts.port}" for host in hosts or ["localhost"]]


def tokens(folder: Path, names: list[str]) -> dict[str, str]:
    """Returns each name's lasting token. Its secret is not in the database, which can therefore be passed on."""
    with open(folder / SECRET_FILE, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        if not file.tell():
            file.write(secrets.token_bytes(32))
        file.seek(0)
        secret = file.read()
    return {name: hmac.new(secret, name.encode(), "sha256").hexdigest()[:32] for name in names}
