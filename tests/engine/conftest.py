"""These tests need only torch and transformers, and run on the GPU where there is one."""

import copy
import random

import pytest
import torch

from rlmt.hardware import default_device
from rlmt.models.families import family_of
from tests import tiny
from tests.engine import oracles


@pytest.fixture(params=tiny.KINDS)
def oracle(request):
    """transformers' own model."""
    torch.backends.cuda.matmul.allow_tf32 = False
    return tiny.build(request.param).to(default_device())


@pytest.fixture
def family(oracle):
    return family_of(copy.deepcopy(oracle), oracles.specials(oracle))


@pytest.fixture
def sources():
    rng = random.Random(0)
    return [[rng.randrange(4, 96) for _ in range(length)] + [tiny.END] for length in (3, 17, 1, 70, 9, 9, 30, 5)]
