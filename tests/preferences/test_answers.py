"""Answers that are changed, withdrawn, skipped or imported, through `rlmt preferences`."""

import argparse
import json
import socket
import sqlite3
import tarfile
from types import SimpleNamespace

import psutil
import pytest

from rlmt.cli import preferences
from rlmt.common.errors import UserError
from rlmt.preferences import Origin, PostEdit, PreferenceDatabase
from rlmt.preferences.queue import Queue, Request
from rlmt.preferences.records import VISITOR
from rlmt.rewards.overlap import SentenceChrf
from rlmt.stages.preferences import RankingsNeeded
from serve.label.links import addresses
from tests.preferences.helpers import EN_DE, item, run_stage
from tests.released.make import ARCHIVE


@pytest.fixture
def command(capsys):
    def run(*words):
        preferences.configure(parser := argparse.ArgumentParser())
        preferences.run(parser.parse_intermixed_args([*map(str, words)]))
        return capsys.readouterr()

    return run


@pytest.fixture
def released(tmp_path):
    """A finished run of the first release, whose database has format 1."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, [each for each in archive if "finished" in each.name], filter="data")
    return tmp_path / "finished"


def write(path, *lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def pair(source, chosen, rejected):
    return {"prompt": source, "chosen": chosen, "rejected": rejected}


def learned(database):
    return sorted(pair for ranking in database.training_rankings() for pair in ranking.pairs())


def test_format_1_is_read_untouched_and_upgraded_by_the_first_write(released):
    path = released / "preferences.sqlite"
    with sqlite3.connect(path) as sql:
        assert sql.execute("PRAGMA user_version").fetchone() == (1,)
        rows = [("new", text, "machine", "person", "suggest") for text in ("typo", "mended")]
        sql.executemany("INSERT INTO post_edits VALUES (?, ?, ?, ?, ?)", rows)
        counts = [len(sql.execute(f"SELECT * FROM {table}").fetchall()) for table in ("rankings", "queue")]
    before, database = path.read_bytes(), PreferenceDatabase(released)
    content = database.rankings(), Queue(database).items(), database.post_edits()
    assert [*map(len, content[:2])] == counts and all(counts) and path.read_bytes() == before
    assert [edit.text for edit in content[2] if edit.source == "new"] == ["mended"]
    assert Queue(database).assign("ana").item
    assert sql.execute("PRAGMA user_version").fetchone() == (2,)
    assert (database.rankings(), Queue(database).items(), database.post_edits()) == content
    sql.close()


def test_a_run_knows_its_languages_and_refuses_those_of_another(released, command, tmp_path):
    (released / "preferences.sqlite").unlink()
    assert command("summary", released).out == "languages: en-de\nno preferences yet\n"
    path = write(tmp_path / "pairs.jsonl", pair("a", "b", "c"))
    command("import", released, path)
    assert command("summary", released).out.splitlines()[1] == "rankings by unknown pairs.jsonl: 1"
    command("import", tmp_path / "lao", path, "-s", "lo", "-t", "zh")
    for options in ([], ["--pairs"]):
        path.write_text(command("export", tmp_path / "lao", *options).out)
        with pytest.raises(UserError, match=r"pairs\.jsonl, line 1: it is for lo-zh, not for en-de"):
            command("import", released, path)


def test_a_removed_correction_stays_removed(database, command, tmp_path):
    (later := tmp_path / "later").mkdir()
    edits = [PostEdit(source, text, "m", VISITOR) for source, text in (("a", "x\ty\n"), ("b", "z"), ("c", "m"))]
    database.add_post_edits(edits)
    PreferenceDatabase(later, EN_DE).continue_from(database)
    assert command("summary", tmp_path).out.splitlines()[1:] == [
        "post-edits by person suggest: 2",
        "translations left unchanged by person suggest: 1",
    ]
    first, second, _ = (line.split("\t") for line in command("list", tmp_path).out.splitlines())
    assert [*map(json.loads, first[1:])] == ["suggest", "a", "m", "x\ty\n"]
    with pytest.raises(UserError, match="no correction 123"):
        command("remove", tmp_path, first[0], "123")
    command("remove", tmp_path, first[0]), command("remove", later, second[0])
    PreferenceDatabase(later).continue_from(database)
    assert (database.post_edits(), PreferenceDatabase(later).post_edits()) == (edits[1:], edits[2:])


@pytest.mark.parametrize("options", [[], ["--pairs"]])
def test_a_changed_answer_replaces_the_persons_earlier_one(database, command, tmp_path, options):
    queue, asked = Queue(database), item("source", "a", "b")
    queue.ask_for("training", [Request(asked, 2, 0)])
    queue.answer("ana", asked, {"overall": (1, 0)})
    old = write(tmp_path / "old.jsonl", line := json.loads(command("export", tmp_path, *options).out))
    assert "0 new" in command("import", tmp_path, old).err
    if options:
        line |= pair("source", "b", "a")
    else:
        line["translations"][1]["score"] = 2
    assert "replaced 1 earlier" in command("import", tmp_path, write(tmp_path / "new.jsonl", line)).err
    assert (queue.stats().answered, queue.stats().compared) == (1, 0)
    # A run reads its files again each time it resumes.
    run_stage(database, files=str(old), sources=0)
    assert learned(database) == [("b", "a")]


def test_two_peoples_files_give_their_agreement(database, command, tmp_path):
    ana = write(tmp_path / "ana/answers.jsonl", pair("1", "a", "b"), pair("2", "c", "d"))
    ben = write(tmp_path / "ben/answers.jsonl", pair("1", "a", "b"), pair("2", "d", "c"))
    command("import", tmp_path, ana, ben, "--by", "person")
    assert "agree on 50% of 2 pairs" in command("summary", tmp_path).out
    command("import", tmp_path, ana, "--name", "cai")
    assert "agree on 67% of 6 pairs" in command("summary", tmp_path).out


def test_imported_items_can_be_ranked(database, command, tmp_path):
    unranked = {"source": "1", "translations": ["a", {"text": "b", "system": "mt"}], "reference": "b"}
    path = write(tmp_path / "items.jsonl", pair("2", "c", "d"), unranked)
    assert "rlmt label" in command("import", tmp_path, path).err
    queue = Queue(database)
    assert (queue.assign("ana").item.source, queue.assign("ana").left) == ("1", 2)
    with pytest.raises(RankingsNeeded, match="0 of the 1 items"):
        run_stage(database, sources=0)
    run_stage(database, sources=0, ranked_by="metric", reward=SentenceChrf())
    assert learned(database) == [("b", "a"), ("c", "d")]
    queue.answer("ana", queue.assign("ana").item, {"overall": (1, 0)})
    run_stage(database, sources=0)
    assert learned(database) == [("a", "b"), ("c", "d")]
    queue.add([item("bare", "e", "f")])
    with pytest.raises(UserError, match="needs a reference to rank the translations of 'bare'"):
        run_stage(database, sources=0, ranked_by="metric", reward=SentenceChrf())


def test_a_skip_is_no_ranking(database):
    with pytest.raises(RankingsNeeded):
        run_stage(database)
    queue = Queue(database)
    for scores in ({"overall": (1, 0)}, {}, {}):
        queue.answer("ana", queue.assign("ana").item, scores)
    assert str(queue.stats()) == "people have ranked 1 of 4 items; 2 skipped"
    with pytest.raises(RankingsNeeded, match=r"ranked 1 of the 2 items needed \(2 skipped"):
        run_stage(database, enough=2)


def test_undo_returns_an_item_that_another_has_ranked_meanwhile(database):
    queue, asked = Queue(database), item("source", "a", "b")
    queue.ask_for("training", [Request(asked, 1, 0)])
    queue.answer("ana", asked, {"overall": (1, 0)}, "mine"), queue.answer("ben", asked, {"overall": (1, 0)})
    assert (queue.undo("ana", asked), queue.assign("ana").item) == ("mine", asked)
    assert [ranking.origin for ranking in database.rankings()] == [Origin("person", "ben")]


def test_links_for_other_machines_hold_an_address(monkeypatch):
    own = {"lo": "127.0.0.1", "docker0": "172.17.0.1", "eth0": "10.0.0.9", "wlan0": "192.168.1.7"}
    interfaces = {name: [SimpleNamespace(family=socket.AF_INET, address=ip)] for name, ip in own.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: interfaces)
    monkeypatch.setattr(psutil, "net_if_stats", lambda: {name: SimpleNamespace(isup=name != "eth0") for name in own})
    assert addresses("http://0.0.0.0:81") == ["http://192.168.1.7:81", "http://172.17.0.1:81"]
    assert addresses("http://127.0.0.1:81") == ["http://127.0.0.1:81"]
