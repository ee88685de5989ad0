"""Selects a translator's weights and search. Every competitor is scored in the same way, the base model first."""

import hashlib
from functools import partial
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from rlmt import __version__
from rlmt.common.files import atomic_file
from rlmt.common.progress import Progress
from rlmt.evaluation.dev_set import DevSet, as_scored
from rlmt.models.adapters import DOWN, UP, saved_adapters
from rlmt.models.card import Card
from rlmt.models.loading import FILE_BYTES, map_model, save_translator
from rlmt.models.types import Weights
from rlmt.models.weights import LazyWeights, in_buckets
from rlmt.preferences.records import digest
from rlmt.training.folder import StageFolder, read_selection
from rlmt.training.protocols import Metrics
from rlmt.training.rollouts import Rollouts
from rlmt.training.selector import Competitor, Selector, shown

# Of a reward's gain, what a blend must keep. Less accepts more blends, and some that have half forgotten the feedback.
_KEPT_GAIN = 0.8


class PolicySelector(Selector):
    def __init__(
        self,
        folder: StageFolder,
        base: Card,
        dev: DevSet,
        rollouts: Rollouts,
        progress: Progress,
        last_step: int,
        average_last: int = 1,
        base_share: float = 0,
    ) -> None:
        """At `last_step`, the mean of the weights at the last `average_last` validations competes too."""
        super().__init__(folder, dev.metric, progress)
        self._base, self._dev, self._rollouts = base, dev, rollouts
        self._last_step, self._average_last, self._base_share = last_step, average_last, base_share

    def evaluate(self, step: int) -> Competitor:
        weights = self._rollouts.weights()
        if step == 0:
            base = self._competitor(weights, self._stored_scores(self._base.local_folder()))
            self._base = as_scored(self._base, base.scores)
            return base
        current = self._competitor(weights)
        if self._average_last > 1:
            recent = _keep_recent(self._folder.recent_weights, step, weights, self._average_last)
            if step == self._last_step:
                mean = self._competitor(_mean(recent))
                score = f"{self._metric} {mean.scores[self._metric]:.2f}"
                self._progress.note(f"{self._folder.name}: the mean of the last weights has dev {score}")
                start = self.result()["start"]
                is_better = self.objection(current.scores, start) or self._beats(mean.scores, current.scores)
                return mean if is_better and not self.objection(mean.scores, start) else current
        return current

    def finish(self) -> None:
        """Blends the selected weights with the base model's (Wortsman et al. 2022), if the feedback is still followed.

        Tuning on a little feedback moves the weights much further than the feedback needs, which harms other text.
        """
        selection, metric = self.result(), self._metric
        start, selected = selection["start"], selection["dev"]
        if not (self._base_share and selection["step"] and "agreement" in selected):
            return
        weights = _saved_weights(self._base.at(self._folder.model))
        blend = self._competitor(_blended(weights, self._base, self._base_share))
        wins = (
            blend.scores["agreement"] >= selected["agreement"]
            and blend.scores[metric] - start[metric] >= _KEPT_GAIN * (selected[metric] - start[metric])
            and not self.objection(blend.scores, start)
        )
        verdict = "kept" if wins else "not kept"
        self._progress.note(f"{self._folder.name}: blended with the base model: {shown(blend.scores)} ({verdict})")
        if wins:
            self._keep(selection["step"], blend, start)

    def objection(self, scores: Metrics, base_scores: Metrics) -> str | None:
        return self._dev.objection(scores, base_scores)

    def resume(self) -> None:
        """Scores the base model and the selected one again, unless their scores still compare with new ones."""
        selection = self.result()
        if self._stored_scores(self._folder.model):
            self._base = as_scored(self._base, selection["start"])
            return
        self._progress.note(f"{self._folder.name}: scoring the base model and step {selection['step']} again")
        base = self._competitor({})
        self._base = as_scored(self._base, base.scores)
        selected = self._competitor(_saved_weights(self._base.at(self._folder.model)))
        wins = self._beats(selected.scores, base.scores) and not self.objection(selected.scores, base.scores)
        step, best = (selection["step"], selected) if wins else (0, base)
        self._keep(step, best, base.scores)

    def fingerprint(self, model: Path) -> str | None:
        dev, hashes = self._dev, []
        # The other scores are checked against the base model's translations, which only scoring it gives.
        if not dev.is_plain:
            return None
        for path in sorted(model.glob("*.safetensors")):
            with path.open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
        decoding = self._base.searching(length_penalty=0) if dev.tunes_length_penalty else self._base
        settings = decoding.model_dump(include={"prompt", "search"})
        return digest(__version__, dev.corpus.fingerprint, dev.metric, dev.tunes_length_penalty, settings, hashes)

    def _beats(self, scores: Metrics, others: Metrics) -> bool:
        """Agreement is a count, and often ties. The model that is nearer to the preferred texts then wins."""
        names = [self._metric, "chrf"] if self._metric == "agreement" else [self._metric]
        return [scores[name] for name in names] > [others[name] for name in names]

    def _stored_scores(self, model: Path) -> Metrics | None:
        selection = read_selection(model) if self._dev.is_plain else None
        return selection["dev"] if selection and selection.get("fingerprint") == self.fingerprint(model) else None

    def _competitor(self, weights: Weights, scores: Metrics | None = None) -> Competitor:
        scores = scores or self._dev.score(self._base, self._rollouts.load(weights).candidates, self._progress)
        family = self._rollouts.trainer.module.family
        return Competitor(scores, partial(save_translator, family, weights, as_scored(self._base, scores)))


def _saved_weights(card: Card) -> Weights:
    stored = dict(map_model(card).named_parameters())
    return saved_adapters(card.folder) or LazyWeights(stored, lambda name: stored[name].detach().float())


def _blended(weights: Weights, base: Card, share: float) -> Weights:
    """Moves weights this share of the way back to the base model's. Adapters are scaled down."""
    stored = dict(map_model(base).named_parameters())

    def fetch(name: str) -> torch.Tensor:
        if name.endswith((UP, DOWN)):
            return weights[name] * (1 - share * name.endswith(UP))
        return weights[name].lerp(stored[name].detach().float(), share)

    return LazyWeights(weights, fetch)


def _keep_recent(folder: Path, step: int, weights: Weights, count: int) -> list[Weights]:
    """Stores the weights, so that they outlast an interruption, and returns the last `count`, newest first."""
    folder.mkdir(exist_ok=True)
    for index, bucket in enumerate(in_buckets(weights, FILE_BYTES)):
        with atomic_file(folder / f"step-{step:09}.{index}.safetensors") as unfinished:
            save_file(bucket, unfinished)
    steps = sorted({file.name.partition(".")[0] for file in folder.glob("step-*.safetensors")}, reverse=True)
    for older in (file for name in steps[count:] for file in folder.glob(f"{name}.*")):
        older.unlink()

    def stored(name: str) -> Weights:
        files = [safe_open(path, "pt") for path in sorted(folder.glob(f"{name}.*safetensors"), reverse=True)]
        homes = {key: file for file in files for key in file.keys()}  # noqa: SIM118
        return LazyWeights(filter(homes.__contains__, weights), lambda key: homes[key].get_tensor(key))

    # Earlier releases stored adapters merged, which cannot be averaged with these.
    return [each for each in map(stored, steps[:count]) if len(each) == len(weights)]


def _mean(several: list[Weights]) -> Weights:
    """Averages weights. The mean of adapters is one adapter, with the sum of their ranks."""

    def fetch(name: str) -> torch.Tensor:
        tensors = [weights[name] for weights in several]
        if name.endswith(DOWN):
            return torch.cat(tensors)
        return (torch.cat(tensors, dim=1) if name.endswith(UP) else sum(tensors[1:], tensors[0])) / len(tensors)

    return LazyWeights(several[0], fetch)
