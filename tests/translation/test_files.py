"""Files that come back in their own format. Capitals stand in for a translation, except where t5-small makes one."""

import re
import shutil
import subprocess
import sys

import polib
import pytest
from lxml import etree

from rlmt.cli.main import main
from rlmt.common.errors import UserError
from rlmt.common.languages import language_pair
from rlmt.data.reader import read_corpus
from rlmt.text.document import Flag, Translation
from rlmt.translation.files import open_file

EN_DE = language_pair("en", "de")
needs_gettext = pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext")
HEADER = """msgid ""
msgstr ""
"Content-Type: text/plain; charset=UTF-8\\n"
"Language: de\\n"
"Plural-Forms: nplurals=2; plural=(n != 1);\\n"
"""
MESSAGES = """
#: a.c:1
#, c-format
msgid "You have %d new message."
msgid_plural "You have %d new messages."
msgstr[0] ""
msgstr[1] ""

msgid "Close the window."
msgstr   "Fenster zu."

#. A button
msgctxt "menu"
msgid ""
"The file \\"%s\\" is "
"empty.\\n"
msgstr ""

#~ msgid "Old"
#~ msgstr ""
"""


def capitals(job):
    def translated(text):
        flags = [Flag("omission", 0, len(text), "a part is missing")] * ("empty" in text)
        return Translation(
            re.sub(r"<[^>]*>|%(?:\(\w+\))?[\d$]*\w|&\w+;|(\w)", lambda m: m[0].upper() if m[1] else m[0], text),
            [],
            flags,
        )

    return [translated(text) for text in job.texts]


def translate(path, content=None, languages=EN_DE):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    file = open_file(path, languages)
    return file.write(file.translate(capitals))


def msgfmt(content):
    result = subprocess.run(["msgfmt", "-c", "--use-fuzzy", "-o", "/dev/null", "-"], input=content, capture_output=True)
    return result.returncode


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_catalogue_gains_its_missing_translations_and_nothing_else(tmp_path, end):
    expected = (
        MESSAGES.replace("#, c-format", "#, fuzzy, c-format")
        .replace('msgstr[0] ""', 'msgstr[0] "YOU HAVE %d NEW MESSAGE."')
        .replace('msgstr[1] ""', 'msgstr[1] "YOU HAVE %d NEW MESSAGES."')
        .replace("#. A button\n", "# rlmt: omission: a part is missing\n#. A button\n#, fuzzy\n")
        .replace('\nmsgstr ""', '\nmsgstr "THE FILE \\"%s\\" IS EMPTY.\\n"')
    )
    result = translate(tmp_path / "a.po", (HEADER + MESSAGES).replace("\n", end))
    assert result.decode() == (HEADER + expected).replace("\n", end)
    assert translate(tmp_path / "a.po", result) == result
    assert list(read_corpus(str(tmp_path / "a.po"), EN_DE).sources) == ["Close the window."]


@needs_gettext
@pytest.mark.parametrize(("name", "language"), [("all-cases", "de"), ("cp1251-ru", "ru"), ("django-comments-de", "de")])
def test_real_catalogues_stay_valid(data_folder, tmp_path, name, language):
    # gettext's filter wants the charset's other name, and polib a space after the hash.
    content = (data_folder / f"formats/po-{name}.po").read_bytes().replace(b"windows-1251", b"CP1251")
    content, path = content.replace(b"#Abbr", b"# Abbr"), tmp_path / "a.po"
    subprocess.run(["msgfilter", "--keep-header", "-o", path, "sed", "d"], input=content, check=True)
    before = polib.pofile(str(path))
    result = translate(path, languages=language_pair("en", before.metadata.get("Language") or language))
    assert msgfmt(result) == 0
    after = polib.pofile(result.decode(before.encoding))
    for old, new in zip(before, after, strict=True):
        for key in ("msgid", "msgid_plural", "msgctxt", "comment", "occurrences", "obsolete"):
            assert getattr(old, key) == getattr(new, key)
        assert old.obsolete or (new.fuzzy and (new.msgstr or all(new.msgstr_plural.values())))


def without_targets(content):
    """All of a document that translating must leave as it is."""
    root = etree.fromstring(content)
    etree.strip_elements(root, "{*}target", with_tail=False)
    for element in root.xpath("//*[@from='rlmt' or @category='rlmt']"):
        element.getparent().remove(element)
    etree.strip_attributes(root, "state", "subState", "approved", "conf", "origin", "trgLang")
    return [(each.tag, dict(each.attrib), (each.text or "").strip(), (each.tail or "").strip()) for each in root.iter()]


def codes(element):
    return sorted((each.tag, sorted(each.attrib.items())) for each in element.iterdescendants(etree.Element))


@pytest.mark.parametrize(
    "name", ["12-en-es", "12-trados-en-de", "12-xtm-en-pl", "20-everything-core", "20-reordered-codes"]
)
def test_real_xliff_gains_targets_with_its_sources_codes(data_folder, tmp_path, name):
    tree = etree.parse(data_folder / f"formats/xliff{name}.xlf")
    for target in tree.xpath("//*[local-name()='trans-unit' or local-name()='segment']/*[local-name()='target']"):
        target.text, target[:] = None, []
    source, target = (
        tree.xpath(f"string(//@{old} | //@{new})")
        for old, new in [("source-language", "srcLang"), ("target-language", "trgLang")]
    )
    path, languages = tmp_path / "a.xlf", language_pair(source, target)
    result = translate(path, etree.tostring(tree), languages)
    assert without_targets(result) == without_targets(etree.tostring(tree))
    filled = 0
    for holder in etree.fromstring(result).iter("{*}trans-unit", "{*}segment"):
        if (target := holder.find("{*}target")) is not None and "".join(target.itertext()).strip():
            filled += 1
            assert codes(target) == codes([*holder.iterchildren("{*}source", "{*}seg-source")][-1])
    assert filled
    path.write_bytes(result)
    with pytest.raises(UserError, match="fuzzy or draft"):
        read_corpus(str(path), languages)


XLIFF = """<?xml version="1.0" encoding="{encoding}"?>
<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2">
  <file original="a" source-language="en" target-language="de" datatype="plaintext"><body>
    <!-- kept -->
    <trans-unit id="1">
      <source>Press <g id="1">Save</g> &amp; wait<x id="2"/>.</source>{}
    </trans-unit>
    <trans-unit id="2" translate="no"><source>Acme</source><target/></trans-unit>
    <trans-unit id="3"><source>Yes</source><target state="final">Ja</target></trans-unit>
  </body></file>
</xliff>
"""


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16"])
def test_xliff_changes_only_where_a_target_is_missing(tmp_path, encoding):
    target = '\n      <target state="needs-review-translation" state-qualifier="mt-suggestion">'
    target += 'PRESS <g id="1">SAVE</g> &amp; WAIT<x id="2"/>.</target>'
    before, after = (XLIFF.format(each, encoding=encoding).encode(encoding) for each in ("", target))
    assert translate(tmp_path / "a.xlf", before) == after


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        (
            "a.md",
            "---\ntitle: x\n---\n# Top\n\n- [ ] one\n  two\n\n```\ncode\n```\n\n    more\n\n|a|b|\n|-|-|\n|c|d|\n",
            "---\ntitle: x\n---\n# TOP\n\n- [ ] ONE TWO\n\n```\ncode\n```\n\n    more\n\n|A|B|\n|-|-|\n|C|D|\n",
        ),
        (
            "a.srt",
            "1\n00:00:01,000 --> 00:00:02,000\nwe go\nhome now\n\n2\n00:00:03,000 --> 00:00:04,000\n- yes\n- no\n",
            "1\n00:00:01,000 --> 00:00:02,000\nWE GO\nHOME NOW\n\n2\n00:00:03,000 --> 00:00:04,000\n- YES\n- NO\n",
        ),
        (
            "a.vtt",
            "WEBVTT\n\nNOTE keep\n\nintro\n00:01.000 --> 00:02.000 align:start\nhello\n",
            "WEBVTT\n\nNOTE keep\n\nintro\n00:01.000 --> 00:02.000 align:start\nHELLO\n",
        ),
    ],
    ids=lambda value: value[:5],
)
@pytest.mark.parametrize(("end", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r", "utf-16")])
def test_pages_and_subtitles_keep_their_structure(tmp_path, name, before, after, end, encoding):
    before, after = (text.replace("\n", end).encode(encoding) for text in (before, after))
    assert translate(tmp_path / name, before) == after


@pytest.fixture
def command(t5_small, tmp_path, monkeypatch):
    def run(name, content, output):
        (tmp_path / name).write_text(content)
        monkeypatch.setattr(
            sys, "argv", ["rlmt", "translate", str(t5_small), name, "-o", output, "-s", "en", "-t", "de"]
        )
        main()
        return (tmp_path / output).read_text()

    monkeypatch.chdir(tmp_path)
    return run


@needs_gettext
def test_t5_fills_a_catalogue_in_place(command):
    result = command("a.po", HEADER + MESSAGES, "a.po")
    assert msgfmt(result.encode()) == 0
    plural, kept, quoted, _ = polib.pofile(result)
    assert plural.msgstr_plural[1] == "Sie haben %d neue Nachrichten." and kept.msgstr == "Fenster zu."
    assert re.fullmatch(r"Die Datei .%s. ist leer\.\n", quoted.msgstr)


def test_t5_reads_codes_for_variables_as_words(command):
    source = '<x id="1" equiv-text="{{ user }}"/> has <ph id="2">%d</ph> new messages.'
    content = XLIFF.format("", encoding="UTF-8").replace('Press <g id="1">Save</g> &amp; wait<x id="2"/>.', source)
    expected = '><x id="1" equiv-text="{{ user }}"/> hat <ph id="2">%d</ph> neue Nachrichten.</target>'
    assert expected in command("a.xlf", content, "b.xlf")


def test_t5_translates_a_page_between_its_tags(command):
    page = (
        '<!DOCTYPE html>\n<html><style>p { color: red }</style>\n<p class="the house">{}</p><script>a("Yes")</script>'
    )
    result = command("a.html", page.replace("{}", "The house is <b>wonderful</b>."), "b.html")
    assert result == page.replace("{}", "Das Haus ist <b>wunderbar</b>.")


@pytest.mark.parametrize(
    ("name", "content", "output", "message"),
    [
        ("a.po", HEADER + '\nmsgid "Open\n', "b.po", "a.po, line 7: not valid PO"),
        ("a.po", HEADER.replace(": de", ": fr"), "b.po", "languages found: en (msgid), fr"),
        ("a.xlf", "<xliff>\n<file></xliff>", "b.xlf", "a.xlf, line 2: not valid XML"),
        ("a.docx", "PK", "b.docx", "does not translate .docx files"),
        ("a.md", "Yes", "a.md", "would be lost"),
    ],
)
def test_a_refusal_leaves_no_output(command, tmp_path, capsys, name, content, output, message):
    with pytest.raises(SystemExit) as raised:
        command(name, content, output)
    assert message in capsys.readouterr().err + str(raised.value)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, content)]
