import threading
from contextlib import suppress

import psutil
import pytest
import requests
from playwright.sync_api import expect

from rlmt.preferences import Origin, Ranking
from rlmt.preferences.queue import Queue, Request
from serve.label.links import tokens
from tests.browser import browser  # noqa: F401
from tests.preferences.helpers import free_port, item, labelling, rlmt, wait_until
from tests.serve.proxy import behind_proxy


def test_mistakes_are_named_before_ray_starts(tmp_path, database):
    for words, message in [
        ([tmp_path / "missing"], "does not exist"),
        ([tmp_path], "nothing to rank"),
        ([tmp_path, "--volunteers", "ana,ana"], "a name of their own"),
    ]:
        result = rlmt("label", *words)
        assert result.returncode == 2
        assert message in result.stderr


@pytest.mark.slow
def test_imported_items_are_ranked_through_a_proxy(tmp_path, database, browser):  # noqa: F811
    database.add_rankings([Ranking(item(source, "a", "b"), (1, 0), Origin("llm", "judge")) for source in "12"])
    port = str(free_port())
    with (
        behind_proxy(browser, f"http://127.0.0.1:{port}", tmp_path) as (page, (_, url)),
        labelling(tmp_path, "--port", port, "--url", url) as (_, link),
    ):
        page.goto(link)
        page.click("#tie", timeout=120_000)
        page.click("#save")
        expect(page.locator("#mine")).to_have_text("volunteer: 1 done, 1 left", timeout=60_000)
    assert database.rankings()[-1].origin == Origin("person", "volunteer")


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
