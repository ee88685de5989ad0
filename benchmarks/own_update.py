"""rlmt's SimCLNMT update as the stage runs it, DeepSpeed included, in a process whose memory can be measured."""

import os
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import rlmt  # noqa: F401  # isort: skip  # Before torch, as in any run.
from peers import Group, memory  # noqa: F401
from torch import distributed

from actors.memory import MICRO_BATCH_TOKENS
from actors.trainer import DeepSpeedTrainer
from actors.zero import EngineOptions
from rlmt.config.stages import Simcl
from rlmt.models.card import open_model
from rlmt.models.loading import load_family
from rlmt.models.policy import Policy
from rlmt.stages.simcl import RankedGroup, simcl_loss


class _Stage:
    settings = Simcl(label_smoothing=0, length_alpha=1.5, xent_weight=1, objective="hinge", margin=0)

    def __init__(self, folder: str) -> None:
        self._card = open_model(folder, "en", "de")

    def build(self, device: Any, dtype: Any, recompute_layers: bool) -> Policy:
        self.policy = Policy(load_family(self._card, device), dtype)
        return self.policy


@cache
def _trainer(folder: str) -> tuple[_Stage, DeepSpeedTrainer]:
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", GLOO_SOCKET_IFNAME="lo", DS_ACCELERATOR="cpu")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    stage = _Stage(folder)
    trainer = DeepSpeedTrainer(stage, EngineOptions("bf16", micro_batch_tokens=MICRO_BATCH_TOKENS[False][0]), 0, None)
    trainer.set_learning_rate(1e-9)
    return stage, trainer


def simcl_update(folder: str, groups: Sequence[Group]) -> float:
    stage, trainer = _trainer(folder)
    tokens = sum(len(targets[-1]) for _, targets, _ in groups)
    loss = partial(simcl_loss, stage.settings, stage.policy.vocabulary, tokens)
    return trainer.update([RankedGroup(*group) for group in groups], loss)["loss"]
