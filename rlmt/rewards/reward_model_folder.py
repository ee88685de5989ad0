"""Finds a trained reward model and reads its reward_model.json, without importing torch."""

from collections import Counter
from pathlib import Path

from pydantic import BaseModel, PositiveFloat, ValidationError

from rlmt.common.errors import UserError
from rlmt.common.files import read_json, read_record, write_record
from rlmt.common.languages import LanguagePair, base_language
from rlmt.common.validation import first_problem
from rlmt.models.card import locate_model
from rlmt.rewards.base import Reward, RewardFactory

_FILE = "reward_model.json"
_FORMAT = 1


class RewardModelInfo(BaseModel):
    languages: LanguagePair
    reads_source: bool
    mean: float
    """The mean of the raw scores on dev."""
    deviation: PositiveFloat
    bf16: bool = False
    """Whether it was trained and selected in bf16, and so may score in it."""

    def write(self, folder: Path) -> None:
        write_record(folder / _FILE, _FORMAT, self.model_dump())


def _open(path: Path, languages: LanguagePair) -> tuple[Path, RewardModelInfo | None]:
    """Finds rlmt's model in its own folder or in that of its stage or run, or else a classifier, which has no info."""
    folder = next((f for f in (path, path / "model", path / "reward_model/model") if (f / _FILE).is_file()), None)
    if folder is None:
        return _classifier(path), None
    try:
        info = RewardModelInfo.model_validate(read_record(folder / _FILE, _FORMAT))
    except ValidationError as error:
        raise UserError(f"{folder / _FILE} is damaged: {first_problem(error)}") from None
    sides = [(info.languages.target, languages.target), (info.languages.source, languages.source)]
    if any(base_language(trained) != base_language(wanted) for trained, wanted in sides[: 1 + info.reads_source]):
        raise UserError(f"the reward model {folder} was trained for {info.languages}, not {languages}")
    return folder, info


def _classifier(path: Path) -> Path:
    def refuse(reason: object) -> UserError:
        return UserError(f"{path} holds no trained reward model (no {_FILE}), and no classifier: {reason}")

    try:
        folder = locate_model(path)
    except UserError as error:
        raise refuse(error) from None
    config = read_json(folder / "config.json")
    if not any(name.endswith("ForSequenceClassification") for name in config.get("architectures") or []):
        raise refuse(f"its architectures are {config.get('architectures')}")
    # transformers leaves its default, two labels, out of the file.
    if (outputs := len(config.get("id2label") or range(config.get("num_labels", 2)))) != 1:
        raise UserError(f"{path} is a classifier with {outputs} outputs, and a reward model has one")
    return folder


def reward_model_factory(path: str, languages: LanguagePair) -> RewardFactory:
    """Checks the model at `path`. That is empty for the run's own model, which may not be trained yet."""
    if path:
        _open(Path(path), languages)

    def build(counts: Counter[str]) -> Reward:
        from rlmt.rewards.classifier import ClassifierReward
        from rlmt.rewards.learned import LearnedReward

        folder, info = _open(Path(path), languages)
        return LearnedReward(folder, info, counts) if info else ClassifierReward(folder, counts)

    return RewardFactory(needs_references=False, build=build)
