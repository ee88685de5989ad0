"""A copy of a model for decoding: its matrices in the compute type, laid out once for the hardware."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from rlmt.hardware import compute_dtype
from rlmt.models.family import Family
from rlmt.models.loading import Weights


class _FrozenLinear(nn.Module):
    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype, self._device = dtype, linear.weight.device
        self._prepacked = self._device.type == "cpu" and dtype == torch.bfloat16 == compute_dtype("auto", self._device)
        self._bias: Tensor | None = None
        for name, parameter in linear.named_parameters():
            self.set(name, parameter.detach())

    def set(self, name: str, values: Tensor) -> None:
        values = values.to(self._device, self._dtype, copy=True)
        if name == "bias":
            self._bias = values
        else:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(values, 256) if self._prepacked else values

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self._dtype)
        if self._prepacked:
            return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, "none", [], "")
        return nn.functional.linear(inputs, self._weight, self._bias)


class FrozenModel:
    """Embeddings, norms and the residual stream stay in fp32, as they do in training, so that both agree."""

    def __init__(self, family: Family, dtype: torch.dtype) -> None:
        self.family, self.dtype, self.device = family, dtype, family.model.device
        model = family.model.requires_grad_(False)
        names = defaultdict(list)
        for name, parameter in model.named_parameters(remove_duplicate=False):
            names[parameter].append(name)
        self._tied_names = {tied[0]: tied for tied in names.values()}
        for name, module in list(model.named_modules()):
            if isinstance(module, nn.Linear):
                model.set_submodule(name, _FrozenLinear(module, dtype))
        self._head = model.get_output_embeddings()
        if family.output_bias is not None:
            self._head.set("bias", family.output_bias)

    def logits(self, hidden: Tensor) -> Tensor:
        return self._head(hidden)

    def load(self, weights: Weights) -> None:
        for first_name, names in self._tied_names.items():
            for name in names:
                path, _, attribute = name.rpartition(".")
                module = self.family.model.get_submodule(path)
                if isinstance(module, _FrozenLinear):
                    module.set(attribute, weights[first_name])
                else:
                    getattr(module, attribute).copy_(weights[first_name])
