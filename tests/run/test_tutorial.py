"""The tutorial's commands, as the page has them. The browser's keys stand in for the reader."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser import browser, page  # noqa: F401
from tests.commands import Command

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_it_leads_from_ranking_to_a_served_model_that_says_du(tmp_path, page):  # noqa: F811
    tutorial = (ROOT / "docs/tutorial.md").read_text()
    before, draft, label, train, serve, query = re.findall(r"```sh\n(.*)\n```", tutorial)
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    (tmp_path / "rlmt").mkdir()
    (tmp_path / "rlmt/sample").symlink_to(ROOT / "rlmt/sample")
    wanted = dict(line.split("\t") for line in (ROOT / "rlmt/sample/train.tsv").read_text().splitlines())

    with Command("/bin/sh", "-c", before, cwd=tmp_path) as command:
        assert command.succeeds().stdout.startswith("Sie können Ihr Passwort")
    with Command(*shlex.split(draft), cwd=tmp_path) as command:
        assert label.split()[-1] in command.succeeds().stdout + command.stderr
    with Command(*shlex.split(label), cwd=tmp_path) as server:
        page.goto(server.wait_until(lambda: re.search(r"http\S+", server.stdout))[0])
        for done in range(5):
            expect(page.locator("#mine")).to_contain_text(f": {done} done")
            page.keyboard.press("1")
            page.keyboard.press("e")
            page.locator("#better").fill(wanted[page.locator("#source").text_content()])
            page.locator("#save").click()
        expect(page.locator("#finished")).to_be_visible()
    with Command(*shlex.split(train), cwd=tmp_path) as command:
        print(command.succeeds(seconds=1800).stderr, command.stdout)
    followed = json.loads((tmp_path / "runs/tutorial/report.json").read_bytes())["feedback"]["preferences"]
    assert followed["after"] > followed["before"]

    with Command(*shlex.split(serve), cwd=tmp_path) as server:
        server.wait_until(lambda: "http://127.0.0.1:8000" in server.stdout + server.stderr)
        answer = subprocess.run(shlex.split(query), capture_output=True, text=True, check=True).stdout
    print(answer)
    assert re.match("Du kannst dein", json.loads(answer)["translatedText"])
