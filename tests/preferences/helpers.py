"""A scripted LLM server, and small made-up data. The German here is model-written."""

import json
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rlmt.common.languages import LanguagePair
from rlmt.config.preferences import Preferences
from rlmt.data.corpus import Corpus
from rlmt.preferences import Candidate, Item, Origin
from rlmt.stages.preferences import collect

EN_DE = LanguagePair(source="en", target="de")
RLMT = [sys.executable, "-m", "rlmt"]


def rlmt(*words, **options):
    return subprocess.run([*RLMT, *map(str, words)], capture_output=True, text=True, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def item(source, *texts, **fields):
    return Item(
        source, tuple(Candidate(text, Origin("model", f"system-{n}")) for n, text in enumerate(texts)), **fields
    )


class Notes(list):
    def update(self, task, done, total, detail=""):
        assert 0 <= done <= total

    note = list.append


def trains(count):
    return Corpus.from_texts(
        "trains",
        [f"Train {number} leaves the station this evening." for number in range(count)],
        [[f"Zug {number} verlässt heute Abend den Bahnhof."] for number in range(count)],
    )


def drafts(sources):
    numbers = [source.split()[1] for source in sources]
    return [
        [f"Zug {n} lässt diesen Abend die Station.", f"Zug {n} verlässt diesen Abend den Bahnhof."] for n in numbers
    ]


def run_stage(database, count=4, generate=drafts, reward=None, notes=None, **settings):
    return collect(
        Preferences(**settings), database, trains(count), 0, Notes() if notes is None else notes, generate, reward
    )


def field(prompt, label):
    return json.loads(re.search(f"^{label}: (.*)$", prompt, re.MULTILINE)[1])


def completion(text, finish_reason="stop"):
    return 200, {"choices": [{"index": 0, "finish_reason": finish_reason, "message": {"content": text}}]}, {}


def failure(status, message="no", **headers):
    return status, {"error": {"message": message}}, {key.replace("_", "-"): value for key, value in headers.items()}


def sensible(prompt):
    """Mends one word, and prefers the translation that has more of the reference's words."""
    if "<verdict>" not in prompt:
        return completion(f"<translation>{field(prompt, 'Draft').replace('diesen', 'heute')}</translation>")
    words = set(field(prompt, "Reference").split())
    first, second = (len(words.intersection(field(prompt, f"Translation {side}").split())) for side in "AB")
    return completion(f"<verdict>{'tie' if first == second else 'A' if first > second else 'B'}</verdict>")


class FakeLlm(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reply, self.requests = sensible, []
        self.ended = threading.Event()
        self.address = f"http://127.0.0.1:{self.server_port}/v1"

    def settings(self, **more):
        return {"model": "fake", "endpoint": self.address, **more}

    @property
    def prompts(self):
        return [request["messages"][0]["content"] for request in self.requests]

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body | {"key": self.headers["Authorization"], "time": time.monotonic()})
        status, reply, headers = self.server.reply(body["messages"][0]["content"])
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@contextmanager
def labelling(folder, *options):
    """Runs `rlmt label`, and yields its process and the first volunteer's link."""
    with subprocess.Popen([*RLMT, "label", folder, *options], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, server.stdout.readline().split()[1]
        finally:
            server.terminate()
