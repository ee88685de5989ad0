"""Runs decoder-only models through transformers' own forward pass with rlmt's attention plugged in."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from rlmt.common.errors import UserError
from rlmt.models.family import DecoderLayout, Family, KeysAndValues, Layout
from rlmt.models.packed import PackedForest
from rlmt.models.softmax import soft_cap
from rlmt.models.tree import build_forest
from rlmt.models.types import Specials


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    layout: Any,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Attends as `layout` says. Takes [1, heads, tokens, head size], and returns [1, tokens, heads, head size]."""
    heads, tokens, size = query.shape[1:]
    query = query * (size**-0.5 if scaling is None else scaling)
    flat = (
        states[0].transpose(0, 1).to(layout.dtype).repeat_interleave(heads // states.shape[1], dim=1).flatten(1)
        for states in (query, key, value)
    )
    return layout.attend(module.layer_idx, *flat).view(1, tokens, heads, size).to(value.dtype), None


transformers.AttentionInterface.register("rlmt", _attention)


def _logit_scale(config: Any) -> float:
    """Returns what the model multiplies its logits by. Only Granite's setting divides."""
    scale = getattr(config, "logit_scale", None) or getattr(config, "logits_scaling", None) or 1.0
    return 1 / scale if config.model_type.startswith("granite") else scale


class Causal(Family):
    has_encoder = False

    def __init__(self, model: Any, specials: Specials) -> None:
        super().__init__(model, specials)
        config, self._text = model.config.get_text_config(), model.get_decoder()
        self.heads = config.num_attention_heads
        self.attention_cap = getattr(config, "attn_logit_softcapping", None)
        self.logit_cap = getattr(config, "final_logit_softcapping", None)
        self._logit_scale = _logit_scale(config)
        if window := getattr(config, "sliding_window", None):
            kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * config.num_hidden_layers
            self.windows = {layer: window for layer, kind in enumerate(kinds) if kind == "sliding_attention"}
        if config is not model.config:
            parts = model.base_model.named_children()
            self.unused = [f"{model.base_model_prefix}.{name}" for name, part in parts if part is not self._text]
        for name in self.unused:
            model.get_submodule(name).requires_grad_(False)
        self._layers = [module for module in self._text.modules() if isinstance(module, GradientCheckpointingLayer)]
        for layer in self._layers:
            layer.forward = partial(self._run, layer.forward)
        # Nothing is padded, and GPT-2's look for padding would make the host wait for a GPU.
        self._text.warn_if_padding_and_no_attention_mask = lambda *_: None
        self._take_over_attention()

    def prefix(self, source: Sequence[int]) -> Sequence[int]:
        return source

    def encode(self, layout: Layout) -> KeysAndValues:
        return []

    def decode(self, layout: DecoderLayout) -> Tensor:
        inputs = {"input_ids": layout.tokens[None], "position_ids": layout.positions[None]}
        # The head has no bias, so scaling its input scales the logits.
        return self._text(**inputs, use_cache=False, layout=layout).last_hidden_state[0] * self._logit_scale

    def layers(self) -> Sequence[Sequence[nn.Module]]:
        return [self._layers]

    @torch.no_grad()
    def _take_over_attention(self) -> None:
        """Plugs in rlmt's attention, and refuses the model if that changes its logits on a small tree."""
        model, branches = self.model, [[5, 6, 7, 8, 9, 10], [5, 6, 11, 12, 13, 14]]
        # transformers' default attention leaves out the cap.
        model.set_attn_implementation("eager")
        expected = model(input_ids=torch.tensor(branches, device=model.device)).logits
        model.set_attn_implementation("rlmt")
        forest = build_forest([branches])
        try:
            hidden = self.decode(PackedForest(self, forest, None, torch.float32))[torch.tensor(forest.paths)]
            logits = soft_cap(model.get_output_embeddings()(hidden), self.logit_cap)
            same = (
                model.get_output_embeddings().bias is None
                and (logits - expected).abs().max() <= 1e-3 * expected.abs().max()
            )
        except (AttributeError, RuntimeError, TypeError):
            same = False
        if not same:
            raise UserError(f"rlmt cannot run '{model.config.model_type}' models: they need more than plain attention")
