"""A BERT-like encoder with a scalar head, which scores a translation beside its source."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoTokenizer
from transformers.utils import logging

_HEAD_FILE = "head.safetensors"
_MOST_TOKENS = 512
# Candidates' mean states differ little, so the head must learn about this much faster than the encoder.
_HEAD_GAIN = 100


@dataclass(frozen=True)
class EncodedPair:
    ids: list[int]
    segments: list[int]
    translation_start: int
    truncated: bool


class PairTokenizer:
    def __init__(self, encoder: str | Path, reads_source: bool) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(encoder, split_special_tokens=True)
        self.reads_source = reads_source
        # RoBERTa's positions start at 2.
        positions = getattr(AutoConfig.from_pretrained(encoder), "max_position_embeddings", _MOST_TOKENS) - 2
        self._limit = min(positions, self.tokenizer.model_max_length)

    def encode(self, sources: Sequence[str], translations: Sequence[str]) -> list[EncodedPair]:
        texts = [list(sources), list(translations)] if self.reads_source else [list(translations)]
        encodings = self.tokenizer(*texts, truncation=True, max_length=self._limit).encodings
        # An empty translation still has the closing token.
        starts = [[*each.sequence_ids[:-1], len(texts) - 1].index(len(texts) - 1) for each in encodings]
        return [
            EncodedPair(each.ids, each.type_ids, start, bool(each.overflowing))
            for each, start in zip(encodings, starts, strict=True)
        ]

    def can_read(self, texts: Sequence[str]) -> bool:
        """False if much of the text is unknown to the vocabulary, or spelled out as bytes."""
        read = tokens = characters = 0
        encodings = self.tokenizer(list(texts), add_special_tokens=False, verbose=False).encodings
        for text, encoding in zip(texts, encodings, strict=True):
            known = zip(encoding.ids, encoding.offsets, strict=True)
            covered = {at for token, span in known if token != self.tokenizer.unk_token_id for at in range(*span)}
            read += sum(text[at].isalpha() for at in covered)
            characters += sum(map(str.isalpha, text))
            tokens += len(encoding.ids)
        return read >= 0.75 * characters and tokens <= 1.5 * sum(map(len, texts))


def _load_encoder(name: str | Path, **settings: Any) -> Any:
    # A pretraining head, and layers that are cut off, are left out on purpose: transformers would list them all.
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        encoder = AutoModel.from_pretrained(name, dtype=torch.float32, **settings)
    finally:
        logging.set_verbosity(verbosity)
    if hasattr(encoder, "pooler"):
        encoder.pooler = None
    return encoder


class RewardModel(nn.Module):
    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Linear(encoder.config.hidden_size, 1, bias=False)
        nn.init.zeros_(self.head.weight)

    @classmethod
    def from_encoder(cls, name: str, layers: int | None, frozen_layers: int) -> Self:
        """An untrained model on the encoder's first `layers`. Its embeddings and first `frozen_layers` stay fixed."""
        encoder = _load_encoder(name, **({"num_hidden_layers": layers} if layers else {}))
        encoder.get_input_embeddings().requires_grad_(False)
        if frozen_layers:
            # With nothing to train below it, the backward pass stops at the first free layer.
            encoder.requires_grad_(False)
            stack = next(module for module in encoder.modules() if isinstance(module, nn.ModuleList))
            stack[frozen_layers:].requires_grad_(True)
        return cls(encoder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        model = cls(_load_encoder(folder))
        model.head.load_state_dict(load_file(folder / _HEAD_FILE))
        return model.eval()

    def save(self, folder: Path) -> None:
        self.encoder.save_pretrained(folder)
        save_file(self.head.state_dict(), folder / _HEAD_FILE)

    def forward(self, pairs: Sequence[EncodedPair]) -> Tensor:
        """[pairs] raw scores: the head over the mean last state of the translation's tokens."""
        config, device = self.encoder.config, self.head.weight.device

        def padded(rows: list[list[int]], filler: int) -> Tensor:
            width = max(map(len, rows))
            return torch.tensor([row + [filler] * (width - len(row)) for row in rows], device=device)

        mask = padded([[1] * len(pair.ids) for pair in pairs], 0)
        inputs = {"input_ids": padded([pair.ids for pair in pairs], config.pad_token_id or 0), "attention_mask": mask}
        if getattr(config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = padded([pair.segments for pair in pairs], 0)
        hidden = self.encoder(**inputs).last_hidden_state
        starts = torch.tensor([[pair.translation_start] for pair in pairs], device=device)
        pooled = mask * (torch.arange(mask.shape[1], device=device) >= starts)
        # Candidates differ in few tokens, and bf16 would round that away.
        with torch.autocast(device.type, enabled=False):
            by_token = self.head(hidden.to(self.head.weight.dtype))[..., 0].float()
        return _HEAD_GAIN * (by_token * pooled).sum(dim=1) / pooled.sum(dim=1)
