"""A real S3 server on loopback: SeaweedFS, whose `weed` must be on the PATH."""

import json
import shutil
import signal
import time
import urllib.request
from contextlib import suppress

import pytest
from pyarrow import fs

from tests.commands import Command, eventually, free_port, write_project
from tests.toy import largest_difference, last_weights, steps_logged

pytestmark = [pytest.mark.cluster, pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS")]
HOLD_THE_FOLDER = """
import sys, time
from pathlib import Path
from rlmt.common import remote_lock
from rlmt.run.folder import RunFolder

remote_lock._RENEWAL_SECONDS, remote_lock._LEASE_SECONDS = 0.5, 8
with RunFolder("s3://bucket/run").locked():
    print("holding", flush=True)
    while not Path(sys.argv[1]).exists():
        time.sleep(0.1)
"""


@pytest.fixture
def s3(tmp_path):
    port = free_port()
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_REGION": "us-east-1"}
    environment = keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_EC2_METADATA_DISABLED": "true"}
    options = (
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=20",
        "-master.telemetry=false",
    )
    ports = f"-s3.port={port}", f"-s3.port.grpc={free_port()}"
    with Command(
        shutil.which("weed"), "server", "-s3", *ports, f"-dir={tmp_path}", *options, environment=environment
    ) as server:
        system = fs.S3FileSystem(
            access_key="test",
            secret_key="test",
            region="us-east-1",
            allow_bucket_creation=True,
            endpoint_override=environment["AWS_ENDPOINT_URL"],
        )

        def has_bucket():
            with suppress(OSError):
                return system.create_dir("bucket") is None

        server.wait_until(has_bucket)
        # The server can stall for longer than these tests' lease while it makes a bucket's first volumes.
        with system.open_output_stream("bucket/first") as file:
            file.write(b"x")
        yield system, environment, server


@pytest.fixture
def holder(s3, tmp_path):
    """Starts a process with a mirror of its own, which holds the run folder until the file NAME.done exists."""

    def start(name, **variables):
        environment = s3[1] | {"XDG_CACHE_HOME": str(tmp_path / name)} | variables
        return Command("python", "-c", HOLD_THE_FOLDER, tmp_path / f"{name}.done", environment=environment)

    return start


def holds(command):
    return command.wait_until(lambda: "holding" in command.stdout)


def test_of_runs_that_start_together_one_gets_the_folder_and_frees_it(holder, tmp_path):
    with holder("a") as a, holder("b") as b, holder("c") as c:
        runs = {"a": a, "b": b, "c": c}
        assert eventually(lambda: sum(run.process.poll() is None for run in runs.values()) <= 1, seconds=90)
        [winner] = [name for name, run in runs.items() if run.process.poll() is None]
        assert holds(runs[winner])
        assert all("another run is using s3://bucket/run" in runs[name].stderr for name in runs.keys() - {winner})
        (tmp_path / f"{winner}.done").touch()
        runs[winner].succeeds()
    # The server can apply a loser's timed-out write this late, which makes one run wait for the lease.
    (tmp_path / "next.done").touch()
    with holder("next") as following:
        following.succeeds()
    with holder("last") as last:
        assert holds(last) and "waiting" not in last.stderr


def test_a_silent_run_loses_the_folder_and_stops_when_it_wakes(holder, tmp_path):
    with holder("first") as first:
        holds(first)
        first.process.send_signal(signal.SIGSTOP)
        with holder("second") as second:
            assert holds(second) and "waiting to see if that run is alive" in second.stderr
            first.process.send_signal(signal.SIGCONT)
            assert first.process.wait(60) and "another run has taken it" in first.stderr
            with holder("third") as third:
                assert third.process.wait(60) and "another run is using" in third.stderr
            (tmp_path / "second.done").touch()
            second.succeeds()


def test_a_run_keeps_the_folder_through_an_outage(s3, holder, tmp_path):
    with holder("first") as first:
        holds(first)
        s3[2].process.send_signal(signal.SIGSTOP)
        time.sleep(12)
        s3[2].process.send_signal(signal.SIGCONT)
        with holder("second") as second:
            assert second.process.wait(60) and "another run is using" in second.stderr
        s3[2].kill_all()
        time.sleep(5)
        (tmp_path / "first.done").touch()
        first.succeeds()


def test_a_wrong_key_is_the_users_error(holder):
    with holder("first", AWS_SECRET_ACCESS_KEY="wrong") as first:
        assert first.process.wait(60) and "UserError: s3://bucket/run: " in first.stderr


def test_a_run_resumes_and_serves_from_s3(s3, toy_model, tmp_path):
    (system, environment, _), project = s3, write_project(tmp_path / "project", toy_model)
    train = "rlmt", "train", "config.yaml", "ppo.steps=16"
    with Command(*train, cwd=project) as local:
        local.succeeds()
    fs.copy_files(str(toy_model), "bucket/start", destination_filesystem=system)
    fs.copy_files(str(project / "train.tsv"), "bucket/data/train.tsv", destination_filesystem=system)
    remote = *train, "model=s3://bucket/start", "data.train=s3://bucket/data/train.tsv", "output=s3://bucket/run"

    def on_a_new_machine(name, *words):
        return Command(*words, cwd=project, environment=environment | {"XDG_CACHE_HOME": str(tmp_path / name)})

    def checkpoints():
        listed = system.get_file_info(
            fs.FileSelector("bucket/run/ppo/checkpoints", recursive=True, allow_not_found=True)
        )
        return [info for info in listed if info.base_name == "state.json"]

    with on_a_new_machine("first", *remote) as first:
        first.wait_until(checkpoints)
    with on_a_new_machine("second", *remote) as second:
        assert "resuming after step" in second.succeeds().stderr
    assert second.stdout.endswith("s3://bucket/run\n") and len(checkpoints()) == 1

    (tmp_path / "copy").mkdir()
    fs.copy_files("bucket/run/ppo", str(tmp_path / "copy"), source_filesystem=system)
    assert len(steps_logged(tmp_path / "copy")) == 16
    assert largest_difference(last_weights(tmp_path / "copy"), last_weights(project / "run/ppo")) < 1e-5

    port = free_port()
    with on_a_new_machine("third", "rlmt", "serve", "s3://bucket/run", "--port", port) as server:
        server.wait_until(lambda: f"127.0.0.1:{port}" in server.stdout + server.stderr)
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/translate", b"q=a+b+c&source=en&target=de") as response:
            assert json.load(response)["translatedText"]
