"""Runs the real commands, on real Ray."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import yaml

from tests.toy import toy_pairs

BIN = Path(sys.executable).parent
REWARD = """
def score(sources, translations):
    return [len(set(translation.split())) / 10 for translation in translations]
"""


def write_project(folder, model, **changes):
    """A user's folder, with modules whose names collide with rlmt's own."""
    folder.mkdir(exist_ok=True)
    for name in ("serve.py", "actors.py"):
        (folder / name).write_text("raise SystemExit('the wrong module was imported')")
    (folder / "my_reward.py").write_text(REWARD)
    for name, count, seed in (("train", 80, 0), ("dev", 8, 1), ("test", 8, 2)):
        (folder / f"{name}.tsv").write_text("en\tde\n" + "".join(f"{s}\t{t}\n" for s, t in toy_pairs(count, seed)))
    common = {"steps": 6, "learning_rate": 1e-3, "validate_every": 2, "metric": "chrf"}
    config = {
        "model": str(model),
        "languages": {"source": "en", "target": "de"},
        "data": {"train": "train.tsv", "dev": "dev.tsv", "test": "test.tsv"},
        "output": "run",
        "stages": ["ppo"],
        "search": {"candidates": 2, "max_length_ratio": 0.5},
        "resources": {"precision": "fp32"},
        "sft": {**common, "batch_tokens": 150, "dropout": 0},
        "simcl": {**common, "batch_sources": 3, "search": {"candidates": 3}, "reward": "chrf"},
        "ppo": {**common, "batch_sources": 3, "minibatches": 2, "reward": {"my_reward:score": 1, "guards": False}},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config | changes))
    return folder


class Command:
    """A process, and all that it starts, which are known by a mark in their environment."""

    def __init__(self, *words, cwd=None, environment=None):
        self._mark = uuid.uuid4().hex
        self._stdout, self._stderr = tempfile.TemporaryFile("a+"), tempfile.TemporaryFile("a+")  # noqa: SIM115
        variables = {"PATH": f"{BIN}:{os.environ['PATH']}", "TEST_MARK": self._mark, "SPT_NOENV": "1"}
        self.process = subprocess.Popen(
            [BIN / words[0], *map(str, words[1:])],
            cwd=cwd,
            env=os.environ | variables | (environment or {}),
            stdin=subprocess.DEVNULL,
            stdout=self._stdout,
            stderr=self._stderr,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_all()

    @property
    def stdout(self):
        return os.pread(self._stdout.fileno(), 1 << 24, 0).decode()

    @property
    def stderr(self):
        return os.pread(self._stderr.fileno(), 1 << 24, 0).decode()

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == self._mark:
                    found.append(process)
        return found

    def kill_all(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()

    def wait_until(self, condition, seconds=400):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert self.process.poll() is None or condition(), self.stdout + self.stderr
            assert time.monotonic() < deadline, self.stdout + self.stderr
            time.sleep(0.05)
        return result

    def succeeds(self, seconds=600):
        assert self.process.wait(seconds) == 0, self.stdout + self.stderr
        return self


def eventually(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.2)
    return condition()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Head:
    """`ray start --head`, as a team would run it."""

    def __init__(self, folder, *options, auth_mode="token"):
        self.port, self.dashboard = free_port(), f"http://127.0.0.1:{free_port()}"
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.environment = {
            "HOME": str(folder),
            "RAY_TMPDIR": str(folder),
            "RAY_AUTH_MODE": auth_mode,
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",
        }
        ports = "--port", self.port, "--dashboard-port", self.dashboard.rpartition(":")[2]
        ports += "--dashboard-agent-listen-port", free_port()
        self.nodes = []
        self._start("ray", "start", "--head", "--block", "--object-store-memory", 1 << 28, *ports, *options)

    def add_node(self, cpus, gpus=0, hidden=None):
        """The node sees an empty folder in place of `hidden`."""
        hide = shutil.which("unshare"), "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden
        node = "python", Path(__file__).with_name("node.py"), f"127.0.0.1:{self.port}", cpus, gpus
        return self._start(*(hide if hidden else ()), *node)

    def _start(self, *words):
        node = Command(*words, environment=self.environment)
        self.nodes.append(node)
        node.wait_until(lambda: "Ray runtime started" in node.stdout + node.stderr)
        return node

    def submit(self, project, *words, name=None):
        named = ("--submission-id", name) if name else ()
        submit = "ray", "job", "submit", "--address", self.dashboard, *named, "--working-dir", ".", "--"
        return Command(*submit, *words, cwd=project, environment=self.environment)

    def drive(self, project, *words):
        return Command(*words, cwd=project, environment=self.environment | {"RAY_ADDRESS": f"127.0.0.1:{self.port}"})

    def read(self, url):
        headers = {"Authorization": f"Bearer {self.environment['RAY_AUTH_TOKEN']}"}
        with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as response:
            return response.read().decode()

    def actors(self):
        listed = json.loads(self.read(f"{self.dashboard}/api/v0/actors?limit=1000&detail=1"))["data"]["result"][
            "result"
        ]
        return [actor for actor in listed if actor["state"] == "ALIVE"]


@contextmanager
def ray_head(*options, **settings):
    # Ray's socket paths must be short.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        head = Head(Path(folder), *options, **settings)
        try:
            yield head
        finally:
            for node in head.nodes:
                node.kill_all()
