"""The reward model is a BERT-like encoder with a scalar head, which scores a translation beside its source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoTokenizer

from rlmt.models.loading import load_pretrained
from rlmt.models.pieces import add_pieces, takes_pieces
from rlmt.models.vocabulary import NewRows, new_rows

_HEAD_FILE = "head.safetensors"
_USUAL_POSITIONS = 512


@dataclass(frozen=True)
class EncodedPair:
    ids: list[int]
    segments: list[int]
    translation_start: int
    truncated: bool


class PairTokenizer:
    def __init__(self, folder: Path, reads_source: bool = True) -> None:
        # Without the last setting, transformers mistakes multilingual BERT for a broken Mistral, and warns.
        self.tokenizer = AutoTokenizer.from_pretrained(folder, split_special_tokens=True, fix_mistral_regex=False)
        self.reads_source = reads_source
        # RoBERTa's positions start at 2.
        positions = getattr(AutoConfig.from_pretrained(folder), "max_position_embeddings", _USUAL_POSITIONS) - 2
        self._limit = min(positions, self.tokenizer.model_max_length)

    def encode(self, sources: Sequence[str], translations: Sequence[str]) -> list[EncodedPair]:
        texts = [list(sources), list(translations)] if self.reads_source else [list(translations)]
        encodings = self.tokenizer(*texts, truncation=True, max_length=self._limit).encodings
        last = len(texts) - 1
        # An empty translation still has the closing token.
        starts = [[*each.sequence_ids[:-1], last].index(last) for each in encodings]
        return [
            EncodedPair(each.ids, each.type_ids, start, bool(each.overflowing))
            for each, start in zip(encodings, starts, strict=True)
        ]

    def missing_characters(self, texts: Sequence[str]) -> list[str]:
        """Returns the characters of `texts` that become the unknown token, alone or inside a word."""
        tokenizer, normalizer = self.tokenizer, self.tokenizer.backend_tokenizer.normalizer
        if not takes_pieces(tokenizer):
            return []
        characters = sorted(set("".join(map(normalizer.normalize_str, texts) if normalizer else texts)))
        return [each for each in characters if tokenizer.unk_token_id in tokenizer.encode(2 * each)]

    def extend(self, characters: Sequence[str]) -> NewRows:
        """Adds pieces for `characters`, and returns the embeddings that the encoder then needs."""
        first = len(self.tokenizer)
        pieces = add_pieces(self.tokenizer, characters) if characters else {}
        return new_rows(self.tokenizer, first, pieces.values())

    def can_read(self, texts: Sequence[str]) -> bool:
        """Returns False if much of the text is unknown to the vocabulary, or spelled out as bytes."""
        read = letters = tokens = 0
        encodings = self.tokenizer(list(texts), add_special_tokens=False, verbose=False).encodings
        for text, encoding in zip(texts, encodings, strict=True):
            spans = zip(encoding.ids, encoding.offsets, strict=True)
            covered = {at for token, span in spans if token != self.tokenizer.unk_token_id for at in range(*span)}
            read += sum(text[at].isalpha() for at in covered)
            letters += sum(map(str.isalpha, text))
            tokens += len(encoding.ids)
        # Stricter limits would refuse a fit encoder over a few foreign names.
        return read >= 0.75 * letters and tokens <= 1.5 * sum(map(len, texts))


def _load_encoder(folder: Path, layers: int | None = None) -> Any:
    config = AutoConfig.from_pretrained(folder)
    config.num_hidden_layers = layers or config.num_hidden_layers
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:layers]
    encoder = load_pretrained(AutoModel, folder, config=config)
    if hasattr(encoder, "pooler"):
        encoder.pooler = None
    return encoder


class RewardModel(nn.Module):
    # Candidates' mean states differ little, so the head needs far larger weights than it would reach otherwise.
    rate_factors: ClassVar[dict[str, float]] = {"head": 100}

    def __init__(self, encoder: Any, dtype: torch.dtype = torch.float32) -> None:
        """Adds a head of zeros to `encoder`, whose matrix products run in `dtype`."""
        super().__init__()
        self.encoder, self.dtype = encoder, dtype
        self.head = nn.Linear(encoder.config.hidden_size, 1, bias=False)
        nn.init.zeros_(self.head.weight)

    @classmethod
    def untrained(cls, folder: Path, layers: int | None, frozen_layers: int, dtype: torch.dtype) -> Self:
        model = cls(_load_encoder(folder, layers), dtype)
        model.encoder.get_input_embeddings().requires_grad_(False)
        if frozen_layers:
            # With nothing to train below it, the backward pass stops at the first free layer.
            model.encoder.requires_grad_(False)
            model._layers()[frozen_layers:].requires_grad_(True)
        return model

    @classmethod
    def load(cls, folder: Path, dtype: torch.dtype = torch.float32) -> Self:
        """Loads a model for scoring, with the encoder's linear layers rounded to `dtype`."""
        model = cls(_load_encoder(folder), dtype)
        for layer in model.encoder.modules():
            if isinstance(layer, nn.Linear):
                layer.to(dtype)
        model.head.load_state_dict(load_file(folder / _HEAD_FILE))
        return model.eval()

    def save(self, folder: Path, weights: Mapping[str, Tensor]) -> None:
        """Writes `weights`, the whole parameters, since under ZeRO-3 this module holds only parts of them."""
        gathered = {name: weights[f"encoder.{name}"].cpu() for name, _ in self.encoder.named_parameters()}
        self.encoder.save_pretrained(folder, state_dict=self.encoder.state_dict() | gathered)
        save_file({"weight": weights["head.weight"].cpu()}, folder / _HEAD_FILE)

    def _layers(self) -> nn.ModuleList:
        return next(module for module in self.encoder.modules() if isinstance(module, nn.ModuleList))

    def train(self, mode: bool = True) -> Self:
        """Keeps dropout off, since its noise drowns the difference between two near-equal candidates."""
        super().train(False)
        for layer in self._layers():
            layer.training = mode  # Gradient checkpointing goes by this.
        return self

    def forward(self, pairs: Sequence[EncodedPair]) -> Tensor:
        """Returns raw scores, [pairs]: the head applied to the mean last state of the translation's tokens."""
        config, device = self.encoder.config, self.head.weight.device
        width = max(len(pair.ids) for pair in pairs)

        def padded(rows: list[list[int]], filler: int) -> Tensor:
            return torch.tensor([row + [filler] * (width - len(row)) for row in rows], device=device)

        mask = padded([[1] * len(pair.ids) for pair in pairs], 0)
        inputs = {"input_ids": padded([pair.ids for pair in pairs], config.pad_token_id or 0), "attention_mask": mask}
        if getattr(config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = padded([pair.segments for pair in pairs], 0)
        with torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32):
            hidden = self.encoder(**inputs).last_hidden_state
        starts = torch.tensor([[pair.translation_start] for pair in pairs], device=device)
        pooled = (mask * (torch.arange(width, device=device) >= starts))[..., None]
        return self.head((hidden.float() * pooled).sum(dim=1) / pooled.sum(dim=1))[:, 0]
