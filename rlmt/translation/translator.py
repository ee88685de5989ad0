"""Decodes single sentences into candidate translations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from rlmt.common.hardware import compute_dtype, default_device, return_freed_memory, reuse_freed_memory
from rlmt.config.search import Search
from rlmt.decoding.decoder import Decoder
from rlmt.decoding.dual import DualDecoder
from rlmt.decoding.engine import Engine
from rlmt.decoding.request import Hypothesis, Request
from rlmt.models.adapters import merged, rounded_names
from rlmt.models.card import Card
from rlmt.models.codec import Codec
from rlmt.models.frozen import FrozenModel
from rlmt.models.loading import load_family, map_model
from rlmt.models.types import Weights
from rlmt.text.alignment import Attention

Seed = tuple[int, ...]
_PHRASE_SEARCH = Search(candidates=1, max_length_ratio=1.5)
# More are translated again less often, and take more memory.
_REMEMBERED_PHRASES = 20_000


@dataclass(frozen=True)
class Candidate(Hypothesis):
    text: str
    """As the user reads it, with the source's tags and placeholders."""
    is_intact: bool = True
    """Whether the model itself wrote each placeholder once. If not, its place in `text` is a guess."""


def own_decoder(codec: Codec, precision: str, rows: int | None = None) -> Engine:
    reuse_freed_memory()
    device = default_device()
    dtype = compute_dtype(precision, device)
    model = FrozenModel(load_family(codec.card, device, dtype), dtype)
    return_freed_memory()
    decoder = Decoder(model, rows)
    return DualDecoder(decoder) if device.type == "cpu" and torch.get_num_threads() > 1 else decoder


class Translator:
    """A model's codec and decoder. Rollout actors use it directly, and `TextTranslator` for whole texts."""

    def __init__(
        self, card: Card, precision: str = "auto", engine: Callable[[Codec, str], Engine] = own_decoder
    ) -> None:
        self.card, self.codec, self._precision = card, Codec(card), precision
        self.decoder = engine(self.codec, precision)
        self._phrase_decoder = self.decoder.sibling()
        self._phrases: dict[str, str] = {}

    def load(self, weights: Weights) -> None:
        """Decodes from now on with `weights`, and with the card's model for all that they leave out."""
        self.decoder.load(merged(self._base, weights))
        self._phrases = {}

    @property
    def bf16_names(self) -> set[str]:
        """Names the weights that `load` may as well be given in bf16."""
        is_bf16 = compute_dtype(self._precision, default_device()) == torch.bfloat16
        return rounded_names(self._base) if is_bf16 else set()

    @cached_property
    def _base(self) -> Any:
        return map_model(self.card)

    def candidates(
        self, sentences: Sequence[str], search: Search, seeds: Sequence[Seed] | None = None
    ) -> list[list[Candidate]]:
        """Returns each sentence's candidates: samples in the order drawn, or beams best first."""
        results = self.decoder.generate(self.requests(sentences, search, seeds))
        return [self.render(sentence, hypotheses) for sentence, hypotheses in zip(sentences, results, strict=True)]

    def requests(self, sentences: Sequence[str], search: Search, seeds: Sequence[Seed] | None = None) -> list[Request]:
        """Encodes sentences for the decoder. Their tagged phrases are translated at once, all in one batch."""
        masked = [self.codec.masker.mask(sentence) for sentence in sentences]
        self._translate_phrases([phrase for each in masked for phrase in each.phrases])
        return self._requests(sentences, search, seeds)

    def with_terms(self, request: Request, terms: Sequence[Sequence[str]]) -> Request:
        """Gives a request whose translations must hold one form of each term."""
        return replace(request, terms=list(map(self.codec.encode_words, terms))) if terms else request

    def render(self, sentence: str, hypotheses: Sequence[Hypothesis]) -> list[Candidate]:
        """Turns a sentence's hypotheses into text, and puts back all that the model did not see."""
        masked, outputs = self.codec.masker.mask(sentence), [hypothesis.tokens for hypothesis in hypotheses]
        phrases, texts = self._translate_phrases(masked.phrases), self.codec.decode(outputs)
        attentions = (masked.has_marks and self._attention(sentence, masked.text, outputs)) or [None] * len(outputs)
        return [
            Candidate(
                each.tokens,
                each.logprobs,
                each.finished,
                masked.restore(text, attention, phrases),
                masked.is_intact(text),
            )
            for each, text, attention in zip(hypotheses, texts, attentions, strict=True)
        ]

    def _requests(self, sentences: Sequence[str], search: Search, seeds: Sequence[Seed] | None = None) -> list[Request]:
        def limit(source: Sequence[int]) -> int:
            return min(
                self.codec.max_tokens, int(search.max_length_ratio * (len(source) - self.codec.prompt_tokens)) + 16
            )

        return [
            Request(ids, search, limit(ids), seed)
            for ids, seed in zip(self.codec.encode_sources(sentences), seeds or [(0,)] * len(sentences), strict=True)
        ]

    def _translate_phrases(self, phrases: Sequence[str]) -> dict[str, str]:
        """Translates tagged phrases on their own, which tells what to look for in a sentence's translation."""
        known = self._phrases = self._phrases if len(self._phrases) < _REMEMBERED_PHRASES else {}
        if new := [phrase for phrase in dict.fromkeys(phrases) if phrase not in known]:
            results = self._phrase_decoder.generate(self._requests(new, _PHRASE_SEARCH))
            known.update(zip(new, self.codec.decode([best.tokens for best, *_ in results]), strict=True))
        return {phrase: known[phrase] for phrase in phrases}

    def _attention(self, sentence: str, masked: str, outputs: Sequence[Sequence[int]]) -> list[Any] | None:
        [source], lengths = self.codec.encode_sources([sentence]), self.codec.token_lengths
        own = self.codec.text_tokens(masked, source)
        if own is None or (matrices := self.decoder.attention(source, outputs)) is None:
            return None
        return [
            Attention(matrix[:, own], lengths(output), lengths(source[own], "text"))
            for matrix, output in zip(matrices, outputs, strict=True)
        ]
