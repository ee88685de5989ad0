"""Folders of tiny random models with their families' real tokenizer classes."""

import io
import json

import sentencepiece
import torch
import transformers

from rlmt.common.languages import language_pair
from rlmt.config.scratch import Scratch
from rlmt.models.scratch import create_model
from tests import tiny
from tests.toy import toy_corpus

TOKENIZERS = {
    "nllb": ("m2m_100", {"src_lang": "eng_Latn", "tgt_lang": "deu_Latn"}),
    "m2m100": ("m2m_100", {"src_lang": "en", "tgt_lang": "de"}),
    "mbart25": ("mbart", {"src_lang": "en_XX", "tgt_lang": "de_DE"}),
    "mbart50": ("mbart", {"src_lang": "en_XX", "tgt_lang": "de_DE"}),
}


def tagged_tokenizer(name, folder):
    """The family's real tokenizer class, over a vocabulary of letters."""
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *tiny.WORDS, *(f"▁{word}" for word in tiny.WORDS)]
    if name == "nllb":
        vocabulary = {piece: index for index, piece in enumerate(pieces)}
        return transformers.NllbTokenizer(vocab=vocabulary, merges=[("▁", word) for word in tiny.WORDS])
    if name == "m2m100":
        model = io.BytesIO()
        options = {"model_type": "char", "character_coverage": 1.0, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(tiny.WORDS), model_writer=model, **options)
        (folder / "pieces").write_bytes(model.getvalue())
        (folder / "ids").write_text(json.dumps({piece: index for index, piece in enumerate(pieces)}))
        return transformers.M2M100Tokenizer(str(folder / "ids"), str(folder / "pieces"))
    tokenizer_class = transformers.MBartTokenizer if name == "mbart25" else transformers.MBart50Tokenizer
    return tokenizer_class(vocab=[(piece, -1.0) for piece in pieces])


def save_family(kind, tmp_path):
    """Writes a model that CTranslate2 can convert, and returns its folder."""
    folder = tmp_path / kind
    if kind == "marian":
        shape = Scratch(vocabulary=96, layers=2, width=32, heads=4, feed_forward=48)
        folder.mkdir()
        create_model(shape, toy_corpus(200), language_pair("en", "de"), 0, folder)
        # As after tuning, the start token's embedding is not zero.
        model = transformers.MarianMTModel.from_pretrained(folder)
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data += 0.3 * torch.randn(parameter.shape, generator=torch.Generator().manual_seed(0))
        model.save_pretrained(folder)
    elif kind in TOKENIZERS:
        tokenizer = tagged_tokenizer(kind, tmp_path)
        if kind == "mbart50":
            # It expects SentencePiece's own order, and would otherwise hold <unk> twice.
            pieces = ["<unk>", "<s>", "</s>", "▁", *tiny.WORDS]
            tokenizer = transformers.MBart50Tokenizer(vocab=[(piece, -1.0) for piece in pieces])
        if kind == "m2m100":
            # As in the published tokenizer.
            tokenizer.add_special_tokens({"extra_special_tokens": [*tokenizer.lang_token_to_id]})
        tokenizer.save_pretrained(folder)
        torch.manual_seed(0)
        spare = getattr(tokenizer, "num_madeup_words", 0)
        tokens = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2}
        config = tiny.build(TOKENIZERS[kind][0], vocabulary=len(tokenizer) + spare).config
        config.update(tokens | {"decoder_attention_heads": config.encoder_attention_heads, "init_std": 0.3})
        transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(folder)
    else:
        tiny.save(kind, folder)
    return folder


def plain_model(folder):
    is_seq2seq = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
    auto = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    return auto.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
