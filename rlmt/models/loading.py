"""Loads and saves transformers folders."""

from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from rlmt.common.errors import UserError
from rlmt.models.card import Card
from rlmt.models.codec import Codec
from rlmt.models.families import ENCODER_DECODERS, family_of
from rlmt.models.family import Family
from rlmt.models.generation import save_decoding, save_tokenizer
from rlmt.models.types import Weights


def load_pretrained(auto_class: Any, folder: Path, **options: Any) -> Any:
    """Loads a model in fp32. If the checkpoint lacks weights it is refused, where transformers would only warn."""
    transformers.logging.disable_progress_bar()
    # It also warns about every untied output head, and every pretraining head that is left out.
    transformers.logging.set_verbosity_error()
    try:
        model, loading = auto_class.from_pretrained(folder, dtype=torch.float32, output_loading_info=True, **options)
    except (OSError, SafetensorError) as error:
        raise UserError(f"{folder}: {error}") from None
    # rlmt never uses an encoder's pooler.
    if missing := sorted(key for key in loading["missing_keys"] if not key.startswith("pooler")):
        raise UserError(f"{folder} lacks {len(missing)} of the model's weights, such as {missing[0]}")
    return model


def load_family(card: Card, device: torch.device) -> Family:
    """Loads a translation model, wrapped in its family's forward pass."""
    codec = Codec(card)
    is_seq2seq = codec.config["model_type"] in ENCODER_DECODERS
    auto_class = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    model = load_pretrained(auto_class, card.local_folder(), trust_remote_code=card.trust_remote_code)
    return family_of(model.to(device).eval(), codec.framing.specials)


def save_translator(family: Family, weights: Weights, card: Card, folder: Path) -> None:
    """Writes `weights` as a plain transformers folder that decodes as the card says, with the card beside them."""
    save_weights(family.model, weights, folder)
    save_tokenizer(Codec(card), folder)
    save_decoding(card, folder)


def save_weights(model: Any, weights: Weights, folder: Path) -> None:
    """Writes `weights` in place of the model's parameters, with its buffers and its settings."""
    stored = model.state_dict().keys()
    buffers = {name: buffer.cpu() for name, buffer in model.named_buffers() if name in stored}
    # transformers loads settings that it refuses to save, such as `temperature` without `do_sample`.
    generation, model.generation_config = model.generation_config, transformers.GenerationConfig()
    try:
        model.save_pretrained(folder, state_dict={**weights, **buffers})
    finally:
        model.generation_config = generation
    generation.to_json_file(folder / "generation_config.json")
