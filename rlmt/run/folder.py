"""A run's folder: its lock, its record of settings and data, and what may change when it resumes."""

import fcntl
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, get_args

import yaml

from rlmt.common.errors import UserError
from rlmt.common.files import check_format, write_text
from rlmt.common.remote import address, fetch, local_path, store
from rlmt.common.remote_lock import remote_lock
from rlmt.config.run import RunConfig, StageName
from rlmt.data.corpus import Corpus
from rlmt.models.card import CARD_FILE, Card
from rlmt.training.folder import StageFolder

FORMAT = 1
_LIBRARIES = ("rlmt", "torch", "transformers", "ray", "deepspeed", "sacrebleu")
_SHARED_BY_STAGES = ("model", "languages", "seed", "prompt", "search", "data.max_tokens")
_LENGTH = ("steps", "epochs")
_HARMLESS = ("validate_every", "checkpoint_minutes")


class RunFolder:
    def __init__(self, output: str) -> None:
        self.path = local_path(output).resolve()
        self.model, self.config, self.report = self.path / "model", self.path / "config.yaml", self.path / "report.json"
        self.cache, self.start, self.dev = self.path / "cache", self.path / "start", self.path / "dev.jsonl"
        if "working_dir_files" in self.path.parts and "runtime_resources" in self.path.parts:
            raise UserError(
                f"output '{output}' is inside the job's temporary copy of its working directory, which Ray deletes."
                f" Give an absolute folder that all nodes can reach: add output=/shared/runs/{self.path.name}"
            )

    def __str__(self) -> str:
        return address(self.path) or str(self.path)

    def store(self) -> None:
        """For a remote run. The ranks store their own checkpoints."""
        store(self.path, skip=("checkpoints",))

    def stage(self, name: str) -> StageFolder:
        return StageFolder(self.path / name)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock however the process ends."""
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
            with remote_lock(self.path):
                yield

    def begin(self, config: RunConfig, fingerprints: dict[str, str]) -> None:
        """Refuses whatever would make the finished work wrong, and records the rest."""
        settings = config.model_dump(mode="json")
        fetch(self.path)
        if stored := self._stored():
            self._reconcile(stored, settings, fingerprints)
        record = {"format": FORMAT, "versions": {name: version(name) for name in _LIBRARIES}, "data": fingerprints}
        used = {key: value for key, value in settings.items() if key in config.stages or key not in get_args(StageName)}
        write_text(self.config, yaml.safe_dump(used | {"record": record}, sort_keys=False, allow_unicode=True))

    def keep_dev(self, dev: Corpus) -> None:
        """A later run from this one holds out the same pairs, though the corpus may have grown."""
        pairs = (
            {"source": source, "target": targets[0]}
            for source, targets in zip(dev.sources, dev.references, strict=True)
        )
        write_text(self.dev, "".join(json.dumps(pair, ensure_ascii=False) + "\n" for pair in pairs))

    def hand_on(self, card: Card) -> None:
        """Makes it the run's model."""
        self.model.mkdir(exist_ok=True)
        card.save(self.model)
        files = [file for file in card.folder.iterdir() if file.name != CARD_FILE]
        # config.json last, since a folder counts as a model once it has one.
        for file in sorted(files, key=lambda file: file.name == "config.json"):
            unfinished = self.model / f".{file.name}.part"
            shutil.copyfile(file, unfinished)
            unfinished.replace(self.model / file.name)

    def _stored(self) -> dict[str, Any] | None:
        try:
            stored = yaml.safe_load(self.config.read_bytes()) if self.config.exists() else None
        except yaml.YAMLError:
            stored = None
        if isinstance(stored, dict) and isinstance(stored.get("record"), dict):
            check_format(self.config, stored["record"].get("format"), FORMAT)
            return stored
        ours = (
            self.config,
            self.model,
            self.report,
            self.report.with_suffix(".html"),
            self.start,
            self.dev,
            *(self.path / name for name in get_args(StageName)),
        )
        if taken := next((path for path in ours if path.exists()), None):
            raise UserError(f"{self.path} is not a run folder, and a run would write over {taken.name}: change output")
        return None

    def _reconcile(self, stored: dict[str, Any], settings: dict[str, Any], fingerprints: dict[str, str]) -> None:
        begun = [name for name in stored["stages"] if self.stage(name).has_begun]
        before, now = _flatten(stored), _flatten(settings)
        changed = [key for key in before if not key.startswith("record.") and before[key] != now.get(key)]
        changed += [key for key in now if key not in before and before.get(key.rpartition(".")[0], 0) is None]

        def within(key: str, *sections: str) -> bool:
            return any(key == section or key.startswith(f"{section}.") for section in sections)

        def refuse(change: str) -> UserError:
            return UserError(
                f"{self} was started with other settings: {change}. Put that back to resume (its config.yaml has"
                f" the settings), or set another output; `model={self}` goes on from its model."
            )

        if begun and settings["stages"][: len(begun)] != begun:
            raise refuse(f"it has run the stages {begun}, and stages is now {settings['stages']}")
        for name in ("train", "dev") if begun else ():
            if stored["record"]["data"][name] != fingerprints[name]:
                raise refuse(f"data.{name} now gives other pairs")
        reopened = False
        for key in changed:
            section, _, name = key.partition(".")
            if begun and section == begun[-1] and (name in _LENGTH or section == "preferences"):
                reopened = True
            elif begun and within(key, *_SHARED_BY_STAGES, *begun) and name not in _HARMLESS:
                raise refuse(f"{key} was {before.get(key)}, and is now {now.get(key)}")
        if reopened:
            self.stage(begun[-1]).reopen()
        # Before its first checkpoint, a stage has only what it can make again.
        if reopened or stored["record"]["data"] != fingerprints or not all(within(key, "resources") for key in changed):
            for name in set(stored["stages"]) - set(begun):
                shutil.rmtree(self.stage(name).path, ignore_errors=True)
            if not begun:
                shutil.rmtree(self.start, ignore_errors=True)


def _flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        is_section = isinstance(value, dict) and key != "mix"
        flat |= _flatten(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return flat
