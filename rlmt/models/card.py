"""Finds a model, and what it needs to translate. Imports no torch, so that mistakes are reported at once."""

from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from pydantic import ValidationError

from rlmt.config.search import Search
from rlmt.config.section import Section
from rlmt.errors import UserError
from rlmt.files import read_json, read_record, write_record
from rlmt.languages import LanguagePair, english_name, language_pair

CARD_FILE = "rlmt.json"
CARD_FORMAT = 1
MODEL_TYPES = ("t5", "mt5")
_SMALL_FILES = ["*.json", "*.model", "*.spm", "*.txt", "*.jinja"]


class Card(Section):
    folder: Path
    """A transformers folder on this machine."""
    languages: LanguagePair
    prompt: str
    """What the model reads; `{text}` stands for the source."""
    search: Search = Search()

    def save(self, folder: Path) -> None:
        write_record(folder / CARD_FILE, CARD_FORMAT, self.model_dump(mode="json", exclude={"folder"}))


def open_model(name: str | Path, source: str | None = None, target: str | None = None) -> Card:
    """`name` is a run folder, a model folder or a hub name. A tuned model knows its languages."""
    folder = locate_model(name)
    model_type = read_json(folder / "config.json").get("model_type")
    if model_type not in MODEL_TYPES:
        raise UserError(f"{name} is a '{model_type}' model; rlmt translates with {', '.join(MODEL_TYPES)}")
    card = _read_card(folder)
    if card is not None:
        source, target = source or card.languages.source, target or card.languages.target
    if source is None or target is None:
        raise UserError(f"{name} does not record its languages: give them, as in `-s en -t de`")
    languages = language_pair(source, target)
    if card is not None and card.languages == languages:
        return card
    return Card(folder=folder, languages=languages, prompt=_default_prompt(model_type, languages))


def locate_model(name: str | Path) -> Path:
    """The transformers folder that `name` stands for, downloaded if need be."""
    path = Path(name).expanduser()
    for folder in (path, path / "model"):
        if (folder / "config.json").is_file():
            return folder.resolve()
    if path.exists():
        raise UserError(f"{name} holds no model: it has neither config.json nor model/config.json")
    try:
        # Many repositories hold the same weights in several formats.
        for weights in ("model*.safetensors", "pytorch_model*.bin"):
            patterns = [*_SMALL_FILES, weights]
            folder = Path(huggingface_hub.snapshot_download(str(name), allow_patterns=patterns, ignore_patterns="*/*"))
            if any(folder.glob(weights)):
                return folder
    except (HfHubHTTPError, HFValidationError, LocalEntryNotFoundError) as error:
        reason = str(error).strip().splitlines()[0]
        raise UserError(f"model '{name}' is not a folder, and the Hugging Face Hub did not give it: {reason}") from None
    raise UserError(f"model '{name}' on the Hugging Face Hub has no PyTorch weights")


def _read_card(folder: Path) -> Card | None:
    path = folder / CARD_FILE
    if not path.exists():
        return None
    try:
        return Card(folder=folder, **read_record(path, CARD_FORMAT))
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{path}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None


def _default_prompt(model_type: str, languages: LanguagePair) -> str:
    if model_type == "t5":
        return f"translate {english_name(languages.source)} to {english_name(languages.target)}: {{text}}"
    return "{text}"
