import http.client
import json
import threading
import time
from contextlib import ExitStack

import pytest
import requests
import uvicorn
from playwright.sync_api import expect

from rlmt.common.languages import language_pair
from rlmt.preferences import Origin, PreferenceDatabase
from rlmt.preferences.queue import Queue, Request
from serve.api.access import fingerprint
from serve.label.app import build_app
from serve.label.links import SECRET_FILE, tokens
from tests.browser import browser, page  # noqa: F401
from tests.preferences.helpers import free_port, item, wait_until

# ruff: noqa: F811

NAMES = ["ana", "ben", "cai", "dao", "eva", "fay"]


@pytest.fixture
def serve():
    """Queues items, serves the page, and gives its address. A volunteer's token is their name."""
    with ExitStack() as stack:

        def start(database, *items):
            Queue(database).ask_for(items[0].purpose, [Request(each, 2, -n) for n, each in enumerate(items)])
            app = build_app(database, {fingerprint(name): name for name in NAMES})
            server = uvicorn.Server(uvicorn.Config(app, port=free_port(), log_level="warning"))
            threading.Thread(target=server.run).start()
            stack.callback(setattr, server, "should_exit", True)
            wait_until(lambda: server.started)
            return f"http://127.0.0.1:{server.config.port}"

        yield start


def key_of(page, text):
    expect(page.locator(".card", has_text=text)).to_be_visible()
    return str(page.locator(".card .text").all_text_contents().index(text) + 1)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def done(page, count):
    expect(page.locator("#mine")).to_contain_text(f": {count} done")


def post(address, route, token="ana", **body):
    return requests.post(f"{address}/api/{route}", json=body, headers={"Authorization": f"Bearer {token}"})


def test_keyboard_ranks_ties_skips_undoes_and_corrects(page, serve, database):
    page.goto(serve(database, *(item(f"source {n}", f"good {n}", f"bad {n}") for n in range(4))) + "#ana")
    press(page, key_of(page, "bad 0"), "Enter")
    done(page, 1)
    press(page, "u")
    done(page, 0)
    press(page, "Enter", key_of(page, "good 0"), "Enter")
    done(page, 1)
    press(page, "t", "Enter")
    done(page, 2)
    press(page, "s")
    press(page, key_of(page, "good 3"), "e", "End")
    page.keyboard.type(" stu 12")
    press(page, "Enter")
    expect(page.locator("#finished")).to_be_visible()
    assert [(r.item.source, r.scores, r.better, r.origin) for r in database.rankings()] == [
        ("source 0", (1, 0), None, Origin("person", "ana")),
        ("source 1", (0, 0), None, Origin("person", "ana")),
        ("source 3", (1, 0), "good 3 stu 12", Origin("person", "ana")),
    ]


def test_a_phone_ranks_four_with_ties(browser, serve, database):
    address = serve(database, item("source", "alpha", "beta", "gamma", "delta" * 40))
    with browser.new_context(viewport={"width": 340, "height": 640}, has_touch=True, is_mobile=True) as phone:
        page = phone.new_page()
        page.goto(address + "#ana")
        page.locator(".card", has_text="gamma").tap()
        page.locator("#cards > div", has_text="alpha").get_by_text("As good as my last pick").tap()
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
        page.get_by_text("The rest are equal").tap()
        page.get_by_text("Save and next").tap()
        done(page, 1)
    assert database.rankings()[0].scores == (1, 0, 1, 0)


def test_a_comparison_asks_three_questions(page, serve, database):
    page.goto(serve(database, item("source", "new", "old", purpose="comparison")) + "#ana")
    press(page, key_of(page, "new"), key_of(page, "old"))
    expect(page.locator("#save")).to_be_disabled()
    page.get_by_role("group", name="offend").get_by_role("button", name="Equal").click()
    press(page, "Enter")
    done(page, 1)
    found = {ranking.criterion: ranking.scores for ranking in database.rankings("comparison")}
    assert found == {"accuracy": (1, 0), "fluency": (0, 1), "harmlessness": (0, 0)}


def test_markup_shows_as_text(page, serve, database):
    script, image = "<script>window.ran = 1</script>", '<img src=x onerror="window.ran = 1"> &amp;'
    page.goto(serve(database, item(script, script, image, reference=image)) + "#ana")
    expect(page.locator("#source")).to_have_text(script)
    expect(page.locator("#reference")).to_have_text(image)
    assert sorted(page.locator(".card .text").all_text_contents()) == [image, script]
    assert (page.locator("main script, main img").count(), page.evaluate("window.ran")) == (0, None)


@pytest.mark.parametrize(
    ("language", "texts", "marked", "direction"),
    [
        ("de", ["Der Zug fährt heute ab.", "Der Zug fährt erst morgen ab."], {"heute", "erst morgen"}, "ltr"),
        ("zh", ["火车今天出发。", "火车明天出发。"], {"今天", "明天"}, "ltr"),
        ("tha_Thai", ["ฉันกินข้าว", "ฉันกินน้ำ"], {"ข้าว", "น้ำ"}, "ltr"),
        ("lo", ["ຂ້ອຍມັກປາ", "ຂ້ອຍມັກນ້ຳ"], {"ປາ", "ນ້ຳ"}, "ltr"),
        ("ar", ["NASA تصل اليوم", "NASA تصل غدا"], {"اليوم", "غدا"}, "rtl"),
    ],
)
def test_whole_words_are_highlighted(page, serve, tmp_path, language, texts, marked, direction):
    page.goto(serve(PreferenceDatabase(tmp_path, language_pair("en", language)), item("source", *texts)) + "#ana")
    expect(page.locator(".card .text").first).to_have_css("direction", direction)
    assert set(page.locator("mark").all_text_contents()) == marked


def test_an_answer_survives_a_lost_connection(page, serve, database):
    page.goto(serve(database, item("source", "good", "bad")) + "#ana")
    press(page, key_of(page, "good"))
    # The server gets the answer, and its reply is lost.
    page.route("**/answer", lambda route: (route.fetch(), route.abort()), times=1)
    press(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("try again")
    press(page, "Enter")
    done(page, 1)
    assert [ranking.scores for ranking in database.rankings()] == [(1, 0)]


def test_candidates_are_blind_and_shuffled(serve, database):
    address, firsts = serve(database, *(item(str(n), "good", "bad") for n in range(30))), []
    reply = post(address, "next")
    while shown := reply.json()["item"]:
        assert "system-" not in reply.text
        firsts.append(shown["texts"][0])
        reply = post(address, "answer", item=shown["id"], places=[[1 + (text == "bad") for text in shown["texts"]]])
    assert 8 <= firsts.count("good") <= 22
    assert [ranking.scores for ranking in database.rankings()] == [(1, 0)] * 30


def test_only_a_private_link_opens_anything(page, serve, database):
    address = serve(database, secret := item("secret", "a", "b"))
    page.goto(address)
    expect(page.get_by_role("alert")).to_contain_text("private link")
    assert "secret" not in page.content()
    assert {post(address, route, "eve", item=secret.id).status_code for route in ("next", "answer", "undo")} == {401}
    assert {requests.get(address + path).status_code for path in ("/docs", "/openapi.json", "/preferences.sqlite")} == {
        404
    }
    post(address, "answer", item=secret.id, places=[[1, 1]])
    post(address, "undo", "ben", item=secret.id)
    assert len(database.rankings()) == 1


def test_bad_answers_are_refused(serve, database):
    address = serve(database, only := item("source", "a", "b"))
    for body, status in [
        ({"places": [[1]]}, 422),
        ({"places": [[1, 2], [1, 2]]}, 422),
        ({"places": [[0, 1]]}, 422),
        ({"better": "no ranking"}, 422),
        ({"places": [[1, 2]], "better": "\ud800"}, 422),
        ({"places": [[1, 2]], "better": "x" * 200_000}, 413),
        ({"places": [[1, 2]], "item": "0" * 32}, 409),
    ]:
        assert post(address, "answer", **{"item": only.id, **body}).status_code == status
    assert database.rankings() == []


def test_links_outlast_a_restart_and_differ_between_people_and_runs(tmp_path):
    (other := tmp_path / "other").mkdir()
    first = tokens(tmp_path, ["ana", "ben"])
    assert tokens(tmp_path, ["ben"]) == {"ben": first["ben"]}
    assert len({*first.values(), tokens(other, ["ana"])["ana"]}) == 3
    assert (tmp_path / SECRET_FILE).stat().st_mode & 0o777 == 0o600


def test_volunteers_who_wait_for_the_database_are_served_in_order(serve, database):
    shown = item("One", "a", "b")
    address, body = serve(database, shown), json.dumps({"item": shown.id, "places": [[1, 2]]})
    connections = [http.client.HTTPConnection(address.removeprefix("http://"), timeout=30) for _ in NAMES]
    with database.transaction(write=True):
        for name, connection in zip(NAMES, connections, strict=True):
            headers = {"Authorization": f"Bearer {name}", "Content-Type": "application/json"}
            connection.request("POST", "/api/answer", body, headers)
            time.sleep(0.17)
    for connection in connections:
        assert connection.getresponse().status == 200
        connection.close()
    assert [ranking.origin.name for ranking in database.rankings()] == NAMES
