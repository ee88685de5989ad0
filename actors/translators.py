"""Chooses the engine that a rollout actor or a serving replica decodes with."""

import importlib.util
import os
from functools import partial
from typing import TYPE_CHECKING

from rlmt.common.errors import UserError
from rlmt.models.card import Card
from rlmt.models.codec import Codec
from rlmt.models.families import ENCODER_DECODERS

if TYPE_CHECKING:
    from rlmt.translation.translator import Translator

_VLLM_DEFAULTS = {
    # The engine stays in this process, so that weights reach it without another copy.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_LOGGING_LEVEL": "ERROR",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
}


def choose_engine(card: Card, requested: str = "auto") -> str:
    return engine_for(Codec(card).config["model_type"], requested)


def engine_for(kind: str, requested: str = "auto") -> str:
    """Returns `vllm` for decoder-only models where it is installed, and otherwise `rlmt`."""
    installed = importlib.util.find_spec("vllm") is not None
    if requested == "vllm" and kind in ENCODER_DECODERS:
        raise UserError(f"resources.engine: vLLM does not run '{kind}' models")
    if requested == "vllm" and not installed:
        raise UserError("resources.engine: vLLM is not installed; install rlmt with its `vllm` extra")
    return "vllm" if requested != "rlmt" and installed and kind not in ENCODER_DECODERS else "rlmt"


def open_translator(
    card: Card,
    engine: str,
    precision: str = "auto",
    gpus: float = 1,
    sleeps: bool = False,
    nccl: bool = False,
    rows: int | None = None,
) -> "Translator":
    """Loads the model into that engine, to decode up to `rows` rows at once. The rest is for `VllmEngine.start`."""
    from rlmt.translation.translator import Translator, own_decoder

    if engine == "rlmt":
        return Translator(card, precision, partial(own_decoder, rows=rows))
    # vLLM reads some of these when it is imported.
    os.environ.update(_VLLM_DEFAULTS | dict(os.environ), VLLM_NO_USAGE_STATS="1")
    from actors.vllm_engine import VllmEngine

    return Translator(card, precision, partial(VllmEngine.start, gpus=gpus, sleeps=sleeps, nccl=nccl, rows=rows))
