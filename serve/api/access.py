"""Decides who may call the API."""

import hashlib
import hmac
import ipaddress
import os
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

KEY_VARIABLE = "RLMT_API_KEY"


def fingerprint(secret: str) -> str:
    """Returns the hash that a deployment holds in a secret's place, since Ray shows and logs its arguments."""
    return hashlib.sha256(secret.encode()).hexdigest()


def key_digest() -> str | None:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    return fingerprint(key) if key else None


def is_loopback(host: str | None) -> bool:
    try:
        address = ipaddress.ip_address(host or "")
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _host_of(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None


def admit(request: Request, key: str | None) -> None:
    """Raises 403 unless the caller may use the API. `key` is the one among the request's parameters, if any."""
    if expected := request.app.state.key_digest:
        offered = key or request.headers.get("authorization", "").partition(" ")[2]
        if not hmac.compare_digest(fingerprint(offered.strip()), expected):
            raise HTTPException(403, "Invalid API key")
        return
    # Checked here as well as at start, since a Serve config can choose any address. The Host and Origin headers
    # show a web page that has the user's browser call this machine.
    hosts = [request.scope["server"][0], _host_of(f"//{request.headers.get('host', 'localhost')}")]
    if (origin := request.headers.get("origin", "")).startswith(("http", "null")):
        hosts.append(_host_of(origin))
    if not all(map(is_loopback, hosts)):
        raise HTTPException(403, f"This server answers its own machine only, until it is given a key in {KEY_VARIABLE}")
