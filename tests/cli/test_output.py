"""What the command line shows of progress and of errors."""

import subprocess
import sys
from pathlib import Path

import pytest

from rlmt.cli import display
from rlmt.common.errors import describe_error


def test_a_log_gets_lines_only_for_tasks_that_take_long(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(display.time, "monotonic", lambda: now)
    with display.Display() as shown:
        for now, task, done in [(60, "dev", 0), (61, "dev", 25), (75, "dev", 50), (80, "sft", 1), (95, "sft", 2)]:  # noqa: B007
            shown.update(task, done, 50)
    assert capsys.readouterr().err == "sft: 2/50  0:12:00 left\n"


def test_an_unforeseen_error_ends_in_its_cause_within_a_screen():
    def descend(depth):
        return descend(depth - 1) if depth else int("x")

    with pytest.raises(ValueError, match="invalid literal") as caught:
        descend(200)
    lines = describe_error(caught.value).splitlines()
    assert len(lines) < 22 and "in descend" in lines[-3] and lines[-1].startswith("ValueError: invalid literal")


def test_translating_onto_a_full_disk_gives_one_line(toy_model):
    words = [sys.executable, "-m", "rlmt", "translate", toy_model, "-s", "en", "-t", "de"]
    with Path("/dev/full").open("w") as full:
        result = subprocess.run(words, input="a b\n", stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr.splitlines()[-1]) == (1, "error: No space left on device")
