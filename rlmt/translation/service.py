"""Checks and resolves the models that `rlmt translate` and the server are asked to run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field, PositiveInt
from safetensors import SafetensorError, safe_open

from rlmt.common.errors import UserError
from rlmt.common.remote import address
from rlmt.common.section import Section
from rlmt.config.data import Corpora
from rlmt.config.rewards import RewardSpec
from rlmt.data.glossary import GLOSSARY_FILE, read_glossary, saved_glossary
from rlmt.models.card import CARD_FILE, Card, open_model
from rlmt.preferences import FILE_NAME, PreferenceDatabase
from rlmt.text.terms import Glossary
from rlmt.translation.job import with_beams
from rlmt.translation.memory import MEMORY_FILE, Memory

_CANDIDATES_TO_RERANK = 8  # More give the reward more choice; minimum Bayes risk costs their square.


@dataclass(frozen=True)
class OpenedModel:
    """A checked model, ready to load. Its paths are absolute, since replicas do not start in the user's folder."""

    card: Card
    """The model's card, with the search that the options ask for."""
    rerank: RewardSpec | None = None
    reward_model: Path | None = None
    feedback: Path | None = None
    glossaries: Mapping[str, Glossary] = field(default_factory=dict)
    """By the names of their files."""
    memory: Memory | None = None


class ServedModel(Section):
    model: str
    """A hub name, a model folder or a run folder."""
    source: str | None = None
    """The language to translate from, for a model that does not record it."""
    target: str | None = None
    """The language to translate into."""
    beam: int | None = Field(None, ge=1, le=128)
    """Beams per sentence; 1 is greedy. Unset: the model's own setting, and at least 8 with `rerank`."""
    int8: bool = False
    """Multiply in 8 bits on CPUs that have VNNI: faster, and slightly less exact."""
    rerank: RewardSpec | None = None
    """Chooses among the beams: `reward_model[:FOLDER]`, or minimum Bayes risk with `chrf` or `comet[:MODEL]`."""
    feedback: Path | None = None
    """The preference database that `/suggest` writes to. Unset: that of the run, if `model` is one."""
    glossary: Corpora = Field(default=[])
    """Glossaries, in place of the one that the model was saved with."""
    memory: Corpora = Field(default=[])
    """Corpora or runs with approved translations. The later are newer, and all are newer than the model's own."""

    def open(self) -> OpenedModel:
        """Checks all that can be checked without loading weights."""
        card = open_model(self.model, self.source, self.target)
        _check_weights(card)
        run = _run_of(card)
        reward_model = run / "reward_model/model" if run and (run / "reward_model/model").is_dir() else None
        rerank = self.rerank and self.rerank.anchored(Path.cwd())
        if rerank:
            from rlmt.rewards.build import check_reward

            check_reward(rerank, card.languages, has_references=True, has_reward_model=reward_model is not None)
        if beam := self.beam or (rerank and max(_CANDIDATES_TO_RERANK, card.search.candidates)):
            card = card.model_copy(update={"search": with_beams(card.search, beam)})
        card = card.searching(int8=True) if self.int8 else card
        feedback = run and run / FILE_NAME
        if self.feedback:
            feedback = PreferenceDatabase(self.feedback.expanduser(), card.languages).path
        return OpenedModel(card, rerank, reward_model, feedback, *self._glossaries_and_memory(card))

    def _glossaries_and_memory(self, card: Card) -> tuple[dict[str, Glossary], Memory | None]:
        glossaries = {Path(spec).name: read_glossary(spec, card.languages) for spec in self.glossary}
        if len(glossaries) < len(self.glossary):
            raise UserError("two glossaries have one file name, by which callers tell them apart: rename one")
        folder, saved = card.local_folder(), None
        # What was saved is for the model's own languages.
        if (folder / CARD_FILE).exists() and open_model(folder).languages == card.languages:
            saved = folder / MEMORY_FILE if (folder / MEMORY_FILE).exists() else None
            if not glossaries and (own := saved_glossary(folder)):
                glossaries = {GLOSSARY_FILE: own}
        return glossaries, Memory(self.memory, card.languages, saved) if self.memory or saved else None


class Service(Section):
    models: list[ServedModel] = Field(min_length=1)
    """One for each language pair."""
    threads: PositiveInt | None = None
    """CPU threads of a replica. Unset: the cores of the largest node, up to 8."""
    allow_unauthenticated_ray: bool = False
    """Serve even on a Ray cluster that has token authentication off."""

    def open(self) -> list[OpenedModel]:
        opened = [model.open() for model in self.models]
        pairs = [str(model.card.languages) for model in opened]
        if twice := [pair for pair in pairs if pairs.count(pair) > 1]:
            raise UserError(f"two models translate {twice[0]}: a server holds one for each language pair")
        return opened


def _check_weights(card: Card) -> None:
    """Refuses weights that were cut off in copying, which their header shows."""
    for path in card.folder.glob("*.safetensors"):
        try:
            safe_open(path, "numpy")
        except (SafetensorError, OSError) as error:
            raise UserError(f"{path}: {error}") from None


def _run_of(card: Card) -> Path | None:
    """Returns the run whose final model this is, if the model is used for the run's own languages."""
    run = card.folder.parent
    # A remote run's local copy is disposable, so nothing may be stored in it.
    is_final = not address(run) and card.folder.name == "model" and (run / "config.yaml").is_file()
    return run if is_final and open_model(run).languages == card.languages else None
