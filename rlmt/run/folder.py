"""A run's folder: its lock, its records, and the model that it ends with."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any

import numpy as np
import yaml

from rlmt import __version__
from rlmt.common.errors import UserError
from rlmt.common.files import atomic_file, atomic_folder, check_format, write_text
from rlmt.common.remote import address, fetch, local_path, store
from rlmt.common.remote_lock import remote_lock
from rlmt.data.glossary import save_glossary
from rlmt.data.splits import Splits
from rlmt.models.card import Card
from rlmt.models.generation import save_decoding
from rlmt.run.config import RunConfig
from rlmt.stages.registry import STAGES
from rlmt.text.terms import Glossary
from rlmt.training.folder import SELECTION_FILE, StageFolder
from rlmt.translation.memory import Memory

FORMAT = 2
_LIBRARIES = ("torch", "transformers", "ray", "deepspeed", "sacrebleu")


class RunFolder:
    def __init__(self, output: str) -> None:
        self.path = local_path(output).resolve()
        self.model, self.config, self.report = self.path / "model", self.path / "config.yaml", self.path / "report.json"
        self.cache, self.dev, self.trained = self.path / "cache", self.path / "dev.jsonl", self.path / "trained-v1.npy"
        self.new_model = self.path / "start"
        """The base model of a run that starts from nothing, or that adds characters to the model it names."""

    def __str__(self) -> str:
        return address(self.path) or str(self.path)

    def store(self) -> None:
        """Uploads a remote run. The leader uploads the checkpoints."""
        store(self.path, skip=("checkpoints",))

    def stage(self, name: str) -> StageFolder:
        return StageFolder(self.path / name)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out. The system frees the lock however the process ends."""
        if "working_dir_files" in self.path.parts and "runtime_resources" in self.path.parts:
            raise UserError(
                f"output '{self.path.name}' is inside the job's temporary copy of its working directory, which Ray"
                f" deletes. Give an absolute folder that all nodes can reach: add output=/shared/runs/{self.path.name}"
            )
        is_new = not self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / ".lock").open("a")
        except OSError as error:
            raise UserError(f"output: {error.filename}: {error.strerror}") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"another run is using {self.path}: wait for it, or choose another output") from None
            try:
                with remote_lock(self.path):
                    fetch(self.path)
                    yield
            finally:
                # A run that was refused leaves nothing behind.
                if is_new and [file.name for file in self.path.iterdir()] == [".lock"]:
                    shutil.rmtree(self.path)

    def stored_config(self) -> dict[str, Any] | None:
        """Reads config.yaml, if a run wrote it."""
        try:
            stored = yaml.safe_load(self.config.read_bytes()) if self.config.is_file() else None
        except yaml.YAMLError:
            return None
        if not (isinstance(stored, dict) and isinstance(stored.get("record"), dict)):
            return None
        if stored["record"].get("format") != 1:
            check_format(self.config, stored["record"].get("format"), FORMAT)
        return stored

    def begun_stages(self) -> list[str]:
        stored = self.stored_config() or {"stages": []}
        return [name for name in stored["stages"] if self.stage(name).has_begun]

    def first_format_stages(self) -> list[str]:
        """Gives the stages that began under the first format, and so under other defaults."""
        record = (self.stored_config() or {}).get("record", {})
        return self.begun_stages() if record.get("format") == 1 else record.get("first_format_stages", [])

    def require_unused(self) -> None:
        """Refuses a folder that has other files under the names that a run writes."""
        ours = self.config, self.model, self.report, self.report.with_suffix(".html"), self.new_model, self.dev
        if taken := next((path for path in (*ours, *(self.path / name for name in STAGES)) if path.exists()), None):
            raise UserError(f"{self.path} is not a run folder, and a run would write over {taken.name}: change output")

    def record(self, config: RunConfig, splits: Splits) -> None:
        """Stores the settings and data that the run has, for its resumption and for runs that start from it."""
        # rlmt need not be installed: a job may bring it in its working directory.
        versions = {"rlmt": __version__} | {name: version(name) for name in _LIBRARIES}
        settings = config.model_dump(mode="json", exclude=STAGES.keys() - config.stages)
        settings["record"] = {"format": FORMAT, "versions": versions, "data": splits.fingerprints}
        if stages := self.first_format_stages():
            settings["record"]["first_format_stages"] = stages
        write_text(self.config, yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))
        with atomic_file(self.trained) as partial, partial.open("wb") as file:
            np.save(file, np.unique(splits.trained))
        if config.data.dev is None:
            pairs = zip(splits.whole_dev.sources, splits.whole_dev.references, strict=True)
            lines = (
                {"source": source} | ({"target": texts if len(texts) > 1 else texts[0]} if texts else {})
                for source, texts in pairs
            )
            write_text(self.dev, "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines))

    def keep_model(self, card: Card, glossary: Glossary | None = None, memory: Memory | None = None) -> None:
        """Makes a stage's model the run's. Weights are linked where they can be, and so take no more room."""
        with atomic_folder(self.model) as partial:
            for file in card.folder.iterdir():
                # A mirror knows each file's upload by its time, which links would share.
                if file.suffix == ".safetensors" and not address(file):
                    with suppress(OSError):
                        os.link(file, partial / file.name)
                if file.name != SELECTION_FILE and not (partial / file.name).exists():
                    (shutil.copytree if file.is_dir() else shutil.copyfile)(file, partial / file.name)
            save_decoding(card, partial)
            if glossary:
                save_glossary(glossary, partial)
            if memory:
                memory.save(partial)
        (self.model / SELECTION_FILE).unlink(missing_ok=True)


def run_of(model: str) -> RunFolder | None:
    """Finds the run that a model comes from, given as the run's folder or as one of the model folders in it."""
    run = RunFolder(model)
    while not (fetch(run.config).is_file() and run.stored_config()):
        if run.path.name not in ("model", *STAGES):
            return None
        run = RunFolder(str(run.path.parent))
    return run
