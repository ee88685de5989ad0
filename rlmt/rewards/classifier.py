"""Scores with any transformers sequence classifier that has one output."""

from collections import Counter
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSequenceClassification

from rlmt.common.errors import UserError
from rlmt.models.loading import load_pretrained
from rlmt.models.tokenizer import load_tokenizer
from rlmt.rewards.base import TextGroup
from rlmt.rewards.inference import map_by_length, prepare_for_inference

_USUAL_POSITIONS = 512
Inputs = dict[str, list[int]]


class ClassifierReward:
    """Gives the model's output as it is, as TRL does. A sigmoid would flatten scores that lie far from zero."""

    def __init__(self, folder: Path, counts: Counter[str]) -> None:
        self._counts = counts
        try:
            self._tokenizer = load_tokenizer(folder, trust_remote_code=False)
        except (OSError, TypeError, ValueError) as error:
            raise UserError(f"{folder}: its tokenizer does not load: {error}") from None
        self._model = load_pretrained(AutoModelForSequenceClassification, folder, trust_remote_code=False)
        self._device, self._config = prepare_for_inference(self._model), self._model.config.get_text_config()
        self._pad = self._config.pad_token_id
        # RoBERTa's positions start at 2.
        positions = getattr(self._config, "max_position_embeddings", _USUAL_POSITIONS) - 2
        self._limit = min(positions, self._tokenizer.model_max_length)
        card = folder / "README.md"
        # TRL joins the two texts for any model, and tags the model card that it writes.
        is_from_trl = card.is_file() and b"- reward-trainer" in card.read_bytes()
        self._takes_pairs = bool(self._tokenizer.sep_token) and not (is_from_trl or self._tokenizer.chat_template)

    def score(self, groups: Sequence[TextGroup]) -> list[list[float]]:
        distinct = list(dict.fromkeys((group.source, text) for group in groups for text in group.candidates))
        inputs = [self._encode(*pair) for pair in distinct]
        lengths = [len(each["input_ids"]) for each in inputs]
        outputs = map_by_length(lambda batch: self._forward([inputs[index] for index in batch]), lengths, self._device)
        scores = dict(zip(distinct, outputs.tolist(), strict=True))
        return [[scores[group.source, text] for text in group.candidates] for group in groups]

    def _encode(self, source: str, translation: str) -> Inputs:
        """Gives the form that such a model is trained on: a sentence pair, a chat, or one text."""
        tokenizer = self._tokenizer
        if self._takes_pairs:
            # In lists, or an empty translation would be taken for none.
            pair = tokenizer(
                [source], [translation], truncation=True, max_length=self._limit, split_special_tokens=True
            )
            self._counts["truncated"] += bool(pair.encodings and pair.encodings[0].overflowing)
            return {name: rows[0] for name, rows in pair.items()}
        if tokenizer.chat_template:
            chat = [{"role": "user", "content": source}, {"role": "assistant", "content": translation}]
            ids = tokenizer.apply_chat_template(chat, return_dict=True)["input_ids"]
        else:
            ids = tokenizer(source + translation + (tokenizer.eos_token or ""), verbose=False)["input_ids"]
        self._counts["truncated"] += len(ids) > self._limit
        # The score is read at the first token or at the last, so both stay.
        ids = ids[:1] + ids[1:][1 - self._limit :]
        return {"input_ids": ids, "attention_mask": [1] * len(ids)}

    def _forward(self, inputs: Sequence[Inputs]) -> Tensor:
        if self._pad is None:
            # A decoder finds each text's end by its padding, so that must be a token that ends none.
            ends = {each["input_ids"][-1] for each in inputs}
            self._config.pad_token_id = next(token for token in count() if token not in ends)
        batch = {
            name: pad_sequence(
                [torch.tensor(each[name]) for each in inputs],
                batch_first=True,
                padding_value=self._config.pad_token_id if name == "input_ids" else 0,
            ).to(self._device)
            for name in inputs[0]
        }
        return self._model(**batch).logits[:, 0]
