"""What every process of a run does first. It does not import torch, which a role may not need."""

import os
import sys


def set_threads(threads: int) -> None:
    # Ray gives a worker one thread per CPU that it reserves.
    os.environ["OMP_NUM_THREADS"] = str(threads)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(threads)
