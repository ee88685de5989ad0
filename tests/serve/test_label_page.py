import http.client
import json
import time
from contextlib import ExitStack

import pytest
import requests
from playwright.sync_api import expect

from rlmt.common.languages import language_pair
from rlmt.preferences import Origin, PreferenceDatabase
from rlmt.preferences.queue import Queue, Request
from serve.api.access import fingerprint
from serve.label.app import build_app
from serve.label.links import SECRET_FILE, tokens
from tests.browser import browser, held, page, phone, press, tab_to  # noqa: F401
from tests.preferences.helpers import item
from tests.serve.helpers import running
from tests.serve.proxy import behind_proxy

# ruff: noqa: F811

NAMES = ["ana", "ben", "cai", "dao", "eva", "fay"]


@pytest.fixture
def serve():
    """Queues items, serves the page, and gives its address. A volunteer's token is their name."""
    with ExitStack() as stack:

        def start(database, *items):
            Queue(database).ask_for(items[0].purpose, [Request(each, 2, -n) for n, each in enumerate(items)])
            return stack.enter_context(running(build_app(database, {fingerprint(name): name for name in NAMES})))

        yield start


def key_of(page, text):
    expect(page.locator(".card", has_text=text)).to_be_visible()
    return str(page.locator(".card .text").all_text_contents().index(text) + 1)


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


def test_a_phone_ranks_four_with_ties(phone, serve, database):
    phone.goto(serve(database, item("source", "alpha", "beta", "gamma", "delta" * 40)) + "#ana")
    phone.locator(".card", has_text="gamma").tap()
    phone.locator("#cards > div", has_text="alpha").get_by_text("As good as my last pick").tap()
    assert phone.evaluate("document.documentElement.scrollWidth") <= 340
    phone.locator("#save").tap(force=True)
    expect(phone.get_by_role("alert")).to_contain_text("give the others a place")
    expect(phone.get_by_role("alert")).to_be_in_viewport(ratio=1)
    phone.locator("#tie").tap()
    phone.wait_for_timeout(300)
    phone.get_by_text("Save and next").tap()
    done(phone, 1)
    assert database.rankings()[0].scores == (1, 0, 1, 0)


def items(count):
    return [item(f"source {n}", f"good {n}", f"bad {n}") for n in range(count)]


def answers(database):
    return [(ranking.scores, ranking.better) for ranking in database.rankings()]


def test_enter_presses_the_control_that_tab_reached(page, serve, database):
    page.goto(serve(database, *items(3)) + "#ana")
    bad, good = key_of(page, "bad 0"), key_of(page, "good 0")
    press(page, bad)
    tab_to(page, f"#card-{good}")
    press(page, "Enter")
    expect(page.locator(f"#card-{good}")).to_contain_text("Better")
    press(page, "Enter")
    press(page, key_of(page, "bad 1"))
    tab_to(page, "#tie")
    press(page, "Enter", "Enter")
    press(page, key_of(page, "good 2"))
    tab_to(page, "#write")
    press(page, "Enter", "End", "!")
    tab_to(page, "#save")
    press(page, "Enter")
    done(page, 3)
    assert answers(database) == [((1, 0), None), ((0, 0), None), ((1, 0), "good 2!")]


def test_keys_correct_any_question_of_a_survey(page, serve, database):
    page.goto(serve(database, item("source", "new", "old", purpose="comparison")) + "#ana")
    new, old = key_of(page, "new"), key_of(page, "old")
    press(page, old, old, old, "ArrowUp", "ArrowUp", new)
    tab_to(page, "#choice-1-T")
    press(page, "Enter", "Enter")
    done(page, 1)
    assert [ranking.scores for ranking in database.rankings("comparison")] == [(1, 0), (0, 0), (0, 1)]


def test_a_typed_translation_is_never_lost(page, serve, database):
    page.goto(serve(database, *items(2)) + "#ana")
    good, editor = key_of(page, "good 0"), page.locator("#better")
    press(page, "e", "Control+a", "A", "Shift+Enter", "B", "Enter")
    expect(page.get_by_role("alert")).to_contain_text("To save your translation")
    press(page, "s")
    expect(page.get_by_role("alert")).to_contain_text("Skipping does not save")
    page.reload()
    expect(editor).to_have_value("A\nB")
    press(page, good, "Enter")
    done(page, 1)
    press(page, "e", "Control+a", "C", "Escape", "u")
    expect(editor).to_have_value("A B")
    press(page, good, "Enter")
    expect(editor).to_have_value("C")
    assert answers(database) == [((1, 0), "A B")]


def test_the_editors_copy_is_no_correction(page, serve, database):
    address = serve(database, *(queued := items(2)))
    page.goto(address + "#ana")
    bad, good = key_of(page, "bad 0"), key_of(page, "good 0")
    press(page, bad, "e", "End", " ", "Escape", good)
    expect(page.locator("#better")).to_have_value("good 0")
    press(page, "Enter")
    done(page, 1)
    post(address, "answer", item=queued[1].id, places=[[1, 1]], better=" bad  1\n")
    assert answers(database) == [((1, 0), None), ((0, 0), None)]


def test_a_typed_translation_keeps_the_placeholders(serve, database):
    address = serve(database, only := item("Hello {name}", "Hi {name}", "Hey {name}"))
    refused = post(address, "answer", item=only.id, places=[[1, 2]], better="Hallo")
    assert (refused.status_code, "lacks {name}" in refused.text, answers(database)) == (422, True, [])


def test_a_double_click_or_tap_acts_once(page, phone, serve, database):
    address = serve(database, *items(8))
    page.goto(address + "#ana")
    for count in (1, 2):
        page.click("#skip")
        expect(page.locator("#mine")).to_contain_text(f"0 done, {count} skipped")
    for button, count in (("#undo", 1), ("#skip", 2)):
        page.click(button)
        expect(page.locator("#mine")).to_contain_text(f"{count} skipped")
        # The second click comes after the reply, as it does from a quick server.
        page.mouse.down(click_count=2), page.mouse.up(click_count=2)
        page.wait_for_timeout(100)
        assert Queue(database).assign("ana").skipped == count
    phone.goto(address + "#ben")
    expect(phone.locator("#skip")).to_be_visible()
    box = phone.locator("#skip").bounding_box()
    touches, started = phone.context.new_cdp_session(phone), time.time()
    for count in (0, 1):
        for kind, points in (("touchStart", [{"x": box["x"] + 9, "y": box["y"] + 9}]), ("touchEnd", [])):
            event = {"type": kind, "touchPoints": points, "timestamp": started + 0.2 * count}
            touches.send("Input.dispatchTouchEvent", event)
        expect(phone.locator("#mine")).to_contain_text("1 skipped")
    phone.wait_for_timeout(100)
    assert Queue(database).assign("ben").skipped == 1


def test_nothing_can_be_changed_while_a_save_is_slow(page, serve, database):
    page.goto(serve(database, *items(1)) + "#ana")
    bad, good = key_of(page, "bad 0"), key_of(page, "good 0")
    with held(page, "**/answer"):
        press(page, good, "Enter", bad)
        page.click(f"#card-{bad}")
        expect(page.locator("#notice")).to_have_text("Saving…")
        expect(page.locator(f"#card-{good}")).to_contain_text("Better")
    done(page, 1)
    assert answers(database) == [((1, 0), None)]


def test_a_stale_tab_does_not_overwrite_an_answer(page, serve, database):
    address = serve(database, *(queued := items(2)))
    page.goto(address + "#ana")
    key_of(page, "good 0")
    post(address, "answer", item=queued[0].id, places=[[1, 1]], better="mine")
    press(page, "s")
    expect(page.locator("#notice")).to_contain_text("already ranked")
    post(address, "answer", item=queued[0].id, places=[[1, 1]])
    assert answers(database) == [((0, 0), "mine")]


def test_a_text_runs_in_the_direction_of_its_own_letters(page, serve, database):
    page.goto(serve(database, item("NASA تصل اليوم", "OK تصل غدا", "Er sagte سلام und ging")) + "#ana")
    expect(page.locator("#source")).to_have_css("direction", "rtl")
    expect(page.locator(".card .text", has_text="OK")).to_have_css("direction", "rtl")
    expect(page.locator(".card .text", has_text="sagte")).to_have_css("direction", "ltr")


def test_it_works_behind_a_tls_proxy(browser, serve, database, tmp_path):
    with behind_proxy(browser, serve(database, *items(2)), tmp_path) as (page, urls):
        for count, url in enumerate(urls):
            page.goto(f"{url}#ana")
            press(page, key_of(page, f"good {count}"), "Enter")
            done(page, count + 1)
    assert answers(database) == [((1, 0), None)] * 2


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
