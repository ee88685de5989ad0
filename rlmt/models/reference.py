"""The frozen base model, from which PPO measures divergence."""

from collections.abc import Sequence

import numpy as np
import torch

from rlmt.common.hardware import compute_dtype, default_device, return_freed_memory, reuse_freed_memory
from rlmt.data.batching import even_parts
from rlmt.models.card import Card
from rlmt.models.loading import load_family
from rlmt.models.policy import Policy, TokenGroup, by_group

# Tokens in a forward pass: more are faster, and take more memory.
_PASS_TOKENS = {"cpu": 2048, "cuda": 16384}


class FrozenReference:
    def __init__(self, card: Card, precision: str = "auto") -> None:
        reuse_freed_memory()
        device = default_device()
        dtype = compute_dtype(precision, device)
        self._policy, self._pass_tokens = Policy(load_family(card, device, dtype), dtype), _PASS_TOKENS[device.type]
        return_freed_memory()

    @torch.inference_mode()
    def logprobs(self, groups: Sequence[TokenGroup], temperature: float) -> list[np.ndarray]:
        sizes = [group.size for group in groups]
        parts = even_parts(sizes, min(len(groups), -(-sum(sizes) // self._pass_tokens)))
        return by_group(torch.cat([self._policy(groups[part], temperature).logprobs for part in parts]), groups)
