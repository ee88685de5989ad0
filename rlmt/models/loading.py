"""Between transformers folders and families."""

from collections.abc import Mapping
from pathlib import Path

import torch
import transformers
from torch import Tensor

from rlmt.errors import UserError
from rlmt.models.card import Card
from rlmt.models.family import Family
from rlmt.models.t5 import T5

Weights = Mapping[str, Tensor]
"""A transformers model's parameters by name, in fp32 on the CPU. Tied ones appear once."""

_FAMILIES = {"t5": T5, "mt5": T5}


def family_of(model: transformers.PreTrainedModel) -> Family:
    return _FAMILIES[model.config.model_type](model)


def load_family(card: Card, device: torch.device) -> Family:
    """Always from the files: a model built from its config ties an output head that the checkpoint keeps apart."""
    transformers.utils.logging.disable_progress_bar()
    try:
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(card.folder, dtype=torch.float32)
    except OSError as error:
        raise UserError(f"{card.folder}: {error}") from None
    return family_of(model.to(device).eval())


def save_translator(family: Family, weights: Weights, card: Card, folder: Path) -> None:
    """A plain transformers folder, with the card beside it."""
    family.model.save_pretrained(folder, state_dict=dict(weights))
    transformers.AutoTokenizer.from_pretrained(card.folder).save_pretrained(folder)
    card.save(folder)
