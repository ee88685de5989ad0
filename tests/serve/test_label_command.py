import threading
from contextlib import suppress

import psutil
import requests

from rlmt.preferences.queue import Queue, Request
from serve.label.links import tokens
from tests.preferences.helpers import item, labelling, rlmt, wait_until


def test_mistakes_are_named_before_ray_starts(tmp_path, database):
    for words, message in [
        ([tmp_path / "missing"], "does not exist"),
        ([tmp_path], "nothing to rank"),
        ([tmp_path, "--volunteers", "ana,ana"], "a name of their own"),
    ]:
        result = rlmt("label", *words)
        assert result.returncode == 2
        assert message in result.stderr


def test_killing_the_server_loses_no_acknowledged_ranking(tmp_path, database):
    Queue(database).ask_for("training", [Request(item(str(n), "a", "b"), 1, 0) for n in range(2000)])
    names, acknowledged = ["ana", "ben", "cai", "dao"], []

    def volunteer(name, token):
        with requests.Session() as session, suppress(requests.RequestException):
            session.headers["Authorization"] = f"Bearer {token}"
            reply = session.post(f"{address}api/next")
            while reply.ok:
                shown = reply.json()["item"]
                if reply := session.post(f"{address}api/answer", json={"item": shown["id"], "places": [[1, 2]]}):
                    acknowledged.append((name, shown["source"]))

    with labelling(tmp_path, "--port", "0", "--volunteers", ",".join(names)) as (server, link):
        address = link.partition("#")[0]
        people = [threading.Thread(target=volunteer, args=pair) for pair in tokens(tmp_path, names).items()]
        for person in people:
            person.start()
        wait_until(lambda: len(acknowledged) >= 60)
        command = psutil.Process(server.pid)
        # The replica, which is in the middle of writing, dies first.
        for process in [*reversed(command.children(recursive=True)), command]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for person in people:
            person.join()
    stored = [(ranking.origin.name, ranking.item.source) for ranking in database.rankings()]
    assert set(acknowledged) <= set(stored)
    assert len({source for _, source in stored}) == len(stored)
    assert {name for name, _ in acknowledged} == set(names)
