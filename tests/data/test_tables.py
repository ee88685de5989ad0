import csv
import datetime
import gzip
import io

import openpyxl
import pytest

from rlmt.common.languages import closeness

PAIRS = [("Hello, you.", "Hallo, du."), ('Say "yes"; go.', "Sag „ja“; geh."), ("null", "NA"), ("007", "1.50")]


def saved(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


TABLES = {
    "clean": [("en", "de"), *PAIRS],
    "no header": PAIRS,
    "no header, numbered": [(str(number), *pair) for number, pair in enumerate(PAIRS)],
    "title": [("Glossary, March",), (), ("Source", "de"), ("EN", "DE"), *PAIRS],
    "empty rows": [(), ("src", "tgt"), PAIRS[0], ("", ""), (), *PAIRS[1:], ("", "")],
    "extra columns": [("id", "German", "source", "English", ""), *(("1", de, "web", en, "") for en, de in PAIRS)],
    "joined files": [("source", "target"), *PAIRS[:2], ("source", "target"), *PAIRS[2:]],
}
SAVERS = {
    "commas.csv": saved,
    "semicolons.CSV": lambda rows: "\ufeff" + saved(rows, delimiter=";").rstrip(),
    "packed.csv.gz": lambda rows: gzip.compress(saved(rows).encode()),
    "plain.tsv": lambda rows: "".join("\t".join(row) + "\n" for row in rows),
    "excel_en_de.txt": lambda rows: saved(rows, dialect="excel-tab"),
    "all quoted.tsv": lambda rows: saved(rows, delimiter="\t", quoting=csv.QUOTE_ALL),
    "book.xlsx": lambda rows: workbook(Pairs=rows),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("table", TABLES)
def test_every_way_of_saving_gives_the_same_pairs(folder, table, name):
    assert folder.pairs(name, SAVERS[name](TABLES[table])) == PAIRS


@pytest.mark.parametrize(
    "header",
    [
        ("en_GB", "de-DE"),
        (" English ", "Deutsch"),
        ("Englisch", "German (Germany)"),
        ("Source (EN)", "Target (DE)"),
        ("sourceText", "targetText"),
        ("source", "translation"),
        ("text_en", "deu_Latn"),
        ("src", "de"),
    ],
)
def test_headers(folder, header):
    assert folder.pairs("c.csv", saved([header[::-1], ("Eins", "One")])) == [("One", "Eins")]


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        *(("en", tag, True) for tag in ("EN", "en-US", "en_GB", "eng")),
        *(("zh-CN", tag, True) for tag in ("zh", "zh-Hans", "zho_Hans")),
        ("no", "nb", True),
        ("zh-CN", "zh-TW", False),
        ("zh", "zh-Hant", False),
        ("pt-BR", "pt-PT", False),
        ("sr-Latn", "sr-Cyrl", False),
        ("lo", "th", False),
    ],
)
def test_languages_match_in_either_direction(one, other, same):
    assert bool(closeness(one, other)) == bool(closeness(other, one)) == same


def test_the_closest_column_wins(folder):
    table = "English comment,en-GB,en,Chinese (Traditional),zh-CN\nx,colour,color,顏色,颜色\n"
    assert folder.pairs("c.csv", table, target="zh") == [("color", "颜色")]
    assert folder.pairs("c.csv", source="en-GB", target="zh-TW") == [("colour", "顏色")]


def test_a_table_saved_as_txt_is_not_source_only_text(folder):
    assert folder.pairs("c.txt", "EN;DE\nOne;Eins\n") == [("One", "Eins")]
    assert folder.pairs("c.txt", "English, German, or both?\n") == [("English, German, or both?",)]


def test_an_id_column_is_not_indonesian(folder):
    assert folder.pairs("c.csv", "id,source,target\n1,One,Satu\n", target="id") == [("One", "Satu")]


def test_several_references_and_source_only(folder):
    assert folder.pairs("c.csv", "ref2,src,ref1\ny,a,x\n,b,z\n") == [("a", "x", "y"), ("b", "z")]
    assert folder.pairs("c.csv", "id,source\n1,a\n") == [("a",)]


@pytest.mark.parametrize(
    "rows",
    [
        [('"Open', "Auf"), ("Next", "Weiter"), ('close"', "zu")],
        [('"Open', 'Auf"'), ("Next", "Weiter")],
        [("Open", '"Auf'), ('Next"', "Weiter")],
        [('"Yes"', '"Ja"'), ("Next", "Weiter")],
        [('"Go," he said.', '"Geh", sagte er.')],
        [("English", "Englisch"), ("Next", "Weiter")],
    ],
)
def test_tsv_quotes_are_text_and_swallow_nothing(folder, rows):
    assert folder.pairs("c.tsv", SAVERS["plain.tsv"](rows)) == rows


def test_tsv_from_a_spreadsheet_is_unquoted(folder):
    broken_cell = [("Two\nlines", "Zwei\nZeilen"), ("a", "b")]
    assert folder.pairs("c.tsv", saved(broken_cell, dialect="excel-tab")) == broken_cell
    from_excel = 'en\tde\n"Yes, now"\t"Ja, jetzt"\nI know it\t"Ich weiß, dass"\n'
    assert folder.pairs("c.tsv", from_excel) == [("Yes, now", "Ja, jetzt"), ("I know it", "Ich weiß, dass")]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("c.csv", "en,de\na,b\nYes, now,Ja\n", "line 3: 3 cells, but the table has 2 columns"),
        ("c.csv", 'en,de\na,b\n"open,c\nd,e\n', "line 3: broken quoting"),
        ("c.csv", "a,b;c\nd,e;f\n", "the separator could be ',' or ';'"),
        ("c.csv", "Come in\nIt is open; come in\nGo\n", "1 column(s) of text and no header"),
        ("c.tsv", "One\tEins\tUn\n", "line 1: 3 column(s) of text and no header"),
        ("c.tsv", "en\tfr\nOne\tUn\n", "found 'en', 'fr'"),
        ("c.tsv", "French\tSpanish\nUn\tUno\n", "found 'French', 'Spanish'"),
        ("c.tsv", "source\tZiel\nOne\tEins\n", "found 'source', 'Ziel'"),
        ("c.tsv", "en-US\ten-GB\tde\na\tb\tc\n", "'en-US' and 'en-GB' could each be the en text"),
        ("c.tsv", "source\ttarget\treference\na\tb\tc\n", "'target' and 'reference' could each be the de text"),
        ("c.tsv", "en\tde\na\t\n", "languages found: de, en; skipped 1 with a blank target (first at line 2)"),
        ("c.csv", "en;de\nDoor;Tür\n".encode("cp1252"), "line 2: not UTF-8"),
        ("c.xlsx", "en,de\n", "save it again as xlsx"),
        ("c.xls", "", "save it as xlsx"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused(folder, name, content, expected):
    assert expected in folder.refusal(name, content)


def test_workbook_sheets_and_cell_types(folder):
    content = workbook(
        Notes=[("Please translate by Friday",)],
        March=[("en", "de"), ("a_x000D_\nb", "c", "a remark"), (12, 12.5), (datetime.date(2024, 1, 2), "1/2")],
        April=[("DE", "EN"), ("Eins", "One"), ("#N/A", "Two")],
    )
    assert folder.pairs("c.xlsx", content) == [("a\r\nb", "c"), ("12", "12.5"), ("One", "Eins")]
    assert [count for count, _ in folder.corpus("c.xlsx").reading.skipped.values()] == [1, 2]
    assert "several sheets and no header" in folder.refusal("c.xlsx", workbook(A=PAIRS, B=PAIRS))
