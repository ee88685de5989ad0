"""Loads a model with unbabel-comet, which was written for transformers 4, so that it scores the same under 5."""

import logging
import warnings
from typing import Any

from torch import Tensor

from rlmt.common.errors import UserError
from rlmt.rewards.comet_checkpoint import CometCheckpoint


def _adapt_encoder(encoder: Any) -> None:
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


def load_comet(checkpoint: CometCheckpoint) -> Any:
    weights = checkpoint.weights()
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
            raise UserError(f"the COMET model '{checkpoint.name}' cannot be loaded: {error!s:.400}") from error
    _adapt_encoder(model.encoder)
    return model
