"""Every family, from its folder through each stage and back into plain transformers."""

import pytest
import torch
import transformers

from rlmt.common.errors import UserError
from rlmt.common.languages import language_pair
from rlmt.config.scratch import Scratch
from rlmt.config.search import Search
from rlmt.models.card import locate_model, open_model
from rlmt.models.codec import Codec
from rlmt.models.framing import find_tag
from rlmt.models.loading import load_family
from rlmt.models.policy import Policy, TokenGroup
from rlmt.models.scratch import create_model
from rlmt.translation.translator import Translator
from tests import tiny
from tests.folders import TOKENIZERS, plain_model, tagged_tokenizer
from tests.toy import run_stage, script_dev_scores, steps_logged, toy_corpus, toy_stage

SOURCE, TARGET = "a b c", "k l m"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folders = {
        kind: tiny.save(kind, tmp_path_factory.mktemp(kind))
        for kind in ("t5", "flan", "llama", "qwen2", "gpt2", "gemma2", "gemma3")
    }
    folders["marian"] = tmp_path_factory.mktemp("marian")
    shape = Scratch(vocabulary=96, layers=2, width=32, heads=4, feed_forward=48)
    create_model(shape, toy_corpus(200), language_pair("en", "de"), 0, folders["marian"])
    for name, (kind, _) in TOKENIZERS.items():
        folders[name] = folder = tmp_path_factory.mktemp(name)
        tagged_tokenizer(name, folder).save_pretrained(folder)
        model = tiny.build(kind, vocabulary=512)
        model.config.update({"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2})
        model.save_pretrained(folder)
    return folders


def plain_logprobs(model, codec, source, target):
    if model.config.is_encoder_decoder:
        decoder_inputs = [*codec.framing.specials.prefix, *target[:-1]]
        logits = model(torch.tensor([source]), decoder_input_ids=torch.tensor([decoder_inputs])).logits
    else:
        logits = model(torch.tensor([[*source, *target[:-1]]])).logits
    return logits[0, -len(target) :].log_softmax(-1)[range(len(target)), target]


@pytest.mark.parametrize("name", [*TOKENIZERS, "marian"])
@torch.no_grad()
def test_tags_stand_where_transformers_puts_them(models, name):
    languages = TOKENIZERS.get(name, (None, {}))[1]
    batch = transformers.AutoTokenizer.from_pretrained(models[name], **languages)(SOURCE, text_target=TARGET)
    card = open_model(models[name], "en-GB", "deu")
    [source], [target] = Codec(card).encode_pairs([SOURCE], [TARGET])
    assert source == batch["input_ids"]

    logits = plain_model(models[name])(torch.tensor([source]), labels=torch.tensor([batch["labels"]])).logits[0]
    expected = logits.log_softmax(-1)[range(len(logits)), batch["labels"]]
    # The language tag is no action.
    expected = expected if name == "marian" else expected[:-1] if name == "mbart25" else expected[1:]
    policy = Policy(load_family(card, torch.device("cpu")), torch.float32)
    torch.testing.assert_close(policy([TokenGroup(source, [target])]).logprobs, expected, atol=1e-4, rtol=1e-4)
    assert Codec(card).decode([target]) == [TARGET]


@pytest.mark.parametrize(
    ("code", "tags", "expected"),
    [
        ("lo", ["tha_Thai", "lao_Laoo"], "lao_Laoo"),
        ("lao_Laoo", ["__lo__", "__th__"], "__lo__"),
        ("zh-TW", ["zho_Hans", "zho_Hant", "yue_Hant"], "zho_Hant"),
        ("zh", ["zho_Hans", "zho_Hant"], "zho_Hans"),
        ("zh", [">>cmn_Hant<<", ">>cmn_Hans<<", ">>wuu<<"], ">>cmn_Hans<<"),
        ("ar", ["acm_Arab", "arb_Arab", "arb_Latn", "arz_Arab"], "arb_Arab"),
        ("no", ["nno_Latn", "nob_Latn"], "nob_Latn"),
        ("pt-BR", [">>pt<<", ">>pt_BR<<", ">>pt_PT<<"], ">>pt_BR<<"),
        ("en-US", ["en_XX", "de_DE"], "en_XX"),
    ],
)
def test_ordinary_codes_find_the_models_tag(code, tags, expected):
    assert find_tag(code, tags) == expected


@pytest.mark.parametrize(
    ("name", "target"), [("mbart50", "lo"), ("m2m100", "zh-TW"), ("nllb", "chr"), ("marian", "fr")]
)
def test_a_language_that_the_model_lacks_is_refused(models, name, target):
    with pytest.raises(UserError, match=target):
        open_model(models[name], "en", target)


@pytest.mark.parametrize(
    "name", ["t5", "flan", "marian", "nllb", "mbart50", "llama", "qwen2", "gpt2", "gemma2", "gemma3"]
)
@pytest.mark.parametrize(
    ("stage_name", "settings"),
    [
        ("sft", {"batch_tokens": 80, "freeze_embeddings": True}),
        ("simcl", {"batch_sources": 2, "search": {"candidates": 2, "max_length_ratio": 0.1}, "lora": {"rank": 2}}),
        ("ppo", {"batch_sources": 2, "samples": 2}),
    ],
    ids=["sft", "simcl", "ppo"],
)
def test_a_tuned_model_loads_in_plain_transformers(models, tmp_path, name, stage_name, settings):
    folder = tmp_path / "stage"
    stage = toy_stage(stage_name, models[name], folder, toy_corpus(8), steps=1, learning_rate=1e-2, **settings)
    script_dev_scores(stage, 0, 1)
    policy = run_stage(stage).module
    assert steps_logged(folder)[0]["grad_norm"] > 0

    codec = Codec(open_model(folder / "model"))
    [source], [target] = codec.encode_pairs([SOURCE], [TARGET])
    start, result = plain_model(models[name]), plain_model(folder / "model")
    with torch.no_grad():
        trained = policy.eval()([TokenGroup(source, [target])]).logprobs
        torch.testing.assert_close(plain_logprobs(result, codec, source, target), trained, atol=2e-4, rtol=1e-4)
        assert (plain_logprobs(start, codec, source, target) - trained).abs().max() > 1e-3
    tied = [model.get_output_embeddings().weight is model.get_input_embeddings().weight for model in (start, result)]
    assert tied == [name not in ("flan", "qwen2")] * 2
    embeddings_kept = torch.equal(start.get_output_embeddings().weight, result.get_output_embeddings().weight)
    assert embeddings_kept == (stage_name != "ppo")
    assert not any(each.requires_grad for name, each in policy.named_parameters() if "vision" in name)


@pytest.mark.parametrize("name", ["google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"])
@torch.no_grad()
def test_real_models_decode_and_score_as_in_transformers(name):
    card, text = open_model(name, "en", "de"), "The house is small."
    model, tokenizer = plain_model(locate_model(name)), transformers.AutoTokenizer.from_pretrained(locate_model(name))
    prompt = card.prompt.replace("{text}", text)
    chat = [{"role": "user", "content": prompt}]
    inputs = (
        tokenizer.apply_chat_template(chat, add_generation_prompt=True)
        if tokenizer.chat_template
        else tokenizer(prompt)
    )
    source = inputs["input_ids"]
    translator = Translator(card, "fp32")
    for beams in (1, 3):
        [request] = translator.requests([text], Search(candidates=beams, max_length_ratio=0.1))
        [[best, *_]] = translator.decoder.generate([request])
        expected = model.generate(torch.tensor([source]), num_beams=beams, max_new_tokens=request.max_tokens)[
            0
        ].tolist()
        assert request.source == source
        assert best.tokens == expected[1 if model.config.is_encoder_decoder else len(source) :]
    expected = plain_logprobs(model, translator.codec, source, best.tokens)
    scored = Policy(load_family(card, torch.device("cpu")), torch.float32)([TokenGroup(source, [best.tokens])]).logprobs
    torch.testing.assert_close([scored, torch.tensor(best.logprobs)], [expected] * 2, atol=1e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage_name", "settings"),
    [
        ("sft", {"batch_tokens": 80}),
        ("simcl", {"batch_sources": 2, "search": {"candidates": 2, "max_length_ratio": 0.1}, "lora": {"rank": 2}}),
        ("ppo", {"batch_sources": 1, "samples": 2}),
    ],
    ids=["sft", "simcl", "ppo"],
)
def test_a_tuned_llm_loads_in_plain_transformers(tmp_path, stage_name, settings):
    name, folder = "HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path / "stage"
    context = {"base": open_model(name, "en", "de").searching(max_length_ratio=0.1)}
    stage = toy_stage(stage_name, name, folder, toy_corpus(2), context, steps=1, learning_rate=1e-4, **settings)
    script_dev_scores(stage, 0, 1)
    policy = run_stage(stage).module
    codec = Codec(open_model(folder / "model"))
    [source], [target] = codec.encode_pairs([SOURCE], [TARGET])
    with torch.no_grad():
        trained = policy.eval()([TokenGroup(source, [target])]).logprobs
        start, result = (plain_logprobs(plain_model(each), codec, source, target) for each in (name, folder / "model"))
    torch.testing.assert_close(result, trained, atol=1e-3, rtol=0)
    assert (start - trained).abs().max() > 3e-3
