"""Freezes a model for decoding, with its matrices in the compute type and laid out once for the hardware."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from rlmt.common.hardware import has_int8, uses_onednn
from rlmt.models.family import Family
from rlmt.models.softmax import soft_cap
from rlmt.models.types import Weights

# oneDNN lays the weights out for this batch size. Other sizes work, a little more slowly.
_TYPICAL_ROWS = 256
_ZERO_POINT = 128
# A GPU's fast kernels need rows of a multiple of this many outputs, which Marian's and NLLB's vocabularies are not.
_ALIGNMENT = 8


def _largest_in_rows(values: Tensor) -> Tensor:
    return values.abs().amax(-1, keepdim=True).clamp_(min=1e-20)


class _Quantizer:
    """Rounds [rows, width] to 8 bits. Each row gets a scale of its own, so no row's result depends on the others."""

    def __init__(self) -> None:
        self._latest: Tensor | None = None

    def __call__(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        # Queries, keys and values read the same tensor.
        if inputs is not self._latest:
            exact = inputs.float()
            scales = _largest_in_rows(exact).div_(127)
            self._latest, self._result = inputs, ((exact / scales).add_(_ZERO_POINT + 0.5).to(torch.uint8), scales)
        return self._result


# Holds each decoding thread's `quantizer`. torch.compile cannot read a context variable.
_thread = threading.local()


class _FrozenLinear(nn.Module):
    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype, self._device = dtype, linear.weight.device
        self._prepacked = uses_onednn(dtype, self._device)
        self._bias: Tensor | None = None
        self._spare = -linear.out_features % _ALIGNMENT
        for name, parameter in linear.named_parameters():
            self.set(name, parameter.detach())

    def set(self, name: str, values: Tensor) -> None:
        if self._spare:
            values = torch.cat([values, values.new_zeros(self._spare, *values.shape[1:])])
        # A CUDA graph reads the weights where they were when it was captured.
        held = None if self._prepacked else getattr(self, f"_{name}", None)
        values = values.to(self._device, self._dtype, copy=True) if held is None else held.copy_(values)
        if name == "bias":
            self._bias = values
        else:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(values, _TYPICAL_ROWS) if self._prepacked else values
            self._int8: tuple[Tensor, Tensor, Tensor] | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self._multiply(inputs)
        return outputs[..., : -self._spare] if self._spare else outputs

    def _multiply(self, inputs: Tensor) -> Tensor:
        if quantizer := getattr(_thread, "quantizer", None):
            return self._in_int8(*quantizer(inputs))
        inputs = inputs.to(self._dtype)
        if self._prepacked:
            return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, "none", [], "")
        return nn.functional.linear(inputs, self._weight, self._bias)

    def _in_int8(self, inputs: Tensor, row_scales: Tensor) -> Tensor:
        if self._int8 is None:
            weight = self._weight.to_dense().float()
            scales = _largest_in_rows(weight) / 127
            packed = torch.ops.onednn.qlinear_prepack(
                (weight / scales).round_().to(torch.int8), [_TYPICAL_ROWS, weight.shape[1]]
            )
            self._int8 = packed, scales[:, 0], torch.zeros(len(weight), dtype=torch.int64)
        outputs = torch.ops.onednn.qlinear_pointwise(
            inputs, 1.0, _ZERO_POINT, *self._int8, None, 1.0, 0, torch.float32, "none", [], ""
        ).mul_(row_scales)
        return outputs if self._bias is None else outputs.add_(self._bias)


class FrozenModel:
    """Replaces a model's linear layers. Embeddings, norms and the residual stream stay in fp32, as in training."""

    def __init__(self, family: Family, dtype: torch.dtype) -> None:
        self.family, self.dtype, self.device = family, dtype, family.model.device
        model = family.model.requires_grad_(False)
        names = defaultdict(list)
        for name, parameter in model.named_parameters(remove_duplicate=False):
            names[id(parameter)].append(name)
        self._tied_names = {tied[0]: tied for tied in names.values()}
        # By name, so that each layer is freed as it is replaced.
        for name in [name for name, module in model.named_modules() if isinstance(module, nn.Linear)]:
            model.set_submodule(name, _FrozenLinear(model.get_submodule(name), dtype))
        self._head = model.get_output_embeddings()
        if family.output_bias is not None:
            self._head.set("bias", family.output_bias)

    @contextmanager
    def in_int8(self, wanted: bool) -> Iterator[None]:
        """Multiplies matrices in 8 bits within the block, where the hardware gains by it."""
        _thread.quantizer = _Quantizer() if wanted and has_int8(self.device) else None
        try:
            yield
        finally:
            _thread.quantizer = None

    def logits(self, hidden: Tensor) -> Tensor:
        return soft_cap(self._head(hidden), self.family.logit_cap)

    def load(self, weights: Weights) -> None:
        for first_name, names in self._tied_names.items():
            values = weights[first_name]
            for name in names:
                path, _, attribute = name.rpartition(".")
                module = self.family.model.get_submodule(path)
                if isinstance(module, _FrozenLinear):
                    module.set(attribute, values)
                else:
                    getattr(module, attribute).copy_(values)
