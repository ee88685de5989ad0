"""Reads from an encoder-decoder which source tokens each token of a translation comes from."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rlmt.models.family import Family
from rlmt.models.packed import PackedForest, PackedSources
from rlmt.models.tree import build_forest


class _QueryRecorder(PackedForest):
    queries: list[Tensor]

    def attend_source(self, layer: int, query: Tensor) -> Tensor:
        self.queries.append(query)
        return super().attend_source(layer, query)


@torch.inference_mode()
def cross_attention(
    family: Family, dtype: torch.dtype, source: Sequence[int], targets: Sequence[Sequence[int]]
) -> list[np.ndarray]:
    """Gives each target's attention as it chose its tokens, [target tokens, source tokens].

    It is the mean over all heads of the middle layers, which align words best.
    """
    encoded = PackedSources(family, [source], dtype)
    forest = build_forest([[[*family.prefix(source), *target[:-1]] for target in targets]])
    layout = _QueryRecorder(family, forest, encoded, dtype)
    layout.queries = []
    family.decode(layout)
    layers, weights = len(layout.queries), []
    for layer in range(layers // 3, layers - layers // 6):
        pair = layout.queries[layer], encoded.memory[layer][0][: len(source)]
        queries, keys = (each.float().unflatten(1, (family.heads, -1)) for each in pair)
        weights.append(torch.einsum("qhd,khd->hqk", queries, keys).softmax(-1).mean(0))
    mean = torch.stack(weights).mean(0).cpu().numpy()
    return [mean[path[len(path) - len(target) :]] for path, target in zip(forest.paths, targets, strict=True)]
