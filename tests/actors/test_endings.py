"""What a driver leaves behind, and what it shows of Ray's output, on real Ray."""

import tempfile
from pathlib import Path

import pytest

from tests.commands import Command, eventually, ray_head

pytestmark = pytest.mark.cluster
IDLE = """
import signal, time
from actors.cluster import connect

signal.signal(signal.SIGTERM, signal.default_int_handler)
try:
    with connect(dashboard=False):
        print("connected", flush=True)
        time.sleep(600)
except KeyboardInterrupt:
    print("interrupted")
"""
# An actor dies, a call that nobody waits for fails, and so does a rank. Then the driver waits to be killed.
FAILURES = """
import signal, time
from contextlib import suppress
from actors.cluster import connect
from actors.reaper import reaped_folder

with connect(), reaped_folder() as scratch:
    import ray
    from ray.train import LoggingConfig, RunConfig, ScalingConfig, TrainingFailedError
    from actors.ray_internals.train import OnNodeAddress, TrainerWithoutDatasets

    @ray.remote(num_cpus=0)
    class Reward:
        def call(self, function, *arguments):
            return function(*arguments)

    def rank():
        time.sleep(3)
        raise ValueError("the cause")

    doomed, survivor = Reward.remote(), Reward.remote()
    survivor.call.remote(int, "no number")
    with suppress(ray.exceptions.RayActorError):
        ray.get(doomed.call.remote(signal.raise_signal, signal.SIGKILL))
    try:
        TrainerWithoutDatasets(
            rank,
            torch_config=OnNodeAddress("gloo"),
            scaling_config=ScalingConfig(resources_per_worker={"CPU": 0.1}),
            run_config=RunConfig(storage_path=scratch, logging_config=LoggingConfig(log_level="CRITICAL")),
        ).fit()
    except TrainingFailedError as error:
        print(error, flush=True)
    for _ in range(2):
        survivor.call.remote(print, "the user's own line")
    time.sleep(600)
"""


@pytest.fixture(scope="module")
def killed():
    """A driver that has met failures beside another private Ray, and has then been killed."""
    # Ray's socket paths must be short.
    with tempfile.TemporaryDirectory() as folder, Command("python", "-c", IDLE) as neighbour:
        neighbour.wait_until(lambda: "connected" in neighbour.stdout)
        with Command("python", "-c", FAILURES, environment={"TMPDIR": folder}) as driver:
            driver.wait_until(lambda: driver.stderr.count("own line") == 2, seconds=200)
            raylets = [process for process in neighbour.processes() if process.name() == "raylet"]
            logs = "".join(file.read_text() for file in Path(folder).glob("rlmt-*/ray/session_latest/logs/worker*.err"))
            driver.process.kill()
            eventually(lambda: not driver.processes(), seconds=20)
            yield driver, Path(folder), raylets, logs
        neighbour.process.terminate()
        neighbour.process.wait(60)


def test_a_killed_driver_leaves_no_process_or_folder_and_spares_its_neighbour(killed):
    driver, folder, [neighbours_raylet], _ = killed
    assert driver.processes() == []
    assert list(folder.glob("rlmt-*")) == []
    assert neighbours_raylet.is_running()


def test_of_the_workers_output_only_the_users_own_shows(killed):
    driver, *_ = killed
    assert "the cause" in driver.stdout and "own line" not in driver.stdout
    assert driver.stderr.partition("get-auth-token`)\n")[2] == "the user's own line\n" * 2


def test_ray_train_finds_its_own_cluster_beside_another(killed):
    *_, logs = killed
    assert "PlacementGroupCleaner" in logs and "Traceback" not in logs


def test_ray_job_stop_interrupts_the_driver_quietly(tmp_path):
    (tmp_path / "idle.py").write_text(IDLE)
    with ray_head() as head, head.submit(tmp_path, "python", "idle.py", name="idle") as job:
        job.wait_until(lambda: "connected" in job.stdout)
        with Command("ray", "job", "stop", "idle", "--address", head.dashboard, environment=head.environment) as stop:
            stop.succeeds()
        job.process.wait(60)
    assert "interrupted" in job.stdout and "SIGTERM" not in job.stdout
