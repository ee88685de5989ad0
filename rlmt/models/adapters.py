"""Which parameters train: all, all but some frozen ones, or LoRA adapters."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from rlmt.common.errors import UserError
from rlmt.config.stages import Lora, Tuning
from rlmt.models.family import Family
from rlmt.models.types import Weights


def choose_trainable(family: Family, settings: Tuning) -> None:
    model = family.model
    if settings.lora:
        import peft

        adapters = peft.LoraConfig(r=settings.lora.rank, lora_alpha=settings.lora.alpha, target_modules="all-linear")
        peft.inject_adapter_in_model(adapters, model)
    if settings.freeze_embeddings:
        model.get_input_embeddings().requires_grad_(False)
        model.get_output_embeddings().requires_grad_(False)
    for stack in family.layers():
        if settings.freeze_layers >= len(stack):
            raise UserError(f"freeze_layers is {settings.freeze_layers}, and the model has only {len(stack)} layers")
        for layer in stack[: settings.freeze_layers]:
            layer.requires_grad_(False)


def translator_weights(policy_weights: Weights, lora: Lora | None) -> Weights:
    """A policy's parameters as those of a plain transformers model: adapters merged, and no value head."""
    named = {name.removeprefix("model."): value for name, value in policy_weights.items() if name.startswith("model.")}
    if lora is None:
        return named
    merged = {name.replace(".base_layer.", "."): value for name, value in named.items() if ".lora_" not in name}
    for name, down in named.items():
        if name.endswith(".lora_A.default.weight"):
            target, up = name.replace(".lora_A.default.", "."), named[name.replace(".lora_A.", ".lora_B.")]
            merged[target] = merged[target].addmm(up, down, alpha=lora.alpha / lora.rank)
    return merged


@contextmanager
def adapters_off(model: nn.Module) -> Iterator[None]:
    """peft's own switch also flips `requires_grad`, which would unfreeze the frozen layers' adapters."""
    from peft.tuners.lora import LoraLayer

    scalings = [(layer.scaling, dict(layer.scaling)) for layer in model.modules() if isinstance(layer, LoraLayer)]
    if not scalings:
        raise ValueError("without LoRA, PPO needs a reference of its own")
    for scaling, _ in scalings:
        scaling["default"] = 0.0
    try:
        yield
    finally:
        for scaling, before in scalings:
            scaling.update(before)
