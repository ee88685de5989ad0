"""Starts every role as a run does, and prints the plan and the GPU that each process sees: `where.py RESOURCES`."""

import json
import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import ray

from actors import training
from actors.cluster import connect
from actors.placement import plan
from actors.pools import start_actors
from actors.survey import survey
from rlmt.config.resources import Resources


def seen(*_):
    """A rank sees the GPUs of all its node's ranks, of which DeepSpeed takes the local rank's."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "all").split(",")
    own = [visible[int(os.environ["LOCAL_RANK"])]] if "LOCAL_RANK" in os.environ else visible
    return [[ray.get_runtime_context().get_node_id(), gpu] for gpu in own if gpu]


with connect(), tempfile.TemporaryDirectory() as folder:
    settings = Resources(**json.loads(sys.argv[1]), gpu_memory_gb=80)
    allocations = plan(survey(settings), ["trainer", "rollout", "reference", "reward"], True, settings)
    actors = {role: start_actors(role, allocations[role], 0) for role in list(allocations)[1:]}
    found = {role: ray.get([each.__ray_call__.remote(seen) for each in actors[role]], timeout=200) for role in actors}
    training.run_rank = lambda *_: Path(folder, os.environ["RANK"]).write_text(json.dumps(seen()))
    assert not training._fit("where", None, allocations["trainer"], None, SimpleNamespace(relay=lambda: None))
    found["trainer"] = [json.loads(file.read_text()) for file in Path(folder).iterdir()]
    seen_by_role = {role: [card for process in found[role] for card in process] for role in found}
    print(json.dumps({"seen": seen_by_role, "planned": {role: each.cards for role, each in allocations.items()}}))
