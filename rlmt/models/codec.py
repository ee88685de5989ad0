"""Between text and a model's token ids. Training, evaluation and serving all pass through here."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from rlmt import __version__
from rlmt.models.card import Card
from rlmt.text.forms import readers_form
from rlmt.text.masking import Masker


class Codec:
    max_tokens = 512
    """The longest source or output, in tokens."""

    def __init__(self, card: Card) -> None:
        self.card = card

    def __reduce__(self) -> tuple[type["Codec"], tuple[Card]]:
        return Codec, (self.card,)

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(self.card.folder)

    @cached_property
    def masker(self) -> Masker:
        return Masker(self.tokenizer)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for codecs that give the same ids."""
        vocabulary = sorted(self.tokenizer.get_vocab().items())
        identity = __version__, type(self.tokenizer).__name__, vocabulary, self.card.prompt, str(self.card.languages)
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]

    def encode_sources(self, texts: Sequence[str]) -> list[list[int]]:
        """With the prompt, and with tags, placeholders and what the tokenizer would lose masked."""
        return self._encode_masked([self.masker.mask(text).text for text in texts])

    def encode_pairs(self, sources: Sequence[str], targets: Sequence[str]) -> tuple[list[list[int]], list[list[int]]]:
        """Each target is masked as its source is, and ends with the end token."""
        masked = [self.masker.mask(source) for source in sources]
        references = [source.mask_reference(target) for source, target in zip(masked, targets, strict=True)]
        end = self.tokenizer.eos_token_id
        target_ids = [[*ids, end] for ids in self._ids(references, add_special_tokens=False)]
        return self._encode_masked([source.text for source in masked]), target_ids

    def decode(self, outputs: Sequence[Sequence[int]]) -> list[str]:
        """The model's own words, with whatever was masked still masked."""
        texts = self.tokenizer.batch_decode(outputs, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return [readers_form(" ".join(text.split()), self.card.languages.target) for text in texts[: len(outputs)]]

    def _encode_masked(self, texts: Sequence[str]) -> list[list[int]]:
        return self._ids([self.card.prompt.replace("{text}", text) for text in texts], add_special_tokens=True)

    def _ids(self, texts: Sequence[str], add_special_tokens: bool) -> list[list[int]]:
        if not texts:
            return []
        encoded = self.tokenizer(
            texts, add_special_tokens=add_special_tokens, return_attention_mask=False, verbose=False
        )
        return encoded["input_ids"]
