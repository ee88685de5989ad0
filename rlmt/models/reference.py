"""The frozen base model, from which PPO measures divergence."""

from collections.abc import Sequence

import numpy as np
import torch

from rlmt.common.hardware import compute_dtype, default_device, reuse_freed_memory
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
        family, dtype = load_family(card, device), compute_dtype(precision, device)
        for module in family.model.requires_grad_(False).modules():
            # Autocast would round these anew on each pass. A head may be tied to the embeddings, which stay in fp32.
            if isinstance(module, torch.nn.Linear) and module is not family.model.get_output_embeddings():
                module.to(dtype)
        self._policy, self._pass_tokens = Policy(family, dtype), _PASS_TOKENS[device.type]

    @torch.inference_mode()
    def logprobs(self, groups: Sequence[TokenGroup], temperature: float) -> list[np.ndarray]:
        sizes = [group.size for group in groups]
        parts = even_parts(sizes, min(len(groups), -(-sum(sizes) // self._pass_tokens)))
        return by_group(torch.cat([self._policy(groups[part], temperature).logprobs for part in parts]), groups)
