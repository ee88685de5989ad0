"""Decodes single sentences into candidate translations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from rlmt.common.hardware import compute_dtype, default_device, return_freed_memory, reuse_freed_memory
from rlmt.config.search import Search
from rlmt.decoding.decoder import Decoder
from rlmt.decoding.dual import DualDecoder
from rlmt.decoding.engine import Engine
from rlmt.decoding.request import Hypothesis, Request
from rlmt.models.card import Card
from rlmt.models.codec import Codec
from rlmt.models.frozen import FrozenModel
from rlmt.models.loading import load_family
from rlmt.models.types import Weights

Seed = tuple[int, ...]


@dataclass(frozen=True)
class Candidate(Hypothesis):
    """A hypothesis and its text, with the protected parts put back."""

    text: str


def _own_decoder(codec: Codec, precision: str) -> Engine:
    reuse_freed_memory()
    device = default_device()
    model = FrozenModel(load_family(codec.card, device), compute_dtype(precision, device))
    return_freed_memory()
    return DualDecoder(Decoder(model)) if device.type == "cpu" and torch.get_num_threads() > 1 else Decoder(model)


class Translator:
    """A model's codec and decoder. Rollout actors use it directly, and `TextTranslator` for whole texts."""

    def __init__(
        self, card: Card, precision: str = "auto", engine: Callable[[Codec, str], Engine] = _own_decoder
    ) -> None:
        self.card, self.codec = card, Codec(card)
        self.decoder = engine(self.codec, precision)

    def load(self, weights: Weights) -> None:
        self.decoder.load(weights)

    def candidates(
        self, sentences: Sequence[str], search: Search, seeds: Sequence[Seed] | None = None
    ) -> list[list[Candidate]]:
        """Returns each sentence's candidates: samples in the order drawn, or beams best first."""
        results = self.decoder.generate(self.requests(sentences, search, seeds))
        return [self._with_text(sentence, hypotheses) for sentence, hypotheses in zip(sentences, results, strict=True)]

    def requests(self, sentences: Sequence[str], search: Search, seeds: Sequence[Seed] | None = None) -> list[Request]:
        sources, requests = self.codec.encode_sources(sentences), []
        for ids, seed in zip(sources, seeds or [(0,)] * len(sources), strict=True):
            limit = int(search.max_length_ratio * (len(ids) - self.codec.prompt_tokens)) + 16
            requests.append(Request(ids, search, min(limit, self.codec.max_tokens), seed))
        return requests

    def _with_text(self, sentence: str, hypotheses: Sequence[Hypothesis]) -> list[Candidate]:
        masked = self.codec.masker.mask(sentence)
        texts = self.codec.decode([hypothesis.tokens for hypothesis in hypotheses])
        return [
            Candidate(hypothesis.tokens, hypothesis.logprobs, hypothesis.finished, masked.restore(text))
            for hypothesis, text in zip(hypotheses, texts, strict=True)
        ]
