"""The files that ship beside the code."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from rlmt.run.config_file import load_config

ROOT = Path(__file__).parents[1]
RUN_CONFIGS = [path for path in sorted(ROOT.glob("configs/*.yaml")) if "stages" in yaml.safe_load(path.read_text())]


@pytest.mark.parametrize("path", RUN_CONFIGS, ids=lambda path: path.name)
def test_each_recipe_is_a_valid_config(path):
    assert load_config(path).stages


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/studies/*.yaml")), ids=lambda path: path.name)
def test_each_arm_of_a_study_is_a_valid_config(path, tmp_path):
    study = yaml.safe_load(path.read_text())
    for arm in study["arms"].values():
        assert arm.pop("after", "start") in ["start", *study["arms"]]
        tried = [f"{key}={values[-1]}" for key, values in arm.pop("try", {}).items()]
        arm["data"] = study["shared"]["data"] | arm.get("data", {})
        (tmp_path / "arm.yaml").write_text(yaml.safe_dump(study["shared"] | arm | {"model": "start", "output": "run"}))
        assert load_config(tmp_path / "arm.yaml", tried).stages == arm["stages"]


def test_the_configuration_page_is_current():
    script = runpy.run_path(str(ROOT / "docs/write_configuration.py"))
    assert script["PAGE"].read_text() == script["render"](), "run: python docs/write_configuration.py"


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_gpu_tests_and_benchmark_need_only_torch_and_transformers():
    others = ["pydantic", "langcodes", "sacrebleu", "pyarrow", "ray", "deepspeed", "peft", "rich", "hypothesis"]
    tests = re.search(r"-m pytest (tests/.*)", (ROOT / "Makefile").read_text())[1].split()
    program = f"""import sys, pytest
sys.modules.update(dict.fromkeys({others}))
sys.path.insert(0, "benchmarks")
import shapes
sys.exit(pytest.main(["--collect-only", "--disable-plugin-autoload", "-qq", *{tests}]))"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
