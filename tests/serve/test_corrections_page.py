"""The translator's page, with the real gateway and t5-small, and no Ray between them. The German is model-written."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import torch
from playwright.sync_api import expect

from rlmt.translation.service import ServedModel
from serve.api.access import fingerprint
from serve.api.app import build_app
from serve.api.models import Route
from serve.model import Model
from tests.browser import browser, held, page, phone, press, tab_to  # noqa: F401
from tests.preferences.helpers import EN_DE
from tests.serve.helpers import call, running
from tests.serve.proxy import behind_proxy

# ruff: noqa: F811

HOUSE, HAUS, HEIM = "The house is wonderful.", "Das Haus ist wunderbar.", "Das Heim ist wunderbar."
SLOW = {"timeout": 60_000}


@pytest.fixture(scope="module")
def replica(t5_small):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("serve.model.bind_replica_to_node_address", lambda: None)
        patch.setattr("serve.model.ray.get_runtime_context", lambda: SimpleNamespace(get_assigned_resources=dict))
        opened = ServedModel(model=str(t5_small), source="en", target="de").open()
        return Model(opened, torch.get_num_threads(), None)


@pytest.fixture
def serve(replica, database):
    replica._feedback = database.path
    methods = {name: SimpleNamespace(remote=getattr(replica, name)) for name in ("translate", "suggest", "withdraw")}
    with ExitStack() as stack:

        def start(key=None, takes_suggestions=True):
            app = build_app([Route(EN_DE, SimpleNamespace(**methods), takes_suggestions)], key and fingerprint(key))
            return stack.enter_context(running(app))

        yield start


def stored(database):
    return [(edit.source, edit.text) for edit in database.post_edits()]


def says(page, text):
    expect(page.locator("#status")).to_contain_text(text, **SLOW)
    expect(page.locator("#status")).to_be_in_viewport(ratio=1)


def translate(page, source=HOUSE, expected=HAUS):
    page.fill("#source", source)
    with page.expect_response("**/translate", **SLOW):
        page.get_by_role("button", name="Translate").click()
    expect(page.locator("#status")).not_to_have_text("Translating…")
    expect(page.locator("#translation")).to_have_value(expected)


def submit(page, text):
    page.fill("#translation", text)
    page.click("#suggest", force=True)


def test_the_keyboard_corrects_mends_a_typo_and_withdraws(page, serve, database):
    page.goto(serve())
    tab_to(page, "#source")
    page.keyboard.insert_text(f"{HOUSE} I am here.")
    press(page, "Tab", "Enter")
    expect(page.locator("#translation")).to_have_value(f"{HAUS} Ich bin hier.", **SLOW)
    press(page, "Tab", "Control+a")
    page.keyboard.insert_text(f"{HAUS} Ich bin dd.")
    with held(page, "**/suggest"):
        press(page, "Tab", "Enter")
        says(page, "Saving…")
    says(page, "is saved")
    assert stored(database) == [("I am here.", "Ich bin dd.")]
    press(page, "Shift+Tab", "Control+a")
    page.keyboard.insert_text(f"{HEIM} Ich bin hier.")
    expect(page.locator("#status")).to_be_empty()
    press(page, "Control+Enter")
    says(page, "is saved")
    assert stored(database) == [(HOUSE, HEIM)]
    expect(page.locator("#corrections > *")).to_have_text([HOUSE, HEIM])
    tab_to(page, "#withdraw")
    press(page, "Enter")
    says(page, "withdrawn")
    assert stored(database) == []


def test_a_correction_is_never_filed_under_another_source(page, serve, database):
    page.goto(serve())
    translate(page)
    page.fill("#source", "Thank you.")
    submit(page, "Danke.")
    says(page, "Press Translate first")
    page.route("**/translate", lambda route: route.abort(), times=1)
    page.press("#source", "Control+Enter")
    says(page, "did not answer")
    submit(page, "Danke sehr.")
    says(page, "Press Translate first")
    assert stored(database) == []


def test_an_unsent_edit_outlasts_translate_and_alternatives(page, serve):
    page.goto(serve())
    translate(page)
    page.fill("#translation", HEIM)
    translate(page, HOUSE, HEIM)
    for cover in (lambda: page.click("#alternatives button"), lambda: translate(page, "I am here.", "Ich bin hier.")):
        cover()
        expect(page.locator("#translation")).not_to_have_value(HEIM)
        page.click("#restore")
        expect(page.locator("#translation")).to_have_value(HEIM)
        expect(page.locator("#source")).to_have_value(HOUSE)


def test_html_and_placeholders(page, serve, database):
    page.goto(serve())
    page.check("#html")
    html = "<p>{}</p>\n<p>{}</p><p>{{name}}</p>"
    translate(page, html.format(HOUSE.replace(" is", "\nis"), "I am here."), html.format(HAUS, "Ich bin hier."))
    submit(page, html.format(HEIM, "Ich bin hier.").replace("{name}", "Ana"))
    says(page, "lacks {name}")
    submit(page, html.format(HEIM, "Ich bin hier."))
    says(page, "is saved")
    assert stored(database) == [(HOUSE, HEIM)]


def test_a_client_that_corrects_again_replaces_its_correction(serve, database):
    url, asked = serve(), {"q": HOUSE, "target": "de"}
    for text in (HEIM, "Das Heim ist tol.", HEIM):
        assert call(f"{url}/suggest", asked | {"s": text}) == (200, {"success": True})
        assert stored(database) == [(HOUSE, text)]
    status, reply = call(f"{url}/suggest", {"q": f"{HOUSE} {HOUSE}", "s": f"{HAUS}\n{HAUS}", "target": "de"})
    assert (status, "only the layout" in reply["error"]) == (400, True)


def test_a_phone_is_asked_for_the_key_once_and_sees_a_wrong_one(phone, serve):
    phone.goto(serve(key="right"))
    expect(phone.locator("#access")).to_contain_text("whoever runs this server")
    phone.fill("#key", "wrong")
    translate(phone, HOUSE, "")
    says(phone, "not this server’s API key")
    phone.fill("#key", "right")
    phone.reload()
    translate(phone)
    assert phone.evaluate("document.documentElement.scrollWidth") <= 340


def test_a_failed_start_is_reported_and_no_correction_is_invited_in_vain(page, serve):
    page.route("**/languages", lambda route: route.fulfill(status=502, body="Bad Gateway"), times=1)
    page.goto(serve(takes_suggestions=False))
    says(page, "could not be loaded")
    translate(page)
    expect(page.locator("#translation")).not_to_be_editable()
    expect(page.locator("#suggest, #invitation").filter(visible=True)).to_have_count(0)


def test_the_page_and_the_api_docs_work_behind_a_tls_proxy(browser, serve, database, tmp_path):
    with behind_proxy(browser, serve(key="right"), tmp_path) as (page, urls):
        for url, text in zip(urls, (HEIM, "Das Haus ist toll."), strict=True):
            page.goto(url)
            page.fill("#key", "right")
            translate(page)
            submit(page, text)
            says(page, "is saved")
            assert stored(database) == [(HOUSE, text)]
        page.get_by_role("link", name="API").click()
        page.get_by_role("button", name="Authorize", exact=True).click(**SLOW)
        page.locator(".auth-container input").fill("right")
        page.get_by_role("button", name="Apply credentials").click()
        page.get_by_role("button", name="Close").last.click()
        page.locator(".opblock-summary-path", has_text="/v2/usage").first.click()
        page.get_by_role("button", name="Try it out").click()
        with page.expect_response("**/rlmt/v2/usage*", **SLOW) as answered:
            page.get_by_role("button", name="Execute").click()
        assert answered.value.status == 200
