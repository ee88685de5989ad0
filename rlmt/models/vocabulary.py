"""Finds the characters of a corpus that a model lacks, and adds them to its tokenizer and its embeddings."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import regex

from rlmt.data.corpus import Corpus
from rlmt.models.card import Card
from rlmt.models.codec import ADDED_CHARACTERS, Codec
from rlmt.models.pieces import save_with_pieces, takes_pieces

if TYPE_CHECKING:
    from torch import Tensor

# Words and signs. Emoji, other symbols and control codes are masked whatever a tokenizer has.
_UNIT = regex.compile(r"[\p{L}\p{M}\p{Nd}--\ufe0f\u20e3]++|[\p{P}\p{Sc}\p{Sm}\u200c]", regex.V1)
# The random part of a new row, in standard deviations of the old ones. More tells rows apart that stay frozen, and
# has the model write them by chance before it is trained.
_NOISE_WITH_RELATIVES, _NOISE_ALONE = 0.1, 0.7
# More characters in a message would not fit on its line.
_LISTED = 20


class NewRows(NamedTuple):
    """The embeddings that new pieces need."""

    first: int
    """The first piece's id. Rows from there on move up."""
    unknown: int
    relatives: list[list[int]]
    """For each piece, the ids of old ones that are like it."""


def missing_characters(corpus: Corpus, codec: Codec) -> list[str]:
    """Returns the characters that the model must read or write to learn the corpus's pairs, and cannot.

    A word that stands unchanged on both sides does not count. Masking copies such a name exactly, which a model
    that has seen its letter a few times would not.
    """
    if not takes_pieces(codec.tokenizer):
        return []
    missing: set[str] = set()
    seen: dict[str, set[str]] = {"text": set(), "text_target": set()}
    lacking: dict[str, set[str]] = {side: set() for side in seen}
    for batch in corpus.batches():
        rows = zip(batch["source"].to_pylist(), batch["references"].to_pylist(), strict=True)
        pairs = [(_composed(source), _composed(text)) for source, references in rows for text in references]
        for side, own in zip(seen, (0, 1), strict=True):
            new = set("".join(pair[own] for pair in pairs)) - seen[side]
            seen[side] |= new
            lacking[side] |= {each for each in new if codec.lacks(each, side)}
            undecided = lacking[side] - missing
            for pair in pairs:
                if undecided and not undecided.isdisjoint(pair[own]):
                    changed = set(_UNIT.findall(pair[own])).difference(_UNIT.findall(pair[1 - own]))
                    missing |= (found := undecided.intersection("".join(changed)))
                    undecided -= found
    # Most tokenizers see a character only after NFKC, which takes some apart.
    parts = set(unicodedata.normalize("NFKC", " ".join(missing)))
    return sorted(missing | {each for each in parts if any(codec.lacks(each, side) for side in seen)})


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def listed(characters: Sequence[str]) -> str:
    """Names characters in one line of a message."""
    shown = " ".join(each if each.isprintable() else ascii(each) for each in characters[:_LISTED])
    return shown + (f" and {len(characters) - _LISTED:,} more" if len(characters) > _LISTED else "")


def extend_model(card: Card, characters: Sequence[str], folder: Path) -> None:
    """Writes the model into the empty `folder`, with a piece and embeddings for each of `characters`."""
    import torch

    from rlmt.models.loading import load_family, save_weights

    codec, model = Codec(card), load_family(card, torch.device("cpu")).model
    first, pieces = save_with_pieces(codec.tokenizer, characters, folder)
    add_rows(model, new_rows(codec.tokenizer, first, pieces.values()))
    setattr(model.config, ADDED_CHARACTERS, codec.config.get(ADDED_CHARACTERS, "") + "".join(characters))
    for settings in (model.config, model.generation_config):
        for name in ("pad_token_id", "decoder_start_token_id"):
            if (getattr(settings, name, None) or 0) >= first:
                setattr(settings, name, getattr(settings, name) + len(pieces))
    save_weights(model, dict(model.named_parameters()), folder)
    card.save(folder)


def new_rows(tokenizer: Any, first: int, characters: Iterable[str]) -> NewRows:
    """Finds each new piece's relatives: the old pieces that start with its letter in the other case, or unaccented."""
    by_initial = defaultdict(list)
    for piece, index in tokenizer.get_vocab().items():
        if index < first:
            by_initial[piece.lstrip("▁")[:1]].append(index)
    relatives = [
        sorted(by_initial[each.swapcase()] or by_initial[unicodedata.normalize("NFKD", each)[0]]) for each in characters
    ]
    return NewRows(first, tokenizer.unk_token_id, relatives)


def add_rows(model: Any, new: NewRows) -> None:
    """Inserts the rows into a transformers model's embeddings and output head.

    Each starts halfway from the mean row to that of the unknown token, which the model has read and written in its
    place so far, and is then moved by what sets its relatives apart from the mean.
    """
    import torch

    def inserted(matrix: "Tensor") -> "Tensor":
        mean, spread, draws = matrix.mean(0), matrix.std(0), torch.Generator().manual_seed(new.first)
        rows = []
        for ids in new.relatives:
            noise = spread * torch.randn(mean.shape, generator=draws)
            own = matrix[ids].mean(0) - mean + _NOISE_WITH_RELATIVES * noise if ids else _NOISE_ALONE * noise
            rows.append((mean + matrix[new.unknown]) / 2 + own)
        return torch.cat([matrix[: new.first], torch.stack(rows), matrix[new.first :]])

    if not new.relatives:
        return
    stacks = (model.get_encoder(), model.get_decoder()) if model.config.is_encoder_decoder else ()
    layers = [model.get_output_embeddings(), *(each.get_input_embeddings() for each in (model, *stacks))]
    with torch.no_grad():
        for weight in {layer.weight for layer in layers if layer is not None}:
            weight.data = inserted(weight)
        if hasattr(model, "final_logits_bias"):
            model.final_logits_bias = inserted(model.final_logits_bias[0])[None]
    for name in ("vocab_size", "decoder_vocab_size"):
        if getattr(model.config, name, None):
            setattr(model.config, name, getattr(model.config, name) + len(new.relatives))
