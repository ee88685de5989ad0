"""Which parameters train: all, all but some frozen ones, or LoRA adapters."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from rlmt.common.errors import UserError
from rlmt.common.files import read_json
from rlmt.common.hardware import default_device
from rlmt.common.remote import address
from rlmt.config.stages import Tuning
from rlmt.models.card import Card
from rlmt.models.family import Family
from rlmt.models.types import Weights
from rlmt.models.weights import LazyWeights, linear_weights

ADAPTER_FOLDER = "adapter"
"""Where a model folder has the adapters that were merged into it."""
DOWN, UP = ".lora_A.weight", ".lora_B.weight"
_PEFT_FILE, _PEFT_PREFIX = "adapter_model.safetensors", "base_model.model."


def choose_trainable(family: Family, settings: Tuning) -> None:
    """Adds the adapters and freezes the parameters that the settings ask for."""
    model = family.model
    if settings.lora:
        import peft

        transposed = any(isinstance(module, Conv1D) for module in model.modules())
        adapters = peft.LoraConfig(
            r=settings.lora.rank,
            lora_alpha=settings.lora.alpha,
            target_modules="all-linear",
            exclude_modules="|".join(rf"{name}(\..*)?" for name in family.unused) or None,
            fan_in_fan_out=transposed,
        )
        peft.inject_adapter_in_model(adapters, model)
    if settings.freeze_embeddings:
        model.get_input_embeddings().requires_grad_(False)
        model.get_output_embeddings().requires_grad_(False)
    for stack in family.layers():
        if settings.freeze_layers >= len(stack):
            raise UserError(f"freeze_layers is {settings.freeze_layers}, and the model has only {len(stack)} layers")
        for layer in stack[: settings.freeze_layers]:
            layer.requires_grad_(False)


def translator_weights(policy_weights: Weights, policy: Any) -> Weights:
    """Gives what a policy trains of its translator, under the names that `Weights` describes."""
    scalings = {path + UP: layer.scaling["default"] for path, layer in _lora_layers(policy.model)}
    trained = [name for name, parameter in policy.model.named_parameters() if parameter.requires_grad]
    sources = {name.replace(".default.weight", ".weight"): f"model.{name}" for name in trained}

    def fetch(name: str) -> Tensor:
        values = policy_weights[sources[name]]
        return values * scalings[name] if name in scalings else values

    return LazyWeights(sources, fetch)


def merged(base: nn.Module, weights: Weights) -> Weights:
    """Gives every parameter of a plain transformers model: from `weights`, or its own with any adapters added.

    peft's own merge needs the whole model in memory, and under ZeRO-3 would read only shards.
    """
    stored = dict(base.named_parameters())

    def fetch(name: str) -> Tensor:
        if name in weights:
            return weights[name]
        path, _, kind = name.rpartition(".")
        if kind != "weight" or path + UP not in weights:
            return stored[name].detach().float()
        tensors = stored[name].detach(), weights[path + UP], weights[path + DOWN]
        matrix, up, down = (tensor.to(default_device()).float() for tensor in tensors)
        # GPT-2 stores its matrices transposed.
        return torch.addmm(matrix, *((down.T, up.T) if isinstance(base.get_submodule(path), Conv1D) else (up, down)))

    return LazyWeights(stored, fetch)


def rounded_names(base: nn.Module) -> set[str]:
    """Names the `Weights` that are only multiplied in the compute type: the linear weights and their adapters."""
    linear = linear_weights(base)
    paths = [name.removesuffix(".weight") for name, parameter in base.named_parameters() if parameter in linear]
    return {path + ending for path in paths for ending in (".weight", DOWN, UP)}


def save_adapters(model: Any, weights: Weights, base: Card, folder: Path) -> None:
    """Writes the adapters among `weights`, if there are any, as peft's `save_pretrained` would for `model`."""
    if not (paths := [name.removesuffix(UP) for name in weights if name.endswith(UP)]):
        return
    import peft

    layer, tensors = model.get_submodule(paths[0]), {}
    scaling, rank = layer.scaling["default"], len(weights[paths[0] + DOWN])
    for path in paths:
        tensors[_PEFT_PREFIX + path + DOWN] = weights[path + DOWN].cpu()
        tensors[_PEFT_PREFIX + path + UP] = weights[path + UP].cpu() / scaling
    peft.LoraConfig(
        base_model_name_or_path=base.hub_name or address(base.folder) or str(base.folder),
        task_type="SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM",
        inference_mode=True,
        r=rank,
        lora_alpha=scaling * rank,
        target_modules=paths,
        fan_in_fan_out=layer.fan_in_fan_out,
    ).save_pretrained(folder / ADAPTER_FOLDER)
    save_file(tensors, folder / ADAPTER_FOLDER / _PEFT_FILE, metadata={"format": "pt"})
    base.save(folder / ADAPTER_FOLDER)


def saved_adapters(folder: Path) -> Weights:
    """Reads what `save_adapters` wrote into a model folder, which may be nothing."""
    if not (file := folder / ADAPTER_FOLDER / _PEFT_FILE).exists():
        return {}
    config = read_json(file.with_name("adapter_config.json"))
    return {
        name.removeprefix(_PEFT_PREFIX): values * config["lora_alpha"] / config["r"] if name.endswith(UP) else values
        for name, values in load_file(file).items()
    }


@contextmanager
def adapters_off(model: nn.Module) -> Iterator[None]:
    """Makes the model its base model. peft's own switch would also unfreeze the frozen layers' adapters."""
    scalings = [(layer.scaling, dict(layer.scaling)) for _, layer in _lora_layers(model)]
    if not scalings:
        raise ValueError("without LoRA, a stage needs a reference model")
    for scaling, _ in scalings:
        scaling["default"] = 0.0
    try:
        yield
    finally:
        for scaling, before in scalings:
            scaling.update(before)


def _lora_layers(model: nn.Module) -> list[tuple[str, Any]]:
    return [(name, layer) for name, layer in model.named_modules() if hasattr(layer, "lora_A")]
