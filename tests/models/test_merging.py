"""A folder that peft wrote is a model."""

import json

import peft
import pytest
import torch

from rlmt.common.errors import UserError
from rlmt.config.search import Search
from rlmt.models.card import open_model
from rlmt.translation.translator import Translator
from tests import tiny
from tests.folders import plain_model, save_family
from tests.stages.test_families import plain_logprobs
from tests.toy import run_stage, script_dev_scores, toy_corpus, toy_stage


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@torch.no_grad()
def save_adapters(base, folder, **settings):
    model = peft.get_peft_model(plain_model(base), peft.LoraConfig(**{"target_modules": "all-linear"} | settings))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.add_(torch.randn_like(parameter) * 0.05)
    model.save_pretrained(folder, save_embedding_layers=False)
    return model.eval()


def assert_translates_as(adapted, folder):
    translator = Translator(open_model(folder, "en", "de"), "fp32")
    [source], [[best]] = translator.codec.encode_sources(["a b"]), translator.candidates(["a b"], Search(candidates=1))
    inputs = adapted, translator.codec, source, best.tokens
    assert best.logprobs == pytest.approx(plain_logprobs(*inputs).tolist(), abs=2e-4)
    with adapted.disable_adapter():
        assert best.logprobs != pytest.approx(plain_logprobs(*inputs).tolist(), abs=1e-2)


@pytest.mark.filterwarnings("ignore:.*tie")
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("t5", {}),
        ("mt5", {"use_dora": True}),
        ("marian", {}),
        ("gemma3", {}),
        ("llama", {"target_modules": ["embed_tokens", "q_proj"]}),
        ("llama", {"modules_to_save": ["lm_head"]}),
        ("llama", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    ],
    ids=str,
)
def test_adapters_translate_as_in_peft(tmp_path, kind, settings):
    adapted = save_adapters(save_family(kind, tmp_path), tmp_path / "adapters", **settings)
    assert_translates_as(adapted, tmp_path / "adapters")


def test_adapters_are_merged_once_and_again_when_they_change(tmp_path, monkeypatch):
    base, folder = tiny.save("llama", tmp_path / "base"), tmp_path / "adapters"
    save_adapters(base, folder)
    open_model(base, "en", "fr").save(folder)
    card = open_model(folder)
    assert card.languages.target == "fr" and open_model(folder).folder == card.folder
    # As on another node of a cluster.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    (tmp_path / "cache").rename(tmp_path / "gone")
    assert (card.local_folder() / "model.safetensors").exists()
    assert_translates_as(save_adapters(base, folder), folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"base_model_name_or_path": None}, "adapter_config.json: base_model_name_or_path: it names no base"),
        ({"base_model_name_or_path": "./adapters"}, "names no base"),
        ({"base_model_name_or_path": "./moved"}, "base_model_name_or_path: model './moved': no such folder"),
        ({"target_modules": ["q_proj"]}, "unexpected adapter keys"),
        ({"r": 3}, "size mismatch"),
        ({"peft_type": "UNHEARD_OF"}, "cannot merge"),
    ],
)
def test_adapters_that_do_not_fit_are_refused(tmp_path, monkeypatch, changes, message):
    monkeypatch.chdir(tmp_path)
    save_adapters(tiny.save("llama", tmp_path / "base"), "adapters")
    file = tmp_path / "adapters/adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    with pytest.raises(UserError, match=message):
        open_model("adapters", "en", "de")
    assert not list(tmp_path.glob("cache/*/*/config.json"))


def test_the_adapters_that_a_stage_saves_open_as_its_model(tmp_path):
    base, folder = tiny.save("gemma3", tmp_path / "base"), tmp_path / "stage"
    stage = toy_stage("sft", base, folder, toy_corpus(8), steps=1, learning_rate=1e-2, lora={"rank": 2})
    script_dev_scores(stage, 0, 1)
    run_stage(stage)
    opened = plain_model(open_model(folder / "model/adapter", "en", "de").folder).state_dict()
    torch.testing.assert_close(opened, plain_model(folder / "model").state_dict())
    assert any(not torch.equal(opened[name], values) for name, values in plain_model(base).state_dict().items())
