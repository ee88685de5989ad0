"""Writes a model's search and language tags where transformers' `generate` and tokenizers look for them."""

import shutil
from pathlib import Path
from typing import Any

from rlmt.config.search import Search
from rlmt.models.card import Card
from rlmt.models.codec import Codec


def save_decoding(card: Card, folder: Path) -> None:
    """Writes the card, and a generation_config.json under which plain `generate` decodes as rlmt does.

    Nothing of the base model's own is kept: rlmt neither tunes nor scores a model under its repetition penalties.
    """
    import transformers

    codec = Codec(card)
    specials, padding = codec.framing.specials, codec.readers["text_target"].pad_token_id
    transformers.GenerationConfig(
        **dict(zip(("decoder_start_token_id", "forced_bos_token_id"), specials.prefix, strict=False)),
        eos_token_id=list(specials.ends),
        pad_token_id=specials.ends[0] if padding is None else padding,
        suppress_tokens=suppressed_tokens(codec) or None,
        max_new_tokens=codec.max_tokens,
        **_search_settings(card.search),
    ).save_pretrained(folder)
    card.save(folder)


def save_tokenizer(codec: Codec, folder: Path) -> None:
    """Writes the tokenizer. One that adds language tags by itself is set to the model's languages."""
    tokenizer = codec.tokenizer
    if codec.framing.tags:
        # M2M100's tokenizer takes `de` for the tag `__de__`.
        tokenizer.src_lang, tokenizer.tgt_lang = (tag.strip("_") for tag in codec.framing.tags)
        tokenizer.init_kwargs |= {"src_lang": tokenizer.src_lang, "tgt_lang": tokenizer.tgt_lang}
    tokenizer.save_pretrained(folder)
    # vLLM opens a multimodal model only with its processor's settings.
    for file in codec.card.local_folder().glob("*processor_config.json"):
        shutil.copyfile(file, folder / file.name)


def suppressed_tokens(codec: Codec) -> list[int]:
    """Returns what another runtime must not write. That includes the unknown token, which only rlmt can spell out."""
    return [*codec.framing.specials.banned, *([] if codec.unknown is None else [codec.unknown])]


def _search_settings(search: Search) -> dict[str, Any]:
    if search.method == "sample":
        return {"do_sample": True, "temperature": search.temperature, "top_k": search.top_k or 0, "top_p": search.top_p}
    beams = {"length_penalty": search.length_penalty} if search.candidates > 1 else {}
    return {"num_beams": search.candidates, **beams}
