"""Scores with unbabel-comet's models, and encodes each distinct text only once. No other module imports COMET."""

import functools
import logging
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from rlmt.common.errors import UserError
from rlmt.rewards.base import TextGroup
from rlmt.rewards.inference import map_by_length, prepare_for_inference

Sample = tuple[str, ...]
"""A translation, its source and, where one is used, a reference."""
_SEGMENTS = ("mt", "src", "ref")


def _adapt_encoder(encoder: Any) -> None:
    """Makes an encoder that was written for transformers 4 give the same states under 5."""

    def forward(input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None) -> dict[str, Any]:
        # COMET unpacks a tuple that has since lost an element. Only its BERT class passes segments on.
        segments = {"token_type_ids": token_type_ids} if type(encoder).__name__ == "BERTEncoder" else {}
        output = encoder.model(input_ids, attention_mask=attention_mask, output_hidden_states=True, **segments)
        return {"sentemb": output.last_hidden_state[:, 0], "all_layers": output.hidden_states}

    def join(first: list[int], second: list[int]) -> list[int]:
        start, end = tokenizer.cls_token_id, tokenizer.sep_token_id
        return [start, *first, *[end] * encoder.size_separator, *second, end]

    tokenizer = encoder.tokenizer
    tokenizer.build_inputs_with_special_tokens = join
    encoder.forward = forward


def _load(weights: Path) -> Any:
    # COMET builds its cache's keys with a private class that Python 3.14 has dropped.
    vars(functools).setdefault("_HashedSeq", tuple)
    # Importing COMET would turn on every library's INFO messages, unless the root logger has a handler.
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        from comet import load_from_checkpoint
    finally:
        logging.root.removeHandler(placeholder)
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Published checkpoints have spare keys, so loading cannot be strict; missing ones would stay random.
        warnings.filterwarnings("error", "Found keys that are in the model state dict but not in the checkpoint")
        try:
            # Without the settings file, a model marked `sparsemax_patch` mixes its layers wrongly.
            model = load_from_checkpoint(str(weights), reload_hparams=True)
        except Exception as error:
            raise UserError(f"the COMET model {weights} cannot be loaded: {error!s:.400}") from None
    _adapt_encoder(model.encoder)
    return model


class CometReward:
    """Gives the score of COMET's `predict`, averaged over the references."""

    def __init__(self, weights: Path, needs_references: bool, counts: Counter[str]) -> None:
        self._counts = counts
        self._model = _load(weights)
        self._device = prepare_for_inference(self._model)
        self._encoder = self._model.encoder
        self._is_joint = "input_segments" in self._model.hparams
        self._segments = self._model.hparams.get("input_segments", _SEGMENTS[: 2 + needs_references])
        # Embeddings are computed beforehand, and handed to COMET's heads in place of token ids.
        self._model.get_sentence_embedding = lambda embeddings, _mask: embeddings

    def _samples(self, group: TextGroup, text: str) -> list[Sample]:
        if "ref" in self._segments and group.references:
            return [(text, group.source, reference) for reference in group.references]
        return [(text, group.source)]

    def _token_counts(self, texts: Sequence[str]) -> list[int]:
        return [len(ids) for ids in self._encoder.tokenizer(list(texts), verbose=False)["input_ids"]]

    def _score_from_embeddings(self, samples: list[Sample]) -> Tensor:
        texts = list(dict.fromkeys(text for sample in samples for text in sample))
        lengths = self._token_counts(texts)
        self._counts["truncated"] += sum(length > self._encoder.max_positions - 2 for length in lengths)

        def embed(batch: list[int]) -> Tensor:
            inputs = self._encoder.prepare_sample([texts[index] for index in batch]).to(self._device)
            return self._model.compute_sentence_embedding(inputs["input_ids"], inputs["attention_mask"])

        embeddings = map_by_length(embed, lengths, self._device)
        row = {text: index for index, text in enumerate(texts)}
        inputs: dict[str, Tensor | None] = {}
        for segment, column in zip(_SEGMENTS, zip(*samples, strict=True), strict=False):
            inputs[f"{segment}_input_ids"] = embeddings[[row[text] for text in column]]
            inputs[f"{segment}_attention_mask"] = None
        return self._model.predict_step(inputs).scores

    def _score_jointly(self, samples: list[Sample]) -> Tensor:
        """Scores as CometKiwi and XCOMET do, which read a sample as one sequence, so that nothing can be shared."""
        named = [dict(zip(_SEGMENTS, sample, strict=False)) for sample in samples]
        columns = [[sample[key] for sample in named] for key in self._segments if key in named[0]]
        lengths = [sum(counts) for counts in zip(*map(self._token_counts, columns), strict=True)]
        self._counts["truncated"] += sum(length > self._encoder.max_positions for length in lengths)

        def predict(batch: list[int]) -> Tensor:
            inputs = self._model.prepare_for_inference([named[index] for index in batch])
            return self._model.predict_step(self._model.transfer_batch_to_device(inputs, self._device, 0)).scores

        return map_by_length(predict, lengths, self._device)

    @torch.inference_mode()
    def score(self, groups: Sequence[TextGroup]) -> list[list[float]]:
        wanted = [[self._samples(group, text) for text in group.candidates] for group in groups]
        distinct = dict.fromkeys(sample for group in wanted for samples in group for sample in samples)
        compute = self._score_jointly if self._is_joint else self._score_from_embeddings
        scores: dict[Sample, float] = {}
        # A batch has references for all of its samples, or for none.
        for size in {len(sample) for sample in distinct}:
            alike = [sample for sample in distinct if len(sample) == size]
            scores.update(zip(alike, compute(alike).tolist(), strict=True))
        return [[fmean(scores[sample] for sample in samples) for samples in group] for group in wanted]
