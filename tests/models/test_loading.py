"""Checkpoints as they are published, and a family that is added from outside."""

import json

import pytest
import torch
import transformers

from rlmt.common.errors import UserError
from rlmt.config.search import Search
from rlmt.models.card import open_model
from rlmt.models.families import ENCODER_DECODERS, FamilyEntry
from rlmt.models.loading import load_family, save_translator
from rlmt.models.size import model_size
from rlmt.translation.translator import Translator
from tests import tiny

CPU = torch.device("cpu")


def save_untrained(kind, folder, auto_class=transformers.AutoModelForCausalLM, **settings):
    tiny.save("gpt2", folder)
    shape = {"vocab_size": 96, "hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4}
    model = auto_class.from_config(transformers.AutoConfig.for_model(kind, **shape, **settings)).eval()
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("kind", ["gpt2", "bloom", "gptj", "opt", "distilbert"])
def test_a_size_is_read_whatever_the_config_calls_it(tmp_path, kind):
    model = save_untrained(kind, tmp_path, transformers.AutoModel, dtype="bfloat16")
    size = model_size(tmp_path)
    assert (size.width, size.layers, size.vocabulary) == (32, 3, 96)
    assert size.parameters == pytest.approx(model.num_parameters(), rel=0.1)


def test_bloom_is_refused_in_one_line(tmp_path):
    save_untrained("bloom", tmp_path)
    with pytest.raises(UserError, match="cannot run 'bloom' models"):
        load_family(open_model(tmp_path, "en", "de"), CPU)


@pytest.mark.parametrize("kind", ["gpt2", "t5"])
@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_the_base_models_generation_settings_give_way_to_the_search(tmp_path, kind, file):
    folder = tiny.save(kind, tmp_path / "base")
    odd = {"temperature": 0.7, "top_p": 0.9, "length_penalty": 2.0, "early_stopping": True}
    settings = json.loads((folder / file).read_text()) | odd
    (folder / "generation_config.json").unlink()
    (folder / file).write_text(json.dumps(settings))
    card = open_model(folder, "en", "de")
    family = load_family(card, CPU)
    for name in ("first", "second"):
        save_translator(family, dict(family.model.named_parameters()), card, tmp_path / name)
    saved = transformers.GenerationConfig.from_pretrained(tmp_path / "second").to_dict()
    assert tiny.END in saved["eos_token_id"] and all(saved[key] != value for key, value in odd.items())


PLAIN_BART = """
from rlmt.models.bart import Bart


class PlainBart(Bart):
    def __init__(self, model, specials):
        super().__init__(model, specials)
        self._norm_first = False
"""


def test_a_new_family_is_one_file_and_one_registration(tmp_path, monkeypatch):
    (tmp_path / "plain_bart.py").write_text(PLAIN_BART)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(ENCODER_DECODERS, "bart", FamilyEntry("plain_bart:PlainBart"))
    settings = {"decoder_layers": 2, "decoder_attention_heads": 4, "init_std": 0.3, "eos_token_id": tiny.END}
    model = save_untrained("bart", tmp_path / "model", transformers.AutoModelForSeq2SeqLM, **settings)

    translator = Translator(open_model(tmp_path / "model", "en", "de"), "fp32")
    [[candidate]] = translator.candidates(["a b c"], Search(candidates=1))
    inputs = [model.config.decoder_start_token_id, *candidate.tokens[:-1]]
    logits = model(torch.tensor(translator.codec.encode_sources(["a b c"])), None, torch.tensor([inputs])).logits[0]
    assert candidate.logprobs == pytest.approx(logits.log_softmax(-1).amax(-1).tolist(), abs=1e-3)
