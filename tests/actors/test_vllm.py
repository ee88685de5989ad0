"""Real vLLM, in the environment that `make .venv-vllm` builds."""

import json
import subprocess
import urllib.request
from pathlib import Path

import pytest

from tests.commands import Command, free_port, write_project
from tests.toy import steps_logged

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".venv-vllm/bin/python"
pytestmark = pytest.mark.skipif(not PYTHON.exists(), reason="run `make .venv-vllm` first")


@pytest.mark.slow
def test_rollouts_follow_the_trainer():
    subprocess.run([PYTHON, "-m", "pytest", "-qs", "tests/actors/with_vllm.py"], cwd=ROOT, check=True, timeout=900)


@pytest.mark.slow
@pytest.mark.parametrize(
    "tests",
    [
        "tests/rewards/test_comet.py::test_scores_are_those_of_predict",
        "tests/models/test_framing.py::test_mistrals_tokenizer_does_not_depend_on_what_is_installed",
    ],
    ids=["comet", "mistral"],
)
def test_what_vllm_installs_breaks_nothing(tests):
    program = f"import vllm, pytest; raise SystemExit(pytest.main(['-q', '{tests}']))"
    subprocess.run([PYTHON, "-c", program], cwd=ROOT, check=True, timeout=900)


@pytest.mark.slow
def test_a_run_on_ray_uses_vllm_and_is_served_by_it(tmp_path):
    ppo = {
        "steps": 3,
        "validate_every": 3,
        "batch_sources": 2,
        "samples": 2,
        "lora": {},
        "learning_rate": 3e-4,
        "reward": "chrf",
    }
    search = {"candidates": 1, "max_length_ratio": 0.1}
    project = write_project(tmp_path, "HuggingFaceTB/SmolLM2-135M-Instruct", ppo=ppo, search=search)
    with Command(PYTHON, "-m", "rlmt", "train", "config.yaml", "data.test=[]", cwd=project) as run:
        assert "rollout engine: vllm" in run.succeeds().stderr
    assert steps_logged(project / "run/ppo")[-1]["rollout_mismatch"] < 1.001

    port = free_port()
    with Command(PYTHON, "-m", "rlmt", "serve", "run", "--port", port, cwd=project) as server:
        server.wait_until(lambda: f"127.0.0.1:{port}" in server.stdout + server.stderr)
        with urllib.request.urlopen(
            f"http://127.0.0.1:{port}/translate", b"q=Good+morning.&source=en&target=de"
        ) as response:
            assert json.load(response)["translatedText"].strip()
        assert any("vllm" in region.path for process in server.processes() for region in process.memory_maps())
