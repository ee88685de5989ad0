"""Learning rates in proportion to the weights, as in Adafactor (Shazeer and Stern 2018).

t5-small's queries are 500 times smaller than its embeddings, and its median matrix ten times larger than is usual.
No one absolute rate suits all of a model, or all families.
"""

import math
from statistics import median

from torch import nn


def weight_sizes(model: nn.Module) -> dict[str, float]:
    """Gives each parameter's root mean square, rounded so that the optimizer needs few groups."""
    parameters = dict(model.named_parameters())
    sizes = {name: each.detach().float().norm().item() / math.sqrt(each.numel()) for name, each in parameters.items()}
    matrices = {name for name, each in parameters.items() if each.dim() > 1 and ".lora_" not in name}
    typical = median(sizes[name] for name in matrices)

    def bounded(name: str) -> float:
        # Adapters and zeros have yet to find their size, and a gain near 1 is no reason for large steps.
        if ".lora_" in name or not sizes[name]:
            return typical
        return max(typical / 16, sizes[name] if name in matrices else min(typical, sizes[name]))

    return {name: 2 ** (round(2 * math.log2(bounded(name))) / 2) for name in parameters}
