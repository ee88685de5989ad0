import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actors.memory import GB
from actors.placement import Cluster, Node, plan
from rlmt.common.errors import UserError
from rlmt.config.resources import Resources
from rlmt.config.stages import Sft
from rlmt.data.batching import Batches, even_parts
from rlmt.models.size import model_size
from rlmt.training.loop import learning_rate

ROLES = ("trainer", "rollout", "reference", "reward")


def planned(gpus_per_node, roles=ROLES, neural=True, autoscales=False, **resources):
    nodes = [Node(str(index), 8, gpus, 64 * GB) for index, gpus in enumerate(gpus_per_node)]
    seats = plan(Cluster(nodes, autoscales=autoscales), roles, neural, Resources(**resources))
    return [(seats[role].count, seats[role].gpus) for role in roles]


@pytest.mark.parametrize(
    ("gpus_per_node", "expected"),
    [
        ([0], [(1, 0), (1, 0), (1, 0), (1, 0)]),
        ([1], [(1, 0.5), (1, 0.25), (1, 0.125), (1, 0.125)]),
        ([2], [(1, 1), (1, 0.5), (1, 0.25), (1, 0.25)]),
        ([0, 2, 2], [(2, 1), (1, 1), (1, 0.5), (1, 0.5)]),
        ([4, 4], [(4, 1), (2, 1), (1, 1), (1, 1)]),
    ],
)
def test_the_default_plan_fills_the_gpus(gpus_per_node, expected):
    assert planned(gpus_per_node) == expected


def test_bleu_needs_no_gpu_and_set_roles_are_kept():
    assert planned([2], neural=False)[3] == (1, 0)
    assert planned([4, 4], trainer={"count": 2}, rollout={"count": 2, "gpus": 2}) == [(2, 1), (2, 2), (1, 1), (1, 1)]
    assert planned([2], trainer={"count": 2}) == [(2, 0.95), (1, 1 / 64), (1, 1 / 128), (1, 1 / 128)]
    assert planned([2], trainer={"count": 2, "gpus": 1}) == [(2, 1), (1, 0), (1, 0), (1, 0)]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 8), min_size=1, max_size=5), st.integers(2, 4), st.booleans())
def test_a_default_plan_always_fits(gpus_per_node, role_count, neural):
    seats = planned(gpus_per_node, ROLES[:role_count], neural)
    assert sum(count * gpus for count, gpus in seats) <= sum(gpus_per_node)
    assert (seats[0][1] == 1) == (sum(gpus_per_node) > 1)


@pytest.mark.parametrize("requested", [{"trainer": {"count": 5}}, {"rollout": {"gpus": 3}}, {"reward": {"cpus": 9}}])
def test_what_can_never_fit_fails_unless_the_cluster_can_grow(requested):
    with pytest.raises(UserError, match=r"the run needs .* and the nodes have \(8 CPU, 2 GPU\), \(8 CPU, 2 GPU\)"):
        planned([2, 2], **requested)
    assert planned([2, 2], autoscales=True, **requested)


def test_ranks_avoid_nodes_whose_gpus_torch_cannot_use():
    nodes = [Node("good", 8, 2, 64 * GB), Node("old", 8, 0, 64 * GB)]
    ranks = plan(Cluster(nodes, unusable={"old": "its driver"}), ROLES, True, Resources())["trainer"]
    assert ranks.selector == {"ray.io/node-id": "!in(old)"}


def test_a_models_size_is_read_without_loading_it(t5_small):
    assert model_size(t5_small).parameters == pytest.approx(60_506_624, rel=0.01)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 500), max_size=40), st.integers(1, 12))
def test_even_parts_cover_everything_once(sizes, count):
    parts = [sizes[part] for part in even_parts(sizes, count)]
    assert len(parts) == count and [size for part in parts for size in part] == sizes
    assert sum(map(bool, parts)) == min(count, len(sizes))
    assert max(map(sum, parts)) <= sum(sizes) / count + max(sizes, default=0)


def test_each_epoch_takes_every_row_once_in_a_new_order():
    rows = np.arange(100, 200)
    batches = Batches(rows, budget=40, seed=0, sizes=np.arange(100) % 7 + 1)
    first, second = (np.concatenate([batches[step + 10 * epoch] for step in range(10)]) for epoch in (0, 1))
    assert sorted(first) == sorted(second) == list(rows) and list(first) != list(second)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [("linear", [0.25, 1, 1, 1 / 12]), ("constant", [0.25, 1, 1, 1]), ("inverse_sqrt", [0.25, 1, 0.8**0.5, 0.5])],
)
def test_schedules(schedule, expected):
    training = Sft(learning_rate=1, warmup_steps=4, schedule=schedule)
    assert [learning_rate(training, index, 16) for index in (0, 3, 4, 15)] == pytest.approx(expected)
