"""rlmt's SimCLNMT update as the stage runs it, DeepSpeed included, in a process whose memory can be measured."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import rlmt  # noqa: F401  # isort: skip  # Before torch, as in any run.
from peers import Group, memory  # noqa: F401
from torch import distributed

from actors.memory import MICRO_BATCH_TOKENS
from actors.trainer import DeepSpeedTrainer
from actors.zero import EngineOptions
from rlmt.config.stages import Simcl
from rlmt.models.card import open_model
from rlmt.stages.simcl import RankedGroup, SimclStage
from rlmt.training.folder import StageFolder
from rlmt.training.protocols import Update


class _Stage(SimclStage):
    """The stage's model and loss, without its data."""

    def __init__(self, folder: str) -> None:
        self.settings = Simcl(label_smoothing=0, length_alpha=1.5, xent_weight=1, objective="hinge", learning_rate=1e-9)
        self.base, self.folder, self.seed = open_model(folder, "en", "de"), StageFolder(Path(folder)), 0


@cache
def _trainer(folder: str) -> DeepSpeedTrainer:
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", GLOO_SOCKET_IFNAME="lo", DS_ACCELERATOR="cpu")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    return DeepSpeedTrainer(_Stage(folder), EngineOptions("bf16", micro_batch_tokens=MICRO_BATCH_TOKENS[False][0]))


def simcl_update(folder: str, groups: Sequence[Group]) -> float:
    tokens = sum(len(targets[-1]) for _, targets, _ in groups)
    return _trainer(folder).update(Update([RankedGroup(*group) for group in groups], tokens), 1e-9)["loss"]
