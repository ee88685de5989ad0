"""Huge input is refused by the real command, in a process with little memory and time."""

import gzip
import io
import os
import subprocess
import sys
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory limit")

HUGE = 100 << 20
CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
from rlmt.cli.main import main
main()
"""
TMX = '<tmx><body><tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>b</seg></tuv></tu></body></tmx>'


def refusal(path):
    # Each thread's stack counts against the limit, and large machines start many.
    environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    command = [sys.executable, "-c", CAPPED, "data", path, "-s", "en", "-t", "de"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 2, result.stderr[-2000:]
    assert result.stderr.startswith(f"error: {path}")
    assert len(result.stderr) < 500
    return result.stderr


@pytest.mark.parametrize(
    ("name", "template", "expected"),
    [
        ("c.txt", "{}", "line 1: longer than 1 MB"),
        ("c.tsv", "en\tde\n{}\tb\n", "line 2: longer than 1 MB"),
        ("c.csv", 'en,de\n"{}",b\n', "line 2: longer than 1 MB"),
        ("c.jsonl", '{{"en": "{}", "de": "b"}}\n', "line 1: longer than 1 MB"),
        ("c.po", 'msgid "{}"\nmsgstr "b"\n', "line 1: longer than 1 MB"),
        ("c.tmx", TMX, "32 MB without a complete <tu>"),
    ],
    ids=["txt", "tsv", "csv", "jsonl", "po", "tmx"],
)
def test_a_100_mb_line(folder, name, template, expected):
    # Members of a gzip file are read as one, which spares the test from packing 100 MB.
    before, after = (gzip.compress(part.encode()) for part in template.format("\0").split("\0"))
    assert expected in refusal(folder.write(f"{name}.gz", before + gzip.compress(b"a" * (HUGE // 100)) * 100 + after))


def test_long_gaps_and_deep_tags_in_a_segment(folder):
    gaps = TMX.format("a" + " " * 900_000 + "b<ph/>")
    deep = TMX.format("<hi>" * 1500 + "a" + "</hi>" * 1500)
    assert "nested" in refusal(folder.write("c.tmx", f"<all>{gaps}{deep}</all>"))


def test_a_100_mb_cell(folder):
    pq.write_table(pa.table({"en": ["a" * HUGE], "de": ["b"]}), folder.path / "c.parquet")
    assert "line 1: longer than 1 MB" in refusal(str(folder.path / "c.parquet"))

    book = openpyxl.Workbook()
    book.active.append(["PLACE", "b"])
    book.save(small := io.BytesIO())
    with zipfile.ZipFile(small) as parts, zipfile.ZipFile(folder.path / "c.xlsx", "w", zipfile.ZIP_DEFLATED) as large:
        for name in parts.namelist():
            large.writestr(name, parts.read(name).replace(b"PLACE", b"a" * HUGE), compresslevel=1)
    assert "unpacks to 100 MB" in refusal(str(folder.path / "c.xlsx"))


@pytest.mark.parametrize(
    ("entities", "use"),
    [
        ('<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10)), "&e10;"),
        (f'<!ENTITY e "{"a" * 100_000}">', "&e;" * 100_000),
    ],
    ids=["nested", "repeated"],
)
def test_an_entity_bomb(folder, entities, use):
    assert "entity" in refusal(folder.write("c.tmx", f"<!DOCTYPE tmx [{entities}]>{TMX.format(use)}"))


def test_a_reader_that_is_killed_leaves_no_temporary_file(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (tmp_path / "pairs.tsv").write_text("en\tde\nhouse\tHaus\n")
    dies = "import os, rlmt.data.reader as reader; reader.map_batches = lambda _: os._exit(9)"
    command = [sys.executable, "-c", dies + CAPPED, "data", tmp_path / "pairs.tsv", "-s", "en", "-t", "de"]
    assert subprocess.run(command, env=os.environ | {"TMPDIR": str(scratch), "OMP_NUM_THREADS": "1"}).returncode == 9
    assert list(scratch.iterdir()) == []
