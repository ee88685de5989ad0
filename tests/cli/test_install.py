"""The demo, from installs other than the checkout."""

import re
import site
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import Command

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_beside_a_users_own_modules(tmp_path, source):
    """The new environment borrows this one's dependencies, so that nothing is downloaded."""
    python, own = tmp_path / "env/bin/python", tmp_path / "work"
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    pip, offline = [python, "-m", "pip", "--quiet"], ["--no-deps", "--no-build-isolation"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", *offline, "--wheel-dir", tmp_path, ROOT], check=True)
    target = next(tmp_path.glob("*.whl"), f"git+file://{ROOT}")
    subprocess.run([*pip, "install", "--ignore-installed", *offline, target], check=True)

    own.mkdir()
    for name in ("serve.py", "actors.py"):
        (own / name).write_text("raise SystemExit('the wrong module was imported')")
    with Command(tmp_path / "env/bin/rlmt", "demo", cwd=own) as demo:
        output = demo.succeeds(seconds=1500).stdout
    print(demo.stderr, output)
    assert str(packages / "rlmt/sample") in demo.stderr and "UserWarning" not in demo.stderr
    before, after = (
        float(re.search(rf"^{name} +([\d.]+)", output, re.MULTILINE)[1]) for name in ("base model", "selected")
    )
    assert after > before
    assert re.search(r"POST http://127\.0\.0\.1:\d+/translate .*\n  \w", output)
