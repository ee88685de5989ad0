import pytest

from rlmt.text.spelling import LOST, Speller

LACKING = "ÄÖÀÂÇÊŒŠëïœš"


def blanked(text):
    return "".join(LOST if letter in LACKING else letter for letter in text)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("de", "Österreich exportiert Öl und Äpfel. Die ÖVP kauft einen Škoda."),
        ("de-CH", "Ärztekammerpräsidentinnen im Ölsardinengeschäft, EU-Öffnung"),
        ("fr", "Ça va. À Noël, ma sœur lit un chef-d'œuvre naïf. Œuvres : « Êtes-vous là ? »"),
        ("fr", "MISE À JOUR DU CŒUR"),
    ],
)
def test_known_words_tell_the_letter_and_its_case(language, text):
    assert Speller(language, LACKING.__contains__).restore(blanked(text)) == text


@pytest.mark.parametrize(
    ("language", "text"), [("de", "Ö Punkt Öqxzt"), ("de", "ÖlÖl"), ("fr", "trois À deux"), ("lo", "Öffnen")]
)
def test_the_mark_stays_where_no_word_tells_the_letter(language, text):
    assert Speller(language, LACKING.__contains__).restore(blanked(text)) == blanked(text)


def test_an_added_letter_is_exchanged_only_where_another_makes_a_word():
    speller = Speller("de", lambda letter: False, added="ÄÖ")
    assert speller.restore(f"Äffnen Sie die Önderungen in {LOST}gypten.") == "Öffnen Sie die Änderungen in Ägypten."
    assert speller.restore(sound := "Ä wie Ärger, Ölsardinenfabrik, Öqxzt") == sound


def test_held_out_german_gets_its_capital_umlauts_back(data_folder):
    speller, files = Speller("de", "ÄÖ".__contains__), data_folder.glob("wmt-en-de/newstest201[4-7].de")
    lines = [line for file in files for line in file.read_text().splitlines() if {"Ä", "Ö"} & set(line)]
    restored = [speller.restore(line.replace("Ä", LOST).replace("Ö", LOST)) for line in lines]
    right, marked = sum(map(str.__eq__, restored, lines)), sum(LOST in line for line in restored)
    print(f"{len(lines)} lines: {right} right, {marked} marked, {len(lines) - right - marked} wrong")
    assert right >= 0.97 * len(lines) and right + marked >= 0.995 * len(lines)
