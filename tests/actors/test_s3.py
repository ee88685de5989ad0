"""A real S3 server on loopback: SeaweedFS, whose `weed` must be on the PATH."""

import json
import shutil
import urllib.request
from contextlib import suppress

import pytest
from pyarrow import fs

from tests.commands import Command, free_port, write_project
from tests.toy import largest_difference, last_weights, steps_logged

pytestmark = [pytest.mark.cluster, pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS")]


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
        yield system, environment


def test_a_run_resumes_and_serves_from_s3(s3, toy_model, tmp_path):
    (system, environment), project = s3, write_project(tmp_path / "project", toy_model)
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
