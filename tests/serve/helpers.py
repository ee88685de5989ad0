import json
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

import uvicorn

from rlmt.models.card import open_model

PAYMENT = "Pay <b>{{sum}}</b> to %1$s by Friday 🙂"


def make_run(folder, base, **card_changes):
    """A run folder whose model is `base`."""
    (folder / "model").mkdir(parents=True)
    (folder / "config.yaml").touch()
    for file in base.iterdir():
        (folder / "model" / file.name).symlink_to(file.resolve())
    open_model(base, "en", "de").model_copy(update=card_changes).save(folder / "model")
    return folder


def call(url, body=None, headers=None):
    """The status and the JSON reply. A dict is sent as JSON, and bytes as a form."""
    kind = {"Content-Type": "application/json"} if isinstance(body, dict) else {}
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, data, kind | (headers or {})), timeout=120)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        text = response.read()
        return response.status, json.loads(text) if text.startswith((b"{", b"[")) else text


@contextmanager
def running(app):
    """Serves an application without Ray, and yields its address."""
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=0, log_level="error", ws="none"))
    (thread := threading.Thread(target=server.run)).start()
    try:
        wait_until(lambda: server.started)
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
