"""How `rlmt serve` stops, and where it refuses to start."""

import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from tests.commands import Command, ray_head
from tests.serve.helpers import call

pytestmark = pytest.mark.slow
# As a reranker, this stalls the decode loop for as long as a file exists.
GATE = """
import pathlib, time

def wait(sources, translations):
    while pathlib.Path(__file__).with_name("closed").exists():
        time.sleep(0.05)
    return [0.5] * len(translations)
"""


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


@pytest.fixture
def stalled(t5_small, tmp_path):
    """A server that has been sent SIGTERM while it holds more requests than its replica takes, and their answers."""
    (tmp_path / "gate.py").write_text(GATE)
    options = "-s", "en", "-t", "de", "--port", 0, "--beam", 2, "--rerank", "gate.py:wait"
    with ThreadPoolExecutor(140) as pool, Command("rlmt", "serve", t5_small, *options, cwd=tmp_path) as server:
        url = server.wait_until(lambda: server.stdout).split()[-1]
        (tmp_path / "closed").touch()
        asked = [{"q": f"We bought {number} books.", "target": "de"} for number in range(140)]
        answers = []
        # The stall alone fails the first check. The second takes five seconds too, in which the other requests arrive.
        for bodies in (asked[:1], asked[1:]):
            answers += [pool.submit(call, f"{url}/translate", body) for body in bodies]
            server.wait_until(lambda: call(f"{url}/health")[0] == 503, seconds=30)
        server.process.send_signal(signal.SIGTERM)
        server.wait_until(lambda: not is_listening(url), seconds=20)
        yield server, answers


def test_sigterm_closes_the_port_and_answers_the_open_requests(stalled, tmp_path):
    server, answers = stalled
    (tmp_path / "closed").unlink()
    for number, answer in enumerate(answers):
        status, reply = answer.result()
        assert status == 200 and str(number) in reply["translatedText"]
    assert "Traceback" not in server.succeeds(seconds=20).stderr


def test_a_second_signal_does_not_wait_for_them(stalled):
    server, _ = stalled
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(20) == 130


def test_a_cluster_without_authentication_must_be_asked_for(toy_model, tmp_path):
    serve = "rlmt", "serve", toy_model, "-s", "en", "-t", "de", "--port", 0
    with ray_head("--num-cpus", 2, auth_mode="disabled") as head:
        with head.drive(tmp_path, *serve) as refused:
            assert refused.process.wait(60) == 2
            assert "RAY_AUTH_MODE=token" in refused.stderr
        with head.drive(tmp_path, *serve, "--allow-unauthenticated-ray") as server:
            url = server.wait_until(lambda: server.stdout).split()[-1]
            assert call(f"{url}/health")[0] == 200
            server.process.send_signal(signal.SIGTERM)
            server.succeeds(seconds=30)


def test_a_caller_who_hangs_up_ends_the_work(t5_small):
    with Command("rlmt", "serve", t5_small, "-s", "en", "-t", "de", "--port", 0) as server:
        url = server.wait_until(lambda: server.stdout).split()[-1]
        [replica] = [each for each in server.processes() if "en-de" in " ".join(each.cmdline())]

        def is_working():
            before = replica.cpu_times().user
            time.sleep(2)
            return replica.cpu_times().user - before > 0.3

        text = " ".join(f"On that day we bought {number} books in the old town." for number in range(5000))
        with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
            body = json.dumps({"q": text, "source": "en", "target": "de"})
            connection.request("POST", "/translate", body, {"Content-Type": "application/json"})
            server.wait_until(is_working, seconds=60)
        server.wait_until(lambda: not is_working(), seconds=30)
