"""The checks on the objects that Ray's actors would hold, sound and broken."""

import os
import threading
from dataclasses import dataclass, replace

import pytest

from rlmt.check.results import Difference, Process, Result
from rlmt.check.roles import Checks, attempt, write_config
from rlmt.common.errors import UserError
from rlmt.models.reference import FrozenReference
from rlmt.translation.engine import TextTranslator
from rlmt.translation.job import Job
from rlmt.translation.service import ServedModel
from rlmt.translation.translator import Translator
from tests.toy import LocalBackend, run_stage


class Here:
    def this_process(self, precision):
        return Process(os.getpid(), "here", "CPU", precision.replace("auto", "bf16"))

    def actors(self, role, precision):
        return [self.this_process(precision)]


@dataclass
class Backend(LocalBackend):
    precision: str = "fp32"

    def generator(self, card):
        return Translator(card, self.precision)

    def reference(self, card):
        return FrozenReference(card, self.precision)

    def train(self, stage, workers):
        run_stage(stage, workers, zero=3, precision=self.precision)


def run_checks(folder, family="t5", precision="fp32", backend=Backend):
    config = write_config(folder, [f"resources.precision={precision}"])
    checks = Checks(config, family, Here())
    of_a_run = checks.of_a_run(backend(config.languages, precision=precision))
    results = {role: attempt(role, check, 300) for role, check in of_a_run.items()}
    print(*results.values(), sep="\n")
    return checks, results


def failed(results):
    return [role for role, result in results.items() if not result.passed]


@pytest.mark.parametrize(
    ("family", "precision"),
    [
        ("llama", "bf16"),
        pytest.param("t5", "bf16", marks=pytest.mark.slow),
        pytest.param("llama", "fp32", marks=pytest.mark.slow),
        pytest.param("t5", "fp32", marks=pytest.mark.slow),
    ],
)
def test_sound_roles_pass(tmp_path, family, precision):
    checks, results = run_checks(tmp_path, family, precision)
    assert len(results) == 6 and not failed(results)
    translator = TextTranslator(ServedModel(model=str(checks.card.folder)).open())
    checks.serving(lambda texts: [each.text for each in translator.run(Job(texts))])
    with pytest.raises(UserError, match="the server answered"):
        checks.serving(lambda texts: texts)


def test_each_fault_fails_its_own_role_alone_even_at_the_limits_of_bf16(tmp_path, monkeypatch):
    """The rollouts ignore new weights, the reference ignores the temperature, and a resume loses AdamW's moments."""
    import actors.trainer

    scores, moments = FrozenReference.logprobs, actors.trainer.load_moments
    monkeypatch.setattr(Translator, "load", lambda self, weights: None)
    monkeypatch.setattr(FrozenReference, "logprobs", lambda self, groups, temperature: scores(self, groups, 1))
    monkeypatch.setattr(actors.trainer, "load_moments", lambda engine, adam, folder: moments(engine, adam, None))
    assert failed(run_checks(tmp_path, precision="bf16")[1]) == ["reference", "weight sync", "checkpoint"]


@pytest.mark.slow
def test_a_rollout_that_crashes_hides_no_other_role_and_an_update_on_half_the_batch_fails(tmp_path):
    class Broken(Backend):
        def generator(self, card):
            raise RuntimeError("CUDA error: no kernel image is available")

        def train(self, stage, workers):
            prepare = stage.prepare

            def halved(step):
                [update] = (whole := prepare(step)).updates
                return replace(whole, updates=[replace(update, items=update.items[::2])])

            stage.prepare = halved
            super().train(stage, workers)

    _, results = run_checks(tmp_path, precision="bf16", backend=Broken)
    assert failed(results) == ["rollout", "update", "weight sync"]
    assert "no kernel image" in str(results["rollout"])
    assert "not run, as the rollout failed" in str(results["weight sync"])


def test_a_role_that_hangs_fails():
    released = threading.Event()
    result = attempt("update", released.wait, 0.05)
    released.set()
    assert not result.passed and "no answer within 0.05 s" in str(result)


def test_a_result_that_is_not_a_number_fails():
    assert not Result("reward", [Difference("scores", float("nan"), 1)]).passed


@pytest.mark.parametrize(
    ("used", "reserved", "passes"),
    [("", "", True), ("1", "1", True), ("", "01", True), ("0", "", False), ("0", "1", False), ("", "0", False)],
)
def test_a_role_must_compute_where_ray_put_it(used, reserved, passes):
    result = Result("rollout", processes=[Process(1, "node", "H100", "bf16", tuple(used), tuple(reserved))])
    assert result.passed == passes
    assert ("but Ray gave it" in str(result)) != passes
