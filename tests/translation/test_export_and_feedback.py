import json
import shlex
import sys
from pathlib import Path

import ctranslate2
import pytest
import transformers

from rlmt.cli.main import main
from rlmt.config.search import Search
from rlmt.models.card import open_model
from rlmt.preferences import PreferenceDatabase
from rlmt.translation.export import export_ctranslate2
from rlmt.translation.translator import Translator
from tests import tiny
from tests.folders import save_family
from tests.serve.helpers import make_run

SENTENCES = ["The house is wonderful.", "We bought 7 books.", "Why did nobody tell the mayor about the broken bridge?"]
PENALTY_MATTERS = "African-American men are also more at risk."


@pytest.fixture
def rlmt(monkeypatch, capsys):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["rlmt", *map(str, words)])
        main()
        return capsys.readouterr()

    return run


def assert_same_greedy_output(model, exported, sentences):
    """Calls CTranslate2 as the manual says, with nothing but the exported folder."""
    framing = json.loads((exported / "framing.json").read_text())
    tokenizer = transformers.AutoTokenizer.from_pretrained(exported / "tokenizer")
    theirs, prefix = ctranslate2.Translator(str(exported), intra_threads=1), framing["target_prefix"]
    ours = Translator(open_model(model, "en", "de"), "fp32").candidates(sentences, Search(candidates=1))
    for sentence, (candidate,) in zip(sentences, ours, strict=True):
        source = (
            framing["before"] + tokenizer.tokenize(framing["template"].replace("{text}", sentence)) + framing["after"]
        )
        options = {"max_decoding_length": 16 + len(prefix), "min_decoding_length": 0, "return_end_token": True}
        (result,) = theirs.translate_batch([source], [prefix], beam_size=1, **options)
        assert tokenizer.convert_tokens_to_ids(result.hypotheses[0][len(prefix) :]) == candidate.tokens[:16]


def test_ctranslate2_gives_the_same_greedy_output(rlmt, t5_small, tmp_path):
    rlmt("export", t5_small, tmp_path / "out", "--format", "ctranslate2", "-s", "en", "-t", "de")
    assert_same_greedy_output(t5_small, tmp_path / "out", SENTENCES)


def test_the_manuals_example_searches_as_rlmt_does(t5_small, tmp_path, monkeypatch, capsys):
    card = open_model(t5_small, "en", "de").searching(length_penalty=1.8)
    export_ctranslate2(card, tmp_path / "news-ct2")
    manual = (Path(__file__).parents[2] / "docs/translating.md").read_text().partition("## Export to CTranslate2")[2]
    example = manual.partition("```python")[2].partition("```")[0]
    monkeypatch.chdir(tmp_path)
    translator = Translator(card, "fp32")
    searches = card.search, Search(length_penalty=1), Search(candidates=1)
    tuned, *others = (translator.candidates([PENALTY_MATTERS], search)[0][0].text for search in searches)
    exec(example.replace("Thank you.", PENALTY_MATTERS), {})
    assert capsys.readouterr().out.strip() == tuned and tuned not in others


@pytest.mark.parametrize("kind", ["flan", "mt5", "marian", "nllb", "mbart25", "mbart50", "llama", "gpt2"])
def test_each_family_is_exported(rlmt, tmp_path, kind):
    folder = save_family(kind, tmp_path)
    rlmt("export", folder, tmp_path / "out", "-s", "en", "-t", "de")
    if kind not in ("llama", "gpt2"):
        assert_same_greedy_output(folder, tmp_path / "out", ["k l m", "d e f g h i j"])
    else:
        options = json.loads((tmp_path / "out/framing.json").read_text())["options"]
        assert ctranslate2.Generator(str(tmp_path / "out")).generate_batch([["k", "l"]], **options)[0].sequences


def test_a_model_that_ctranslate2_would_run_differently_is_refused(rlmt, tmp_path, capsys):
    config = tiny.save("t5", tmp_path / "model") / "config.json"
    # CTranslate2's converter does not carry this setting over.
    config.write_text(json.dumps(json.loads(config.read_text()) | {"layer_norm_epsilon": 30.0}))
    with pytest.raises(SystemExit):
        rlmt("export", tmp_path / "model", tmp_path / "out", "-s", "en", "-t", "de")
    assert "where rlmt writes" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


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
