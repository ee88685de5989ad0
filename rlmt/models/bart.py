"""The forward pass of the BART-like translators: Marian, M2M100 and NLLB, and mBART."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from rlmt.models.family import DecoderLayout, Family, KeysAndValues, Layout, rounded_once
from rlmt.models.types import Specials


class Bart(Family):
    def __init__(self, model: Any, specials: Specials) -> None:
        super().__init__(model, specials)
        self._kind = model.config.model_type
        self._encoder, self._decoder = model.get_encoder(), model.get_decoder()
        self.heads = model.config.decoder_attention_heads
        self.encoder_heads = model.config.encoder_attention_heads
        self._norm_first = self._kind != "marian"
        if self._kind == "marian":
            # Sinusoids, which transformers keeps as parameters.
            self._encoder.embed_positions.requires_grad_(False)
            self._decoder.embed_positions.requires_grad_(False)

    @property
    def output_bias(self) -> Tensor | None:
        return None if self._kind == "m2m_100" else self.model.final_logits_bias[0]

    def encode(self, layout: Layout) -> KeysAndValues:
        memory = rounded_once(self._stack(self._encoder, layout))
        return [
            (layer.encoder_attn.k_proj(memory), layer.encoder_attn.v_proj(memory)) for layer in self._decoder.layers
        ]

    def decode(self, layout: DecoderLayout) -> Tensor:
        return self._stack(self._decoder, layout)

    def layers(self) -> Sequence[Sequence[nn.Module]]:
        return self._encoder.layers, self._decoder.layers

    def _embed(self, stack: Any, layout: Layout) -> Tensor:
        tokens, positions = stack.embed_tokens(layout.tokens), stack.embed_positions
        if self._kind == "marian":
            return tokens * stack.embed_scale + positions(None, position_ids=layout.positions)
        if self._kind == "m2m_100":
            return tokens + positions.weights[layout.positions + positions.padding_idx + 1]
        return stack.layernorm_embedding(tokens + positions(None, position_ids=layout.positions)[0])

    def _stack(self, stack: Any, layout: Layout) -> Tensor:
        hidden = self._drop(self._embed(stack, layout))
        for index, layer in enumerate(stack.layers):
            hidden = self._run(self._layer, index, layer, hidden, layout)
        return stack.layer_norm(hidden) if self._norm_first else hidden

    def _layer(self, index: int, layer: Any, hidden: Tensor, layout: DecoderLayout) -> Tensor:
        def attend(inputs: Tensor) -> Tensor:
            own, inputs = layer.self_attn, rounded_once(inputs)
            return own.out_proj(
                layout.attend(index, own.q_proj(inputs) * own.scaling, own.k_proj(inputs), own.v_proj(inputs))
            )

        def attend_source(inputs: Tensor) -> Tensor:
            cross = layer.encoder_attn
            return cross.out_proj(layout.attend_source(index, cross.q_proj(inputs) * cross.scaling))

        def feed_forward(inputs: Tensor) -> Tensor:
            return layer.fc2(layer.activation_fn(layer.fc1(inputs)))

        crosses = [(attend_source, layer.encoder_attn_layer_norm)] if hasattr(layer, "encoder_attn") else []
        for part, norm in [(attend, layer.self_attn_layer_norm), *crosses, (feed_forward, layer.final_layer_norm)]:
            if self._norm_first:
                hidden = hidden + self._drop(part(norm(hidden)))
            else:
                hidden = norm(hidden + self._drop(part(hidden)))
        return hidden
