"""Finds a model, and what it needs to translate. Imports no torch, so that mistakes are reported at once."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from pydantic import ValidationError

from rlmt.common.errors import UserError
from rlmt.common.files import read_json, read_record, write_record
from rlmt.common.languages import LanguagePair, language_pair
from rlmt.common.remote import fetch, local_path
from rlmt.common.section import Section
from rlmt.common.validation import first_problem
from rlmt.config.search import Search
from rlmt.models.codec import Codec
from rlmt.models.families import ENCODER_DECODERS
from rlmt.models.framing import default_prompt

CARD_FILE = "rlmt.json"
CARD_FORMAT = 1
_STORED = {"languages", "prompt", "search"}
_SMALL_FILES = ["*.json", "*.model", "*.spm", "*.txt", "*.jinja"]


class Card(Section):
    """Says where a model is, and with which languages, prompt and search it translates."""

    folder: Path
    """A transformers folder on this machine."""
    languages: LanguagePair
    prompt: str
    """What the model reads; `{text}` stands for the source."""
    search: Search = Search()
    hub_name: str | None = None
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
    folder = locate_model(name)
    config, card = read_json(folder / "config.json"), _read_card(folder)
    trusted = trusts_remote_code()
    kind = str(config.get("model_type"))
    is_causal = any(each.endswith(("ForCausalLM", "LMHeadModel")) for each in config.get("architectures") or [])
    if kind not in ENCODER_DECODERS and not is_causal:
        raise UserError(f"{name} is a '{kind}' model; rlmt takes {', '.join(ENCODER_DECODERS)} and decoder-only models")
    if card is not None:
        source, target = source or card.languages.source, target or card.languages.target
    if source is None or target is None:
        raise UserError(f"{name} does not record its languages: give them, as in `-s en -t de`")
    languages = language_pair(source, target)
    if card is None or card.languages != languages:
        card = Card(folder=folder, languages=languages, prompt="{text}", trust_remote_code=trusted)
        is_chat = is_causal and bool(Codec(card).tokenizer.chat_template)
        search = Search(candidates=1) if is_causal else Search()
        card = card.model_copy(update={"prompt": default_prompt(kind, languages, is_chat), "search": search})
        if kind in ENCODER_DECODERS and ENCODER_DECODERS[kind].language_tags:
            Codec(card).framing  # noqa: B018 (refuses a language that the model lacks)
    hub_name = None if local_path(str(name)).exists() else str(name)
    return card.model_copy(update={"hub_name": hub_name, "trust_remote_code": trusted})


def open_models(names: Sequence[str], source: str | None, target: str | None) -> list[Card]:
    """Opens models that are to be compared. The first that knows its languages gives them to all."""
    for card in filter(None, (_read_card(locate_model(name)) for name in names)):
        source, target = source or card.languages.source, target or card.languages.target
    return [open_model(name, source, target) for name in names]


def locate_model(name: str | Path) -> Path:
    """Returns the transformers folder that `name` stands for, downloaded if need be."""
    path = local_path(str(name))
    for folder in (path, path / "model"):
        if fetch(folder / "config.json").is_file():
            return fetch(folder).resolve()
    if path.exists():
        raise UserError(f"{name} holds no model: it has neither config.json nor model/config.json")
    if path.is_absolute() or len(path.parts) > 2 or str(name).startswith("."):
        raise UserError(f"model '{name}': no such folder")
    try:
        # Many repositories hold the same weights in several formats.
        for weights in ("model*.safetensors", "pytorch_model*.bin"):
            patterns = [*_SMALL_FILES, weights, *(["*.py"] if trusts_remote_code() else [])]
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
    stored = read_record(path, CARD_FORMAT)
    try:
        return Card(folder=folder, **{key: stored.get(key) for key in _STORED})
    except ValidationError as error:
        raise UserError(f"{path}: {first_problem(error)}") from None
