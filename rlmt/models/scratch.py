"""Creates a new translator: a SentencePiece BPE vocabulary, and an untrained Transformer in Marian's format."""

import io
import json
from pathlib import Path

import numpy as np
import sentencepiece

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair, base_language
from rlmt.config.scratch import Scratch
from rlmt.data.corpus import Corpus

# More pairs would change the vocabulary little, and SentencePiece holds them all in memory.
_VOCABULARY_PAIRS = 1_000_000
_END, _UNKNOWN = 0, 1
# What masked placeholders are spelt with, whatever the corpus has.
_MASK_CHARACTERS = "ZX0123456789"


def create_model(shape: Scratch, corpus: Corpus, languages: LanguagePair, seed: int, folder: Path) -> None:
    """Writes an untrained model, with a vocabulary learned from `corpus`, into the empty `folder`."""
    import torch
    import transformers

    pieces = _train_pieces(corpus, shape.vocabulary, seed)
    processor = sentencepiece.SentencePieceProcessor(model_proto=pieces)
    # Marian's converters expect padding last.
    tokens = [*map(processor.id_to_piece, range(len(processor))), "<pad>"]
    source, target, vocabulary = (folder / name for name in ("source.spm", "target.spm", "vocab.json"))
    source.write_bytes(pieces)
    target.write_bytes(pieces)
    vocabulary.write_text(json.dumps({token: index for index, token in enumerate(tokens)}), encoding="utf-8")
    names = {"source_lang": base_language(languages.source), "target_lang": base_language(languages.target)}
    transformers.MarianTokenizer(str(source), str(target), str(vocabulary), **names).save_pretrained(folder)

    sizes = {"layers": shape.layers, "attention_heads": shape.heads, "ffn_dim": shape.feed_forward}
    config = transformers.MarianConfig(
        vocab_size=len(tokens),
        d_model=shape.width,
        activation_function="relu",
        scale_embedding=True,
        max_position_embeddings=512,
        init_std=min(0.04, shape.width**-0.5),
        pad_token_id=len(tokens) - 1,
        decoder_start_token_id=len(tokens) - 1,
        eos_token_id=_END,
        forced_eos_token_id=_END,
        **{f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in sizes.items()},
    )
    torch.manual_seed(seed)
    model = transformers.MarianMTModel(config)
    model.generation_config.bad_words_ids = [[config.pad_token_id]]
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)


def _train_pieces(corpus: Corpus, size: int, seed: int) -> bytes:
    sample = corpus.take(np.sort(np.random.default_rng(seed).permutation(len(corpus))[:_VOCABULARY_PAIRS]))
    texts = [*sample.sources, *(text for references in sample.references for text in references), _MASK_CHARACTERS]
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=0.9999,
            required_chars=_MASK_CHARACTERS,
            eos_id=_END,
            unk_id=_UNKNOWN,
            bos_id=-1,
            minloglevel=2,
        )
    except RuntimeError as error:
        raise UserError(f"model.vocabulary: SentencePiece cannot make {size} pieces of this corpus: {error}") from None
    return model.getvalue()
