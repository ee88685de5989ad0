"""Real Ray on nodes that only declare GPUs. Ray schedules them, and sets what each process sees, as for real ones."""

import json
from collections import defaultdict
from pathlib import Path

import pytest
import torch

from benchmarks.plans import write_config
from tests import tiny
from tests.commands import ray_head, write_project
from tests.toy import steps_logged

pytestmark = [pytest.mark.cluster, pytest.mark.skipif(torch.cuda.is_available(), reason="the GPUs must be made up")]
SERVE_TWO_MODELS = """
import os, sys, ray
import serve.application as app
from actors.cluster import connect
from rlmt.config.resources import Resources
from rlmt.translation.service import ServedModel

survey, app.survey = app.survey, lambda _: survey(Resources(gpu_memory_gb=24))
models = [ServedModel(model=sys.argv[1], source="en", target=target).open() for target in ("de", "fr")]
with connect(), app.published(models):
    replicas = [ray.get_actor(**each) for each in ray.util.list_named_actors(True) if "REPLICA" in each["name"]]
    calls = [each.__ray_call__.remote(lambda _: os.environ["CUDA_VISIBLE_DEVICES"]) for each in replicas]
    print(sorted(ray.get(calls)))
"""


def residents(cards_by_role):
    """Gives the roles on each GPU, by node, whatever the GPUs' numbers."""
    roles = defaultdict(list)
    for role in sorted(cards_by_role):
        for node, gpu in cards_by_role[role]:
            roles[node, gpu].append(role)
    return sorted((node, "+".join(names)) for (node, _), names in roles.items())


@pytest.mark.parametrize(
    ("gpus", "resources", "expected"),
    [
        ([1], {}, "reference+reward+rollout+trainer"),
        ([2], {}, "reference+reward+rollout trainer"),
        ([2], {"trainer": {"count": 2}, "reward": {"gpus": 0}}, "reference+rollout+trainer trainer"),
        ([2], {"trainer": {"gpus": 0}}, "reference+reward rollout"),
        ([4], {}, "reference+reward rollout trainer trainer"),
        ([8], {}, "reference reward rollout rollout trainer trainer trainer trainer"),
        ([2, 2], {}, "reference+reward rollout trainer trainer"),
    ],
    ids=["1", "2", "2-ranks-on-both", "2-rank-on-cpu", "4", "8", "two-nodes"],
)
def test_each_process_sees_the_gpu_that_the_plan_gives_it(tmp_path, gpus, resources, expected):
    with ray_head("--num-cpus", 1, "--num-gpus", gpus[0]) as head:
        for count in gpus[1:]:
            head.add_node(cpus=1, gpus=count)
        with head.drive(tmp_path, "python", Path(__file__).with_name("where.py"), json.dumps(resources)) as driver:
            found = json.loads(driver.succeeds().stdout)
    assert residents(found["seen"]) == residents(found["planned"])
    assert sorted(roles for _, roles in residents(found["seen"])) == expected.split()


def test_gpus_that_torch_cannot_use_are_left_out_and_the_run_says_why(tmp_path):
    project = write_project(tmp_path, tiny.save("llama", tmp_path / "model"), resources={"precision": "bf16"})
    train = "rlmt", "train", "config.yaml", "ppo.steps=3", "ppo.kl_weight=0"
    with ray_head("--num-cpus", 1, "--num-gpus", 2) as head, head.drive(project, *train) as driver:
        driver.succeeds()
    assert "the GPUs of 1 node(s) are not used: torch" in driver.stderr
    assert "plan: trainer 1 x 1 CPU threads" in driver.stderr
    # The weights went through the object store in bf16.
    assert 1 < steps_logged(project / "run/ppo")[-1]["rollout_mismatch"] < 1.05


def test_what_cannot_fit_is_refused_before_its_weights_are_asked_for(tmp_path):
    """The hub's cache holds the config alone."""
    cached = tmp_path / "hub/models--someone--large"
    (snapshot := cached / "snapshots" / ("0" * 40)).mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(snapshot.name)
    write_config("Gemma 2 9B", snapshot)
    project = write_project(tmp_path / "project", "someone/large", resources={"gpu_memory_gb": 80})
    with ray_head("--num-cpus", 1, "--num-gpus", 1) as head:
        head.environment |= {"HF_HUB_CACHE": str(cached.parent), "HF_HUB_OFFLINE": "1"}
        with head.drive(project, "rlmt", "train", "config.yaml") as driver:
            assert driver.process.wait(300) == 2
    assert "9.2B parameters does not fit" in driver.stderr and "`ppo.lora: {}`" in driver.stderr
    assert not (project / "run").exists()


def test_replicas_get_a_gpu_each_and_the_gateway_none(toy_model, tmp_path):
    with (
        ray_head("--num-cpus", 1, "--num-gpus", 2) as head,
        head.drive(tmp_path, "python", "-c", SERVE_TWO_MODELS, toy_model) as driver,
    ):
        assert driver.succeeds().stdout.splitlines()[-1] == str(["", "0", "1"])
