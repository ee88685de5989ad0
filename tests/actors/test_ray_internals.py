"""What rlmt assumes of Ray's private parts. test_endings.py shows their effect on a real cluster."""

import inspect
import re
from pathlib import Path

import pytest
from ray import _raylet
from ray._private import services, worker

from actors import ray_internals

ROOT = Path(__file__).parents[2]
PRIVATE_IMPORTS = {
    "actors/ray_internals": r"\bray\.[\w.]*\b_(private|internal|common)\b|from ray\S* import .*\b_\w",
    "actors/vllm_engine.py": r"(from|import) vllm\b",
}


@pytest.mark.parametrize("owner", PRIVATE_IMPORTS)
def test_a_librarys_private_parts_are_imported_in_one_place(owner):
    files = [file for package in ("rlmt", "actors", "serve") for file in (ROOT / package).rglob("*.py")]
    users = [file for file in files if re.search(PRIVATE_IMPORTS[owner], file.read_text())]
    assert users and all(file.is_relative_to(ROOT / owner) for file in users), users


def test_ray_still_reads_what_rlmt_replaces():
    for reader in (worker.connect, worker.listen_error_messages):
        assert "print_to_stdstream" in inspect.unwrap(reader).__code__.co_names
    assert list(inspect.signature(worker.print_worker_logs).parameters) == ["data", "print_file", "ignore_prefix"]
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services)
    assert b"RAY_DISABLE_FAILURE_SIGNAL_HANDLER" in Path(_raylet.__file__).read_bytes()


@pytest.mark.parametrize(
    ("source", "shown"),
    [({"pid": 7, "actor_name": "RewardActor"}, "a line\n"), ({"pid": "raylet"}, ""), ({"pid": "gcs_server"}, "")],
)
def test_a_workers_line_reaches_stderr_bare_and_rays_own_does_not(source, shown, capsys):
    ray_internals._print_worker_output(source | {"lines": ["a line"], "is_err": False}, ignore_prefix=False)
    assert capsys.readouterr() == ("", shown)
