"""Characters that a tokenizer lacks: added before training, never trained on as <unk>, and spelled out if written."""

import shutil
from pathlib import Path

import ctranslate2
import numpy as np
import pytest
import torch
import transformers

from rlmt.config.search import Search
from rlmt.data.corpus import Corpus
from rlmt.models.card import open_model
from rlmt.models.codec import Codec
from rlmt.models.vocabulary import extend_model, missing_characters
from rlmt.preferences.rankings import ScoredTexts
from rlmt.training.candidates import Ranked
from rlmt.translation.export import export_ctranslate2
from rlmt.translation.translator import Translator
from tests.commands import write_project
from tests.folders import plain_model, save_family
from tests.toy import Quiet, run_stage, script_dev_scores, steps_logged, toy_pairs, toy_stage, train

# Capitals inside and at the start of a word, and a script with combining marks and with letters that NFKC divides.
NEW_TEXT = "Ök aÄb ÖÖ ນ້ຳ ສະບາຍດີ"


def corpus_of(*pairs):
    return Corpus.from_texts("pairs", [source for source, _ in pairs], [[target] for _, target in pairs])


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("Open the changes.", "Öffnen Sie die Änderungen.", "ÄÖ"),
        ("Open it.", "O\u0308ffnen.", "Ö"),
        ("ສະ", "Hallo", "ສະ"),
        ("It is 'new'.", "Es ist ‚neu‘.", "‚"),
        ("Erdoğan's {name} ☺️ <b>won</b>", "Erdoğan, {name}, <b>gewann</b> 🎉", ""),
    ],
)
def test_what_masking_copies_is_not_added(codec, source, target, expected):
    assert "".join(missing_characters(corpus_of((source, target)), codec)) == expected


@pytest.mark.parametrize("kind", ["t5", "marian", "m2m100", "nllb", "mbart25", "mbart50"])
@torch.no_grad()
def test_an_extended_model_spells_new_text_and_is_otherwise_the_same(tiny_model, tmp_path, kind):
    base, folder = tiny_model if kind == "t5" else save_family(kind, tmp_path), tmp_path / "start"
    before = Codec(open_model(base, "en", "de"))
    folder.mkdir()
    extend_model(before.card, missing_characters(corpus_of(("d e", NEW_TEXT)), before), folder)
    after = Codec(open_model(folder))
    [source], [target] = after.encode_pairs(["d e"], [NEW_TEXT])
    assert after.decode([target]) == [NEW_TEXT] and not after.has_unknown(source, target)
    assert before.has_unknown(*(ids for [ids] in before.encode_pairs(["d e"], [NEW_TEXT])))

    def logits_by_token(codec):
        [source], [target] = codec.encode_pairs(["d e f"], ["k l m"])
        inputs = torch.tensor([[*codec.framing.specials.prefix, *target]])
        logits = plain_model(codec.card.folder)(torch.tensor([source]), decoder_input_ids=inputs).logits[0]
        return logits[:, codec.tokenizer.convert_tokens_to_ids(sorted(before.tokenizer.get_vocab()))]

    torch.testing.assert_close(logits_by_token(after), logits_by_token(before))
    # The export compares CTranslate2's output with rlmt's.
    export_ctranslate2(after.card, tmp_path / "exported")
    pieces = after.tokenizer.convert_ids_to_tokens(target[:-1])
    [scored] = ctranslate2.Translator(str(tmp_path / "exported")).score_batch([pieces], [pieces])
    assert scored.tokens[: len(pieces)] == pieces


def test_a_byte_level_tokenizer_needs_nothing():
    codec = Codec(open_model("HuggingFaceTB/SmolLM2-135M-Instruct", "en", "de"))
    assert missing_characters(corpus_of(("Water", NEW_TEXT)), codec) == []


@pytest.mark.parametrize("settings", [{"lora": {"rank": 8}}, {"freeze_embeddings": True}], ids=["lora", "frozen"])
def test_a_new_script_is_learned_with_embeddings_that_stay_as_they_start(tmp_path, settings):
    pairs = [("d", "ກ"), ("e", "ຂຄ"), ("f", "ງກ"), ("g", "ຄ")]
    base, corpus, folder = open_model(save_family("nllb", tmp_path), "en", "lo"), corpus_of(*pairs), tmp_path / "start"
    folder.mkdir()
    extend_model(base, missing_characters(corpus, Codec(base)), folder)
    card = open_model(folder)
    training = {"steps": 60, "validate_every": 60, "learning_rate": 1e-2, "dropout": 0, **settings}
    stage = toy_stage("sft", folder, tmp_path / "sft", corpus, {"base": card}, **training)
    script_dev_scores(stage, 0, 1)
    run_stage(stage)
    written = Translator(open_model(tmp_path / "sft/model"), "fp32").candidates([*dict(pairs)], Search(candidates=1))
    assert [best.text for [best] in written] == [target for _, target in pairs]


def test_a_run_adds_characters_once_and_one_that_began_without_them_goes_on_so(tmp_path, monkeypatch):
    monkeypatch.chdir(write_project(tmp_path, save_family("marian", tmp_path), stages=["sft"]))
    rows = [*toy_pairs(60), ("d e d e d e d e d", "kÖl"), ("e d e d e d e d e", "k 🎉")]
    Path("new.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in [("en", "de"), *rows]))
    settings = "data.train=new.tsv", "data.dev_size=2", "search={candidates: 1, max_length_ratio: 0.1}"
    _, shown = train(*settings, "sft.steps=1")
    assert "added to the model's vocabulary: Ö" in shown and "skipped 1 training pairs with characters" in shown
    assert "Ö" in transformers.AutoTokenizer.from_pretrained("run/model").tokenize("kÖl")
    assert "added" not in train(*settings, "sft.steps=2")[1]

    with monkeypatch.context() as as_released:
        as_released.setattr("rlmt.run.inputs.missing_characters", lambda *_: [])
        shutil.rmtree("run")
        train(*settings, "sft.steps=1")
    _, shown = train(*settings, "sft.steps=2")
    assert "resuming after step 1" in shown and "skipped 2 training pairs" in shown and not Path("run/start").exists()


def test_pairs_and_rankings_with_the_unknown_token_are_not_trained_on(toy_model, tmp_path):
    stage = toy_stage("sft", toy_model, tmp_path / "sft", corpus_of(("a", "k Ö"), ("b", "l"), ("ab", "k")))
    assert [example.source for step in range(3) for example in stage.batch(step)] == ["b"] * 3
    rankings = [ScoredTexts("a", None, {"k": 1, text: 0}) for text in ("l", "Ö")]
    progress = Quiet()
    stage = toy_stage("dpo", toy_model, tmp_path / "dpo", context={"rankings": rankings, "progress": progress})
    assert len(stage._groups) == 1 and "skipped 1 rankings" in progress.notes[0]


def test_a_sampled_unknown_token_is_not_reinforced(toy_model, tmp_path):
    stage = toy_stage("ppo", toy_model, tmp_path / "ppo", steps=1, batch_sources=8, samples=8, temperature=5)
    script_dev_scores(stage, 0, 1)
    run_stage(stage)
    assert steps_logged(tmp_path / "ppo")[0]["rollout_mismatch"] == pytest.approx(1, abs=1e-3)
    items = [item for update in stage.prepare(0).updates for item in update.items]
    tokens = np.concatenate([target for item in items for target in item.targets])
    advantages = np.concatenate([item.columns["advantages"] for item in items])
    assert stage.unknown in tokens and advantages.any() and not advantages[tokens == stage.unknown].any()

    ranked = Ranked([[5, 2], [5], [6]], ["a", "b", "c"], [3, 2, 1])
    assert ranked.without(2) == Ranked([[5], [6]], ["b", "c"], [2, 1])


@pytest.mark.parametrize("kind", ["marian", "m2m100", "nllb", "mbart50"])
def test_the_unknown_token_leaves_a_mark_in_its_place(tmp_path, kind):
    codec = Codec(open_model(save_family(kind, tmp_path), "en", "de"))
    _, [target] = codec.encode_pairs(["d"], ["k ກlkl mກnkl"])
    assert codec.decode([target]) == ["k \ufffdlkl m\ufffdnkl"]


@pytest.mark.parametrize(
    ("language", "pairs"),
    [
        ("de", {"Open the door.": "Öffnen Sie die Tür.", "They are doctors.": "Sie sind Ärzte."}),
        ("fr", {"About us": "À propos de nous", "Corn is grown in Haiti.": "Le maïs est cultivé en Haïti."}),
    ],
)
def test_t5_writes_the_letters_that_it_was_pretrained_without(t5_small, language, pairs):
    written = Translator(open_model(t5_small, "en", language), "fp32").candidates([*pairs], Search())
    assert [beams[0].text for beams in written] == [*pairs.values()]


@pytest.mark.slow
def test_t5_learns_new_letters_and_writes_them_in_plain_transformers(t5_small, tmp_path):
    pairs = {"Open the file.": "Öffnen Sie die Datei.", "Changes were saved.": "Änderungen wurden gespeichert."}
    pairs |= {"Oil is expensive.": "Öl ist teuer.", "We eat apples.": "Wir essen Äpfel."}
    base, corpus, folder = open_model(t5_small, "en", "de"), corpus_of(*pairs.items()), tmp_path / "start"
    folder.mkdir()
    extend_model(base, missing_characters(corpus, Codec(base)), folder)
    stage = toy_stage(
        "sft", folder, tmp_path / "sft", corpus, {"base": open_model(folder)}, steps=10, validate_every=10
    )
    script_dev_scores(stage, 0, 1)
    run_stage(stage)
    model, tokenizer = (
        plain_model(tmp_path / "sft/model"),
        transformers.AutoTokenizer.from_pretrained(tmp_path / "sft/model"),
    )
    for source, word in ("Open the door.", "Öffnen"), ("Changes are necessary.", "Änderungen"):
        inputs = tokenizer(f"translate English to German: {source}", return_tensors="pt")
        # Without the ban on <unk>, so that the model has to prefer the letter.
        [output] = model.generate(**inputs, suppress_tokens=[])
        assert word in tokenizer.decode(output, skip_special_tokens=True)
