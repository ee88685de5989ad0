"""The forward pass of T5, Flan-T5 and mT5."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from transformers.activations import NewGELUActivation

from rlmt.models.family import DecoderLayout, Family, KeysAndValues, Layout, rounded_once
from rlmt.models.types import Specials


def _fuse(model: Any) -> None:
    """Swaps in torch's own norm and GELU, each one kernel on a GPU where transformers' take seven or eight."""
    for name, module in list(model.named_modules()):
        if type(module).__name__.endswith("T5LayerNorm"):
            norm = nn.RMSNorm(model.config.d_model, module.variance_epsilon)
            norm.weight = module.weight
            model.set_submodule(name, norm)
        elif isinstance(module, NewGELUActivation):
            model.set_submodule(name, nn.GELU(approximate="tanh"))


class T5(Family):
    def __init__(self, model: Any, specials: Specials) -> None:
        super().__init__(model, specials)
        self.heads = self.encoder_heads = model.config.num_heads
        scales = model.config.model_type == "t5" and model.config.scale_decoder_outputs
        self._output_scale = model.config.d_model**-0.5 if scales else 1.0
        _fuse(model)

    def encode(self, layout: Layout) -> KeysAndValues:
        memory = rounded_once(self._stack(self.model.encoder, layout))
        attentions = [block.layer[1].EncDecAttention for block in self.model.decoder.block]
        return [(attention.k(memory), attention.v(memory)) for attention in attentions]

    def decode(self, layout: DecoderLayout) -> Tensor:
        return self._stack(self.model.decoder, layout) * self._output_scale

    def layers(self) -> Sequence[Sequence[nn.Module]]:
        return self.model.encoder.block, self.model.decoder.block

    def position_bias(self, offsets: Tensor, decoder: bool) -> Tensor:
        attention = (self.model.decoder if decoder else self.model.encoder).block[0].layer[0].SelfAttention
        buckets = attention._relative_position_bucket(
            offsets,
            bidirectional=not decoder,
            num_buckets=attention.relative_attention_num_buckets,
            max_distance=attention.relative_attention_max_distance,
        )
        return attention.relative_attention_bias(buckets)

    def _stack(self, stack: Any, layout: Layout) -> Tensor:
        hidden = self._drop(stack.embed_tokens(layout.tokens))
        for index, block in enumerate(stack.block):
            hidden = self._run(self._block, index, list(block.layer), hidden, layout)
        return self._drop(stack.final_layer_norm(hidden))

    def _block(self, index: int, parts: list[Any], hidden: Tensor, layout: DecoderLayout) -> Tensor:
        first, *crosses, last = parts
        normed, own = rounded_once(first.layer_norm(hidden)), first.SelfAttention
        hidden = hidden + self._drop(own.o(layout.attend(index, own.q(normed), own.k(normed), own.v(normed))))
        for cross in crosses:
            query = cross.EncDecAttention.q(cross.layer_norm(hidden))
            hidden = hidden + self._drop(cross.EncDecAttention.o(layout.attend_source(index, query)))
        normed, dense = rounded_once(last.layer_norm(hidden)), last.DenseReluDense
        if self.model.config.is_gated_act:
            inner = dense.act(dense.wi_0(normed)) * dense.wi_1(normed)
        else:
            inner = dense.act(dense.wi(normed))
        return hidden + self._drop(dense.wo(self._drop(inner)))
