"""Reward models from other tools, against transformers on one text at a time."""

import pytest
import torch
import transformers

from rlmt.common.errors import UserError
from rlmt.config.rewards import RewardSpec
from rlmt.rewards.base import TextGroup
from rlmt.rewards.build import build_reward, check_reward
from tests import tiny
from tests.preferences.helpers import EN_DE

SOURCE, TEXTS = "a b c ", ["d e f g h i j", "d e f g h i", "k", "", "k"]
CHAT = "{% for each in messages %}<s> {{ each.role[0] }} {{ each.content }} </s> {% endfor %}"


def spec(folder):
    return RewardSpec(mix={f"reward_model:{folder}": 1}, guards=())


def save(config, tokenizer, folder):
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


def assert_scores(folder, model, inputs):
    check_reward(spec(folder), EN_DE, has_references=False, has_reward_model=False)
    reward = build_reward(spec(folder), EN_DE)
    expected = [model(**each).logits.item() for each in inputs]
    assert len({round(score, 3) for score in expected}) == 4
    assert reward.score([TextGroup(SOURCE, [], TEXTS, [True] * 5)]) == [pytest.approx(expected, abs=1e-5)]
    reward.score([TextGroup(SOURCE, [], ["a " * 200], [True])])
    assert reward.counts["truncated"] == 1


@pytest.mark.parametrize("from_trl", [False, True])
def test_an_encoder_reads_a_pair_unless_trl_trained_it(tiny_encoder, tmp_path, from_trl):
    config = transformers.AutoConfig.from_pretrained(tiny_encoder, num_labels=1, initializer_range=0.3)
    model = save(config, tokenizer := transformers.AutoTokenizer.from_pretrained(tiny_encoder), tmp_path)
    if from_trl:
        (tmp_path / "README.md").write_text("---\ntags:\n- trl\n- reward-trainer\n---\n")
    texts = [([SOURCE + text + "</s>"],) if from_trl else ([SOURCE], [text]) for text in TEXTS]
    assert_scores(tmp_path, model, [tokenizer(*each, return_tensors="pt") for each in texts])


@pytest.mark.parametrize(("template", "pad"), [(None, tiny.PAD), (CHAT, tiny.END), (CHAT, None)])
def test_a_decoder_reads_what_trl_trains_it_on(toy_model, tmp_path, template, pad):
    tokenizer = transformers.AutoTokenizer.from_pretrained(toy_model)
    tokenizer.chat_template = template
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    shape |= {"max_position_embeddings": 64, "initializer_range": 0.3}
    model = save(transformers.LlamaConfig(vocab_size=96, num_labels=1, pad_token_id=pad, **shape), tokenizer, tmp_path)
    texts = [f"<s> u {SOURCE} </s> <s> a {text} </s>" if template else SOURCE + text + "</s>" for text in TEXTS]
    inputs = [tokenizer(text, add_special_tokens=not template, return_tensors="pt") for text in texts]
    assert_scores(tmp_path, model, inputs)


def test_what_is_no_reward_model_is_refused_before_it_is_loaded(tiny_encoder, tmp_path):
    with pytest.raises(UserError, match=r"no classifier: its architectures are \['XLMRobertaModel'\]"):
        check_reward(spec(tiny_encoder), EN_DE, False, False)
    transformers.BertConfig(architectures=["BertForSequenceClassification"]).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="a classifier with 2 outputs"):
        check_reward(spec(tmp_path), EN_DE, False, False)
