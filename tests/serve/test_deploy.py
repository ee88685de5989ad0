"""Serve's own commands with the example config, and the way back from corrections to a new model."""

import json
import os
import shlex
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from tests.commands import Command, free_port, ray_head, write_project
from tests.serve.helpers import call
from tests.toy import steps_logged, toy_pairs

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "configs/serve.yaml"


def write_example(project, models):
    """On a free port, and quick to scale. Returns the URL."""
    config = yaml.safe_load(EXAMPLE.read_text())
    config["http_options"]["port"] = port = free_port()
    [application] = config["applications"]
    application["args"] = {"models": application["args"]["models"][:models], "threads": 1}
    quick = {"target_ongoing_requests": 1, "upscale_delay_s": 1, "look_back_period_s": 3, "metrics_interval_s": 1}
    application["deployments"][0]["autoscaling_config"] |= quick
    (project / "serve.yaml").write_text(yaml.safe_dump(config))
    return f"http://127.0.0.1:{port}"


def is_healthy(url):
    with suppress(OSError):
        return call(f"{url}/health")[0] == 200


def test_serve_run_routes_by_language(tmp_path):
    url = write_example(write_project(tmp_path, "unused"), models=2)
    with ray_head("--num-cpus", 2) as head, head.drive(tmp_path, "serve", "run", "serve.yaml") as server:
        server.wait_until(lambda: is_healthy(url), seconds=200)
        answers = [call(f"{url}/translate", {"q": "Thank you.", "target": code})[1] for code in ("de", "fr")]
    assert "Dank" in answers[0]["translatedText"] and "merci" in answers[1]["translatedText"].lower()


def test_serve_deploy_scales_up_and_exports_metrics(tmp_path):
    url, metrics_port = write_example(write_project(tmp_path, "unused"), models=1), free_port()
    with ray_head("--num-cpus", 2, "--metrics-export-port", metrics_port) as head:
        with head.drive(tmp_path, "serve", "deploy", "--address", head.dashboard, "serve.yaml") as deploy:
            deploy.succeeds()
        head.nodes[0].wait_until(lambda: is_healthy(url), seconds=200)

        def scales_under_load():
            with ThreadPoolExecutor(8) as pool:
                answers = pool.map(call, [f"{url}/translate"] * 8, [{"q": "We bought two books.", "target": "de"}] * 8)
            assert {status for status, _ in answers} == {200}
            applications = json.loads(head.read(f"{head.dashboard}/api/serve/applications/"))["applications"]
            replicas = applications["rlmt"]["deployments"]["en-de"]["replicas"]
            return [replica["state"] for replica in replicas] == ["RUNNING"] * 2

        head.nodes[0].wait_until(scales_under_load, seconds=150)
        assert "ray_rlmt_translated_sentences_total{" in head.read(f"http://127.0.0.1:{metrics_port}")


def test_after_a_failed_deploy_a_replica_that_dies_is_replaced(toy_model, tmp_path):
    broken, port = shutil.copytree(toy_model, tmp_path / "broken"), free_port()
    (broken / "model.safetensors").write_bytes(b"half")
    with ray_head("--num-cpus", 2) as head:

        def application():
            return json.loads(head.read(f"{head.dashboard}/api/serve/applications/"))["applications"]["rlmt"]

        def replicas():
            # After a failed build, Serve's own API lists no deployments.
            return {actor["pid"] for actor in head.actors() if "#en-de#" in actor["name"]}

        for model, status in ((toy_model, "RUNNING"), (broken, "DEPLOY_FAILED")):
            models = [{"model": str(model), "source": "en", "target": "de"}]
            served = {"name": "rlmt", "import_path": "rlmt.cli.serve:build", "args": {"models": models}}
            (tmp_path / "serve.yaml").write_text(
                yaml.safe_dump({"http_options": {"port": port, "host": "127.0.0.1"}, "applications": [served]})
            )
            with head.drive(tmp_path, "serve", "deploy", "--address", head.dashboard, "serve.yaml") as deploy:
                deploy.succeeds()
            head.nodes[0].wait_until(lambda status=status: time.sleep(1) or application()["status"] == status, 600)
        [old] = replicas()
        os.kill(old, signal.SIGKILL)
        head.nodes[0].wait_until(lambda: time.sleep(1) or replicas() - {old})
        head.nodes[0].wait_until(lambda: is_healthy(f"http://127.0.0.1:{port}"))
        assert call(f"http://127.0.0.1:{port}/translate", {"q": "a b", "target": "de"})[0] == 200


def test_the_command_that_feedback_prints_learns_from_the_corrections(toy_model, tmp_path):
    project = write_project(tmp_path, toy_model, stages=["sft"])
    (project / "edits.tsv").write_text("en\tde\n" + "".join(f"{s}\t{t}\n" for s, t in toy_pairs(20, seed=5)))
    with Command("rlmt", "train", "config.yaml", cwd=project) as first:
        first.succeeds()
    with Command("rlmt", "feedback", "run", "edits.tsv", cwd=project) as feedback:
        printed = shlex.split(feedback.succeeds().stderr.splitlines()[-1])
    with Command(*printed, cwd=project) as second:
        second.succeeds()
    assert steps_logged(project / "run-next/dpo")[0]["grad_norm"] > 0
    before, after = (yaml.safe_load((project / run / "config.yaml").read_text()) for run in ("run", "run-next"))
    assert before["record"]["data"] == after["record"]["data"]
