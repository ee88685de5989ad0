"""Two nodes on this machine, and processes that are killed. Every run must end as an undisturbed one does."""

import os
import signal
import time

import pytest

from rlmt.training.folder import StageFolder
from tests.commands import free_port, ray_head, write_project
from tests.toy import largest_difference, last_weights, steps_logged

pytestmark = pytest.mark.cluster
# Three sources in two minibatches give uneven shares, and leave a rank without examples.
TRAIN = "rlmt", "train", "config.yaml", "ppo.steps=24", "ppo.learning_rate=1e-4"
TWO_RANKS = "resources.trainer.count=2", "resources.rollout.count=2"
METRICS_PORT = free_port()


@pytest.fixture(scope="module")
def head():
    with ray_head("--num-cpus", 1, "--metrics-export-port", METRICS_PORT) as head:
        head.add_node(cpus=1)
        yield head


@pytest.fixture(scope="module")
def undisturbed(head, toy_model, tmp_path_factory):
    project = write_project(tmp_path_factory.mktemp("one-rank"), toy_model)
    with head.drive(project, *TRAIN) as driver:
        driver.succeeds()
    return last_weights(project / "run/ppo")


@pytest.fixture
def project(toy_model, tmp_path):
    return write_project(tmp_path, toy_model)


def assert_undisturbed(project, undisturbed):
    assert [step["step"] for step in steps_logged(project / "run/ppo")] == list(range(1, 25))
    assert largest_difference(last_weights(project / "run/ppo"), undisturbed) < 1e-5


def reached(project, step):
    return (checkpoint := StageFolder(project / "run/ppo").checkpoint) and checkpoint.name >= f"step-{step:09}"


def ranks(head):
    return [actor for actor in head.actors() if actor["class_name"] == "RayTrainWorker"]


@pytest.mark.parametrize("zero", [2, 3])
def test_two_nodes_equal_one_rank(head, project, undisturbed, zero):
    with head.drive(project, *TRAIN, *TWO_RANKS, f"resources.zero={zero}") as driver:
        driver.wait_until(lambda: reached(project, 2))
        assert len({rank["node_id"] for rank in ranks(head)}) == 2
        driver.succeeds()
    assert_undisturbed(project, undisturbed)


def test_each_kind_of_actor_is_replaced(head, project, undisturbed):
    with head.drive(project, *TRAIN) as driver:
        for step, victim in enumerate(("rollout-0", "reward-0", "reference-0", "progress", "RayTrainWorker"), start=1):
            driver.wait_until(lambda step=step: reached(project, 2 * step))
            [actor] = [actor for actor in head.actors() if victim in (actor["name"], actor["class_name"])]
            os.kill(actor["pid"], signal.SIGKILL)
        gauges = [f"ray_rlmt_{name}{{" for name in ("reward", "kl", "tokens_per_second", "rollout_seconds")]
        driver.wait_until(lambda: all(map(head.read(f"http://127.0.0.1:{METRICS_PORT}").count, gauges)))
        driver.succeeds()
    assert driver.stderr.count("resuming after step") == 1
    assert_undisturbed(project, undisturbed)


def test_a_killed_driver_is_rerun_at_once_even_during_a_checkpoint(head, project, undisturbed):
    with head.drive(project, *TRAIN) as first:
        first.wait_until(lambda: reached(project, 4))
        deadline = time.monotonic() + 60
        while not any(project.glob("run/ppo/checkpoints/.*.part")):
            assert time.monotonic() < deadline
        first.process.kill()
    with head.drive(project, *TRAIN) as second:
        second.succeeds()
    assert "resuming after step" in second.stderr
    assert_undisturbed(project, undisturbed)


def test_a_request_that_can_never_be_met_fails_at_once(head, project):
    with head.drive(project, *TRAIN, "resources.trainer.gpus=1") as driver:
        assert driver.process.wait(90) == 2
    assert "the cluster is too small" in driver.stderr


@pytest.mark.skipif(os.geteuid(), reason="hiding a folder from one node takes root")
def test_an_output_folder_that_another_node_cannot_see_is_explained(project):
    with ray_head("--num-cpus", 1) as head:
        head.add_node(cpus=1, hidden=project)
        with head.drive(project, *TRAIN) as driver:
            assert driver.process.wait(120) == 2
    assert "1 of the cluster's nodes cannot see the output folder" in driver.stderr


def test_a_run_survives_the_loss_of_a_node(head, project, undisturbed):
    with head.drive(project, *TRAIN, *TWO_RANKS) as driver:
        driver.wait_until(lambda: reached(project, 4))
        head.nodes[1].kill_all()
        driver.succeeds()
    assert "resuming after step" in driver.stderr
    assert_undisturbed(project, undisturbed)
