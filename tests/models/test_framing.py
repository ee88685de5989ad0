"""Prompts, tags and end tokens of published translators. The chat templates are model-written in their formats."""

import json
import re
from datetime import datetime
from importlib.resources import files

import pytest
import sentencepiece
import torch
import transformers
from langcodes.data_dicts import MACROLANGUAGES
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB_TAGS

from rlmt.common.errors import UserError
from rlmt.config.search import Search
from rlmt.models.card import locate_model, open_model
from rlmt.models.codec import Codec
from rlmt.models.framing import find_tag
from rlmt.models.generation import save_decoding, save_tokenizer
from rlmt.models.loading import load_family
from rlmt.models.policy import Policy, TokenGroup
from rlmt.translation.translator import Translator
from tests import tiny
from tests.models.test_generation import assert_plain_generate_agrees, saved

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CPU = torch.device("cpu")


def test_each_nllb_tag_finds_itself_and_each_macrolanguage_a_member():
    assert [find_tag(tag, NLLB_TAGS) for tag in NLLB_TAGS] == NLLB_TAGS
    macrolanguages = {MACROLANGUAGES.get(tag[:3], "") for tag in NLLB_TAGS}
    for code in filter(lambda code: len(code) == 2, macrolanguages):
        assert MACROLANGUAGES.get(find_tag(code, NLLB_TAGS)[:3], code) == code


@pytest.mark.parametrize(
    ("code", "tags", "expected"),
    [
        *((code, NLLB_TAGS, tag) for code, tag in [("ko", "kor_Hang"), ("tw", "twi_Latn"), ("ak", "aka_Latn")]),
        ("acm", NLLB_TAGS, "acm_Arab"),
        ("kor_Hang", ["__ko__", "__ja__"], "__ko__"),
        ("nso", ["__ns__", "__no__"], "__ns__"),
        ("pt-BR", [">>pob<<", ">>por<<"], ">>pob<<"),
        ("pt-PT", [">>pob<<", ">>por<<"], ">>por<<"),
        ("pt", [">>pob<<", ">>por<<"], ">>por<<"),
        ("zh-TW", ["<2zh>", "<2zh_Hant>", "<2zh_Latn>"], "<2zh_Hant>"),
        ("en", ["<2en_xx_simple>", "<2en>"], "<2en>"),
        ("fr", ["<2fr_CA>", "<2fr>"], "<2fr>"),
        ("qu", ["<2quy>", "<2qu>"], "<2qu>"),
        ("quy", ["<2quy>", "<2qu>"], "<2quy>"),
    ],
)
def test_a_code_finds_the_models_own(code, tags, expected):
    assert find_tag(code, tags) == expected


@pytest.mark.parametrize(("code", "tags"), [("quz", NLLB_TAGS), ("ms", ["id_ID"]), ("zh-TW", ["yue_Hant"])])
def test_a_related_language_is_not_substituted(code, tags):
    with pytest.raises(UserError, match="no tag"):
        find_tag(code, tags)


@pytest.fixture
def madlad(tmp_path):
    """As published: <unk>, <s> and </s> come first, and only the decoder's embeddings and the head are stored."""
    pieces = ["<unk>", "<s>", "</s>", "▁", "<2de>", "<2en>", "<2zh>", "<2zh_Hant>", "<2translate>", *tiny.WORDS[:87]]
    vocabulary = [(piece, -1.0) for piece in pieces]
    transformers.T5Tokenizer(vocabulary, pad_token="<s>", extra_ids=0).save_pretrained(tmp_path)
    model = tiny.build("flan")
    config = model.config.to_dict() | {"tie_word_embeddings": False, "pad_token_id": 1, "eos_token_id": 2}
    del config["scale_decoder_outputs"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    weights = {name.replace("shared", "decoder.embed_tokens"): value.data for name, value in model.named_parameters()}
    save_file(weights, tmp_path / "model.safetensors")
    return tmp_path, model


def test_madlad_is_told_its_target_by_a_tag(madlad):
    folder, model = madlad
    card = open_model(folder, "en", "de")
    [source], [target] = Codec(card).encode_pairs(["a b"], ["c d"])
    assert source == transformers.AutoTokenizer.from_pretrained(folder)("<2de> a b").input_ids
    expected = -model(torch.tensor([source]), labels=torch.tensor([target])).loss
    scores = Policy(load_family(card, CPU), torch.float32)([TokenGroup(source, [target])])
    torch.testing.assert_close(scores.logprobs.mean(), expected)
    assert_plain_generate_agrees(saved(card.searching(max_length_ratio=0.1), folder / "saved").folder, ["k l m"])
    with pytest.raises(UserError, match="no tag for 'lo'"):
        open_model(folder, "en", "lo")


def test_madlads_unknown_letters_do_not_end_the_sentence(madlad):
    codec = Codec(open_model(madlad[0], "en", "de"))
    assert codec.lacks("ж") and codec.tokenizer.encode("aжb").count(codec.tokenizer.eos_token_id) == 1


def llm_codec(folder, chat_template, kind="llama", special=(), plain=(), ends=None, target="de", tokenizer=None):
    """A config without weights, and by default a tokenizer with a piece for each byte."""
    pieces = {piece: index for index, piece in enumerate(["<|endoftext|>", *sorted(ByteLevel.alphabet())])}
    tokenizer = tokenizer or transformers.GPT2Tokenizer(pieces, [])
    tokenizer.chat_template = chat_template
    tokenizer.add_tokens(list(special), special_tokens=True)
    tokenizer.add_tokens(list(plain))
    tokenizer.save_pretrained(folder)
    transformers.AutoConfig.for_model(kind, num_hidden_layers=1, architectures=["ForCausalLM"]).save_pretrained(folder)
    transformers.GenerationConfig(eos_token_id=ends and tokenizer.convert_tokens_to_ids(ends)).save_pretrained(folder)
    return Codec(open_model(folder, "en", target))


def chat(opening, closing, content="message.content"):
    turn = f"{opening}{{{{ message.role }}}}\n{{{{ {content} }}}}{closing}"
    awaiting = f"{{% if add_generation_prompt %}}{opening}assistant\n{{% endif %}}"
    return f"{{% for message in messages %}}{turn}{{% endfor %}}{awaiting}"


@pytest.mark.parametrize("template", [None, chat("<|im_start|>", "<|im_end|>\n")], ids=["plain", "qwen's template"])
def test_a_base_model_stops_at_any_token_with_a_newline(tmp_path, template):
    # Without a template, SmolLM2's real pieces.
    real = None if template else transformers.AutoTokenizer.from_pretrained(locate_model(SMOL))
    codec = llm_codec(tmp_path, template, special=["<|im_end|>"], plain=[".\n", "!\nEnglish"], tokenizer=real)
    tokenizer, ends = codec.tokenizer, codec.framing.specials.ends
    texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    assert ends == (tokenizer.eos_token_id, *(token for token, text in enumerate(texts) if "\n" in text))
    assert codec.decode(tokenizer(["Ja.\n", "Ja!\nEnglish", "Ja\n\n"]).input_ids) == ["Ja.", "Ja!", "Ja"]

    save_decoding(codec.card, tmp_path)
    assert Codec(open_model(tmp_path)).framing == codec.framing


def test_gemma_ends_its_turn_though_its_settings_do_not_say_so(tmp_path):
    tokens = ["<start_of_turn>", "<end_of_turn>"]
    codec = llm_codec(tmp_path, chat(tokens[0], tokens[1] + "\n"), "gemma2", special=tokens)
    assert codec.tokenizer.convert_ids_to_tokens(codec.framing.specials.ends) == ["<end_of_turn>", "<|endoftext|>"]


def test_coheres_markers_around_an_answer_are_no_part_of_it(tmp_path):
    answer = (
        "message.content if message.role == 'user' else '<|START_RESPONSE|>' + message.content + '<|END_RESPONSE|>'"
    )
    template = {"default": chat("<|TURN|>", "<|END|>", answer), "rag": "unused"}
    markers = ["<|START_RESPONSE|>", "<|END_RESPONSE|>"]
    codec = llm_codec(tmp_path, template, "cohere2", ["<|TURN|>", "<|END|>"], markers, ends=["<|END|>"])
    [source], [target] = codec.encode_pairs(["Yes."], ["Ja."])
    messages = [("user", codec.card.prompt.replace("{text}", "Yes.")), ("assistant", "Ja.")]
    whole = codec.tokenizer.apply_chat_template([{"role": role, "content": text} for role, text in messages])
    assert [*source, *target] == whole["input_ids"][:-1] and codec.decode([target]) == ["Ja."]


def test_translategemma_writes_its_own_instruction(tmp_path):
    content = (
        "message.content if message.role == 'assistant' else"
        " 'Into ' + {'de': 'German'}[message.content[0].target_lang_code] + ': ' + message.content[0].text"
    )
    template = chat("<|im_start|>", "<|endoftext|>", content)
    assert "\nInto German: {text}<" in llm_codec(tmp_path, template, "gemma3_text", target="deu_Latn").framing.template
    with pytest.raises(UserError, match="refuses the prompt for en-lo"):
        Codec(open_model(tmp_path, "en", "lo")).encode_sources(["Yes."])


def test_a_templates_date_is_fixed_and_saved(tmp_path):
    today = """{% if strftime_now is defined %}Today Date: {{ strftime_now("%d %b %Y") }}{% endif %}"""
    codec = llm_codec(tmp_path / "base", today + chat("<|im_start|>", "<|endoftext|>"))
    assert codec.framing.template.startswith("Today Date: 26 Jul 2024<")
    save_tokenizer(codec, tmp_path / "saved")
    question = [{"role": "user", "content": codec.card.prompt}]
    base, stored = (
        transformers.AutoTokenizer.from_pretrained(tmp_path / name).apply_chat_template(
            question, add_generation_prompt=True, tokenize=False
        )
        for name in ("base", "saved")
    )
    assert stored == codec.framing.template and str(datetime.now().year) in base


def test_mistrals_tokenizer_does_not_depend_on_what_is_installed(tmp_path):
    """mistral-common comes with vLLM, and so this runs in its environment."""
    pytest.importorskip("mistral_common")
    expected = llm_codec(tmp_path, chat("[INST]", "<|endoftext|>"), "mistral").encode_sources(["Yes."])
    (tmp_path / "tekken.json").write_bytes((files("mistral_common") / "data/tekken_240911.json").read_bytes())
    assert type(transformers.AutoTokenizer.from_pretrained(tmp_path)).__name__ == "MistralCommonBackend"
    assert Codec(open_model(tmp_path, "en", "de")).encode_sources(["Yes."]) == expected


def test_marian_with_two_vocabularies_may_write_the_sources_padding_id(tmp_path):
    vocabularies = {
        "vocab": ["</s>", "<unk>", "▁", *"thecat", "<pad>"],
        "target_vocab": ["</s>", "<unk>", "▁", *"iekat", "d", *"zxyw", "<pad>"],
    }
    for (name, pieces), side in zip(vocabularies.items(), ("source", "target"), strict=True):
        ids = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
        (tmp_path / f"{name}.json").write_text(json.dumps(ids))
        with (tmp_path / f"{side}.spm").open("wb") as file:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(pieces[3:-1]), model_writer=file, model_type="char", minloglevel=2
            )
    paths = [str(tmp_path / name) for name in ("source.spm", "target.spm", "vocab.json", "target_vocab.json")]
    tokenizer = transformers.MarianTokenizer(*paths, separate_vocabs=True)
    assert tokenizer.pad_token_id == tokenizer.target_encoder["d"]
    tokenizer.save_pretrained(folder := tmp_path / "model")
    config = tiny.build("marian").config
    config.update({"vocab_size": 9, "decoder_vocab_size": 14, "share_encoder_decoder_embeddings": False})
    config.update({"eos_token_id": 0, "pad_token_id": 8, "decoder_start_token_id": 13})
    model = transformers.MarianMTModel(config)
    model.final_logits_bias[0, [8, 13]] = torch.tensor([4.0, 8.0])
    model.save_pretrained(folder)

    card = open_model(folder, "en", "de").searching(max_length_ratio=0.1)
    translator = Translator(card, "fp32")
    [source], [target] = translator.codec.encode_pairs(["the cat"], ["die katze"])
    assert translator.codec.decode([target]) == ["die katze"]
    assert translator.codec.token_lengths(source, "text") == [0, 1, 1, 1, 0, 1, 1, 1, 0]
    [[best]] = translator.candidates(["the cat"], Search(candidates=1))
    assert re.fullmatch("d+", best.text)
    assert_plain_generate_agrees(saved(card, tmp_path / "saved").folder, ["the cat"])
