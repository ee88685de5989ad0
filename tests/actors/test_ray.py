"""Whole runs through the command line."""

import json
import signal
from itertools import takewhile

import psutil
import pytest
import yaml
from transformers import AutoModelForSeq2SeqLM

from rlmt.training.folder import StageFolder
from tests.commands import Command, eventually, ray_head, write_project
from tests.toy import largest_move, last_weights, steps_logged

TWO_OF_EACH = [f"resources.{role}.count=2" for role in ("trainer", "rollout", "reward")]


@pytest.fixture(scope="module")
def on_own_ray(toy_model, tmp_path_factory):
    """Interrupted with Ctrl-C, and then run to its end."""
    project = write_project(tmp_path_factory.mktemp("project"), toy_model, stages=["simcl", "ppo"])
    with Command("rlmt", "train", "config.yaml", cwd=project) as first:
        first.wait_until(lambda: StageFolder(project / "run/simcl").checkpoint)
        first.process.send_signal(signal.SIGSTOP)
        ours = {process.pid for process in first.processes()}
        sockets = [each for each in psutil.net_connections() if each.pid in ours]
        ranks = [each.environ() for each in first.processes() if "RayTrainWorker" in " ".join(each.cmdline())]
        first.process.send_signal(signal.SIGINT)
        first.process.send_signal(signal.SIGCONT)
        first.process.wait(60)
        left = first.processes()
    with Command("rlmt", "train", "config.yaml", *TWO_OF_EACH, cwd=project) as second:
        second.succeeds()
        left += second.processes()
    return {"run": project / "run", "first": first, "second": second, "sockets": sockets, "left": left, "ranks": ranks}


def test_ctrl_c_ends_cleanly_and_nothing_is_left_behind(on_own_ray):
    first = on_own_ray["first"]
    assert first.process.returncode == 130
    assert "Traceback" not in first.stderr.partition("dev at step 0")[2]
    assert on_own_ray["left"] == []


def test_own_ray_has_a_dashboard_and_stays_on_loopback(on_own_ray):
    assert "Ray dashboard: http://127.0.0.1:" in on_own_ray["first"].stderr
    addresses = {address.ip for each in on_own_ray["sockets"] for address in (each.laddr, each.raddr) if address}
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    # NCCL opens its sockets only on GPUs.
    assert [rank["NCCL_SOCKET_IFNAME"] for rank in on_own_ray["ranks"]] == ["lo"]


def test_the_run_folder(on_own_ray):
    run, stdout = on_own_ray["run"], on_own_ray["second"].stdout
    assert "\ntest.tsv " in stdout and stdout.endswith(f"{run}\n")
    for stage in ("simcl", "ppo"):
        assert [step["step"] for step in steps_logged(run / stage)] == [1, 2, 3, 4, 5, 6]
        assert list((run / stage).glob("events.out.tfevents.*"))
    assert yaml.safe_load((run / "config.yaml").read_text())["record"]["versions"]["rlmt"]
    AutoModelForSeq2SeqLM.from_pretrained(run / "model")

    report = json.loads((run / "report.json").read_text())
    with Command("rlmt", "evaluate", run, "--data", run.parent / "test.tsv", "--json", cwd=run.parent) as evaluation:
        [[standing]] = json.loads(evaluation.succeeds().stdout)["tests"].values()
    assert standing["scores"]["chrf"]["signature"] == report["tests"]["test.tsv"][1]["scores"]["chrf"]["signature"]
    assert len(list(run.parent.glob("reports/*/report.html"))) == 1
    assert "<polyline" in (run / "report.html").read_text()
    assert report["stages"]["ppo"]["start"] == report["stages"]["simcl"]["dev"]


@pytest.mark.cluster
def test_a_submitted_job_resumes_and_equals_the_run_on_two_ranks(on_own_ray, toy_model, tmp_path):
    project, run = write_project(tmp_path / "project", toy_model, stages=["simcl", "ppo"]), tmp_path / "shared/run"
    with ray_head() as head:
        with head.submit(project, "rlmt", "train", "config.yaml") as refused:
            assert refused.process.wait(200) != 0
        assert "add output=/" in refused.stdout

        with head.submit(project, "rlmt", "train", "config.yaml", f"output={run}") as job:
            job.wait_until(lambda: StageFolder(run / "ppo").checkpoint)
            [driver] = [each for each in head.nodes[0].processes() if each.cmdline()[2:4] == ["train", "config.yaml"]]
            driver.suspend()
            [rank] = [each for each in head.nodes[0].processes() if "RayTrainWorker" in " ".join(each.cmdline())]
            rank.suspend()
            assert {"rollout-0", "reward-0", "reference-0"} <= {actor["name"] for actor in head.actors()}
            driver.kill()
            rank.resume()
            assert eventually(lambda: not rank.is_running(), seconds=10), "a rank outlived its driver"
        StageFolder(run / "ppo").reopen()

        with head.submit(project, "rlmt", "train", "config.yaml", f"output={run}") as job:
            job.succeeds()
    assert "simcl: finished earlier" in job.stdout and "ppo: resuming after step" in job.stdout
    assert (run / "model/model.safetensors").exists()
    assert largest_move(last_weights(run / "ppo"), toy_model) > 1e-3
    # Ranks round differently, which sooner or later changes a sample. Until then, and past the resume, the runs agree.
    for stage in ("simcl", "ppo"):
        steps = zip(steps_logged(run / stage), steps_logged(on_own_ray["run"] / stage), strict=True)
        alike = list(takewhile(lambda pair: pair[0]["reward"] == pair[1]["reward"], steps))
        assert len(alike) >= 4
        assert [ours["loss"] for ours, _ in alike] == pytest.approx([theirs["loss"] for _, theirs in alike], rel=1e-4)
