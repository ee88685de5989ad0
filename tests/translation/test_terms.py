"""Glossaries and approved translations. The German is model-written."""

import pickle
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import deepl
import polib
import pytest

from rlmt.cli.main import main
from rlmt.common.errors import UserError
from rlmt.common.languages import language_pair
from rlmt.config.rewards import RewardSpec
from rlmt.data.glossary import read_glossary
from rlmt.preferences import Origin, PostEdit
from rlmt.preferences.records import VISITOR
from rlmt.rewards.base import TextGroup
from rlmt.rewards.build import build_reward
from rlmt.text.terms import Glossary, Term
from rlmt.translation.engine import TextTranslator
from rlmt.translation.job import Job
from rlmt.translation.memory import Memory
from rlmt.translation.retries import worth_having
from rlmt.translation.service import ServedModel
from serve.api.app import build_app
from serve.api.models import Route
from tests.commands import write_project
from tests.serve.helpers import call, running
from tests.toy import steps_logged, train

EN_DE = language_pair("en", "de")
HEADER = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\nLanguage: de\\n"\n'


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).write_text(text)
    return name


def table(name, **pairs):
    return write(name, "en\tde\n" + "".join(f"{source}\t{target}\n" for source, target in pairs.items()))


@pytest.fixture
def opened(t5_small, translator):
    def open_with(**options):
        model = ServedModel(model=str(t5_small), source="en", target="de", **options).open()
        return TextTranslator(pickle.loads(pickle.dumps(model)), translator._translator)

    return open_with


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("Two Hard Drives and a drive.", ["hard drive", "drive"]),
        ("The driver tells us of batteries.", ["battery"]),
        ("The US uses C++, not C.", ["US", "C++"]),
        ("Call `drive` with {battery}, or see https://a.org/drive.", []),
        ("A <b>hard</b> drive.", ["hard drive"]),
        ("请更换电池。", ["电池"]),
    ],
)
def test_terms_are_found_in_a_sources_prose(sentence, expected):
    glossary = Glossary((term, ["x"]) for term in ("drive", "hard drive", "battery", "US", "C++", "电池"))
    assert [term.source for term in glossary.terms(sentence)] == expected


@pytest.mark.parametrize(
    ("target", "translation", "found"),
    [
        ("Haus", "In den Häusern.", "Häusern"),
        ("virtuelle Realität", "Mit virtueller Realität.", "virtueller Realität"),
        ("Handel", "Der Welthandel.", "Welthandel"),
        ("NATO", "Das Bündnis (NATO).", "(NATO"),
        ("книга", "Нет книги.", "книги"),
        ("电池", "请更换电池。", "电池"),
        ("Anwesen", "In Anwesenheit.", None),
        ("Rad", "Gerade jetzt.", None),
        ("hohe See", "Die See ist hoch.", None),
    ],
)
def test_an_inflected_form_counts(target, translation, found):
    assert Term("x", (target,)).found_in(translation) == found


@pytest.mark.parametrize(
    ("entry", "language", "term", "status"),
    [
        ("termEntry", "langSet", "tig", '<termNote type="administrativeStatus">deprecatedTerm-admn-sts</termNote>'),
        ("conceptEntry", "langSec", "termSec", "<administrativeStatus>supersededTerm-admn-sts</administrativeStatus>"),
    ],
)
def test_tbx_gives_synonyms_and_no_deprecated_term(entry, language, term, status):
    def section(code, *terms):
        return f'<{language} xml:lang="{code}">{"".join(f"<{term}>{each}</{term}>" for each in terms)}</{language}>'

    german = section("de-DE", f"<term>Velo</term>{status}", "<term>Rad</term>", "<term>Fahrrad</term>")
    concept = section("fr", "<term>vélo</term>") + german + section("en", "<term>bike</term>", "<term>cycle</term>")
    glossary = read_glossary(write("a.tbx", f"<tbx><{entry}>{concept}</{entry}></tbx>"), EN_DE)
    assert glossary.entries == {"bike": ["Rad", "Fahrrad"], "cycle": ["Rad", "Fahrrad"]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "en\tde\nbike\tRad\n???\tWas\n", "a.tsv, line 3: a term has a letter"),
        ("a.txt", "bike\n", "a.txt, line 1: a glossary needs a de column"),
        ("a.tbx", "<tbx>\n<termEntry></tbx>", "a.tbx, line 2: not valid XML"),
    ],
)
def test_a_broken_glossary_is_refused_with_its_line(name, content, message):
    with pytest.raises(UserError, match=message):
        read_glossary(write(name, content), EN_DE)


def test_t5_builds_its_sentence_around_the_terms(opened, translator):
    sources = ["His stepson lives in Paris.", "Open the <b>folder</b> for {name}.", "It is raining."]
    plain = [each.text for each in translator.run(Job(sources))]
    steered = opened(glossary=table("a.tsv", stepson="Stiefsohn", folder="Mappe")).run(Job(sources))
    assert "Stiefsohn" not in plain[0] and "Mappe" not in plain[1]
    expected = ["Sein Stiefsohn lebt in Paris.", "Öffnen Sie die <b>Mappe</b> für {name}.", plain[2]]
    assert [(each.text, each.flags) for each in steered] == [(text, []) for text in expected]


def test_a_term_that_cannot_be_written_is_flagged(opened):
    [result] = opened(glossary=table("a.tsv", house="房子")).run(Job(["The house is wonderful."]))
    assert result.text == "Das Haus ist wunderbar." and [flag.fault for flag in result.flags] == ["missing_term"]


def test_a_term_is_not_had_at_the_price_of_a_clause():
    first = "Und es steht viel auf dem Spiel: Premierminister Meier fürchtet um seinen Sitz."
    whole, cut = (
        first.replace("Premierminister", "Ministerpräsident"),
        "Ministerpräsident Meier fürchtet um seinen Sitz.",
    )
    terms = [Term("Prime Minister", ("Ministerpräsident",))]
    assert worth_having([(cut, []), (whole, [])], terms, [first]) == [(whole, [])]


def test_the_reward_is_the_share_of_terms_and_a_users_glossary_module_is_still_theirs():
    spec = RewardSpec.model_validate(
        {"glossary": 1, "terms": table("a.tsv", bike="Rad", fee="Entgelt"), "guards": False}
    )
    group = TextGroup("The bike has a fee.", [], ["Rad mit Entgelt", "Rad mit Gebühr", "Velo"], [True] * 3)
    assert build_reward(spec, EN_DE).score([group]) == [[1, 0.5, 0]]
    write("glossary.py", "def own(sources, translations):\n    return [0.25] * len(translations)\n")
    own = RewardSpec.model_validate({"glossary:own": 1, "guards": False}).anchored(Path.cwd())
    assert build_reward(own, EN_DE).score([group]) == [[0.25] * 3]
    del sys.modules["glossary"]


def test_approved_texts_and_sentences_never_reach_the_model(opened):
    pairs = {"Yes. No.": "Jawohl, nein.", "Tom & Ann ride.": "Tom & Ann radeln."}
    translator = opened(memory=table("a.tsv", **pairs))
    whole, page = translator.run(job := Job([" Yes. No.\n", "<p>Tom &amp; Ann ride.</p>"], is_html=True))
    assert (whole.text, page.text, job.sentences) == (" Jawohl, nein.\n", "<p>Tom &amp; Ann radeln.</p>", 0)
    [mixed] = translator.run(Job(["The house is wonderful. Tom & Ann ride."]))
    assert mixed.text == "Das Haus ist wunderbar. Tom & Ann radeln."
    assert [vars(each) for each in mixed.approved] == [{"start": 24, "end": 39, "origin": "a.tsv:3"}]


def test_every_line_of_a_real_memory_comes_back_as_approved(opened, data_folder):
    stem = data_folder / "markup-en-de/help"
    sides = (stem.with_suffix(code).read_bytes().decode().removesuffix("\n").split("\n") for code in (".en", ".de"))
    approved = dict(zip(*sides, strict=True))
    results = opened(memory=str(stem)).run(job := Job(list(approved)))
    assert [each.text.strip() for each in results] == [text.strip() for text in approved.values()] and not job.sentences


def test_a_glob_is_found_again_from_a_replicas_folder(monkeypatch):
    table("a.tsv", Hello="Servus")
    sent = pickle.dumps(Memory(["*.tsv"], EN_DE))
    Path("replica").mkdir()
    monkeypatch.chdir("replica")
    assert pickle.loads(sent).find("Hello").text == "Servus"


def test_the_newest_wins():
    def unit(date, text):
        sides = (f'<tuv xml:lang="{code}"><seg>{own}</seg></tuv>' for code, own in {"en": "Go", "de": text}.items())
        return f'<tu changedate="{date}">{"".join(sides)}</tu>'

    dated = write("a.tmx", f"<tmx>{unit('20260101T000000Z', 'Neu')}{unit('20190101T000000Z', 'Alt')}</tmx>")
    plain = write("b.tsv", "en\tde\nGo\tErst\nGo\tDann\n")
    assert [Memory(specs, EN_DE).find("Go").text for specs in ([plain, dated], [dated, plain])] == ["Neu", "Dann"]


def test_a_catalogue_gets_the_translation_for_its_context(t5_small, monkeypatch):
    def catalogue(*entries):
        return HEADER + "".join(f'\nmsgctxt "{context}"\nmsgid "Open"\nmsgstr "{text}"\n' for context, text in entries)

    write("old.po", catalogue(("verb", "Aufmachen"), ("state", "Unerledigt")))
    write("new.po", catalogue(("state", ""), ("verb", ""), ("other", "")))
    words = "translate", str(t5_small), "new.po", "-o", "new.po", "--memory", "old.po", "-s", "en", "-t", "de"
    monkeypatch.setattr(sys, "argv", ["rlmt", *words])
    main()
    state, verb, other = polib.pofile("new.po")
    assert (state.msgstr, verb.msgstr, verb.tcomment) == ("Unerledigt", "Aufmachen", "rlmt: approved in old.po:4")
    assert other.msgstr not in ("Unerledigt", "Aufmachen") and Memory(["old.po"], EN_DE).find("Open") is None


def test_a_visitors_correction_counts_once_it_is_accepted(database, monkeypatch):
    suggested = PostEdit("Go", "Fahr los", "Geh", VISITOR)
    database.add_post_edits([suggested, PostEdit("Stop", "Halt an", "Stopp", Origin("person", "ana"))])
    memory = Memory([str(database.path)], EN_DE)
    assert memory.find("Go") is None and memory.find("Stop").text == "Halt an"
    monkeypatch.setattr(sys, "argv", ["rlmt", "preferences", "accept", str(database.path), suggested.id])
    main()
    assert Memory([str(database.path.parent)], EN_DE).find("Go").text == "Fahr los" and len(database.post_edits()) == 2


def test_a_run_learns_from_its_glossary_and_keeps_it_and_its_memory(toy_model):
    keys = {"glossary": table("terms.tsv", a="k"), "memory": table("approved.tsv", Hello="Servus")}
    write_project(Path.cwd(), toy_model, **keys)
    train("ppo.reward={glossary: 1, guards: false}", "ppo.steps=2", "ppo.batch_sources=12")
    assert 0 < steps_logged(Path("run/ppo"))[0]["reward"] < 1
    Path("terms.tsv").unlink(), Path("approved.tsv").unlink()
    model = ServedModel(model="run", memory=table("more.tsv", Bye="Ade")).open()
    assert [each.entries for each in model.glossaries.values()] == [{"a": ["k"]}]
    assert (model.memory.find("Hello"), model.memory.find("Bye").text) == (("Servus", "approved.tsv:2"), "Ade")
    assert ServedModel(model="run", source="de", target="en").open().memory is None
    with closing(sqlite3.connect("run/model/memory.sqlite")) as stored:
        stored.execute("PRAGMA user_version = 2")
    with pytest.raises(UserError, match="format 2"):
        ServedModel(model="run").open()


def test_clients_choose_a_glossary_and_are_told_what_was_approved(opened):
    glossaries = [table("legal.tsv", house="Gebäude"), table("other.tsv", bike="Rad")]
    translator = opened(glossary=glossaries, memory=table("approved.tsv", Hello="Servus"))

    async def translate(job):
        return translator.run(job)

    handle, text = SimpleNamespace(translate=SimpleNamespace(remote=translate)), "The house is wonderful."
    with running(build_app([Route(EN_DE, handle, False, dict.fromkeys(glossaries, 1))], None)) as url:
        client, languages = deepl.DeepLClient("unused", server_url=url), {"source_lang": "EN", "target_lang": "DE"}
        legal, other = client.list_glossaries()
        assert client.get_glossary(legal.glossary_id).name == "legal.tsv"
        texts = [client.translate_text(text, glossary=each, **languages).text for each in (legal, other, None)]
        assert texts == ["Das Gebäude ist wunderbar.", "Das Haus ist wunderbar.", "Das Gebäude ist wunderbar."]
        with pytest.raises(deepl.DeepLException, match="No such glossary"):
            client.translate_text(text, glossary="unknown", **languages)
        _, reply = call(f"{url}/translate", {"q": "Hello", "source": "en", "target": "de"})
    assert reply == {"translatedText": "Servus", "approved": [{"start": 0, "end": 5, "origin": "approved.tsv:2"}]}
