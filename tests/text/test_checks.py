"""The sample sentences are model-written. The damaged ones are mostly what t5-small made of them."""

import time
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlmt.common.languages import language_pair
from rlmt.text.checks import FAULTS, Checks, Fault
from rlmt.text.sentences import halves, sentence_spans

LEASE = "The tenant shall return all keys, repair any damage, and pay the charges for water and heating."
MIETE = "Der Mieter gibt alle Schlüssel zurück, behebt jeden Schaden und zahlt die Kosten für Wasser und Heizung."


def faults(pair, source, translation, **more):
    return Checks(language_pair(*pair.split())).faults(source, translation, **more)


def test_every_kind_has_a_message():
    assert tuple(FAULTS) == get_args(Fault)


@pytest.mark.parametrize(
    ("pair", "source", "translation", "expected"),
    [
        ("en de", LEASE, MIETE.removesuffix(" Heizung."), "cut_off"),
        ("en de", LEASE, MIETE[:80], "cut_off"),
        ("en de", f"<b>{LEASE}</b>", f"<b>{MIETE[:80]}</b>", "cut_off"),
        (
            "en de",
            f"{LEASE} {LEASE.upper()} Please sign here.",
            f"{MIETE} {MIETE[::-1]} Bitte unterschreiben",
            "cut_off",
        ),
        ("en fr", "He said that it was late.", "Il a déclaré hier soir qu'", "cut_off"),
        ("en zh", "He came, and then he left.", "他来了，然后，", "cut_off"),
        ("en de", LEASE, "Der Mieter gibt alle Schlüssel an uns zurück.", "omission"),
        ("en zh", LEASE, "租户应归还所有的钥匙和门卡。", "omission"),
        ("en th", LEASE, "ผู้เช่าต้องคืนกุญแจทั้งหมดให้เจ้าของบ้าน", "omission"),
        ("en lo", LEASE, "ຜູ້ເຊົ່າຕ້ອງສົ່ງຄືນກະແຈທັງໝົດໃຫ້ເຈົ້າຂອງ", "omission"),
        ("en de", "we got home late.", "Sehr gutes Frühstücksbuffet, sehr freundliches Personal.", "invented"),
        ("en fr", "The hotel was dirty.", "L'hôtel est situé à proximité de la gare et de l'aéroport.", "invented"),
        ("en de", "The breakfast was awful.", "Das Frühstück war gut und das Frühstück war schön.", "invented"),
        ("en fr", "The location was bad.", "The staff were very friendly and helpful.", "copied"),
        ("en de", "DO NOT DRINK THE WATER", "DO NOT DRINK THE WATER", "copied"),
        ("en de", LEASE, MIETE[:68] + "pay the charges for water and heating.", "copied"),
        ("en de", "Open the door.", "ffnen Sie die Tür.", "lost_letters"),
        ("en de", "Save the changes", "Die nderungen speichern", "lost_letters"),
        ("en de", "We export apples.", "Wir exportieren pfel.", "lost_letters"),
        ("en de", "He lives in Austria.", "Er lebt in sterreich.", "lost_letters"),
        ("en fr", "At the time, we won.", "l'époque, nous avons gagné.", "lost_letters"),
        ("en pl", "The boat is here.", "Ta ⁇ ódź jest tutaj.", "lost_letters"),
        ("en zh", "Thank you.", "谢\ufffd你。", "lost_letters"),
        ("en de", "Hello {name}", "Hallo {Name}", "placeholder"),
        ("en de", "Hello {name}", "Hallo {name} {name}", "placeholder"),
        ("en de", "Hello there", "Hallo} da", "placeholder"),
        ("en de", "%s has %d files", "%d Dateien hat %s", "placeholder"),
        ("en de", "Delete <b>all</b> files", "Alle Dateien löschen", "placeholder"),
        ("en de", "Delete <b>all</b> files", "Alle <b>-</b>-Dateien löschen", "placeholder"),
        ("en de", "Delete <b>all</b> files", "</b>Alle<b> Dateien löschen", "placeholder"),
        ("en de", "<b>Delete <i>all</i> files</b>", "<b>Lösche <i>alle</b> Dateien</i>", "placeholder"),
        ("en de", "See https://example.org/help", "Siehe https://example.org/Hilfe", "placeholder"),
        ("en de", "Delete <b>all</b> files", "<b></b>", "empty"),
    ],
)
def test_damage_is_named(pair, source, translation, expected):
    assert faults(pair, source, translation) == [expected]


@pytest.mark.parametrize(
    ("pair", "source", "translation"),
    [
        ("en de", LEASE, MIETE),
        ("en de", "Council closes old bridge.", "Stadtrat schließt alte Brücke"),
        ("en de", 'He said: "Go."', "Er sagte: „Geh!“"),
        ("en th", "Thank you very much.", "ขอบคุณมากครับ"),
        ("en de", "The iPhone is new.", "iPhone ist neu."),
        ("en de", "Run ffmpeg now.", "Starte jetzt ffmpeg."),
        ("en de", "dashboard designer", "Dashboard-Designer"),
        (
            "en de",
            'We sang "it never rains in here" all night.',
            'Die ganze Nacht sangen wir "it never rains in here".',
        ),
        ("da nb", "Det er en god dag for os alle sammen her i byen.", "Det er en god dag for oss alle her i byen."),
        ("en de", "%1$s has %2$d files", "%2$d Dateien hat %1$s"),
        ("en de", "<b>Delete</b> <i>all</i> files<a></a>", "<i>Alle</i> Dateien <b>löschen</b><a></a>"),
        ("en de", 'A <img alt="red house"> here', 'Ein <img alt="rotes Haus"> hier'),
        ("en de", "Salt &amp; pepper", "Salz und Pfeffer"),
        ("en qaa", "The 3 doors are open.", "Tri pordoj estas apertaj."),
    ],
)
def test_a_sound_translation_has_no_fault(pair, source, translation):
    assert faults(pair, source, translation) == []


@pytest.mark.parametrize(
    ("pair", "source", "right", "wrong"),
    [
        ("en de", "12, 4098 and 33", "12, 4098 und 33", "12, 498 und 33"),
        ("en de", "in 1931", "im Jahr 1931", "in jenem Jahr"),
        ("en de", "many guests", "viele Gäste", "250 Gäste"),
        ("en de", "1,500.75 kg", "1.500,75 kg", "1,5 kg"),
        ("en fr", "1,250,000 cars", "1\u202f250\u202f000 voitures", "125 000 voitures"),
        ("en de", "up 3.5%", "plus 3,5 %", "plus 35 %"),
        ("en de", "$0.075", "0,075 US-Dollar", "0,075"),
        ("en fr", "£39", "39 livres", "39 €"),
        ("en de", "40 dollars", "40 $", "40 Euro"),
        ("en de", "one hundred and forty-seven", "hundertsiebenundvierzig", "hundertundsechzig"),
        ("en fr", "97 days", "quatre-vingt-dix-sept jours", "quatre-vingt-sept jours"),
        ("en fr", "three cats.", "trois chats.", "quatre chats."),
        ("en de", "the two cats", "beide Katzen", "die 3 Katzen"),
        ("en es", "215 days", "doscientos quince días", "doscientos días"),
        ("en de", "2.4 billion", "2,4 Mrd.", "2,4 Billionen"),
        ("en de", "€5m", "5 Millionen Euro", "5 Euro"),
        ("en zh", "5 to 6 million", "500万至600万", "5万至6万"),
        ("en zh", "$1.2 billion", "12亿美元", "1.2亿美元"),
        ("zh en", "三月有35万人", "350,000 in March", "35,000 in March"),
        ("en zh", "March 15, 1970", "1970年3月15日", "1970年3月16日"),
        ("en zh", "the 1970s", "20世纪70年代", "20世纪80年代"),
        ("en th", "in 2011", "ปี ๒๕๕๔", "ปี ๒๕๖๔"),
        ("en lo", "25 people", "ຊາວຫ້າຄົນ", "໒໖ ຄົນ"),
        ("en de", "at 7:45 pm", "um 19.45 Uhr", "um 17.45 Uhr"),
        ("en fr", "at 7:45 p.m.", "à 19 h 45", "à 19 h 15"),
        ("en de", "at 12 am", "um Mitternacht", "um 12 Uhr"),
        ("en de", "at 8 pm", "um acht Uhr abends", "um 18 Uhr"),
        ("en fr", "the 20th century", "le XXe siècle", "le XIXe siècle"),
        ("en de", "12 cars on the B33", "12 Autos auf der B 33", "12 Autos auf der B 38"),
        ("en de", "a $2 charge", "2 Dollar Gebühr", "3 Dollar Gebühr"),
        ("en de", "10 miles", "16 Kilometer", "16 Meilen"),
        ("en de", "version 1.2.10", "Version 1.2.10", "Version 1.2.1"),
    ],
)
def test_numbers_are_compared_by_value(pair, source, right, wrong):
    assert "wrong_number" not in faults(pair, source, right)
    assert "wrong_number" in faults(pair, source, wrong)


def test_faults_come_worst_first_and_those_of_a_reference_are_none():
    source, translation = "Open all 25 <b>doors</b>.", "ffne alle 52 Türen."
    assert faults("en de", source, translation) == ["wrong_number", "lost_letters", "placeholder"]
    assert faults("en de", source, translation, references=["Öffne die Türen."]) == ["lost_letters"]
    assert faults("en de", LEASE, MIETE[:80], finished=False) == ["unfinished"]


@pytest.mark.parametrize(
    ("corpus", "target"),
    [("wmt-en-de/newstest2014", "de"), *(("flores200/devtest", code) for code in ("de", "zh", "th", "lo"))],
)
def test_under_one_human_translation_in_a_hundred_is_flagged(data_folder, corpus, target):
    sides = [(data_folder / f"{corpus}.{code}").read_text("utf-8").split("\n")[:-1] for code in ("en", target)]
    found = list(map(Checks(language_pair("en", target)).faults, *sides))
    assert sum(map(bool, found)) < 0.01 * len(found)


PIECES = [*"0159.,:' -$<>{}万٣²İ\u200b", "000", " pm", " million", "hundred", "zwei", "<b>", "</b>", "%s"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.lists(st.sampled_from(PIECES)).map("".join), min_size=2, max_size=2), st.sampled_from(["de", "zh"]))
def test_any_text_can_be_checked_and_keeps_its_own_numbers_and_markup(texts, language):
    faults(f"en {language}", *texts)
    assert not {"wrong_number", "placeholder", "empty"} & {*faults(f"{language} {language}", texts[0], texts[0])}


@pytest.mark.parametrize(
    "piece", ["{n} ", "1,", "hundred ", "ffx{n}a ", "<a>", "{{a{n}}} ", "(", "| ", "<a>A</a>\n", "```\n", "said no. 5 "]
)
def test_time_grows_in_proportion_to_length(piece):
    checks = Checks(language_pair("en", "de"))

    def seconds(count):
        text, start = "".join(piece.format(n=n * 7919) for n in range(count)), time.process_time()
        checks.faults(f"A {text}", f"B {text}")
        list(sentence_spans(text, "en", bool, unwrap=True))
        halves(text, "en")
        return time.process_time() - start

    assert seconds(4000) < 32 * max(seconds(500), 0.005)
