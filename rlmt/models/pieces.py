"""Adds characters to a tokenizer as pieces of its own model. `add_tokens` would cut a word in two at each."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sentencepiece import sentencepiece_model_pb2
from tokenizers import Tokenizer

from rlmt.common.files import read_json


def takes_pieces(tokenizer: Any) -> bool:
    """Returns whether the tokenizer cuts words into pieces, has one vocabulary for both sides, and can lack some."""
    if tokenizer.unk_token_id is None:
        return False
    if tokenizer.is_fast:
        return type(tokenizer.backend_tokenizer.model).__name__ != "WordLevel"
    return hasattr(tokenizer, "encoder") and not getattr(tokenizer, "separate_vocabs", False)


def add_pieces(tokenizer: Any, characters: Sequence[str]) -> dict[str, str]:
    """Extends a fast tokenizer in place. Returns the new pieces, each with its character; their ids come last."""
    stored = json.loads(tokenizer.backend_tokenizer.to_str())
    model, known = stored["model"], tokenizer.get_vocab()
    prefixes = dict.fromkeys(["", model.get("continuing_subword_prefix") or ""])
    pieces = {prefix + each: each for each in characters for prefix in prefixes if prefix + each not in known}
    # Special tokens that follow the model's pieces become pieces too, and so keep their ids.
    tokens = [*tokenizer.convert_ids_to_tokens(range(len(model["vocab"]), len(tokenizer))), *pieces]
    if model["type"] == "Unigram":
        rarest = min(score for _, score in model["vocab"])
        model["vocab"] += [[token, rarest] for token in tokens]
    else:
        model["vocab"] |= {token: index for index, token in enumerate(tokens, len(model["vocab"]))}
    tokenizer.backend_tokenizer.model = Tokenizer.from_str(json.dumps(stored)).model
    return pieces


def save_with_pieces(tokenizer: Any, characters: Sequence[str], folder: Path) -> tuple[int, dict[str, str]]:
    """Saves an extended tokenizer. Returns the first new id, and the new pieces; later ids move up to make room."""
    if tokenizer.is_fast:
        first, pieces = len(tokenizer), add_pieces(tokenizer, characters)
        tokenizer.save_pretrained(folder)
        return first, pieces
    tokenizer.save_pretrained(folder)
    for file in [*folder.glob("*.spm"), *folder.glob("*.model")]:
        _extend_sentencepiece(file, characters)
    ids, pieces = tokenizer.encoder, {each: each for each in characters if each not in tokenizer.encoder}
    # Marian's converters expect padding last, and M2M100 numbers its language tags from the vocabulary's end.
    first = len(ids) - (tokenizer.pad_token_id == len(ids) - 1)

    def moved(index: int) -> int:
        return index + len(pieces) * (index >= first)

    def renumbered(tokens: dict[str, int]) -> dict[str, int]:
        return {token: moved(index) for token, index in tokens.items()}

    settings = read_json(folder / "tokenizer_config.json")
    added = {str(moved(int(index))): token for index, token in settings["added_tokens_decoder"].items()}
    files = {
        "vocab.json": renumbered(ids) | {piece: index for index, piece in enumerate(pieces, first)},
        "added_tokens.json": renumbered(tokenizer.get_added_vocab()),
        "tokenizer_config.json": settings | {"added_tokens_decoder": added},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=2), encoding="utf-8")
    return first, pieces


def _extend_sentencepiece(file: Path, characters: Sequence[str]) -> None:
    model = sentencepiece_model_pb2.ModelProto.FromString(file.read_bytes())  # type: ignore[attr-defined]
    known, rarest = {each.piece for each in model.pieces}, min(each.score for each in model.pieces)
    for character in characters:
        if character not in known:
            model.pieces.add(piece=character, score=rarest)
    file.write_bytes(model.SerializeToString())
