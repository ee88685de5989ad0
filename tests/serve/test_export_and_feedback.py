import shlex
import sys

import ctranslate2
import pytest
import transformers

from rlmt.cli.main import main
from rlmt.config.search import Search
from rlmt.data.preferences import PreferenceDatabase
from rlmt.models.card import open_model
from rlmt.translator import Translator
from tests import tiny
from tests.serve.helpers import make_run

SENTENCES = ["The house is wonderful.", "We bought 7 books.", "Why did nobody tell the mayor about the broken bridge?"]


@pytest.fixture
def rlmt(monkeypatch, capsys):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["rlmt", *map(str, words)])
        main()
        return capsys.readouterr()

    return run


@pytest.mark.parametrize("kind", ["t5-small", "flan", "mt5"])
def test_ctranslate2_gives_the_same_greedy_output(rlmt, t5_small, tmp_path, kind):
    model = t5_small
    if kind != "t5-small":
        tiny.build(kind, vocabulary=32128).save_pretrained(model := tmp_path / kind)
        transformers.AutoTokenizer.from_pretrained(t5_small).save_pretrained(model)
    rlmt("export", model, tmp_path / "out", "--format", "ctranslate2", "-s", "en", "-t", "de")

    card = open_model(model, "en", "de")
    ours = Translator(card, "fp32").candidates(SENTENCES, Search(candidates=1))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out/tokenizer")
    theirs = ctranslate2.Translator(str(tmp_path / "out"), intra_threads=1)
    for sentence, (candidate,) in zip(SENTENCES, ours, strict=True):
        source = tokenizer.convert_ids_to_tokens(tokenizer.encode(card.prompt.format(text=sentence)))
        options = {"max_decoding_length": 20, "min_decoding_length": 0, "return_end_token": True}
        (result,) = theirs.translate_batch([source], beam_size=1, **options)
        assert tokenizer.convert_tokens_to_ids(result.hypotheses[0]) == candidate.tokens[:20]


def test_export_writes_over_nothing(rlmt, t5_small, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(SystemExit):
        rlmt("export", t5_small, tmp_path, "-s", "en", "-t", "de")
    assert "already exists" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_post_edits_are_stored_once_with_what_they_correct(rlmt, t5_small, tmp_path):
    run = make_run(tmp_path / "run", t5_small)
    (edits := tmp_path / "edits.tsv").write_text(f"{SENTENCES[0]}\tDas Heim ist toll.\nThank you.\tVielen Dank.\n")
    first = rlmt("feedback", run, edits)
    assert first.out == "1 corrections, 1 unchanged, 0 already stored\n"
    assert f"model={run}" in shlex.split(first.err)
    assert rlmt("feedback", run, edits).out == "0 corrections, 0 unchanged, 2 already stored\n"
    (ranking,) = PreferenceDatabase(run).training_rankings()
    assert list(ranking.pairs()) == [("Das Heim ist toll.", "Das Haus ist wunderbar.")]
    assert (ranking.origin.kind, ranking.origin.name) == ("person", "edits.tsv")


def test_feedback_needs_a_run(rlmt, t5_small, capsys):
    with pytest.raises(SystemExit):
        rlmt("feedback", t5_small, "edits.tsv")
    assert "not the output folder" in capsys.readouterr().err
