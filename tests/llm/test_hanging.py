"""An endpoint that takes the connection, and never finishes its answer."""

import socketserver
import threading
import time
from contextlib import suppress

import pytest

from rlmt.common.errors import UserError
from rlmt.config.llm import Llm
from rlmt.llm.client import LlmClient
from tests.commands import Command
from tests.preferences.helpers import Notes

HEADERS = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 100000\r\n\r\n"
# What is sent at once, and what then every 50 ms. Some providers send blanks to keep a connection open.
WAYS = {"silent": (b"", b""), "headers only": (HEADERS, b""), "a trickle": (HEADERS, b" ")}


class _Hang(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.calls.append(self.request.recv(1 << 16))
        first, again = WAYS[self.server.way]
        with suppress(ConnectionError):
            self.request.sendall(first)
            while not self.server.ended.wait(0.05):
                self.request.sendall(again)


@pytest.fixture
def hanging():
    class Server(socketserver.ThreadingTCPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), _Hang) as server:
        server.calls, server.ended = [], threading.Event()
        server.address = f"http://127.0.0.1:{server.server_address[1]}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.ended.set()
        server.shutdown()


@pytest.mark.parametrize("way", WAYS)
def test_the_client_says_so_gives_up_early_and_stores_nothing(hanging, database, way):
    hanging.way, notes, started = way, Notes(), time.monotonic()
    client = LlmClient(Llm(model="m", endpoint=hanging.address, timeout=0.5, retries=1), database, notes)
    with pytest.raises(UserError, match=r"timed out.*same command again"):
        client.ask("ask", [f"prompt {number}" for number in range(500)])
    assert time.monotonic() - started < 60
    # Eight prompts twice, and at most seven that began before the eighth had failed.
    assert len(hanging.calls) <= 8 * 2 + 7
    assert notes == [f"the LLM at {hanging.address} left a request unanswered for 0.5 s"]
    assert not database.read_cache("answers")


def test_a_command_ends_with_the_cause_and_prints_no_score(hanging, tmp_path):
    hanging.way = "a trickle"
    (tmp_path / "pairs.tsv").write_text("en\tde\nGood night.\tGute Nacht.\n")
    reward = f'{{llm: 1, judge: {{model: m, endpoint: "{hanging.address}", timeout: 0.5, retries: 0}}}}'
    with Command("rlmt", "score", reward, "--data", tmp_path / "pairs.tsv", "-s", "en", "-t", "de") as command:
        assert command.process.wait(200) == 2
    assert not command.stdout
    assert command.stderr.startswith(f"error: the LLM at {hanging.address} failed: Request timed out")
