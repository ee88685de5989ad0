"""Estimates a model's size without loading its weights."""

from dataclasses import dataclass
from pathlib import Path

from rlmt.common.errors import UserError
from rlmt.models.card import trusts_remote_code


@dataclass(frozen=True)
class ModelSize:
    parameters: int
    trained: int
    width: int
    layers: int
    """The depth of the decoder, or of an encoder that stands alone."""
    vocabulary: int


def model_size(folder: Path, lora_rank: int | None = None) -> ModelSize:
    from transformers import AutoConfig

    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=trusts_remote_code())
    except (OSError, ValueError) as error:
        raise UserError(f"{folder}: {str(error).splitlines()[0]}") from None
    shape = config.get_text_config(decoder=True)
    width, layers = shape.hidden_size, shape.num_hidden_layers
    # From the files, since a model built from mT5's config ties an output head that the checkpoint keeps apart.
    files = list(folder.glob("model*.safetensors")) or list(folder.glob("pytorch_model*.bin"))
    parameters = sum(file.stat().st_size for file in files) // (config.dtype.itemsize if config.dtype else 4)
    # A pair of layers has about 18 matrices, with about 60 widths between their sides.
    trained = 60 * width * layers * lora_rank if lora_rank else parameters
    return ModelSize(parameters, trained, width, layers, shape.vocab_size)
