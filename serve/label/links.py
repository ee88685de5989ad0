"""Makes the tokens in volunteers' private links."""

import hmac
import os
import secrets
from pathlib import Path

SECRET_FILE = ".label-secret"


def tokens(folder: Path, names: list[str]) -> dict[str, str]:
    """Returns each name's lasting token. Its secret is not in the database, which can therefore be passed on."""
    with open(folder / SECRET_FILE, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        if not file.tell():
            file.write(secrets.token_bytes(32))
        file.seek(0)
        secret = file.read()
    return {name: hmac.new(secret, name.encode(), "sha256").hexdigest()[:32] for name in names}
