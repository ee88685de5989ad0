"""Finds a model, and what it needs to translate. Imports no torch, so that mistakes are reported at once."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from pydantic import ValidationError

from rlmt.common.errors import UserError
from rlmt.common.files import read_json, read_record, write_record
from rlmt.common.languages import LanguagePair, language_pair
from rlmt.common.remote import address, fetch, local_path
from rlmt.common.section import Section
from rlmt.common.validation import first_problem
from rlmt.config.search import Search
from rlmt.models.codec import Codec
from rlmt.models.families import ENCODER_DECODERS
from rlmt.models.framing import default_prompt
from rlmt.models.merging import ADAPTER_CONFIG, SMALL_FILES, merged_model
from rlmt.models.support import require_supported

CARD_FILE = "rlmt.json"
CARD_FORMAT = 1
_STORED = {"languages", "prompt", "search"}
# Many repositories hold the same weights in several formats.
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


class Card(Section):
    """Says where a model is, and with which languages, prompt and search it translates."""

    folder: Path
    """A transformers folder on this machine."""
    languages: LanguagePair
    prompt: str
    """What the model reads; `{text}` stands for the source."""
    search: Search = Search()
    hub_name: str | None = None
    """What each node gets a copy of its own from: a name on the hub, or a folder of adapters."""
    trust_remote_code: bool = False

    def local_folder(self) -> Path:
        """Returns the folder on this machine. Each node of a cluster downloads a hub or remote model for itself."""
        return locate_model(self.hub_name) if self.hub_name and not self.folder.exists() else fetch(self.folder)

    def at(self, folder: Path) -> Self:
        """Returns the same card for the weights in `folder`."""
        return self.model_copy(update={"folder": folder, "hub_name": None})

    def searching(self, **changes: object) -> Self:
        return self.model_copy(update={"search": self.search.model_copy(update=changes)})

    def save(self, folder: Path) -> None:
        stored = self.model_dump(mode="json", include=_STORED)
        write_record(folder / CARD_FILE, CARD_FORMAT, stored)


def trusts_remote_code() -> bool:
    """Says whether a model's own code may run. Its files have no say, or a download could trust itself."""
    return os.environ.get("RLMT_TRUST_REMOTE_CODE") == "1"


def open_model(name: str | Path, source: str | None = None, target: str | None = None) -> Card:
    """Returns the card of a run folder, a model folder or a hub name. A tuned model knows its languages."""
    folder, trusted = _locate_translator(name), trusts_remote_code()
    kind, card = read_json(folder / "config.json")["model_type"], _read_card(folder)
    is_causal = kind not in ENCODER_DECODERS
    if card is not None:
        source, target = source or card.languages.source, target or card.languages.target
    if source is None or target is None:
        raise UserError(f"{name} does not record its languages: give them, as in `-s en -t de`")
    languages = language_pair(source, target)
    if card is None or card.languages != languages:
        card = Card(folder=folder, languages=languages, prompt="{text}", trust_remote_code=trusted)
        prompt = default_prompt(kind, languages, folder, Codec(card).tokenizer.chat_template if is_causal else None)
        search = Search(candidates=1) if is_causal else Search()
        card = card.model_copy(update={"prompt": prompt, "search": search})
        if kind in ENCODER_DECODERS and ENCODER_DECODERS[kind].language_tags:
            Codec(card).framing  # noqa: B018 (refuses a language that the model lacks)
    path = local_path(str(name))
    is_merged = path.exists() and folder not in (path.resolve(), (path / "model").resolve())
    hub_name = (address(path) or str(path.resolve())) if is_merged else None if path.exists() else str(name)
    return card.model_copy(update={"hub_name": hub_name, "trust_remote_code": trusted})


def open_models(names: Sequence[str], source: str | None, target: str | None) -> list[Card]:
    """Opens models that are to be compared. The first that knows its languages gives them to all."""
    for card in filter(None, (_read_card(_locate_translator(name)) for name in names)):
        source, target = source or card.languages.source, target or card.languages.target
    return [open_model(name, source, target) for name in names]


def _locate_translator(name: str | Path) -> Path:
    return locate_model(name, lambda folder: require_supported(str(name), folder, trusts_remote_code()))


def locate_model(name: str | Path, check: Callable[[Path], object] = lambda _: None) -> Path:
    """Returns the transformers folder that `name` stands for, downloaded if need be, and with any adapters merged.

    `check` can refuse the model. It gets a folder with config.json, before the hub is asked for the weights.
    """
    folder, adapters = _find(name, check), []
    while _holds_adapters(folder):
        adapters.append(folder)
        base = read_json(settings := folder / ADAPTER_CONFIG).get("base_model_name_or_path")
        try:
            if not base or not isinstance(base, str) or (folder := _find(base, check)) in adapters:
                raise UserError("it names no base model")
        except UserError as error:
            raise UserError(f"{settings}: base_model_name_or_path: {error}") from None
    for each in reversed(adapters):
        folder = merged_model(each, folder, trusts_remote_code())
    return folder


def _holds_adapters(folder: Path) -> bool:
    return (folder / ADAPTER_CONFIG).is_file() and not any(file for each in _WEIGHTS for file in folder.glob(each))


def _find(name: str | Path, check: Callable[[Path], object]) -> Path:
    """Returns the folder of a model, or of adapters."""
    path = local_path(str(name))
    for folder in (path, path / "model"):
        if any(fetch(folder / file).is_file() for file in ("config.json", ADAPTER_CONFIG)):
            if not _holds_adapters(fetch(folder)):
                check(folder)
            return folder.resolve()
    if path.exists():
        raise UserError(f"{name} holds no model: it has no config.json, model/config.json or {ADAPTER_CONFIG}")
    if path.is_absolute() or len(path.parts) > 2 or str(name).startswith("."):
        raise UserError(f"model '{name}': no such folder")
    folder = _download(str(name))
    has_adapters = (folder / ADAPTER_CONFIG).is_file()
    if (folder / "config.json").is_file():
        check(folder)
    for weights in _WEIGHTS + _ADAPTER_WEIGHTS * has_adapters:
        if any((folder := _download(str(name), weights)).glob(weights)):
            return folder
    raise UserError(f"model '{name}' on the Hugging Face Hub has no PyTorch weights")


def _download(name: str, *weights: str) -> Path:
    patterns = [*SMALL_FILES, *weights, *(["*.py"] if trusts_remote_code() else [])]
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns, ignore_patterns="*/*"))
    except (HfHubHTTPError, HFValidationError, LocalEntryNotFoundError) as error:
        reason = str(error).strip().splitlines()[0]
        raise UserError(f"model '{name}' is not a folder, and the Hugging Face Hub did not give it: {reason}") from None


def _read_card(folder: Path) -> Card | None:
    path = folder / CARD_FILE
    if not path.exists():
        return None
    stored = read_record(path, CARD_FORMAT)
    try:
        return Card(folder=folder, **{key: stored.get(key) for key in _STORED})
    except ValidationError as error:
        raise UserError(f"{path}: {first_problem(error)}") from None
