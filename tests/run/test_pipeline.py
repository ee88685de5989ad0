"""What a run does between and after its stages, in this process."""

from rlmt.models.card import open_model
from rlmt.models.codec import Codec
from rlmt.run.config import load_config
from rlmt.run.folder import RunFolder
from rlmt.run.inputs import open_start, read_inputs
from rlmt.run.pipeline import Pipeline
from rlmt.training.examples import tokenize
from rlmt.translation.translator import Candidate
from tests.commands import write_project
from tests.toy import Quiet, run_stage, toy_pairs


class GoodOnlyAtOnePenalty:
    """Translates the start's way until it is given a second set of weights, and badly from then on."""

    def __init__(self):
        self.loads, self.references = 0, dict(toy_pairs(8, seed=1) + toy_pairs(8, seed=2))

    def load(self, weights):
        self.loads += 1

    def candidates(self, sentences, search):
        words = 1 if self.loads > 1 else 99 if search.length_penalty == 0.6 else 2
        return [[Candidate([1], [0], True, " ".join(self.references[each].split()[:words]))] for each in sentences]


class LocalCrew:
    progress, overlaps = Quiet(), False

    def generator(self, card):
        return GoodOnlyAtOnePenalty()

    def train(self, stage, folder, size):
        run_stage(stage, folder.path)


def test_a_run_that_keeps_its_start_still_chooses_a_length_penalty(toy_model, tmp_path, monkeypatch):
    monkeypatch.chdir(write_project(tmp_path, toy_model, stages=["sft"], search=None))
    config = load_config(tmp_path / "config.yaml", ["sft.steps=1"])
    run, inputs = RunFolder(config.output), read_inputs(config, Quiet())
    start = open_start(config, inputs, run.start)
    examples = tokenize(inputs.train, Codec(start), run.cache, 64)

    report = Pipeline(config, start, inputs, examples, run, LocalCrew(), Quiet()).run()

    assert run.stage("sft").result["step"] == 0
    assert report.length_penalty == {"value": 0.6, "metric": "chrf", "dev": 100}
    assert open_model(run.model).search.length_penalty == 0.6
