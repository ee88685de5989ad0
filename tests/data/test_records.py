import json
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rlmt.common.errors import UserError
from rlmt.common.languages import language_pair
from rlmt.data.reader import read_corpus

NESTED = [{"id": 1, "translation": {"de": "Eins", "en": "One"}}, {"id": 2, "translation": {"de": None, "en": "Two"}}]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_nested_translations_in_json_lines_and_parquet(folder):
    pq.write_table(pa.Table.from_pylist(NESTED), folder.path / "c.parquet")
    assert folder.pairs("c.jsonl", json_lines(NESTED)) == folder.pairs("c.parquet") == [("One", "Eins")]
    assert "found 'de', 'en'" in folder.refusal("c.parquet", target="fr")


def test_records_may_differ_and_keep_their_places(folder):
    records = [{"source": "a"}, {"target": "x", "source": "b"}, {"src": "c", "references": ["y", "", "z"]}]
    assert folder.pairs("c.jsonl", json_lines(records)) == [("b", "x"), ("c", "y", "z")]
    assert folder.corpus("c.jsonl").align(list("ABC"), "out") == ["B", "C"]


def test_source_only_records_and_numbers(folder):
    assert folder.pairs("c.jsonl", '{"id": 1, "text": "a"}\n\n{"id": 2, "text": 1.50}') == [("a",), ("1.50",)]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('{"en": "a", "de": "b"', "not a JSON object"),
        ("[" * 100_000, "not a JSON object"),
        ('["a", "b"]', "not a JSON object"),
        ('{"en": "a", "de": {"text": "b"}}', "{'text': 'b'} is not text"),
        ('{"en": "a", "de": "\\ud83d"}', "half of a surrogate pair"),
        (json.dumps({"en": "a", "de": ["b"] * 1001}), "over 1,000 references"),
    ],
    ids=range(6),
)
def test_a_bad_line_is_named(folder, line, expected):
    assert f"line 2: {expected}" in folder.refusal("c.jsonl", '{"en": "a", "de": "b"}\n' + line + "\n")


def test_a_broken_parquet_file(folder):
    assert "as Parquet" in folder.refusal("c.parquet", "PAR1 and no more")


def pairs_from_command(spec, source, target, **environment):
    command = [sys.executable, "-m", "rlmt", "data", spec, "-s", source, "-t", target, "--jsonl"]
    output = subprocess.run(command, env=os.environ | environment, check=True, capture_output=True).stdout
    return [tuple(json.loads(line).values()) for line in output.splitlines()]


def test_a_hugging_face_data_set(folder):
    pytest.importorskip("datasets")
    (folder.path / "set").mkdir()
    folder.write("set/train.jsonl", json_lines([{"translation": {"de": "Drei", "en": "Three"}}]))
    folder.write("set/test.jsonl", json_lines({"translation": record["translation"]} for record in NESTED))
    offline = {"HF_HOME": str(folder.path / "home"), "HF_HUB_OFFLINE": "1"}
    assert pairs_from_command(f"hf:{folder.path}/set::test", "en", "de", **offline) == [("One", "Eins")]


def test_a_sacrebleu_test_set_from_its_cache(folder):
    (folder.path / "multi30k/2016").mkdir(parents=True)
    folder.write("multi30k/2016/multi30k_2016.en-de.src", "One\n")
    folder.write("multi30k/2016/multi30k_2016.en-de.ref", "Eins\n")
    assert pairs_from_command("multi30k/2016", "en-US", "de", SACREBLEU=str(folder.path)) == [("One", "Eins")]
    assert pairs_from_command("multi30k/2016", "de", "en", SACREBLEU=str(folder.path)) == [("Eins", "One")]
    with pytest.raises(UserError, match="languages found: en-fr, en-de, en-cs"):
        read_corpus("multi30k/2016", language_pair("en", "lo"))


def test_a_json_array_reads_as_json_lines_do(folder):
    assert folder.pairs("c.json", json.dumps(NESTED, indent=1)) == [("One", "Eins")]
