"""The tutorials' commands, as their pages have them. The tests stand in for the reader."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import polib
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


@pytest.mark.slow
def test_localising_leads_from_catalogues_to_a_second_round(tmp_path):
    manual = (ROOT / "docs/localising.md").read_text()
    look, train, fill, feedback, again, query = re.findall(r"```sh\n(.*)\n```", manual)
    (tmp_path / "app.yaml").write_text(re.search(r"```yaml\n([^`]*)```", manual)[1])
    (tmp_path / "terms.tsv").write_text("en\tde\nhelmet\tKopfschutz\n")
    (folder := tmp_path / "locale/de").mkdir(parents=True)
    pairs = [line.split("\t") for line in (ROOT / "rlmt/sample/train.tsv").read_text().splitlines()[1:61]]
    helmet, approved = "Your helmet is in the basket.", "Dein Kopfschutz liegt im Korb."
    for name, own in {"old.po": pairs, "new.po": [(pairs[0][0], ""), (helmet, "")]}.items():
        catalogue = polib.POFile()
        catalogue.metadata = {"Language": "de", "Content-Type": "text/plain; charset=UTF-8"}
        catalogue.extend(polib.POEntry(msgid=source, msgstr=target) for source, target in own)
        catalogue.save(folder / name)

    def run(line):
        with Command("/bin/sh", "-c", line, cwd=tmp_path) as command:
            print(command.succeeds(seconds=1200).stderr, command.stdout)
            return command

    assert "60" in run(look).stdout
    run(train), run(fill)
    known, new = catalogue = polib.pofile(folder / "new.po")
    assert known.msgstr == pairs[0][1] and "approved in old.po" in known.tcomment
    assert "Kopfschutz" in new.msgstr and new.fuzzy
    new.msgstr, new.flags = approved, []
    catalogue.save()
    assert run(feedback).stderr.splitlines()[-1].replace(f"{tmp_path}/", "").strip() == again
    assert "corrections reproduced" in run(again).stdout
    assert run(query).stdout == f"{approved}\n"
