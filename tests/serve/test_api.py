"""One real `rlmt serve`, called as its users call it."""

import http.client
import os
import re
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit

import deepl
import psutil
import pytest
import requests
from deep_translator import LibreTranslator
from libretranslatepy import LibreTranslateAPI
from playwright.sync_api import expect

from rlmt.common.languages import language_pair
from rlmt.models.card import open_model
from rlmt.preferences import PreferenceDatabase
from tests.browser import browser, page  # noqa: F401
from tests.serve.helpers import PAYMENT, call, make_run

HOUSE, HAUS = "The house is wonderful.", "Das Haus ist wunderbar."
SPANISH = "Mañana cerramos la tienda a las seis de la tarde."


@dataclass
class Server:
    url: str
    run: Path
    process: subprocess.Popen

    def translate(self, q, **more):
        status, reply = call(f"{self.url}/translate", {"q": q, "source": "en", "target": "de", **more})
        assert status == 200, reply
        return reply


@pytest.fixture(scope="module")
def server(tmp_path_factory, t5_small):
    folder = tmp_path_factory.mktemp("user")
    for name in ("serve.py", "actors.py"):
        (folder / name).write_text("raise RuntimeError('a script of the user was imported')")
    make_run(folder / "german", t5_small)
    french = open_model(t5_small, "en", "fr")
    make_run(folder / "french", t5_small, languages=french.languages, prompt=french.prompt)
    command = [Path(sys.executable).with_name("rlmt"), "serve", "german", "french", "--port", "0"]
    with (
        (folder / "stderr").open("w") as stderr,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=stderr, text=True) as process,
    ):
        try:
            announced = re.fullmatch(r"serving en-de, en-fr at (http://127.0.0.1:\d+)\n", process.stdout.readline())
            assert announced, (folder / "stderr").read_text()
            yield Server(announced[1], folder / "german", process)
            started = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert [each for each in psutil.wait_procs(started, timeout=5)[1] if each.status() != psutil.STATUS_ZOMBIE] == []


def test_libretranslatepy(server):
    client = LibreTranslateAPI(server.url)
    assert client.translate(HOUSE, "en", "de") == HAUS
    assert client.translate(HOUSE, "en", "fr") == "La maison est merveilleuse."
    assert client.languages()[0] == {"code": "en", "name": "English", "targets": ["de", "fr"]}
    assert [client.detect(text)[0]["language"] for text in ("Good morning", SPANISH, HAUS)] == ["en", "es", "de"]
    assert client.detect("42") == [{"language": "en", "confidence": 0}]
    with pytest.raises(HTTPError, match="400"):
        client.translate(SPANISH, "auto", "de")


def test_deep_translator(server):
    assert LibreTranslator("en", "de", api_key="unused", custom_url=f"{server.url}/").translate(HOUSE) == HAUS


def test_deepl(server):
    client = deepl.DeepLClient("unused", server_url=server.url)
    plain, marked = client.translate_text([HOUSE, f"<p>{HOUSE}</p>"], target_lang="DE", tag_handling="html")
    assert (plain.text, plain.detected_source_lang, plain.billed_characters) == (HAUS, "EN", len(HOUSE))
    assert marked.text == f"<p>{HAUS}</p>"
    assert [language.code for language in client.get_source_languages()] == ["EN"]
    assert [language.code for language in client.get_target_languages()] == ["DE", "FR"]
    with pytest.raises(deepl.DeepLException, match="auto to EN-US is not supported"):
        client.translate_text(HAUS, target_lang="EN-US")
    with pytest.raises(deepl.DeepLException, match="reads as Spanish"):
        client.translate_text(SPANISH, target_lang="DE")


def test_deepls_ignored_tags_and_line_breaks(server):
    client = deepl.DeepLClient("unused", server_url=server.url)
    options = {"target_lang": "DE", "tag_handling": "xml", "ignore_tags": ["x", "name"]}
    kept = client.translate_text("We are reading <name>The Old House</name> today.", **options).text
    assert "<name>The Old House</name>" in kept and "heute" in kept.lower()
    wrapped = HOUSE.replace(" is ", "\nis ")
    assert client.translate_text(wrapped, target_lang="DE", split_sentences="nonewlines").text == HAUS
    assert "\n" in client.translate_text(wrapped, target_lang="DE").text


def test_every_format_flags_a_text_in_another_language(server):
    libre = server.translate([f"{HOUSE} {HOUSE} {HOUSE}", SPANISH], source="auto")
    assert [each["language"] for each in libre["detectedLanguage"]] == ["en", "es"] and libre["flags"][0] == []
    request = {"text": [HOUSE, SPANISH], "source_lang": "EN", "target_lang": "DE"}
    sound, foreign = call(f"{server.url}/v2/translate", request)[1]["translations"]
    apertium = call(f"{server.url}/translate?{urlencode({'q': SPANISH, 'langpair': 'en|de'})}")[1]["responseData"]
    message = "the text reads as Spanish, and the model reads English"
    flag = {"fault": "unreadable", "start": 0, "end": len(SPANISH), "message": message}
    assert libre["flags"][1][0] == foreign["flags"][0] == apertium["flags"][0] == flag and "flags" not in sound


def test_apertium_as_omegat_asks(server):
    query = urlencode({"q": f"<g0>{HOUSE}</g0>"})
    status, reply = call(f"{server.url}/translate?{query}&markUnknown=no&langpair=en_US|deu&key=a+b")
    assert (status, reply["responseStatus"], reply["responseData"]) == (
        200,
        200,
        {"translatedText": f"<g0>{HAUS}</g0>"},
    )
    status, reply = call(f"{server.url}/translate?{query}&langpair=en|xx")
    assert (status, reply["responseStatus"]) == (400, 400)
    assert "en-de, en-fr" in reply["responseDetails"]


def test_lists_auto_and_alternatives(server):
    reply = server.translate([HOUSE, "", "42"], source="auto", alternatives=5)
    assert reply["translatedText"] == [HAUS, "", "42"]
    assert reply["detectedLanguage"][0]["language"] == "en" and 90 < reply["detectedLanguage"][0]["confidence"] < 100
    assert reply["detectedLanguage"][1:] == [{"language": "en", "confidence": 0}] * 2
    assert [len({HAUS, *others}) for others in reply["alternatives"]] == [6, 1, 1]
    assert server.translate(HOUSE) == {"translatedText": HAUS}
    assert server.translate([]) == {"translatedText": []}


def test_forms_as_curl_and_browsers_send_them(server):
    assert call(f"{server.url}/translate?target=de", "q=🙂 1+1".encode())[1]["translatedText"] == "🙂 1 1"
    fields = {"q": (None, f"{HOUSE} 🙂"), "target": (None, "de")}
    assert requests.post(f"{server.url}/translate", files=fields).json()["translatedText"] == f"{HAUS} 🙂"


def test_protected_parts_and_flags(server):
    reply = server.translate(f"{PAYMENT}\n你好")
    assert re.fullmatch(r"[\w ]*<b>\{\{sum}}</b> \w+ %1\$s bis Freitag[\w ]* 🙂\n你好", reply["translatedText"])
    assert [(flag["fault"], flag["start"], flag["end"]) for flag in reply["flags"]] == [("unreadable", 39, 41)]


@pytest.mark.parametrize(
    ("body", "headers", "status", "message"),
    [
        ({"target": "de"}, {}, 400, "q: Field required"),
        ({"q": 1, "target": "de"}, {}, 400, "q: "),
        ({"q": "\ud800", "target": "de"}, {}, 400, "Invalid request"),
        ({"q": "a", "target": "zh"}, {}, 400, "this server has en-de, en-fr"),
        (b"[" * 100_000, {"Content-Type": "application/json"}, 400, "Invalid request"),
        (b"q=%FF&target=de", {}, 400, "not UTF-8"),
        ({"q": "a" * 500_001, "target": "de"}, {}, 413, "500,000 characters"),
        ({"q": [""] * 10_001, "target": "de"}, {}, 413, "10,000 texts"),
        ({"q": "a", "target": "de"}, {"Host": "translate.example.org"}, 403, "RLMT_API_KEY"),
        ({"q": "a", "target": "de"}, {"Origin": "https://example.org"}, 403, "RLMT_API_KEY"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(server, body, headers, status, message):
    answered, reply = call(f"{server.url}/translate", body, headers)
    assert answered == status
    assert message in reply["error"]


def test_a_huge_body_is_refused_before_it_is_sent(server):
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=30)
    connection.request("POST", "/translate", b"q=", {"Content-Length": str(1 << 32)})
    assert connection.getresponse().status == 413
    connection.close()


def test_a_suggestion_becomes_a_preference(server):
    suggestion = {"q": f"{HOUSE} I am here.", "s": "Das Heim ist toll. Ich bin da.", "source": "en", "target": "de"}
    assert [call(f"{server.url}/suggest", suggestion) for _ in range(2)] == [(200, {"success": True})] * 2
    pairs = [pair for ranking in PreferenceDatabase(server.run).training_rankings() for pair in ranking.pairs()]
    assert pairs == [("Das Heim ist toll.", HAUS), ("Ich bin da.", "Ich bin hier.")]


@pytest.mark.parametrize(
    ("source", "correction", "status"),
    [("Hello.", "Hallo. " * 70_000, 413), ("Hello.", "Hallo. " * 100, 400), ("Hi. " * 3000, "Hallo.", 413)],
    ids=["huge", "out of proportion", "huge source"],
)
def test_an_oversized_suggestion_is_not_stored(server, source, correction, status):
    database = PreferenceDatabase(server.run, language_pair("en", "de"))
    before = database.post_edits()
    assert call(f"{server.url}/suggest", {"q": source, "s": correction, "target": "de"})[0] == status
    assert database.post_edits() == before


def test_a_full_database_takes_no_suggestion(server):
    database = PreferenceDatabase(server.run.with_name("french"), language_pair("en", "fr"))
    size = database.path.stat().st_size
    os.truncate(database.path, 1 << 30)
    status, reply = call(f"{server.url}/suggest", {"q": "Hello.", "s": "Salut.", "target": "fr"})
    os.truncate(database.path, size)
    assert (status, database.post_edits()) == (503, [])
    assert "Nothing was saved" in reply["error"]


def test_every_port_is_on_loopback(server):
    processes = psutil.Process(server.process.pid).children(recursive=True)
    sockets = [each for process in processes for each in process.net_connections() if each.status == "LISTEN"]
    assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets} == {"127.0.0.1"}


def test_the_page(server, page):  # noqa: F811
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(server.url)
    expect(page.locator("#pair option")).to_have_text(["English → German", "English → French"])
    source = f"<img src=x onerror=alert(1)> {HOUSE}"
    page.fill("#source", source)
    page.press("#source", "Control+Enter")
    expect(page.locator("#translation")).to_have_value(source.replace(HOUSE, HAUS), timeout=60_000)
    expect(page.locator("#alternatives button")).to_have_count(3)
    assert page.locator("img").count() == 0

    page.click("#alternatives button")
    page.click("#suggest")
    expect(page.locator("#status")).to_contain_text("saved", timeout=60_000)
    stored = PreferenceDatabase(server.run).post_edits()[-1]
    assert (stored.source, stored.text) == (source, page.input_value("#translation"))

    page.fill("#source", SPANISH)
    page.press("#source", "Control+Enter")
    expect(page.locator("#flags li").first).to_contain_text("unreadable: the text reads as Spanish", timeout=60_000)

    page.click("text=API")
    expect(page.locator(".opblock-summary-path", has_text="/suggest")).to_be_visible(timeout=60_000)
    assert all(url.startswith((server.url, "data:")) for url in requested)


def test_schemathesis_finds_no_server_error(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--checks", checks]
    options = ["--phases", "examples,fuzzing", "--max-examples", "25", "--generation-deterministic"]
    result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout
    assert call(f"{server.url}/health") == (200, {"status": "ok"})


def test_request_text_stays_out_of_the_logs(server):
    call(f"{server.url}/translate?q=Confidential&langpair=en|de")
    call(f"{server.url}/translate?q=Confidential&target=xx", {"alternatives": "Confidential"})
    server.translate("Confidential")
    processes = psutil.Process(server.process.pid).children(recursive=True)
    logs = {Path(file.path) for each in processes for file in each.open_files() if "/logs/" in file.path}
    assert any("replica" in log.name for log in logs)
    assert [log for log in [*logs, server.run.parent / "stderr"] if b"Confidential" in log.read_bytes()] == []
