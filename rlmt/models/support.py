"""Decides from a model's config whether rlmt can run it, so that no weights are downloaded in vain."""

from pathlib import Path
from typing import Any

from rlmt.common.errors import UserError
from rlmt.common.files import read_json
from rlmt.models.families import ENCODER_DECODERS

# Llama 4's chunks are longer than any sentence.
_PLAIN_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


def require_supported(name: str, folder: Path, trust_remote_code: bool) -> None:
    """Refuses a model that rlmt cannot run. Only a decoder-only one makes this import torch."""
    config = read_json(folder / "config.json")
    kind = str(config.get("model_type"))
    if kind in ENCODER_DECODERS:
        return
    # A multimodal class, such as Gemma 3's, translates with its text model.
    classes = ("ForCausalLM", "LMHeadModel", *(["ForConditionalGeneration"] if "text_config" in config else []))
    if not any(each.endswith(classes) for each in config.get("architectures") or []):
        raise UserError(f"{name} is a '{kind}' model; rlmt takes {', '.join(ENCODER_DECODERS)} and decoder-only models")

    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    try:
        settings = AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
        with torch.device("meta"):
            obstacle = _obstacle(AutoModelForCausalLM.from_config(settings, trust_remote_code=trust_remote_code))
    except (ImportError, OSError, ValueError) as error:
        obstacle = str(error).strip().splitlines()[0]
    if obstacle:
        raise UserError(f"{name}: rlmt cannot run '{kind}' models: {obstacle}")


def _obstacle(model: Any) -> str | None:
    """Says what keeps a decoder-only model, which needs no weights, from running on rlmt's attention and head."""
    from torch import nn

    config, modules = model.config.get_text_config(), list(model.get_decoder().modules())
    obstacles = {
        "they have recurrent or convolutional layers": any(isinstance(module, nn.Conv1d) for module in modules),
        "they bring attention of their own": not model.is_backend_compatible(),
        "their output head has a bias": getattr(model.get_output_embeddings(), "bias", None) is not None,
        "they need more than plain attention": (
            not _PLAIN_LAYERS.issuperset(getattr(config, "layer_types", None) or ())
            or any(hasattr(module, "sinks") or hasattr(module, "kv_b_proj") for module in modules)
        ),
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)
