"""Whole texts with the real t5-small."""

import re
import subprocess
import sys

import pytest
import sacrebleu
from hypothesis import given, settings
from hypothesis import strategies as st

from rlmt.common.languages import language_pair
from rlmt.config.rewards import RewardSpec
from rlmt.translation.engine import TextTranslator
from rlmt.translation.job import Job, translate_texts
from rlmt.translation.reranking import Reranker
from rlmt.translation.service import OpenedModel, ServedModel
from rlmt.translation.translator import Translator

HOUSE, HAUS = "The house is wonderful.", "Das Haus ist wunderbar."
FRAMES = ["The train left with {} people.", "We bought {} books.", "She paid {} euros.", "The city has {} schools."]


def test_a_long_document_comes_back_with_every_sentence_and_line(translator):
    gaps = [" ", " ", "\n    ", "  ", "\r\n\n\t- "]
    document = "".join(FRAMES[number % 4].format(number + 100) + gaps[number % 5] for number in range(200))
    (result,) = translator.run(Job([document]))

    def outline(text):
        return re.sub(r"[^\W\d][^\d.]*(\d+)[^\d.]*\.", r"<\1>", text)

    assert outline(result.text) == outline(document)
    assert result.text.count("Schulen") == result.text.count("Bücher") == 50


WORDS = ["Pay", "the bill", "to", "Click here", "by Friday", "and", "is ready.", "Thank you!"]
PARTS = ["{name}", "{{sum}}", "%1$s", "<g0>", "</g0>", "<b>", "</b>", "https://example.org/a?b=1 ", "🙂", "👍🏽", "½"]


@settings(derandomize=True, deadline=None, max_examples=4, database=None)
@given(st.randoms(use_true_random=True))
def test_generated_texts_keep_each_part_and_line(translator, random):
    def line():
        pieces = random.choices(WORDS, k=random.randint(0, 4)) + random.choices(PARTS, k=random.randint(0, 3))
        return random.choice(["", "  ", "\t"]) + " ".join(random.sample(pieces, len(pieces)))

    texts = ["\n".join(line() for _ in range(random.randint(1, 3))) for _ in range(8)]
    for text, result in zip(texts, translator.run(Job(texts)), strict=True):
        for source, written in zip(text.split("\n"), result.text.split("\n"), strict=True):
            assert [written.count(part.strip()) for part in PARTS] == [source.count(part) for part in PARTS]
            assert re.match(r"\s*", written)[0] == re.match(r"\s*", source)[0]


def test_a_long_job_does_not_hold_up_a_short_one_and_can_be_cancelled(translator):
    long, short = Job([" ".join(FRAMES[0].format(number) for number in range(2000))]), Job([HOUSE])
    translator.add(long)
    while long.open_sentences == 0:
        translator.step()
    translator.add(short)
    while not (finished := translator.step()):
        pass
    assert finished == [short]
    assert short.translations()[0].text == HAUS
    assert long.open_sentences > 1800
    translator.cancel(long)
    assert not translator.busy


def test_a_cancelled_job_leaves_its_batch_mate_whole(translator):
    leaving, staying = Job([FRAMES[1].format(7)]), Job([HOUSE])
    translator.add(leaving)
    translator.add(staying)
    finished = translator.step()
    translator.cancel(leaving)
    while translator.busy:
        finished += translator.step()
    assert finished == [staying]
    assert staying.translations()[0].text == HAUS


def test_minimum_bayes_risk_is_the_mean_of_sacrebleus_chrf():
    groups = [["Das Haus ist schön.", "Das Haus ist sehr schön.", "Ein Gebäude."], ["Ja.", "Ja, gern."]]
    scores = Reranker(RewardSpec(mix={"chrf": 1}), language_pair("en", "de")).scores(["a", "b"], groups)
    for group, found in zip(groups, scores, strict=True):
        expected = [sum(sacrebleu.sentence_chrf(a, [b]).score for b in group) / len(group) / 100 for a in group]
        assert found == pytest.approx(expected)


def test_a_reward_reorders_the_beams(t5_small, tmp_path):
    (tmp_path / "length.py").write_text(
        "def longest(sources, translations):\n    return list(map(len, translations))\n"
    )
    model = ServedModel(model=str(t5_small), source="en", target="de", rerank=f"{tmp_path}/length.py:longest")
    (result,) = TextTranslator(model.open()).run(Job([HOUSE], alternatives=7))
    lengths = [len(text) for text in (result.text, *result.alternatives)]
    assert HAUS in result.alternatives
    assert lengths == sorted(lengths, reverse=True)


def rlmt(*words, stdin=b""):
    return subprocess.run([sys.executable, "-m", "rlmt", *map(str, words)], input=stdin, capture_output=True)


def test_the_command_writes_one_line_for_each_line(t5_small):
    text = f"\ufeff{HOUSE}\r\n\n  {HOUSE} {HOUSE}\u2028{HOUSE}\n你好\n<b\n>\n```\n{HOUSE}\n```"
    result = rlmt("translate", t5_small, "-s", "en", "-t", "de", "--beam", 1, stdin=text.encode())
    assert result.stdout.decode().split("\n")[:4] == text.replace(HOUSE, HAUS).split("\n")[:4]
    assert result.stdout.count(b"\n") == 8
    assert result.stdout.decode().endswith(f"```\n{HOUSE}\n```")
    assert b"line 4, column 1: unreadable: the model cannot read" in result.stderr


@pytest.mark.parametrize(
    ("words", "stdin", "message"),
    [
        (["missing.txt"], b"", "cannot read missing.txt"),
        ([], "Yes\nCafé\n".encode("latin-1"), "standard input, line 2: not UTF-8"),
        ([], "Yes".encode("utf-16-le"), "line 1: not UTF-8"),
        (["--beam", 0], b"", "--beam: "),
        (["--rerank", "chfr"], b"", "did you mean 'chrf'"),
        (["--rerank", "reward_model"], b"", "needs a trained model"),
    ],
)
def test_mistakes_get_one_line(t5_small, words, stdin, message):
    result = rlmt("translate", t5_small, *words, "-s", "en", "-t", "de", stdin=stdin)
    assert (result.returncode, result.stdout, result.stderr.count(b"\n")) == (2, b"", 1)
    assert message in result.stderr.decode()


def test_evaluation_gives_what_the_command_gives_also_after_a_retry(codec):
    too_long = " and ".join(frame.format(7).rstrip(".") for frame in FRAMES)
    texts = [f"{HOUSE} Thank you.", "", "Pay <b>{sum}</b> to %s 🙂", too_long, "你好"]
    model = Translator(codec.card.searching(candidates=2, max_length_ratio=0.1))
    translations = TextTranslator(OpenedModel(model.card), model).run(Job(texts))
    assert translations[3].flags[0].fault == "unfinished"
    assert translate_texts(texts, codec, model.card.search, model.candidates) == [each.text for each in translations]


@pytest.mark.parametrize("redirections", ["text >> text", "< text >> text", "link >> text"])
def test_the_command_refuses_to_append_to_its_own_input(t5_small, tmp_path, redirections):
    (tmp_path / "text").write_text(f"{HOUSE}\n")
    (tmp_path / "link").symlink_to("text")
    command = f"exec {sys.executable} -m rlmt translate {t5_small} -s en -t de {redirections}"
    result = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True, timeout=30)
    assert (result.returncode, (tmp_path / "text").read_text()) == (2, f"{HOUSE}\n")
    assert "is also the output" in result.stderr
