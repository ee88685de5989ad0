"""`rlmt check` on real Ray."""

import re

import pytest

from tests.commands import Command, ray_head

ROLES = ["rollout", "reward", "reference", "update", "weight sync", "checkpoint", "serving"]


def verdicts(output):
    return {role.strip(): verdict for verdict, role in re.findall(r"^(pass|FAIL)  ([a-z ]+)", output, re.MULTILINE)}


def test_only_resources_can_be_set():
    with Command("rlmt", "check", "model=mine") as check:
        assert check.process.wait(100) == 2
    assert "'model=mine': the check takes only keys under resources" in check.stderr


@pytest.mark.slow
def test_a_role_that_cannot_start_fails_and_the_others_pass(tmp_path):
    """Without GPUs, there is no weight sync over NCCL."""
    with Command(
        "rlmt", "check", "resources.weight_sync=nccl", "resources.trainer.count=1", "--folder", tmp_path
    ) as check:
        assert check.process.wait(900) == 1
    assert verdicts(check.stdout) == dict.fromkeys(ROLES, "pass") | {"rollout": "FAIL", "weight sync": "FAIL"}
    assert check.stdout.endswith("2 of 7 checks failed: rollout, weight sync\n")
    assert not any(tmp_path.iterdir())


@pytest.mark.cluster
def test_every_role_passes_on_two_nodes(tmp_path):
    options = "--family", "llama", "--timeout", 900, "--folder", tmp_path, "resources.rollout.count=2"
    with ray_head("--num-cpus", 1) as head:
        head.add_node(cpus=1)
        with head.drive(tmp_path, "rlmt", "check", *options) as check:
            output = check.succeeds(2000).stdout
    print(output)
    assert verdicts(output) == dict.fromkeys(ROLES, "pass")
    assert re.search(r"torch \d.*ray \d.*deepspeed \d", output)
    for role in ("update", "weight sync"):
        assert len(set(re.findall(r"node (\w+)", re.search(rf"pass  {role}.*(\n .*)*", output)[0]))) == 2
