"""Stages in this process: real DeepSpeed, with the objects that Ray's actors would hold."""

import json
import os
import random
import tempfile
from collections import Counter
from pathlib import Path

from safetensors.torch import load_file
from torch import distributed

from actors.trainer import DeepSpeedTrainer
from actors.zero import EngineOptions
from rlmt.config.search import Search
from rlmt.config.stages import Dpo, Ppo, Sft, Simcl
from rlmt.data.corpus import Corpus
from rlmt.models.card import open_model
from rlmt.models.codec import Codec
from rlmt.models.reference import FrozenReference
from rlmt.stages.dpo import DpoStage
from rlmt.stages.ppo import PpoStage
from rlmt.stages.sft import SftStage
from rlmt.stages.simcl import SimclStage
from rlmt.training.examples import tokenize
from rlmt.training.folder import StageFolder
from rlmt.training.loop import Loop
from rlmt.training.policy_stage import StageContext
from rlmt.translation.translator import Translator
from tests.tiny import WORDS

FAVOURITES = set(WORDS[60:75])
STAGES = {"sft": (SftStage, Sft), "simcl": (SimclStage, Simcl), "ppo": (PpoStage, Ppo), "dpo": (DpoStage, Dpo)}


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


def toy_stage(name, model, folder, corpus=None, bench=None, extra=(), **settings):
    plain = {"prompt": "{text}", "search": Search(candidates=1, max_length_ratio=1)}
    bench = bench or {}
    card = bench.get("start") or open_model(model, "en", "de").model_copy(update=plain)
    stage_class, settings_class = STAGES[name]
    chosen = settings_class(**settings)
    parts = {
        "start": card,
        "examples": tokenize(corpus or toy_corpus(200), Codec(card), Path(tempfile.mkdtemp(dir=folder.parent)), 64),
        "dev": toy_corpus(12, seed=1),
        "seed": 3,
        "folder": folder,
        "progress": Quiet(),
        "generator": bench.get("generator") or Translator(card, "fp32"),
        "reward": Favourites(),
        "reward_needs_references": False,
        "reference": FrozenReference(card, "fp32") if chosen.needs_reference_model else None,
    }
    return stage_class(chosen, StageContext(**parts | bench), *extra)


def join_ranks(rank=0, ranks=1, meeting_file=None):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), GLOO_SOCKET_IFNAME="lo")
    store = distributed.FileStore(str(meeting_file), ranks) if meeting_file else distributed.HashStore()
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks)


def run_stage(stage, folder, **options):
    """Runs or resumes the stage in `folder`, and returns the trainer."""
    before = dict(os.environ)
    try:
        if not distributed.is_initialized():
            join_ranks()
        os.environ.setdefault("LOCAL_RANK", "0")
        stage_folder = StageFolder(folder)
        trainer = DeepSpeedTrainer(stage, EngineOptions(**{"precision": "fp32"} | options), 3, stage_folder.checkpoint)
        Loop(stage, trainer, stage_folder, Quiet()).run()
        return trainer
    finally:
        # Later tests start Ray, whose ranks would inherit these.
        os.environ.clear()
        os.environ.update(before)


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
