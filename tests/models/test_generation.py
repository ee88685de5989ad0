"""A saved folder decodes under plain `generate` as it does in rlmt."""

import pytest
import torch
import transformers

from rlmt.config.search import Search
from rlmt.models.card import open_model
from rlmt.models.loading import load_family, save_translator
from rlmt.run.folder import RunFolder
from rlmt.translation.translator import Translator
from tests.folders import plain_model, save_family

SOURCES = ["k l m", "d e f g h i j", "n"]


def saved(card, folder):
    family = load_family(card, torch.device("cpu"))
    save_translator(family, dict(family.model.named_parameters()), card, folder)
    return card.at(folder)


def assert_plain_generate_agrees(folder, sources, **settings):
    translator = Translator(card := open_model(folder), "fp32")
    model, tokenizer = plain_model(folder), transformers.AutoTokenizer.from_pretrained(folder)
    for source, request in zip(sources, translator.requests(sources, card.search), strict=True):
        inputs = tokenizer(card.prompt.replace("{text}", source), return_tensors="pt")
        assert inputs.input_ids[0].tolist() == request.source
        [[ours, *_]], prefix = translator.decoder.generate([request]), translator.codec.framing.specials.prefix
        # Random models do not end by themselves, and a limit in proportion to the source is no setting of `generate`.
        limit = {} if ours.finished else {"max_new_tokens": request.max_tokens + len(prefix) - 1}
        assert model.generate(**inputs, **limit)[0].tolist() == [*prefix, *ours.tokens]


@pytest.mark.parametrize("kind", ["marian", "m2m100", "nllb", "mbart25", "mbart50"])
def test_the_language_tags_need_no_argument(tmp_path, kind):
    card = open_model(save_family(kind, tmp_path), "en" if kind == "marian" else "fr", "de")
    assert_plain_generate_agrees(saved(card.searching(max_length_ratio=0.1), tmp_path / "saved").folder, SOURCES)


def test_the_runs_folder_has_the_last_length_penalty_and_room_for_long_output(t5_small, tmp_path):
    card, run = saved(open_model(t5_small, "en", "de"), tmp_path / "stage"), RunFolder(str(tmp_path / "run"))
    run.keep_model(card.searching(length_penalty=1.8))
    long = "The committee did not tell the mayor about the broken bridge, and so nobody repaired it before the winter."
    assert_plain_generate_agrees(run.model, ["However, she had told me I was finished!", long])
    assert transformers.GenerationConfig.from_pretrained(run.model).suppress_tokens == [2]


@pytest.mark.parametrize("search", [Search(candidates=1), Search(method="sample", temperature=0.7, top_p=0.9)])
def test_other_searches_are_valid_settings(tmp_path, search):
    card = open_model(save_family("llama", tmp_path), "en", "de").model_copy(update={"search": search})
    stored = transformers.GenerationConfig.from_pretrained(saved(card, tmp_path / "saved").folder)
    stored.validate(strict=True)
    assert (stored.temperature, stored.top_k) == (0.7, 0) if stored.do_sample else stored.num_beams == 1
