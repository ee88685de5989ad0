"""Finds a COMET checkpoint and reads its settings, without importing COMET or fetching weights."""

import importlib.util
from collections import Counter
from pathlib import Path

import yaml

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.rewards.base import Reward, RewardFactory

DEFAULT_MODEL = "Unbabel/wmt22-comet-da"
_SETTINGS, _WEIGHTS = "hparams.yaml", "checkpoints/model.ckpt"
_INSTALL = "run `make comet`, or install rlmt's `comet` extra and then `pip install --no-deps unbabel-comet==2.2.7`"


def _from_hub(repository: str, file: str) -> Path:
    # COMET's own `download_model` reports every failure, a missing login too, as "not supported".
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:
        reason = " ".join(str(error).split())
        raise UserError(f"the COMET model '{repository}' is not a path, and the hub gave no {file}: {reason}") from None


def comet_factory(name: str, _languages: LanguagePair) -> RewardFactory:
    """Finds a model by its hub name, its `.ckpt` file, or the folder with `hparams.yaml` and `checkpoints/`."""
    if not all(map(importlib.util.find_spec, ("comet", "pytorch_lightning", "torchmetrics", "entmax"))):
        raise UserError(f"COMET is not installed: {_INSTALL}")
    name = name or DEFAULT_MODEL
    path, weights = Path(name).absolute(), None
    if path.exists() or path.suffix == ".ckpt":
        weights = path / _WEIGHTS if path.is_dir() else path
        settings_file = weights.parent.parent / _SETTINGS
        for file in (weights, settings_file):
            if not file.is_file():
                raise UserError(f"the COMET model '{name}' needs the file {file}")
    else:
        settings_file = _from_hub(name, _SETTINGS)
    try:
        settings = yaml.load(settings_file.read_bytes(), yaml.BaseLoader)
        kind = settings["class_identifier"]
    except (yaml.YAMLError, KeyError, TypeError):
        raise UserError(f"{settings_file} is not COMET's settings file: it gives no class_identifier") from None
    needs_references = kind in ("regression_metric", "ranking_metric")
    if kind == "unified_metric":
        # With all three segments, as in XCOMET, a reference is used where there is one.
        needs_references = "src" not in settings.get("input_segments", ["src"])

    def build(counts: Counter[str]) -> Reward:
        from rlmt.rewards.comet import CometReward

        return CometReward(weights or _from_hub(name, _WEIGHTS), needs_references, counts)

    return RewardFactory(needs_references, build)
