"""TMX, XLIFF and PO."""

import gzip

import pytest


def tmx(*units, prolog=""):
    body = "".join(
        "<tu>" + "".join(f'<tuv xml:lang="{tag}"><seg>{text}</seg></tuv>' for tag, text in unit.items()) + "</tu>\n"
        for unit in units
    )
    return f'{prolog}<tmx version="1.4"><header srclang="en"/><body>\n{body}</body></tmx>'


def xliff(body):
    return (
        '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2" xmlns:sdl="urn:sdl">'
        f'<file source-language="en-US" target-language="de-DE"><body>{body}</body></file></xliff>'
    )


def unit(source, target, state="", attributes=""):
    return f"<trans-unit {attributes}><source>{source}</source><target {state}>{target}</target></trans-unit>"


def po(body, language="de", charset="UTF-8", more=""):
    header = f'"Language: {language}\\n"\n"Content-Type: text/plain; charset={charset}\\n"\n{more}'
    return f'msgid ""\nmsgstr ""\n{header}\n{body}'


@pytest.mark.parametrize(
    ("segment", "text"),
    [
        ('A <bpt i="1">&lt;b></bpt>bold<ept i="1">&lt;/b></ept>, <hi>high <hi>up</hi></hi> end', "A bold, high up end"),
        ("un<ut>{\\i </ut>done <ph>&lt;img/></ph> now", "undone now"),
        ("Stop.<ph>&lt;br/></ph>Go.<ph>\\n</ph>Wait.", "Stop. Go. Wait."),
        ("See<ph>{\\footnote <sub>the note</sub>}</ph>here", "See the note here"),
        ("a<!-- remark -->b<?mark?>c <![CDATA[<&>]]>", "abc <&>"),
        ("\n   wrapped\n   by  an editor\n", "wrapped by  an editor"),
    ],
)
def test_inline_text_is_kept_and_codes_are_not(folder, segment, text):
    assert folder.pairs("c.tmx", tmx({"en": segment, "de": "x"})) == [(text, "x")]


def test_tmx_languages(folder):
    memory = tmx(
        {"DE-de": "Farbe", "fr": "couleur", "EN-us": "color", "en-GB": "colour"},
        {"en": "only", "zh-TW": "只有"},
        {"en": "January", "de-DE": "Januar", "de-AT": "Jänner"},
    )
    assert folder.pairs("c.tmx", memory) == [("color", "Farbe"), ("January", "Januar", "Jänner")]
    assert folder.pairs("c.tmx", source="de-AT", target="en") == [("Jänner", "January")]
    assert folder.pairs("c.tmx", source="en-US", target="en-GB") == [("color", "colour")]
    assert "fr, zh-TW" in folder.refusal("c.tmx", target="zh-CN")


@pytest.mark.parametrize("encoding", ["UTF-16", "UTF-8", "windows-1252", "GB18030"])
def test_xml_is_read_in_the_encoding_that_it_declares(folder, encoding):
    memory = tmx({"en": "Door", "de": "Tür"}, prolog=f'<?xml version="1.0" encoding="{encoding}"?>\r\n')
    assert folder.pairs("c.tmx.gz", gzip.compress(memory.encode(encoding))) == [("Door", "Tür")]


def test_broken_xml_names_the_line_and_is_not_half_read(folder):
    memory = tmx({"en": "a", "de": "b"}, {"en": "Door", "de": "Tür"})
    message = folder.refusal("c.tmx", memory.encode("cp1252"))
    assert "line 3" in message
    assert "as UTF-8" in message
    assert "line 3: not valid XML" in folder.refusal("c.tmx", memory.replace("Door", "A & B"))
    assert "not valid XML" in folder.refusal("c.tmx", memory.removesuffix("</body></tmx>"))


@pytest.mark.parametrize(
    "doctype",
    [
        '<!DOCTYPE tmx [<!ENTITY word SYSTEM "{text}">]>',
        '<!DOCTYPE tmx SYSTEM "{dtd}">',
        '<!DOCTYPE tmx [<!ENTITY % more SYSTEM "{dtd}"> %more;]>',
    ],
)
def test_outside_entities_are_never_loaded(folder, doctype):
    files = {"text": folder.write("word.txt", "PRIVATE"), "dtd": folder.write("word.dtd", '<!ENTITY word "PRIVATE">')}
    message = folder.refusal("c.tmx", tmx({"en": "a &word;", "de": "b"}, prolog=doctype.format(**files)))
    assert "outside entities are never loaded" in message
    assert "PRIVATE" not in message


def test_a_documents_own_entities_are_text(folder):
    memory = tmx({"en": "a &brand;", "de": "b"}, prolog='<!DOCTYPE tmx [<!ENTITY brand "Acme">]>')
    assert folder.pairs("c.tmx", memory) == [("a Acme", "b")]


def test_xliff_12_takes_only_finished_translations(folder):
    content = xliff(
        unit('<g id="1">Save</g><x id="2" ctype="lb"/>now', '<mrk mtype="x-sdl-deleted">Alt</mrk>Jetzt speichern')
        + unit("approved", "freigegeben", 'state="needs-review-translation"', 'approved="yes"')
        + unit("copied", "copied", 'state="new"')
        + unit("review", "prüfen", 'state="needs-review-translation"')
        + unit("match", "Treffer", 'state-qualifier="fuzzy-match"')
        + f'<group translate="no">{unit("Acme", "Acme")}</group>'
        + "<trans-unit><source>open</source><alt-trans><target>offen</target></alt-trans></trans-unit>"
    )
    assert folder.pairs("c.xlf", content) == [("Save now", "Jetzt speichern"), ("approved", "freigegeben")]
    assert folder.pairs("c.xlf", source="de", target="en")[1] == ("freigegeben", "approved")
    counts = {reason: count for reason, (count, _) in folder.corpus("c.xlf").reading.skipped.items()}
    assert counts == {"fuzzy or draft": 3, "marked as not to translate": 1, "untranslated": 1}
    assert "languages found: de-DE, en-US" in folder.refusal("c.xlf", target="fr")


def test_xliff_12_sentences_are_matched_by_id(folder):
    def marks(*sentences):
        return " ".join(f'<mrk mtype="seg" mid="{key}">{text}</mrk>' for key, text in sentences)

    content = xliff(
        f"<trans-unit><source>A. B. C.</source><seg-source>{marks((1, 'A.'), (2, 'B.'), (3, 'C.'))}</seg-source>"
        f"<target>{marks((2, 'Y.'), (1, 'X.'), (3, 'Z.'))}</target>"
        '<sdl:seg-defs><sdl:seg id="1" conf="Translated"/><sdl:seg id="3" conf="Draft"/></sdl:seg-defs></trans-unit>'
    )
    assert folder.pairs("c.sdlxliff", content) == [("A.", "X."), ("B.", "Y.")]


def test_xliff_2(folder):
    content = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en" trgLang="de"><file>
      <unit><originalData><data id="d">&lt;b></data></originalData>
        <segment><source><pc dataRefStart="d">Bold</pc><cp hex="7"/>!</source><target>Fett<ph/>!</target></segment>
        <ignorable><source>-</source><target>-</target></ignorable>
        <segment state="initial"><source>Draft</source><target>Entwurf</target></segment>
      </unit>
      <unit xml:space="preserve"><segment><source>a\nb</source><target>c\nd</target></segment></unit>
    </file></xliff>"""
    assert folder.pairs("c.xliff", content) == [("Bold\a!", "Fett!"), ("a\nb", "c\nd")]


CATALOGUE = r"""#a comment without a space
msgctxt "menu"
msgid ""
"Say \"hi\"\n"
"twice"
msgstr "Grüße \\ zweimal"

#,fuzzy,c-format
#| msgid "Older"
msgid "Guess"
msgstr "Vermutung"

msgid "Open"
msgstr ""

#, fuzzy
#~ msgid "Old"
#~ msgstr "Alt"

msgid "%d file"
msgid_plural "%d files"
msgstr[0] "%d Datei"
msgstr[1] "%d Dateien"
# a last comment
"""


@pytest.mark.parametrize("charset", ["UTF-8", "ISO-8859-1"])
def test_po_skips_fuzzy_obsolete_and_untranslated(folder, charset):
    content = po(CATALOGUE, "de_DE", charset).replace("\n", "\r\n").encode(charset)
    expected = [('Say "hi"\ntwice', "Grüße \\ zweimal"), ("%d file", "%d Datei"), ("%d files", "%d Dateien")]
    assert folder.pairs("c.po", content) == expected
    assert folder.pairs("c.po", source="de", target="en") == [pair[::-1] for pair in expected]
    counts = {reason: count for reason, (count, _) in folder.corpus("c.po").reading.skipped.items()}
    assert counts == {"obsolete": 1, "fuzzy": 1, "untranslated": 1}


def test_po_plurals_follow_the_catalogues_rule(folder):
    rule = '"Plural-Forms: nplurals=4; plural=n==0 ? 0 : n==1 ? 1 : n==2 ? 2 : 3;\\n"\n'
    forms = "".join(f'msgstr[{index}] "{form}"\n' for index, form in enumerate(["zero", "one", "two", "few"]))
    content = po(f'msgid "file"\nmsgid_plural "files"\n{forms}', "ar", more=rule)
    assert folder.pairs("c.po", content, target="ar") == [("file", "one"), ("files", "few")]


def test_po_refusals(folder):
    assert "languages found: en (msgid), fr (msgstr)" in folder.refusal("c.po", po(CATALOGUE, "fr"))
    assert "line 7: not valid PO" in folder.refusal("c.po", po('msgid "a"\nmsgstr "cut of'))
    assert "line 7: not valid PO" in folder.refusal("c.po", po('msgid "a"\nmsgid "b"\n'))
    assert "line 11: not UTF-8" in folder.refusal("c.po", po(CATALOGUE).encode("cp1252"))
    assert "line 4: unknown charset" in folder.refusal("c.po", po(CATALOGUE, charset="klingon"))
    assert "is saved as UTF-8" in folder.refusal("c.po", "\ufeff" + po(CATALOGUE, charset="ISO-8859-1"))


# Counted with XPath and `msgfmt --statistics`. A plural message gives two pairs.
REAL_FILES = {
    "po-all-cases.po": ("fr", 6, "%d fichiers"),
    "po-cp1251-ru.po": ("ru", 11, "Позволяет вводить различные контент-зависимые ссылки."),
    "po-django-comments-de.po": ("de", 67, "Inhalt"),
    "tmx14-utf16-doctype-rtf-tags.tmx": ("fr", 7, "Le gros chat noir dors."),
    "tmx14-utf16-inline-tags.tmx": ("fr", 7, "Image:"),
    "tmx14-utf8-paragraphs.tmx": ("de", 7, "Zur Fortsetzung des Verfahrens 'Wiederholen' drücken."),
    "tmx14-utf8bom-multilingual.tmx": ("fr", 1, "Texte du segment."),
    "xliff12-en-es.xlf": ("es", 90, "Acerca de..."),
    "xliff12-trados-en-de.xlf": ("de", 1, "Erste Schritte"),
    "xliff12-xtm-en-pl.xlf": ("pl", 3, "Locked segment"),
    "xliff20-everything-core.xlf": ("fr", 2, "Contenu du segment."),
    "xliff20-reordered-codes.xlf": ("fr", 2, "text"),
}


@pytest.mark.parametrize("name", REAL_FILES)
def test_files_from_real_tools(folder, data_folder, name):
    target, count, one_reference = REAL_FILES[name]
    corpus = folder.corpus(data_folder / "formats" / name, target=target)
    assert len(corpus) == count
    assert [one_reference] in corpus.references
