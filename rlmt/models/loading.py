"""Loads and saves transformers folders.

A model is first mapped: its parameters are views of its files, which take no memory of the process's own. `place` then
copies them one by one to where they compute. transformers' own loading under ZeRO-3 is not used, as it compares
parameters that are already split, and so ties mT5's output head to the embeddings.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from rlmt.common.errors import UserError
from rlmt.models.adapters import merged, save_adapters
from rlmt.models.card import Card
from rlmt.models.codec import Codec
from rlmt.models.families import ENCODER_DECODERS, family_of
from rlmt.models.family import Family
from rlmt.models.generation import save_decoding, save_tokenizer
from rlmt.models.types import Weights
from rlmt.models.weights import in_buckets, place

# One file's tensors are in memory at a time: larger files are fewer, and take more of it.
FILE_BYTES = 1 << 29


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


def map_model(card: Card) -> Any:
    """Opens a translation model whose parameters are views of its files, each in the type that it is stored in."""
    is_seq2seq = Codec(card).config["model_type"] in ENCODER_DECODERS
    auto_class = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    # Asking for the files' type would also round what the model computes for itself, such as position tables.
    with patch.object(transformers.PreTrainedModel, "_get_dtype_plan", lambda *_: {"*": None}, create=True):
        model = load_pretrained(auto_class, card.local_folder(), trust_remote_code=card.trust_remote_code)
    for buffer in model.buffers():
        buffer.data = buffer.float() if buffer.is_floating_point() else buffer
    return model.eval()


def map_family(card: Card) -> Family:
    """Maps a translation model, wrapped in its family's forward pass. It computes only once it has been placed."""
    model = map_model(card)
    # A family may try the model out.
    with _each_layer_in_fp32(model):
        return family_of(model, Codec(card).framing.specials)


def load_family(card: Card, device: torch.device, dtype: torch.dtype = torch.float32) -> Family:
    """Loads a translation model that is not to be trained, with its linear weights in `dtype`."""
    family = map_family(card)
    place(family.model.requires_grad_(False), device, dtype)
    return family


@contextmanager
def _each_layer_in_fp32(model: nn.Module) -> Iterator[None]:
    """Lets a mapped model compute in fp32, by converting each module's own parameters for the length of its call."""

    def convert(stored: dict[nn.Parameter, torch.Tensor], widen: bool, *_: object) -> None:
        for parameter, values in stored.items():
            parameter.data = values.float() if widen else values

    with ExitStack() as hooks:
        for module in model.modules():
            stored = {parameter: parameter.data for parameter in module.parameters(recurse=False)}
            hooks.enter_context(module.register_forward_pre_hook(partial(convert, stored, True)))
            hooks.enter_context(module.register_forward_hook(partial(convert, stored, False), always_call=True))
        yield


def save_translator(family: Family, weights: Weights, card: Card, folder: Path) -> None:
    """Writes the card's model with `weights` as a plain transformers folder that decodes as the card says."""
    save_weights(family.model, merged(map_model(card), weights), folder)
    save_adapters(family.model, weights, card, folder)
    save_tokenizer(Codec(card), folder)
    save_decoding(card, folder)


def save_weights(model: Any, weights: Weights, folder: Path) -> None:
    """Writes `weights` in place of the model's parameters, with its buffers and its settings."""
    stored = model.state_dict().keys()
    buffers = {name: buffer.cpu() for name, buffer in model.named_buffers() if name in stored}
    # transformers loads settings that it refuses to save, such as `temperature` without `do_sample`.
    generation, model.generation_config = model.generation_config, transformers.GenerationConfig()
    try:
        with _spilled(weights, folder) as tensors:
            model.save_pretrained(folder, state_dict=tensors | buffers)
    finally:
        model.generation_config = generation
    generation.to_json_file(folder / "generation_config.json")


@contextmanager
def _spilled(weights: Weights, folder: Path) -> Iterator[dict[str, torch.Tensor]]:
    """Yields all the weights at once. Only the last bucket is in memory, and the rest are views of temporary files."""
    tensors: dict[str, torch.Tensor] = {}
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=folder, ignore_cleanup_errors=True) as scratch:
        for index, bucket in enumerate(in_buckets(weights, FILE_BYTES)):
            if len(tensors) + len(bucket) == len(weights):
                tensors |= bucket
            else:
                save_file(bucket, file := Path(scratch, str(index)))
                tensors |= load_file(file)
        yield tensors
        tensors.clear()
