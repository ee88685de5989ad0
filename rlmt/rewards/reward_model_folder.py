"""What a trained reward model's folder says about it, beside its transformers files."""

from pathlib import Path

from pydantic import BaseModel, PositiveFloat, ValidationError

from rlmt.common.errors import UserError
from rlmt.common.files import read_record, write_record
from rlmt.common.languages import LanguagePair, base_language

_FILE = "reward_model.json"
_FORMAT = 1


class RewardModelInfo(BaseModel):
    languages: LanguagePair
    reads_source: bool
    mean: float
    """Of the raw scores on dev."""
    deviation: PositiveFloat

    def write(self, folder: Path) -> None:
        write_record(folder / _FILE, _FORMAT, self.model_dump())


def open_reward_model(path: Path, languages: LanguagePair) -> tuple[Path, RewardModelInfo]:
    """`path` is the model's folder, or that of the stage or run that trained it."""
    folder = next((f for f in (path, path / "model", path / "reward_model/model") if (f / _FILE).is_file()), None)
    if folder is None:
        raise UserError(f"{path} holds no trained reward model (no {_FILE})")
    try:
        info = RewardModelInfo.model_validate(read_record(folder / _FILE, _FORMAT))
    except ValidationError as error:
        raise UserError(f"{folder / _FILE} is damaged: {error.errors()[0]['msg']}") from None
    sides = [(info.languages.target, languages.target), (info.languages.source, languages.source)]
    if any(base_language(trained) != base_language(wanted) for trained, wanted in sides[: 1 + info.reads_source]):
        raise UserError(f"the reward model {folder} was trained for {info.languages}, not {languages}")
    return folder, info
