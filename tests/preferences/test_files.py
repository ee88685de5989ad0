"""Preferences as other tools and people write them."""

import csv
import gzip
import json
from datetime import date

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rlmt.common.errors import UserError
from rlmt.preferences.exchange import read_preferences

HEADER = ["prompt", "chosen", "rejected"]
ROWS = [['Say "no", please; now.', "Sag „nein“, bitte.", "Sagen Sie\nnein."], ["1.50", "1,50", "150"]]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def pairs(path):
    return [[ranking.item.source, *pair] for ranking in read_preferences(path) for pair in ranking.pairs()]


def table(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def lines(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def chat(*texts):
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]


@pytest.mark.parametrize(("name", "separator"), [("p.csv", ","), ("p.csv", ";"), ("p.tsv", "\t"), ("p.txt", "\t")])
def test_a_table_with_a_title_blank_rows_and_other_columns(tmp_path, name, separator):
    header = ["", "Rejected ", "Prompt", "CHOSEN", "note"]
    rows = [["Batch 3"], [], header, *([n, r, p, c, ""] for n, (p, c, r) in enumerate(ROWS)), [""] * 5, header]
    assert pairs(table(tmp_path / name, rows, delimiter=separator)) == ROWS


def test_a_workbook_parquet_and_json_arrays(tmp_path):
    assert (
        pairs(workbook(tmp_path / "p.xlsx", [["Read me"]], [HEADER, ROWS[0]], [HEADER, [*ROWS[1], "remark"]])) == ROWS
    )
    pq.write_table(pa.Table.from_pylist([each | {"day": date.today()} for each in RECORDS]), tmp_path / "p.parquet")
    assert pairs(tmp_path / "p.parquet") == ROWS
    (tmp_path / "p.json").write_text(json.dumps(RECORDS, indent=2), "utf-8-sig", newline="\r\n")
    assert pairs(tmp_path / "p.json") == ROWS
    # One line of over a megabyte.
    (tmp_path / "p.json.gz").write_bytes(gzip.compress(json.dumps([RECORDS[0] | {"note": "x" * 9999}] * 120).encode()))
    assert pairs(tmp_path / "p.json.gz") == ROWS[:1] * 120


def test_several_rejected_translations_make_one_ranking(tmp_path):
    files = [
        lines(tmp_path / "list.jsonl", {"prompt": "s", "chosen": "a", "rejected": ["b", "c"]}),
        lines(tmp_path / "chats.jsonl", {"chosen": chat("s", "a"), "rejected": [chat("s", "b"), chat("s", "c")]}),
        table(tmp_path / "columns.csv", [["source", "chosen", "rejected_1", "rejected 2", "rejected3"], [*"sabc", ""]]),
        table(tmp_path / "pandas.csv", [HEADER, ["s", chat("s", "a"), ["b", "c"]]]),
    ]
    for file in files:
        assert len(read_preferences(file)) == 1 and pairs(file) == [[*"sab"], [*"sac"]], file.name


def test_the_source_is_the_users_last_message_inside_the_chats(tmp_path):
    before = [{"role": "system", "content": "Translate."}, *chat("an example", "ein Beispiel")]
    record = {"source": "a data set's name", "chosen": before + chat("s", "a"), "rejected": before + chat("s", "b")}
    assert pairs(lines(tmp_path / "p.jsonl", record)) == [[*"sab"]]


def test_a_table_of_post_edits(tmp_path):
    [edit] = read_preferences(table(tmp_path / "p.csv", [["Source", "Machine", "Post-edit"], [*"smp"]]))
    assert (edit.source, edit.machine, edit.text) == (*"smp",)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.csv", "a,b,c\n1,2,3\n", "no row names the columns"),
        ("p.csv", "prompt,chosen,rejected\ns,a,\n", "line 2: rejected is missing"),
        ("p.csv", "prompt,chosen,rejected\ns,,b\n", "line 2: .*chosen"),
        ("p.csv", "prompt,chosen,rejected\ns,a,b\nYes, sir,a,b\n", "line 3: 4 cells"),
        ("p.csv", "prompt,chosen,chosen,rejected\ns,a,b,c\n", "line 2: chosen"),
        ("p.csv", "prompt,chosen,rejected\n", "holds no preferences"),
        ("p.json", json.dumps([RECORDS[0], {"chosen": "a", "rejected": "b"}]), "line 1, entry 2: prompt"),
        ("p.json", json.dumps(RECORDS, indent=1)[:-1], "line 12, column 1: not JSON"),
        ("p.json", "[\n1]", "line 2: not a JSON object"),
        ("p.json", json.dumps({"prompt": "s", "chosen": "a", "rejected": []}), "line 1: rejected"),
        ("p.json", json.dumps({"chosen": chat("s", "a"), "rejected": chat("t", "b")}), "different messages"),
    ],
)
def test_a_mistake_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_preferences(tmp_path / name)


def test_a_cell_that_a_spreadsheet_made_a_date_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 2: chosen"):
        read_preferences(workbook(tmp_path / "p.xlsx", [HEADER, ["May 1", date(2020, 5, 1), "Mai 1"]]))
