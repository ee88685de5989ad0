"""Arbitrary segments, written by other libraries, come back as they were."""

import csv
import io
import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from lxml import etree

XML = "{http://www.w3.org/XML/1998/namespace}"
AWKWARD = [*"\"',;|\t\n\r\f\x85\u2028\u2029\ufeff\\<>&#{} ", '""', "null", "NA", "007", "]]>", "\\n", "en", "msgid "]


def write_aligned(folder, pairs):
    for code, texts in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
        folder.write(f"c.{code}", "\r\n".join(texts) + "\n")
    return "c", None


def write_tsv(_, pairs):
    # One bare quote says that this file's quotes are text. Without it, `"a ""b"""` would be ambiguous.
    return "c.tsv", "".join(f"{en}\t{de}\t\n" for en, de in [("en", "de"), *pairs]) + '5"\t\n'


def write_csv(_, pairs):
    csv.writer(text := io.StringIO(), delimiter=";").writerows([("en", "de"), *pairs])
    return "c.csv", text.getvalue()


def write_json_lines(_, pairs):
    return "c.jsonl", "\n".join(json.dumps({"en": en, "de": de}, ensure_ascii=False) for en, de in pairs) + "\n"


def write_po(_, pairs):
    def quoted(text):
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    return "c.po", "".join(f"msgid {quoted(en)}\nmsgstr {quoted(de)}\n\n" for en, de in pairs)


def write_tmx(_, pairs):
    body = etree.SubElement(root := etree.Element("tmx", {f"{XML}space": "preserve"}), "body")
    for pair in pairs:
        unit = etree.SubElement(body, "tu")
        for code, text in zip(("en", "de"), pair, strict=True):
            etree.SubElement(etree.SubElement(unit, "tuv", {f"{XML}lang": code}), "seg").text = text
    return "c.tmx", etree.tostring(root, encoding="UTF-16")


def write_xliff(_, pairs):
    root = etree.Element("xliff", {"srcLang": "en", "trgLang": "de", f"{XML}space": "preserve"})
    unit = etree.SubElement(etree.SubElement(root, "file"), "unit")
    for pair in pairs:
        segment = etree.SubElement(unit, "segment")
        for name, text in zip(("source", "target"), pair, strict=True):
            etree.SubElement(segment, name).text = text
    return "c.xlf", etree.tostring(root, encoding="UTF-8")


NOT_XML = "\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff"
# What the format cannot hold. NUL on a first line, and a tab after an id, mean something else.
WRITERS = {
    write_aligned: "\n\0\t",
    write_tsv: "\n\t",
    write_csv: "\0",
    write_json_lines: "\0",
    write_po: "\0",
    write_tmx: NOT_XML,
    write_xliff: NOT_XML,
}


def segments(impossible):
    pieces = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=4), min_size=1, max_size=8).map("".join)
    possible = pieces.map(lambda text: re.sub(f"[{impossible}]", "", text))
    return possible.map(lambda text: re.sub(r"^[\s\ufeff]+|[\s\ufeff]+\Z", "", text) or "x")


@pytest.mark.parametrize("write", WRITERS)
@settings(derandomize=True, database=None, max_examples=80, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_round_trip(folder, write, data):
    segment = segments(WRITERS[write])
    pair = st.tuples(segment, segment).filter(lambda pair: pair != ("en", "de"))
    pairs = data.draw(st.lists(pair, min_size=1, max_size=5))
    assert folder.pairs(*write(folder, pairs)) == pairs
