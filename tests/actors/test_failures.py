"""Any failure ends a run within seconds, or restarts it, and the last lines that the user reads are its cause."""

import os
import shutil
import time

import pytest

from tests.commands import Command, write_project

pytestmark = pytest.mark.cluster
TRAIN = "rlmt", "train", "config.yaml"
# Python runs this in every process. It fails one rank's first read of a model's config.json.
FAILING_RANK = """
import os, pathlib, sys

def fail(event, arguments):
    if event == "open" and os.environ.get("RANK") == "1" and str(arguments[0]).endswith("config.json"):
        pathlib.Path(__file__).with_name("failed").touch()
        raise {error}

sys.addaudithook(fail)
"""
REWARD = """
import contextlib, os, pathlib, time

def score(sources, translations):
    pathlib.Path(__file__).with_name("failed").touch()
    {action}
    return [len(text) / 100 for text in translations]
"""


@pytest.fixture
def project(toy_model, tmp_path):
    return write_project(tmp_path, toy_model)


def ending(command, project):
    """What a run says from its first stage on, given that it ends soon after the last failure."""
    with command:
        assert command.process.wait(300) == 2, command.stderr
        assert time.time() - (project / "failed").stat().st_mtime < 25
    lines = command.stderr.partition("GB a rank\n")[2].splitlines()
    assert len(lines) < 30 and "Traceback" not in command.stderr, command.stderr
    return lines


def with_failing_rank(project, error, *overrides):
    (project / "sitecustomize.py").write_text(FAILING_RANK.format(error=error))
    (project / "serve.py").unlink()
    (project / "actors.py").unlink()
    words = *TRAIN, "resources.trainer.count=2", *overrides
    return Command(*words, cwd=project, environment={"PYTHONPATH": str(project)})


def test_an_error_on_one_rank_of_two_ends_the_run(project):
    [line] = ending(with_failing_rank(project, "OSError(5, 'Input/output error', str(arguments[0]))"), project)
    assert line.startswith("error: ppo: ") and "config.json" in line and "Input/output error" in line


def test_a_crash_restarts_the_ranks_and_is_named_each_time(project):
    lines = ending(with_failing_rank(project, "RuntimeError('the device is gone')", "resources.restarts=1"), project)
    assert lines[0] == "ppo: restart 1 of 1: RuntimeError: the device is gone"
    assert lines[1].startswith("error: ppo: gave up after 1 restart(s): rank 1") and lines[-1].endswith("is gone")


@pytest.mark.parametrize(
    ("action", "cause"), [("1 / 0", "ZeroDivisionError: division by zero"), ("os._exit(1)", "reward actor keeps dying")]
)
def test_a_broken_reward_ends_the_run_without_restarts(project, action, cause):
    (project / "my_reward.py").write_text(REWARD.format(action=action))
    *_, last = lines = ending(Command(*TRAIN, cwd=project), project)
    assert cause in last and "my_reward:score" in last and len(lines) == 2


def test_a_run_says_which_reward_it_waits_for(project):
    (project / "my_reward.py").write_text(REWARD.format(action="time.sleep(9999)"))
    with Command(*TRAIN, cwd=project) as run:
        run.wait_until((project / "failed").exists)
        run.wait_until(lambda: "waiting for the reward" in run.stderr and "my_reward:score" in run.stderr, seconds=45)


def on_small_disk(project, size, *words):
    (project / "disk").mkdir()
    script = f'mount -t tmpfs -o size={size} none disk && exec "$@"'
    return Command(shutil.which("unshare"), "--mount", "sh", "-c", script, "sh", *words, cwd=project)


@pytest.mark.skipif(os.geteuid(), reason="mounting a small disk takes root")
def test_a_disk_that_fills_far_from_a_validation_ends_the_run(project):
    fill = f"with contextlib.suppress(OSError): pathlib.Path('{project}/disk/filler').write_bytes(bytes(1 << 23))"
    (project / "my_reward.py").write_text(REWARD.format(action=fill))
    long = "output=disk/run", "ppo.steps=9999", "ppo.validate_every=9999"
    last = ending(on_small_disk(project, "4m", *TRAIN, *long), project)[-1]
    assert last.startswith(f"error: ppo: {project}/disk/run/ppo/") and last.endswith("No space left on device")


@pytest.mark.skipif(os.geteuid(), reason="mounting a small disk takes root")
def test_a_disk_that_is_full_at_the_start_gives_one_line(project):
    with on_small_disk(project, "8k", *TRAIN, "output=disk/run") as run:
        assert run.process.wait(120) == 1
    assert run.stderr.splitlines()[-1].endswith("No space left on device") and "Traceback" not in run.stderr
