"""Sizes a model from its config alone, so before its weights are downloaded."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError

from rlmt.common.errors import UserError
from rlmt.common.remote import fetch, is_remote, local_path
from rlmt.config.stages import Tuning
from rlmt.models.card import trusts_remote_code


@dataclass(frozen=True)
class ModelSize:
    """Counts of a model's values."""

    kind: str
    """transformers' `model_type`."""
    parameters: int
    linear: int
    """Those of the parameters that can be held in the compute type: see `linear_weights`."""
    width: int
    layers: int
    """The depth of the decoder, or of an encoder that stands alone."""
    vocabulary: int
    activations: int
    """What enters and leaves the linear layers for one token, which passes through one stack."""
    cached: int
    """The keys and values of one token, in all layers."""
    queries_per_key: int
    trained: int
    """The parameters, or the adapters, that a stage trains."""
    trains_linear: float = 1
    """The share of `linear` among them."""
    has_adapters: bool = False
    trains_embeddings: bool = True


def model_size(folder: Path, tuning: Tuning | None = None) -> ModelSize:
    """Builds the model on the meta device and counts. Without `tuning`, all of it trains."""
    import torch
    from transformers import AutoConfig, AutoModel, AutoModelForCausalLM
    from transformers.pytorch_utils import Conv1D

    from rlmt.models.weights import linear_weights

    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=trusts_remote_code())
        # A model that brings its own code may have no class without a head.
        auto_class = AutoModelForCausalLM if "AutoModelForCausalLM" in getattr(config, "auto_map", ()) else AutoModel
        with torch.device("meta"):
            body = auto_class.from_config(config, trust_remote_code=trusts_remote_code()).base_model
    except (OSError, ValueError) as error:
        raise UserError(f"{folder}: {str(error).splitlines()[0]}") from None
    shape, tuning = config.get_text_config(decoder=True), tuning or Tuning()
    width, layers, heads = shape.hidden_size, shape.num_hidden_layers, shape.num_attention_heads
    head_size = getattr(shape, "head_dim", None) or getattr(shape, "d_kv", None) or width // heads
    key_heads = getattr(shape, "num_key_value_heads", None) or heads
    # The T5 family's configs always say that the head is tied. Those with one of its own do not scale its input.
    is_tied = getattr(config, "tie_word_embeddings", True) and getattr(config, "scale_decoder_outputs", True)
    embeddings = shape.vocab_size * width
    head = 0 if is_tied and config.model_type != "mt5" else embeddings
    in_layers = body.num_parameters() - embeddings
    sides = sum(sum(each.weight.shape) for each in body.modules() if isinstance(each, (torch.nn.Linear, Conv1D)))
    free = max(0, 1 - tuning.freeze_layers / layers)
    trains_embeddings = not (tuning.lora or tuning.freeze_embeddings)
    trained = free * (sides * tuning.lora.rank if tuning.lora else in_layers) + trains_embeddings * (embeddings + head)
    linear = sum(each.numel() for each in linear_weights(body))
    return ModelSize(
        kind=config.model_type,
        parameters=in_layers + embeddings + head,
        linear=linear + head,
        width=width,
        layers=layers,
        vocabulary=shape.vocab_size,
        activations=sides // (2 if config.is_encoder_decoder else 1),
        cached=2 * layers * key_heads * head_size,
        queries_per_key=heads // key_heads,
        trained=int(trained),
        trains_linear=0 if tuning.lora else (free * linear + trains_embeddings * head) / max(1, linear + head),
        has_adapters=bool(tuning.lora),
        trains_embeddings=trains_embeddings,
    )


def config_before_download(name: str) -> Path | None:
    """Fetches only the config of a model whose weights have yet to be downloaded, and returns its folder.

    It returns None for a model that is here already, and for a name that `locate_model` will explain to be wrong.
    """
    path, config = local_path(name), None
    if is_remote(name):
        config = next(
            (file for each in (path, path / "model") if (file := fetch(each / "config.json")).is_file()), None
        )
    elif not path.exists():
        with suppress(EntryNotFoundError, HfHubHTTPError, HFValidationError):
            config = Path(huggingface_hub.hf_hub_download(name, "config.json"))
    if config is None or any(file.suffix in (".safetensors", ".bin") for file in config.parent.iterdir()):
        return None
    return config.parent
