"""Which parameters train: all, all but some frozen ones, or LoRA adapters."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from transformers.pytorch_utils import Conv1D

from rlmt.common.errors import UserError
from rlmt.config.stages import Tuning
from rlmt.models.family import Family
from rlmt.models.types import Weights


def choose_trainable(family: Family, settings: Tuning) -> None:
    """Adds the adapters and freezes the parameters that the settings ask for."""
    model = family.model
    if settings.lora:
        import peft

        transposed = any(isinstance(module, Conv1D) for module in model.modules())
        adapters = peft.LoraConfig(
            r=settings.lora.rank, lora_alpha=settings.lora.alpha, target_modules="all-linear", fan_in_fan_out=transposed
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


def translator_weights(policy_weights: Weights, policy: nn.Module) -> Weights:
    """Gives a policy's parameters as those of a plain transformers model: adapters merged, and no value head.

    peft's own merge reads the layers' parameters, which under ZeRO-3 are only shards.
    """
    weights = dict(policy_weights)
    for name, layer in _lora_layers(policy):
        up, down = (weights.pop(f"{name}.lora_{part}.default.weight") for part in "BA")
        # GPT-2 stores its matrices transposed.
        factors = (down.T, up.T) if layer.fan_in_fan_out else (up, down)
        target = f"{name}.base_layer.weight"
        weights[target] = weights[target].addmm(*factors, alpha=layer.scaling["default"])
    own = {name.removeprefix("model."): value for name, value in weights.items() if name.startswith("model.")}
    return {name.replace(".base_layer.", "."): value for name, value in own.items()}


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
