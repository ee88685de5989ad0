from typing import get_args

import pytest

from rlmt.common.languages import language_pair
from rlmt.config.rewards import Guard, RewardSpec
from rlmt.rewards.base import TextGroup
from rlmt.rewards.guards import Guards
from rlmt.text.checks import FAULTS

SOURCE = "The council voted on Tuesday to close the old bridge."
GERMAN = "Der Rat beschloss am Dienstag, die alte Brücke zu schließen."


def fault(pair, source, text, references=(), finished=True):
    guards = Guards(RewardSpec().guards, language_pair(*pair.split()))
    return guards.faults(TextGroup(source, references, [text], [finished]))[0]


@pytest.mark.parametrize(
    ("pair", "source", "text", "expected"),
    [
        ("en de", SOURCE, " ", "empty"),
        ("en de", SOURCE, "...", "empty"),
        ("en de", "!", "", "empty"),
        ("en de", SOURCE, "Der Rat hat die Brücke die Brücke die Brücke die Brücke", "looping"),
        ("en de", SOURCE, SOURCE, "copied"),
        ("en de", SOURCE, SOURCE.upper().replace("BRIDGE", "Brücke"), "copied"),
        ("en de", SOURCE, f"{SOURCE} {GERMAN}", "invented"),
        ("en de", "Thank you", "Thank you", "copied"),
        ("en de", "Council Votes To Close Old Bridge", "Council Votes To Close Old Bridge", "copied"),
        ("zh ja", "市议会决定关闭旧桥", "市议会决定关闭旧桥", "copied"),
        ("en de", SOURCE, "Совет во вторник решил закрыть старый мост.", "wrong_script"),
        ("en zh", SOURCE, GERMAN, "wrong_script"),
        ("lo zh", "ສະບາຍດີ", "ສະບາຍດີ", "wrong_script"),
        ("en lo", "Good morning, everyone.", "สวัสดีตอนเช้าทุกคน", "wrong_script"),
        ("en de", SOURCE, "Der Rat.", "wrong_size"),
        ("en de", "Good morning.", GERMAN, "invented"),
        ("en de", SOURCE, GERMAN.replace("die alte", "die 20"), "wrong_number"),
        ("en de", SOURCE, GERMAN.removesuffix(" alte Brücke zu schließen."), "cut_off"),
        ("en de", SOURCE, GERMAN, None),
        ("en zh", SOURCE, "议会周二投票关闭旧桥。", None),
        ("en ja", SOURCE, "議会は火曜日、古いブリッジの閉鎖を決めた。", None),
        ("en de", "OK", "In Ordnung", None),
        ("en zh", "Fernando Alonso won.", "Fernando Alonso 赢了。", None),
        (
            "en zh",
            "See https://example.org/a/long/path/to/the/page",
            "见 https://example.org/a/long/path/to/the/page",
            None,
        ),
        ("en-US en-GB", SOURCE, SOURCE, None),
        ("en sr-Latn", "Good morning.", "Dobro jutro.", None),
        ("en de", "", "", None),
    ],
)
def test_faults_are_named(pair, source, text, expected):
    assert fault(pair, source, text) == expected


@pytest.mark.parametrize("pair", ["en de", "en zh"])
@pytest.mark.parametrize(
    "text", ["1,024.50", "Ursula von der Leyen", "https://example.org/help", "<b>{count}</b>", "..."]
)
def test_a_number_name_or_url_may_be_copied(pair, text):
    assert fault(pair, text, text) is None


def test_a_cut_off_translation_is_unfinished():
    assert fault("en de", SOURCE, GERMAN, finished=False) == "unfinished"


def test_every_fault_that_text_shows_is_a_guard():
    assert set(get_args(Guard)) == FAULTS.keys() - {"unreadable", "missing_term"}


def test_a_guard_that_is_off_hides_no_milder_one():
    guards = Guards(["copied"], language_pair("en", "de"))
    group = TextGroup(SOURCE, [], [f"{SOURCE} {GERMAN}", GERMAN, GERMAN], [True, True, False])
    assert guards.faults(group) == ["copied", None, None]


def test_what_a_reference_does_is_no_fault():
    command = "git rebase main"
    assert fault("en zh", command, command) == "copied"
    assert fault("en zh", command, command, references=[command]) is None


@pytest.mark.parametrize("pair", ["en de", "de en", "lo zh", "th zh", "zh lo"])
def test_professional_translations_pass_and_copies_do_not(data_folder, pair):
    guards = Guards(RewardSpec().guards, language_pair(*pair.split()))
    sides = [
        (data_folder / f"flores200/devtest.{code}").read_text(encoding="utf-8").split("\n")[:-1]
        for code in pair.split()
    ]
    faults = [guards.faults(TextGroup(s, [], [t, s], [True, True])) for s, t in zip(*sides, strict=True)]
    assert sum(translation is not None for translation, _ in faults) < 0.01 * len(faults)
    assert all(copy for _, copy in faults)
