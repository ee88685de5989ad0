"""Decoder-only models that scale, cap or window, and those that are refused."""

import json

import huggingface_hub
import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from rlmt.common.errors import UserError
from rlmt.decoding.decoder import Decoder
from rlmt.models.card import open_model
from rlmt.models.codec import Codec
from rlmt.models.frozen import FrozenModel
from rlmt.models.loading import load_family
from rlmt.models.packed import PackedForest
from rlmt.models.policy import TokenGroup
from rlmt.models.tree import build_forest
from tests import oracles, tiny
from tests.decoding.test_decoding import decode, tokens_of
from tests.models.test_generation import saved
from tests.models.test_scoring import assert_scores_equal_transformers


@pytest.fixture(params=tiny.MORE_KINDS)
def oracle(request):
    return tiny.build(request.param)


def test_scores_gradients_and_beams_equal_transformers(family, oracle, sources):
    groups = [TokenGroup(source, [[5, 6, 7, 8, tiny.END], [5, 6, *range(9, 80)]]) for source in sources[:3]]
    assert_scores_equal_transformers(family, oracle, groups, 0.7)
    decoder = Decoder(FrozenModel(family, torch.float32))
    for beams in (1, 3):
        expected = [
            oracles.generate(oracle, each, 12, num_beams=beams, num_return_sequences=beams) for each in sources[:3]
        ]
        assert tokens_of(decode(decoder, sources[:3], 12, candidates=beams)) == expected


def test_the_forward_pass_reads_no_tensor_on_the_host(family):
    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            assert not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags), operator
            return operator(*args, **kwargs or {})

    layout = PackedForest(family, build_forest([[list(range(4, 20))]]), None, torch.float32)
    with Operators():
        family.decode(layout)


def test_a_multimodal_model_is_saved_whole_and_its_window_is_no_limit(tmp_path):
    base = tiny.save("gemma3", tmp_path / "base")
    (base / "preprocessor_config.json").write_text("{}")
    card = saved(open_model(base, "en", "de"), tmp_path / "saved")
    assert Codec(card).max_tokens == 512 and (card.folder / "preprocessor_config.json").exists()
    before, after = (transformers.Gemma3ForConditionalGeneration.from_pretrained(each) for each in (base, card.folder))
    torch.testing.assert_close(after.state_dict(), before.state_dict())


@pytest.mark.parametrize(
    ("kind", "architecture", "reason"),
    [
        ("bloom", "BloomForCausalLM", "attention of their own"),
        ("phi", "PhiForCausalLM", "head has a bias"),
        ("lfm2", "Lfm2ForCausalLM", "convolutional"),
        ("gpt_oss", "GptOssForCausalLM", "more than plain attention"),
        ("minicpm3", "MiniCPM3ForCausalLM", "more than plain attention"),
        ("unheard_of", "UnheardOfForCausalLM", "does not recognize"),
        ("bert", "BertForMaskedLM", "is a 'bert' model"),
    ],
)
def test_a_model_is_refused_before_its_weights_are_asked_for(tmp_path, monkeypatch, kind, architecture, reason):
    def download(name, allow_patterns, **_):
        assert not any("safetensors" in pattern or "bin" in pattern for pattern in allow_patterns)
        return tmp_path

    config = {"model_type": kind, "architectures": [architecture], "num_hidden_layers": 2, "full_attn_idxs": [1]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(UserError, match=reason):
        open_model("someone/large-model", "en", "de")


def test_a_model_whose_logits_differ_is_refused_as_it_loads(tmp_path):
    """Llama ignores this setting, and rlmt would apply it."""
    folder = tiny.save("llama", tmp_path)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"logit_scale": 0.5}))
    with pytest.raises(UserError, match="cannot run 'llama'"):
        load_family(open_model(folder, "en", "de"), torch.device("cpu"))
