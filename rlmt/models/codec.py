"""Converts between text and a model's token ids. Training, evaluation and serving all pass through here."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any

from rlmt import __version__
from rlmt.common.errors import UserError
from rlmt.common.files import read_json
from rlmt.models.families import ENCODER_DECODERS
from rlmt.models.framing import Framing, frame
from rlmt.models.tokenizer import load_tokenizer, side_tokenizers
from rlmt.text.forms import restore_orthography
from rlmt.text.masking import Masker
from rlmt.text.spelling import LOST, Speller

if TYPE_CHECKING:
    from rlmt.models.card import Card

# A higher limit would keep longer sentences whole, at lengths that few translation models were trained on.
_MAX_TOKENS = 512
# A larger cache of tokenized words is emptied less often, and takes more memory.
_REMEMBERED_WORDS = 200_000
ADDED_CHARACTERS = "rlmt_added_characters"
"""The key in config.json of the characters that the model was pretrained without."""


class Codec:
    def __init__(self, card: "Card") -> None:
        self.card = card
        self._word_ids: dict[str, list[int]] = {}

    def __reduce__(self) -> tuple[type["Codec"], tuple["Card"]]:
        return Codec, (self.card,)

    @cached_property
    def tokenizer(self) -> Any:
        try:
            return load_tokenizer(self.card.local_folder(), trust_remote_code=self.card.trust_remote_code)
        except (OSError, TypeError, ValueError) as error:
            raise UserError(f"{self.card.folder}: its tokenizer does not load: {error}") from None

    @cached_property
    def readers(self) -> dict[str, Any]:
        """The tokenizer that knows what the ids of each side, `text` and `text_target`, stand for."""
        return dict(
            zip(("text", "text_target"), side_tokenizers(self.tokenizer, self.card.local_folder()), strict=True)
        )

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_json(self.card.local_folder() / "config.json")

    @cached_property
    def framing(self) -> Framing:
        """The tokens that go around a sentence. Reading it refuses languages that the model lacks."""
        path = self.card.local_folder() / "generation_config.json"
        generation = read_json(path) if path.exists() else {}
        return frame(self.tokenizer, self.config, generation, self.card.languages, self.card.prompt)

    @cached_property
    def max_tokens(self) -> int:
        """The longest source or output. They share a decoder-only model's positions."""
        if self.config["model_type"] in ENCODER_DECODERS:
            return min(_MAX_TOKENS, self.config.get("max_position_embeddings", 2 * _MAX_TOKENS) - 1)
        shape = self.config.get("text_config", self.config)
        limits = (shape.get(key) for key in ("max_position_embeddings", "n_positions"))
        return min([_MAX_TOKENS, *(limit // 2 for limit in limits if limit)])

    @cached_property
    def prompt_tokens(self) -> int:
        return len(self._encode_masked([""])[0])

    @cached_property
    def masker(self) -> Masker:
        return Masker(self.tokenizer, self.card.languages.target)

    @cached_property
    def fingerprint(self) -> str:
        """A hash that is equal for codecs that give the same ids."""
        vocabulary = sorted(self.tokenizer.get_vocab().items())
        identity = __version__, type(self.tokenizer).__name__, vocabulary, self.framing
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]

    def encode_sources(self, texts: Sequence[str]) -> list[list[int]]:
        """Encodes each text inside the prompt. Tags, placeholders and what the tokenizer would lose are masked."""
        return self._encode_masked([self.masker.mask(text).text for text in texts])

    def encode_pairs(self, sources: Sequence[str], targets: Sequence[str]) -> tuple[list[list[int]], list[list[int]]]:
        """Encodes sources and targets. Each target is masked as its source is, and ends with the end token."""
        masked = [self.masker.mask(source) for source in sources]
        references = [
            self.masker.mask_reference(source, target) for source, target in zip(masked, targets, strict=True)
        ]
        framing = self.framing
        encoded = self._ids("text_target", [framing.target_start + reference for reference in references])
        target_ids = [[*ids, framing.specials.ends[0]] for ids in encoded]
        return self._encode_masked([source.text for source in masked]), target_ids

    def encode_words(self, texts: Sequence[str]) -> list[list[int]]:
        """Encodes pieces of a target as they stand after a space."""
        before, *encoded = self._ids("text_target", ["a", *(f"a {text}" for text in texts)])
        return [ids[len(before) :] for ids in encoded]

    def decode(self, outputs: Sequence[Sequence[int]]) -> list[str]:
        """Returns the model's own words, with whatever was masked still masked, and no unknown token."""
        # Not every tokenizer marks the end of a turn as special.
        outputs = [[token for token in ids if token != self.framing.specials.ends[0]] for ids in outputs]
        reader = self.readers["text_target"]
        texts = reader.batch_decode(outputs, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        texts = [self._spelled(ids, text) for ids, text in zip(outputs, texts, strict=False)]
        if self._ends_with_line:
            texts = [text.partition("\n")[0] for text in texts]
        return [restore_orthography(" ".join(text.split()), self.card.languages.target) for text in texts]

    @cached_property
    def _ends_with_line(self) -> bool:
        """Whether a newline ends a translation. Its token can also hold the last full stop, or what comes next."""
        return "\n" in self.readers["text_target"].decode(list(self.framing.specials.ends))

    @property
    def unknown(self) -> int | None:
        """The target's id for what the tokenizer lacks. Byte-level ones have none, or reuse their end token."""
        return self._unknowns["text_target"]

    @cached_property
    def _unknowns(self) -> dict[str, int | None]:
        is_end = self.readers["text_target"].unk_token_id in self.framing.specials.ends
        return {side: None if is_end else reader.unk_token_id for side, reader in self.readers.items()}

    def lacks(self, character: str, side: str = "text_target") -> bool:
        # Doubled, as SentencePiece passes an unknown character on to Marian's vocabulary only if it stands alone.
        return self._unknowns[side] in self._tokenize(side, [2 * character])[0]

    def has_unknown(self, source: Sequence[int], *targets: Sequence[int]) -> bool:
        """Returns whether an encoded source, apart from its prompt, or any of its targets has the unknown token."""
        in_source = source.count(self._unknowns["text"]) > self._unknown_in_prompt
        return in_source or any(self.unknown in ids for ids in targets)

    @cached_property
    def _unknown_in_prompt(self) -> int:
        return sum(token == self._unknowns["text"] for token in self.encode_sources([""])[0])

    def _spelled(self, ids: Sequence[int], text: str) -> str:
        """Returns the text of `ids`, with the letter that each unknown token stands for, or else with U+FFFD."""
        if self.unknown in ids:
            reader, runs = self.readers["text_target"], groupby(ids, lambda token: token == self.unknown)
            pieces = [[LOST] if lost else reader.convert_ids_to_tokens([*run], True) for lost, run in runs]
            text = reader.convert_tokens_to_string([*filter(None, chain(*pieces))])
        elif self._added.isdisjoint(text):
            return text
        return self._speller.restore(text)

    @cached_property
    def _added(self) -> set[str]:
        return set(self.config.get(ADDED_CHARACTERS, ""))

    @cached_property
    def _speller(self) -> Speller:
        return Speller(self.card.languages.target, self.lacks, self._added)

    def text_tokens(self, masked: str, source: Sequence[int]) -> slice | None:
        """Finds where a masked text's own tokens lie in its encoding, unless the prompt has merged with them."""
        [own] = self._ids("text", [masked])
        starts = (start for start in reversed(range(len(source))) if list(source[start : start + len(own)]) == own)
        return next((slice(start, start + len(own)) for start in starts), None)

    def token_lengths(self, ids: Sequence[int], side: str = "text_target") -> list[int]:
        """Counts each token's characters, without spaces. Not every tokenizer can give offsets."""
        pieces, unknown = self.readers[side].convert_ids_to_tokens(list(ids)), self.tokenizer.unk_token
        silent = {self.tokenizer.eos_token, self.tokenizer.pad_token}
        return [0 if piece in silent else 1 if piece == unknown else len((piece or "").strip("▁")) for piece in pieces]

    def _encode_masked(self, texts: Sequence[str]) -> list[list[int]]:
        framing = self.framing
        encoded = self._ids("text", [framing.template.replace("{text}", text) for text in texts])
        return [[*framing.before, *ids, *framing.after] for ids in encoded]

    def _ids(self, side: str, texts: Sequence[str]) -> list[list[int]]:
        """Tokenizes `texts`. T5's tokenizer cuts at spaces before anything else, so its words can be cached."""
        if type(self.tokenizer).__name__ != "T5Tokenizer":
            return self._tokenize(side, texts)
        known = self._word_ids = self._word_ids if len(self._word_ids) < _REMEMBERED_WORDS else {}
        words = [text.split(" ") for text in texts]
        new = list(set(chain.from_iterable(words)).difference(known))
        known.update(zip(new, self._tokenize(side, new), strict=True))
        return [list(chain.from_iterable(map(known.__getitem__, row))) for row in words]

    def _tokenize(self, side: str, texts: Sequence[str]) -> list[list[int]]:
        if not texts:
            return []
        # Only Marian cuts the two sides differently; the other tokenizers would want to add tags of their own.
        inputs = {side if self.config["model_type"] == "marian" else "text": texts}
        return self.tokenizer(**inputs, add_special_tokens=False, return_attention_mask=False, verbose=False).input_ids
