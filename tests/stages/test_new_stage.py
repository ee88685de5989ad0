"""A stage is one file and one registration. This file is such a stage: it learns the model's own best sample."""

from pathlib import Path
from statistics import fmean

from rlmt.config.rewards import RewardSpec
from rlmt.config.search import Search
from rlmt.config.stages import Tuning
from rlmt.data.batching import Batches
from rlmt.models.policy import TokenGroup
from rlmt.stages.registry import STAGES, Needs, StageSpec
from rlmt.training.policy_stage import PolicyStage, usable_rows
from rlmt.training.protocols import Update
from rlmt.training.stage import Step
from tests.commands import write_project
from tests.toy import steps_logged, train


class BestOf(Tuning):
    samples: int = 8
    reward: RewardSpec = RewardSpec()


class BestOfStage(PolicyStage):
    def __init__(self, settings, context):
        super().__init__(settings, context, Batches(usable_rows(context), 8, context.seed))

    def prepare(self, step):
        search = Search(method="sample", candidates=self.settings.samples, max_length_ratio=0.1)
        rollout = self.rollouts.generate(self.batch(step), search, step)
        best = [
            TokenGroup(example.source_ids, [samples[rewards.index(max(rewards))].tokens])
            for example, samples, rewards in zip(rollout.examples, rollout.candidates, rollout.rewards, strict=True)
        ]
        return Step([Update(best, len(best))], {"reward": fmean(map(fmean, rollout.rewards))})

    def loss(self, model, items):
        return {"loss": -model(items).logprobs.sum()}


SPEC = StageSpec("Learn the best sample.", BestOf, f"{__name__}:BestOfStage", lambda own: Needs(reward=own.reward))


def test_a_registered_stage_is_configured_trained_selected_and_reported(toy_model, tmp_path, monkeypatch):
    monkeypatch.setitem(STAGES, "best_of", SPEC)
    settings = {"steps": 32, "learning_rate": 1e-2, "reward": {"chrf": 1, "guards": False}, "metric": "chrf"}
    monkeypatch.chdir(write_project(tmp_path, toy_model, stages=["best_of"], best_of=settings))
    report, _ = train("best_of.samples=12")
    rewards = [step["reward"] for step in steps_logged(Path("run/best_of"))]
    assert fmean(rewards[-8:]) > 1.5 * fmean(rewards[:2]), rewards
    assert report.stages["best_of"]["step"] > 0
    assert Path("run/model/model.safetensors").exists()
