import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlmt.common.errors import UserError
from rlmt.common.languages import language_pair
from rlmt.preferences import Origin, PostEdit, PreferenceDatabase, Ranking
from rlmt.preferences.exchange import pair_lines, read_preferences, scored_lines, store
from tests.preferences.helpers import EN_DE, item, rlmt

ANA, JUDGE = Origin("person", "ana"), Origin("llm", "judge")


def write(path, *lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def pairs(database):
    return sorted(pair for ranking in database.training_rankings() for pair in ranking.pairs())


def test_people_overrule_models_corrections_win_and_comparisons_stay_out(database):
    disputed = item("one", "a", "b")
    database.add_rankings(
        [
            Ranking(disputed, (1, 0), JUDGE),
            Ranking(disputed, (0, 1), ANA),
            Ranking(item("two", "c", "d"), (1, 0), JUDGE),
            Ranking(item("three", "e", "f"), (0, 0), ANA, better="g"),
            Ranking(item("four", "h", "i"), (), ANA),
            Ranking(item("test", "j", "k", purpose="comparison"), (1, 0), ANA, "accuracy"),
        ]
    )
    database.add_post_edits([PostEdit("five", "l", "m", ANA), PostEdit("six", "n", None, ANA)])
    assert pairs(database) == [("b", "a"), ("c", "d"), ("g", "e"), ("g", "f"), ("l", "m")]


def test_a_new_run_continues_from_an_earlier_one(database, tmp_path):
    database.add_rankings([Ranking(item("one", "a", "b"), (1, 0), JUDGE)])
    database.write_cache("answers", {"prompt": ["text", "finished"]})
    database.write_cache("drafts", {"source": ["by the old model"]})
    later = PreferenceDatabase(tmp_path / "later.sqlite", language_pair("en-GB", "deu_Latn"))
    assert later.continue_from(database) == 1
    database.add_post_edits([PostEdit("two", "c", "d", ANA)])
    assert later.continue_from(database) == 1
    assert (later.rankings(), later.post_edits()) == (database.rankings(), database.post_edits())
    assert (list(later.read_cache("answers")), later.read_cache("drafts")) == (["prompt"], {})
    with pytest.raises(UserError, match="for en-de, not for en-fr"):
        PreferenceDatabase(tmp_path / "french.sqlite", language_pair("en", "fr")).continue_from(database)


def test_other_files_and_newer_formats_are_refused_untouched(database, tmp_path):
    (text := tmp_path / "notes.sqlite").write_text("not a database " * 100)
    with pytest.raises(UserError, match=r"notes\.sqlite"):
        PreferenceDatabase(text, EN_DE)
    assert text.read_text() == "not a database " * 100
    sqlite3.connect(tmp_path / "other.sqlite").execute("CREATE TABLE things (name)")
    with pytest.raises(UserError, match="not a preference database"):
        PreferenceDatabase(tmp_path / "other.sqlite", EN_DE)
    sqlite3.connect(database.path).execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match="upgrade rlmt"):
        PreferenceDatabase(database.path)


def test_writers_may_race_to_create_and_fill_it(tmp_path):
    def add(number):
        return PreferenceDatabase(tmp_path, EN_DE).add_post_edits([PostEdit(str(number), "x", None, ANA)])

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(add, range(24))) == len(PreferenceDatabase(tmp_path).post_edits()) == 24


texts = st.text(max_size=8).map(lambda text: text + "\u2028'x")
origins = st.builds(Origin, st.sampled_from(["person", "llm", "metric", "unknown"]), texts)


@st.composite
def rankings(draw):
    scored = draw(st.lists(st.tuples(texts, st.floats(-25, 25)), min_size=2, max_size=4))
    words, scores = zip(*scored, strict=True)
    reference, document, better = (draw(st.none() | texts) for _ in range(3))
    return Ranking(
        item(draw(texts), *words, reference=reference, document=document), scores, draw(origins), better=better
    )


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(rankings() | st.builds(PostEdit, texts, texts, st.none() | texts, origins), min_size=1, max_size=4))
def test_export_and_import_lose_nothing(tmp_path_factory, records):
    folder = tmp_path_factory.mktemp("exchange")
    database = PreferenceDatabase(folder, EN_DE)
    store(database, records)
    (folder / "all.jsonl").write_bytes("\n".join(scored_lines(database)).encode())
    # Claiming that people made the file changes no line that says otherwise.
    again = read_preferences(folder / "all.jsonl", "person")
    assert set(again) == set(records)
    assert store(database, again) == 0


def test_pairs_come_plain_or_as_chats(database, tmp_path):
    chat = {
        key: [{"role": "user", "content": text}]
        for key, text in zip(("prompt", "chosen", "rejected"), "xyz", strict=True)
    }
    store(
        database, read_preferences(write(tmp_path / "dpo.jsonl", {"prompt": "a", "chosen": "b", "rejected": "c"}, chat))
    )
    exported = [json.loads(line) for line in pair_lines(database)]
    assert [line["prompt"] + line["chosen"] + line["rejected"] for line in exported] == ["abc", "xyz"]
    assert exported[0]["origin"] == {"kind": "unknown", "name": "dpo.jsonl"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"prompt": "a", "chosen": "b"}', "rejected is missing"),
        ('{"prompt": " ", "chosen": "b", "rejected": "c"}', "prompt"),
        ('{"source": "a", "translations": [{"text": "b", "score": NaN}]}', "translations.0.score"),
        ('{"source": "a", "translations": [{"text": "b", "score": null}]}', "translations.0.score"),
        ('{"prompt": "a", "chosen": "b", "rejected": "\\ud800"}', "Invalid JSON"),
        ('{"prompt": "a", "chosen": "b", "rejected": "c", "rlmt_format": 2}', "upgrade rlmt"),
        ("[1]", "not a JSON object"),
        ('{"a": 1}', "expected an object"),
        ("a\tb", "not a JSON object"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    (path := tmp_path / "bad.jsonl").write_text('{"prompt": "a", "chosen": "b", "rejected": "c"}\r\n\r\n' + line)
    with pytest.raises(UserError, match=f"bad.jsonl, line 3: .*{message}"):
        read_preferences(path)


def test_mqm_scores_import_whole(data_folder, database):
    path = data_folder / "human-scores/mqm-newstest2020.en-de.jsonl"
    store(database, read_preferences(path, "person"))
    lines = [json.loads(line) for line in path.read_bytes().splitlines()]
    assert [
        (
            r.item.source,
            r.item.document,
            r.item.texts,
            list(r.scores),
            [c.origin.kind == "person" for c in r.item.candidates],
        )
        for r in database.training_rankings()
    ] == [
        (
            line["source"],
            line["doc"],
            *([each[key] for each in line["translations"]] for key in ("text", "score", "human")),
        )
        for line in lines
    ]


def test_command_imports_all_or_nothing(tmp_path):
    good = write(tmp_path / "good.jsonl", {"prompt": "a", "chosen": "ລາວ", "rejected": "c"})
    bad, run = write(tmp_path / "bad.jsonl", {"prompt": "a"}), tmp_path / "run"
    refused = rlmt("preferences", "import", run, good, bad, "-s", "en", "-t", "lo")
    assert (refused.returncode, run.exists()) == (2, False)
    assert "1 new" in rlmt("preferences", "import", run, good, "-s", "en", "-t", "lo", "--by", "person").stderr
    assert json.loads(rlmt("preferences", "export", run, "--pairs").stdout)["chosen"] == "ລາວ"
    assert "rankings by person good.jsonl: 1" in rlmt("preferences", "summary", run).stdout
