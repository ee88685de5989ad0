"""COMET as a reward: unbabel-comet's own models, given each distinct text only once."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from rlmt.rewards.base import TextGroup
from rlmt.rewards.comet_checkpoint import CometCheckpoint
from rlmt.rewards.comet_loading import load_comet
from rlmt.rewards.inference import map_by_length, prepare

Sample = tuple[str, ...]
"""Translation, source and, where one is used, reference."""
_SEGMENTS = ("mt", "src", "ref")


class CometReward:
    """The score of `predict`, averaged over the references."""

    def __init__(self, checkpoint: CometCheckpoint, counts: Counter[str]) -> None:
        self._counts = counts
        self._model = load_comet(checkpoint)
        self._device = prepare(self._model)
        self._encoder = self._model.encoder
        self._is_joint = "input_segments" in self._model.hparams
        self._segments = self._model.hparams.get("input_segments", _SEGMENTS[: 2 + checkpoint.needs_references])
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
        """CometKiwi and XCOMET read the texts as one sequence, so candidates have nothing to share."""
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
