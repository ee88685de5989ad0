"""How large a model is, from its config and without its weights."""

from dataclasses import dataclass
from pathlib import Path

from rlmt.common.files import read_json


@dataclass(frozen=True)
class ModelSize:
    parameters: int
    trained: int
    width: int
    layers: int
    """That a token passes through."""
    vocabulary: int


def model_size(folder: Path, lora_rank: int | None = None) -> ModelSize:
    config = read_json(folder / "config.json")

    def first(*names: str) -> int:
        return next(config[name] for name in names if config.get(name))

    width, layers = (
        first("d_model", "hidden_size", "dim"),
        first("num_layers", "decoder_layers", "num_hidden_layers", "n_layers"),
    )
    files = list(folder.glob("model*.safetensors")) or list(folder.glob("pytorch_model*.bin"))
    is_half = (config.get("dtype") or config.get("torch_dtype")) in ("float16", "bfloat16")
    parameters = sum(file.stat().st_size for file in files) // (2 if is_half else 4)
    # A pair of layers has about 18 matrices, with about 60 widths between their sides.
    trained = 60 * width * layers * lora_rank if lora_rank else parameters
    return ModelSize(parameters, trained, width, layers, first("vocab_size"))
