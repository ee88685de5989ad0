"""Files as translation tools and spreadsheets save them, and folders of them. The German is model-written."""

import shutil
import subprocess

import pytest

DOOR, WINDOW = ("Open the door.", "Öffne die Tür."), ("Close the window.", "Schließ das Fenster.")
needs_gettext = pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext")


def xliff(*units, header=""):
    return (
        '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2" xmlns:mq="MQXliff" '
        f'xmlns:m="http://www.memsource.com/mxlf/2.0"><file source-language="en" target-language="de">{header}<body>'
        + "".join(f"<trans-unit {state}><source>{s}</source><target>{t}</target></trans-unit>" for state, s, t in units)
        + "</body></file></xliff>"
    )


def catalogue(language, *pairs, more=""):
    header = f'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\nLanguage: {language}\\n"\n'
    return header + "".join(f'\nmsgid "{source}"\nmsgstr "{target}"\n' for source, target in pairs) + more


@pytest.mark.parametrize(
    ("confirmed", "draft"),
    [
        *(
            ('mq:status="Proofread"', f'mq:status="{each}"')
            for each in ("PreTranslated", "PartiallyEdited", "Rejected")
        ),
        ('m:confirmed="2"', 'm:confirmed="0"'),
    ],
)
def test_unconfirmed_segments_are_skipped(folder, confirmed, draft):
    assert folder.pairs("a.xlf", xliff((confirmed, *DOOR), (draft, *WINDOW))) == [DOOR]
    assert folder.corpus("a.xlf").reading.skips() == ["1 fuzzy or draft (first at line 1)"]


def test_tags_leave_their_words_and_variables_stay(folder):
    header = '<header><tag-defs><tag id="7"><ph>&lt;br/&gt;</ph></tag></tag-defs></header>'
    units = [
        ('m:confirmed="1"', "Tap {i&gt;Next&lt;i}.", "Tippe auf {i&gt;Weiter&lt;i}."),
        ("", 'Menu<x id="7"/>Soup', 'Karte<x id="7"/>Suppe'),
        ("", '<x equiv-text="{{ who }}"/> has <ph>%d</ph>.', '<x equiv-text="{{ who }}"/> hat <ph>%d</ph>.'),
    ]
    assert folder.pairs("a.xlf", xliff(*units, header=header)) == [
        ("Tap Next.", "Tippe auf Weiter."),
        ("Menu Soup", "Karte Suppe"),
        ("{{ who }} has %d.", "{{ who }} hat %d."),
    ]


def test_a_sentence_that_only_the_target_has_is_kept(folder):
    first, second = (f'<mrk mtype="seg" mid="{n}">%s</mrk>' for n in (1, 2))
    text = xliff(("", "Stop and wait.", f"{first % 'Halt.'} {second % 'Warte.'}"))
    text = text.replace("<target>", f"<seg-source>{first % 'Stop and wait.'}</seg-source><target>")
    assert folder.pairs("a.xlf", text) == [("Stop and wait.", "Halt. Warte.")]


def test_weblates_fuzzy_rows_are_skipped(folder):
    assert folder.pairs("a.csv", "source,target,fuzzy\n{},{},False\n{},{},True\n".format(*DOOR, *WINDOW)) == [DOOR]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("copies", [1, 9000])
def test_a_table_reads_alike_in_each_unambiguous_form(folder, encoding, end, copies):
    text = "".join("\t".join(row) + end for row in [("en", "de"), *[DOOR, WINDOW] * copies])
    assert folder.pairs("a.txt", text.encode(encoding)) == [DOOR, WINDOW] * copies


@needs_gettext
def test_a_catalogue_reads_as_what_msgfmt_compiles_from_it(folder):
    more = '\nmsgid "One cat"\nmsgid_plural\n"%d cats"\nmsgstr[0]\n"Eine Katze"\nmsgstr[1] "%d Katzen"\n'
    more += '\nmsgctxt "alarm"\nmsgid "Ring\\a twice"\nmsgstr "Zweimal\\a l\\303\\244uten"\n'
    source = folder.write("a.po", catalogue("de", DOOR, more=more))
    subprocess.run(["msgfmt", source, "-o", folder.path / "a.mo"], check=True)
    expected = {DOOR, ("One cat", "Eine Katze"), ("%d cats", "%d Katzen"), ("Ring\a twice", "Zweimal\a läuten")}
    assert set(folder.pairs("a.po")) == set(folder.pairs("a.mo")) == expected
    assert "not a valid MO file" in folder.refusal("b.mo", (folder.path / "a.mo").read_bytes()[:40])


@needs_gettext
def test_a_folder_gives_each_pair_of_its_languages_once(folder):
    for name in ("locale/de", "locale/fr", "locale/.backup"):
        (folder.path / name).mkdir(parents=True)
    subprocess.run(
        ["msgfmt", folder.write("locale/de/a.po", catalogue("de", DOOR)), "-o", folder.path / "locale/de/a.mo"]
    )
    folder.write("locale/de/b.xlf", xliff(("", *WINDOW)))
    folder.write("locale/fr/a.po", catalogue("fr", ("Yes", "Oui")))
    folder.write("locale/fr/b.po", catalogue("", ("No", "Non")))
    folder.write("locale/.backup/a.po", catalogue("de", ("Old", "Alt")))
    folder.write("locale/package.json", "{}")
    assert folder.pairs("locale") == folder.pairs("locale/de/*") == [DOOR, WINDOW]
    assert folder.pairs("locale/**/*.po") == [DOOR]
    [skip] = folder.corpus("locale").reading.skips()
    assert skip.startswith("2 catalogues") and skip.endswith("locale/fr/a.po)")
    folder.write("locale/de/c.po", 'msgid "broken')
    assert "c.po, line 1: not valid PO" in folder.refusal("locale")
