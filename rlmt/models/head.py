"""Log-probabilities of chosen tokens, a slice of the vocabulary at a time."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlmt.models.softmax import relative_weights, soft_cap

# Logits per slice: small enough for a CPU's cache, large enough to fill a GPU.
_SLICE_LOGITS = {"cpu": 1 << 21, "cuda": 1 << 26}
# Logits up to this many bytes wait for the backward pass, and the rest are computed again: memory against time.
_KEPT_BYTES = 1 << 28


class _Slices:
    """Cuts the vocabulary, and finds the chosen tokens that fall in each slice."""

    def __init__(self, states: int, vocabulary: int, rows: Tensor, tokens: Tensor) -> None:
        width = max(256, _SLICE_LOGITS[tokens.device.type] // states // 256 * 256)
        self.columns = [slice(start, min(start + width, vocabulary)) for start in range(0, vocabulary, width)]
        counts = torch.bincount(tokens // width, minlength=len(self.columns)).tolist()
        self.chosen = tokens.argsort(stable=True).split(counts)
        self.cells = [
            rows[chosen] * (columns.stop - columns.start) + tokens[chosen] - columns.start
            for columns, chosen in zip(self.columns, self.chosen, strict=True)
        ]


def _project(hidden: Tensor, weight: Tensor, bias: Tensor | None, columns: slice) -> Tensor:
    return functional.linear(
        hidden, weight[columns].to(hidden.dtype), None if bias is None else bias[columns].to(hidden.dtype)
    )


class _LogProbs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        rows: Tensor,
        tokens: Tensor,
        temperature: Tensor,
        cap: float | None,
    ) -> tuple[Tensor, Tensor]:
        slices = _Slices(len(hidden), len(weight), rows, tokens)
        picked = torch.empty(len(tokens), device=hidden.device)
        total = torch.zeros(len(hidden), device=hidden.device)
        normalisers, kept = [], {}
        for index, columns in enumerate(slices.columns):
            raw = _project(hidden, weight, bias, columns)
            if ctx.needs_input_grad[0] and len(hidden) * columns.stop * raw.element_size() <= _KEPT_BYTES:
                kept[index] = raw
            logits = soft_cap(raw.float(), cap)
            picked[slices.chosen[index]] = logits.view(-1)[slices.cells[index]]
            total += logits.sum(-1)
            peaks = logits.amax(-1)
            weights = relative_weights(logits, peaks[:, None], temperature[:, None])
            normalisers.append(weights.sum(-1).log() + peaks / temperature)
        normaliser = torch.stack(normalisers).logsumexp(0)
        ctx.save_for_backward(hidden, weight, bias, rows, normaliser, temperature)
        ctx.slices, ctx.kept, ctx.cap = slices, kept, cap
        return picked / temperature[rows] - normaliser[rows], (total / (len(weight) * temperature) - normaliser)[rows]

    @staticmethod
    def backward(ctx: Any, picked_grad: Tensor, mean_grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, rows, normaliser, temperature = ctx.saved_tensors
        picked_grad, mean_grad = picked_grad / temperature[rows], mean_grad / temperature[rows]
        uniform = torch.zeros_like(normaliser).index_add_(0, rows, mean_grad / len(weight))[:, None]
        pull = torch.zeros_like(normaliser).index_add_(0, rows, -picked_grad - mean_grad)[:, None]
        hidden_grad = torch.zeros_like(hidden, dtype=torch.float32)
        weight_grad = torch.empty_like(weight) if ctx.needs_input_grad[1] else None
        for index, columns in enumerate(ctx.slices.columns):
            raw = ctx.kept.pop(index) if index in ctx.kept else _project(hidden, weight, bias, columns)
            logits = soft_cap(raw.float(), ctx.cap)
            grad = relative_weights(logits, (normaliser * temperature)[:, None], temperature[:, None])
            torch.addcmul(uniform, grad, pull, out=grad)
            grad.view(-1).index_add_(0, ctx.slices.cells[index], picked_grad[ctx.slices.chosen[index]])
            if ctx.cap is not None:
                grad *= 1 - (logits / ctx.cap).square_()
            grad = grad.to(hidden.dtype)
            hidden_grad += grad @ weight[columns].to(hidden.dtype)
            if weight_grad is not None:
                weight_grad[columns] = grad.T @ hidden
        return hidden_grad.to(hidden.dtype), weight_grad, None, None, None, None, None


class OutputHead(nn.Module):
    """The output layer with its softmax. It is one call, as ZeRO-3 needs all ranks to make the same calls."""

    def __init__(self, weight: nn.Parameter, cap: float | None = None) -> None:
        super().__init__()
        self.weight, self._cap = weight, cap

    def forward(
        self, hidden: Tensor, bias: Tensor | None, rows: Tensor, tokens: Tensor, temperature: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Gives each token's log-probability, and the mean log-probability of the vocabulary, both [tokens].

        `hidden` is [states, width] and `temperature` [states]. `rows`, [tokens], says which state chose each token.
        """
        return _LogProbs.apply(hidden, self.weight, bias, rows, tokens, temperature, self._cap)
