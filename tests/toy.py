"""Stages in this process: real DeepSpeed, with the objects that Ray's actors would hold."""

import json
import os
import random
import tempfile
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name

import torch
from safetensors.torch import load_file
from torch import distributed

from actors.trainer import DeepSpeedTrainer
from actors.zero import EngineOptions
from rlmt.config.search import Search
from rlmt.data.corpus import Corpus
from rlmt.evaluation.dev_set import DevSet
from rlmt.models.card import open_model
from rlmt.models.codec import Codec
from rlmt.models.reference import FrozenReference
from rlmt.preferences.feedback import Feedback
from rlmt.rewards.build import build_reward
from rlmt.run.config_file import load_config
from rlmt.run.pipeline import Pipeline
from rlmt.stages.registry import STAGES
from rlmt.training.examples import tokenize
from rlmt.training.folder import StageFolder
from rlmt.training.loop import Loop
from rlmt.training.protocols import Workers
from rlmt.training.stage import StageContext
from rlmt.translation.translator import Translator
from tests.tiny import WORDS

FAVOURITES = set(WORDS[60:75])


class Quiet:
    def __init__(self):
        self.notes = []

    def update(self, task, done, total, detail=""):
        pass

    def note(self, text):
        self.notes.append(text)


def favourite_share(text):
    """A toy reward: no reference has these words."""
    return sum(word in FAVOURITES for word in text.split()) / max(1, len(text.split()))


class Favourites:
    def __init__(self):
        self.counts = Counter()

    def score(self, groups):
        return [[favourite_share(text) for text in group.candidates] for group in groups]


def toy_pairs(count, seed=0):
    """Each source word has one translation."""
    rng = random.Random(seed)
    rows = [rng.choices(range(10), k=rng.randrange(2, 8)) for _ in range(count)]
    return [(" ".join(WORDS[word] for word in row), " ".join(WORDS[10 + word] for word in row)) for row in rows]


def toy_corpus(count, seed=0, references=True):
    sources, targets = zip(*toy_pairs(count, seed), strict=True)
    return Corpus.from_texts("toy", sources, [[target] if references else [] for target in targets])


def toy_stage(name, model, folder, corpus=None, context=None, workers=None, **settings):
    """A stage on made-up data. Its `workers` attribute is what `run_stage` gives it."""
    plain = {"prompt": "{text}", "search": Search(candidates=1, max_length_ratio=1)}
    context, workers, spec, corpus = context or {}, workers or {}, STAGES[name], corpus or toy_corpus(200)
    card = context.get("base") or open_model(model, "en", "de").model_copy(update=plain)
    chosen = spec.settings(**settings)
    parts = {
        "folder": StageFolder(folder),
        "base": card,
        "train": corpus,
        "examples": tokenize(corpus, Codec(card), Path(tempfile.mkdtemp(dir=folder.parent)), 64),
        "dev": toy_corpus(12, seed=1),
        "seed": 3,
        "progress": Quiet(),
        "needs_references": spec.needs(chosen).references,
    }
    if rankings := context.get("rankings"):
        parts["feedback"] = Feedback.split(rankings, 0, 0, corpus)
    stage = resolve_name(spec.implementation)(chosen, StageContext(**parts | context))
    reference = FrozenReference(card, "fp32") if spec.needs(chosen).reference_model else None
    generator = workers.get("generator") or Translator(card, "fp32")
    stage.workers = replace(Workers(Quiet(), generator, Favourites(), reference), **workers)
    return stage


def script_dev_scores(stage, *scores):
    """Has the stage's competitors get these BLEU scores in turn."""
    remaining = iter(scores)

    class Scripted(DevSet):
        def score(self, card, candidates, progress):
            return {"bleu": next(remaining)}

    stage.dev = Scripted(**vars(stage.dev))


def join_ranks(rank=0, ranks=1, meeting_file=None):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), GLOO_SOCKET_IFNAME="lo")
    store = distributed.FileStore(str(meeting_file), ranks) if meeting_file else distributed.HashStore()
    distributed.init_process_group(
        "nccl" if torch.cuda.is_available() else "gloo", store=store, rank=rank, world_size=ranks
    )


def run_stage(stage, workers=None, **options):
    """Runs or resumes the stage, and returns the trainer."""
    before = dict(os.environ)
    try:
        if not distributed.is_initialized():
            join_ranks()
        os.environ.setdefault("LOCAL_RANK", "0")
        trainer = DeepSpeedTrainer(stage, EngineOptions(**{"precision": "fp32"} | options))
        trainer.lead(Loop(stage, trainer, workers or stage.workers).run)
        return trainer
    finally:
        # Later tests start Ray, whose ranks would inherit these.
        os.environ.clear()
        os.environ.update(before)


@dataclass
class LocalBackend:
    """Holds in this process what Ray's actors would."""

    languages: object
    progress: Quiet = field(default_factory=Quiet)
    overlaps: bool = False

    def require_visible(self, path, what):
        assert path.exists()

    def generator(self, card):
        return Translator(card, "fp32")

    def reward(self, spec, reward_model):
        return build_reward(spec, self.languages, reward_model)

    def reference(self, card):
        return FrozenReference(card, "fp32")

    def llm(self):
        return None

    def train(self, stage, workers):
        run_stage(stage, workers)


def train(*overrides, config="config.yaml", backend=LocalBackend):
    """Runs a config of the working directory in this process, and returns the report and the lines shown."""
    loaded = load_config(Path(config), overrides)
    local = backend(loaded.languages)
    return Pipeline(loaded, local.progress).run(lambda: nullcontext(local)), "\n".join(local.progress.notes)


def steps_logged(folder):
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return [line for line in lines if "loss" in line]


def last_weights(folder):
    """The trained parameters at the stage's last step, which need not be the ones that it kept."""
    stored = {}
    for file in StageFolder(folder).checkpoint.glob("*.safetensors"):
        stored |= load_file(file)
    return {name.removeprefix("value/"): value for name, value in stored.items() if name.startswith("value/")}


def largest_difference(first, second):
    assert first.keys() == second.keys()
    return max((first[name] - second[name]).abs().max().item() for name in first)


def largest_move(weights, model):
    start = load_file(model / "model.safetensors")
    return max((value - start[name[6:]]).abs().max().item() for name, value in weights.items() if name[6:] in start)
