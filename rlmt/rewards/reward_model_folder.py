"""Finds a trained reward model and reads its reward_model.json, without importing torch."""

from collections import Counter
from pathlib import Path

from pydantic import BaseModel, PositiveFloat, ValidationError

from rlmt.common.errors import UserError
from rlmt.common.files import read_record, write_record
from rlmt.common.languages import LanguagePair, base_language
from rlmt.common.validation import first_problem
from rlmt.rewards.base import Reward, RewardFactory

_FILE = "reward_model.json"
_FORMAT = 1


class RewardModelInfo(BaseModel):
    languages: LanguagePair
    reads_source: bool
    mean: float
    """The mean of the raw scores on dev."""
    deviation: PositiveFloat

    def write(self, folder: Path) -> None:
        write_record(folder / _FILE, _FORMAT, self.model_dump())


def _open(path: Path, languages: LanguagePair) -> tuple[Path, RewardModelInfo]:
    """Finds the model in its own folder, or in that of the stage or run that trained it."""
    folder = next((f for f in (path, path / "model", path / "reward_model/model") if (f / _FILE).is_file()), None)
    if folder is None:
        raise UserError(f"{path} holds no trained reward model (no {_FILE})")
    try:
        info = RewardModelInfo.model_validate(read_record(folder / _FILE, _FORMAT))
    except ValidationError as error:
        raise UserError(f"{folder / _FILE} is damaged: {first_problem(error)}") from None
    sides = [(info.languages.target, languages.target), (info.languages.source, languages.source)]
    if any(base_language(trained) != base_language(wanted) for trained, wanted in sides[: 1 + info.reads_source]):
        raise UserError(f"the reward model {folder} was trained for {info.languages}, not {languages}")
    return folder, info


def reward_model_factory(path: str, languages: LanguagePair) -> RewardFactory:
    """Checks the model at `path`. That is empty for the run's own model, which may not be trained yet."""
    if path:
        _open(Path(path), languages)

    def build(counts: Counter[str]) -> Reward:
        from rlmt.rewards.learned import LearnedReward

        return LearnedReward(*_open(Path(path), languages), counts)

    return RewardFactory(needs_references=False, build=build)
