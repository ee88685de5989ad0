"""Which weights and search a stage keeps."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM

from rlmt.models.card import open_model
from rlmt.training.folder import StageFolder, read_selection
from rlmt.translation.translator import Candidate
from tests.toy import run_stage, script_dev_scores, toy_pairs, toy_stage


class WordsByPenalty:
    """Gives so many of each reference's words: the first table for the first weights that it loads, and so on."""

    def __init__(self, *tables):
        self.tables, self.references = iter(tables), dict(toy_pairs(12, seed=1))

    def load(self, weights):
        self.table = next(self.tables)

    def candidates(self, sentences, search):
        words = self.table.get(search.length_penalty, 1)
        return [[Candidate([], [], True, " ".join(self.references[each].split()[:words]))] for each in sentences]


def tuned_run(toy_model, folder, *tables, **settings):
    parts = {"context": {"tunes_length_penalty": True}, "workers": {"generator": WordsByPenalty(*tables)}}
    run_stage(toy_stage("sft", toy_model, folder, **parts, validate_every=1, metric="chrf", **settings))
    return StageFolder(folder).result


def head(folder):
    return AutoModelForSeq2SeqLM.from_pretrained(folder).lm_head.weight


def test_a_model_that_is_worse_at_every_penalty_loses_to_the_base_model(toy_model, tmp_path):
    result = tuned_run(toy_model, tmp_path / "sft", {1: 2, 1.4: 9}, {1.4: 4}, steps=1, learning_rate=1e-2)
    assert (result["step"], result["dev"]["chrf"], result["start"]["length_penalty"]) == (0, 100, 1.4)
    assert open_model(tmp_path / "sft/model").search.length_penalty == 1.4
    assert torch.equal(head(tmp_path / "sft/model"), head(toy_model))


def test_every_validation_competes_at_its_own_length_penalty(toy_model, tmp_path):
    result = tuned_run(toy_model, tmp_path / "sft", {1: 2}, {0.6: 9}, {1.4: 4}, steps=2)
    assert (result["step"], result["dev"]["chrf"], result["dev"]["length_penalty"]) == (1, 100, 0.6)
    assert open_model(tmp_path / "sft/model").search.length_penalty == 0.6


def test_the_mean_of_the_last_weights_is_kept_when_it_wins(toy_model, tmp_path):
    folder, seen = tmp_path / "sft", []
    stage = toy_stage("sft", toy_model, folder, steps=3, validate_every=1, average_last=2, learning_rate=1e-2)
    stage.workers.generator.load = lambda weights: seen.append(weights["lm_head.weight"].clone())
    script_dev_scores(stage, 1, 2, 3, 4, 5)
    run_stage(stage)
    torch.testing.assert_close(head(folder / "model"), (seen[2] + seen[3]) / 2)
    assert not torch.allclose(head(folder / "model"), seen[3])


def test_a_crash_while_a_better_model_arrives_leaves_weights_and_scores_together(toy_model, tmp_path, monkeypatch):
    def stage(name, *scores):
        made = toy_stage("sft", toy_model, tmp_path / name, steps=2, validate_every=1, learning_rate=1e-2)
        script_dev_scores(made, *scores)
        return made

    def replace_or_crash(file, target):
        if target == tmp_path / "cut/model/selection.json" and json.loads(file.read_text())["step"] == 2:
            raise KeyboardInterrupt
        return replace(file, target)

    replace = Path.replace
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_or_crash)
        run_stage(stage("cut", 1, 2, 3))
    # Taken again, the second step scores badly, as it can on other hardware.
    run_stage(stage("cut", 0))
    run_stage(stage("whole", 1, 2, 3))
    assert StageFolder(tmp_path / "cut").result == StageFolder(tmp_path / "whole").result
    assert torch.equal(head(tmp_path / "cut/model"), head(tmp_path / "whole/model"))


def test_weights_that_are_not_the_scored_ones_are_scored_again_on_resume(toy_model, tmp_path):
    """An upload can end between the two files."""
    for steps, scores in (1, [1, 5]), (2, [1, 1, 3]):
        stage = toy_stage("sft", toy_model, tmp_path / "sft", steps=steps, learning_rate=1e-2)
        script_dev_scores(stage, *scores)
        run_stage(stage)
        selection = read_selection(tmp_path / "sft/model")
        shutil.copy(toy_model / "model.safetensors", tmp_path / "sft/model")
    assert (selection["step"], selection["dev"]) == (2, {"bleu": 3})
