"""Fits the roles onto the cluster that there is. Pure arithmetic: `survey` asks Ray."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from actors.memory import Device
from rlmt.common.errors import UserError
from rlmt.config.resources import Resources, Role

# Roles mostly take turns, so each reserves next to nothing and computes on all of its node's cores.
_NOMINAL_CPUS = 0.05
# The parts of a GPU that roles reserve when they share one. They do not limit memory, which `budget` divides.
_SHARES = {"trainer": 0.5, "rollout": 0.25, "reference": 0.125, "reward": 0.125}
# What ranks reserve when they are on every GPU. Ray adds up a node's fractions, and less would seem to fit one more.
_NEARLY_WHOLE = 0.95
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Node:
    """A machine's resources as Ray counts them, with memory in bytes."""

    id: str
    cpus: float
    gpus: int
    memory: float


@dataclass(frozen=True)
class Cluster:
    """The live nodes, and the smallest GPU, which stands for all of theirs."""

    nodes: Sequence[Node]
    gpu: Device | None = None
    autoscales: bool = False
    unusable: Mapping[str, str] = field(default_factory=dict)
    """By node, why torch cannot use the GPUs that Ray found there."""

    @property
    def selector(self) -> dict[str, str]:
        """Ray's label selector for the nodes whose GPUs a plan counts."""
        avoided = [node.id for node in self.nodes if node.id in self.unusable and not node.gpus]
        return {"ray.io/node-id": f"!in({','.join(avoided)})"} if avoided else {}


@dataclass(frozen=True)
class Allocation:
    """What each of a role's `count` processes reserves."""

    count: int
    cpus: float
    gpus: float
    nodes: list[Node] = field(default_factory=list)
    """The node of each process. It is empty while the cluster has yet to grow."""
    cards: list[tuple[str, int]] = field(default_factory=list)
    """Its processes' GPUs, by node and number. Ray may number them otherwise, and pairs the same roles."""
    selector: Mapping[str, str] = field(default_factory=dict)
    """Ray's label selector for the nodes that it may use."""

    @property
    def threads(self) -> int:
        if self.cpus >= 1 or not self.nodes:
            return max(1, int(self.cpus))
        fair_share = min(int(node.cpus // self.nodes.count(node)) for node in self.nodes)
        return max(1, min(fair_share, 8 if self.gpus else 32))

    def __str__(self) -> str:
        if not self.gpus:
            return f"{self.count} x {self.threads} CPU threads"
        return f"{self.count} x " + ("shared GPU" if self.gpus <= 0.5 else f"{math.ceil(self.gpus)} GPU")


Plan = dict[str, Allocation]


def plan(cluster: Cluster, roles: Collection[str], neural_reward: bool, settings: Resources) -> Plan:
    """Allocates each of the `roles` that the run needs. The reward role gets a GPU only for a `neural_reward`."""
    requested: dict[str, Role] = {role: getattr(settings, role) for role in _SHARES if role in roles}
    on_gpu = [role for role, request in requested.items() if request.gpus != 0 and (role != "reward" or neural_reward)]
    shares = _share_gpus(sum(node.gpus for node in cluster.nodes), on_gpu, requested)
    allocations = {}
    for role, request in requested.items():
        count, gpus = shares.get(role, (request.count or 1, request.gpus or 0))
        if gpus > 1 and (gpus % 1 or role != "rollout"):
            raise UserError(f"resources.{role}.gpus is {gpus:g}: use 1 or less, and raise resources.{role}.count")
        cpus = _NOMINAL_CPUS if request.cpus is None else request.cpus
        allocations[role] = Allocation(count, cpus, gpus, selector=cluster.selector if gpus else {})
    if not _assign_nodes(allocations, cluster.nodes):
        if not cluster.autoscales:
            raise UserError(
                f"the cluster is too small: {describe_shortfall(allocations, cluster)}. Change `resources`."
            )
        # Memory is planned as if one node of any size were to come.
        processes = sum(each.count * math.ceil(each.gpus) for each in allocations.values())
        _assign_nodes(allocations, [Node("", math.inf, processes, math.inf)])
        for allocation in allocations.values():
            allocation.nodes.clear()
    return allocations


def describe_shortfall(allocations: Plan, cluster: Cluster) -> str:
    needed = "; ".join(f"{name} {s.count} x ({s.cpus:g} CPU, {s.gpus:g} GPU)" for name, s in allocations.items())
    present = ", ".join(f"({node.cpus:g} CPU, {node.gpus} GPU)" for node in cluster.nodes)
    return f"the run needs {needed}, and the nodes have {present}"


def _share_gpus(total: int, roles: Sequence[str], requested: dict[str, Role]) -> dict[str, tuple[int, float]]:
    """Returns each role's count, and the GPUs of each. Ranks take whole GPUs unless the others would have none."""
    shares = {role: (requested[role].count or 1, gpus) for role in requested if (gpus := requested[role].gpus)}
    left = total - sum(count * gpus for count, gpus in shares.values())
    waiting = [role for role in roles if role not in shares]
    if not total:
        return shares
    if "trainer" in waiting and (total > 1 or len(roles) == 1):
        waiting.remove("trainer")
        ranks = requested["trainer"].count or max(1, int(left) // 2 if waiting else int(left))
        each = _NEARLY_WHOLE if waiting and ranks == left else 1
        # What the ranks leave counts once, as Ray packs fractions onto one GPU.
        shares["trainer"], left = (ranks, each), left - ranks + (1 - each)
    # Where there are enough, rollouts get whole GPUs, and the smaller roles one each or one between them.
    if "rollout" in waiting and left >= min(2, len(waiting)):
        waiting.remove("rollout")
        for_others = len(waiting) if left >= 2 * len(waiting) else 1
        if (count := requested["rollout"].count or int(left) - for_others) <= left - bool(waiting):
            shares["rollout"], left = (count, 1), left - count
        else:
            waiting.insert(0, "rollout")
    weight = sum(_SHARES[role] for role in waiting)
    for role in waiting:
        count = requested[role].count or 1
        gpus = min(1, max(left, 0) * _SHARES[role] / weight / count)
        # Powers of two pack without a remainder. With no GPU left, the role runs on the CPU.
        shares[role] = count, 2 ** math.floor(math.log2(gpus)) if gpus else 0
    return shares


def _assign_nodes(allocations: Plan, nodes: Sequence[Node]) -> bool:
    """Gives each process the first node that has room, largest process first, and says whether all fit."""
    cpus = {node: node.cpus for node in nodes}
    gpus = {node: [1.0] * node.gpus for node in nodes}
    for role in sorted(allocations.values(), key=lambda role: (-role.gpus, -role.cpus)):
        role.nodes.clear()
        role.cards.clear()
        for _ in range(role.count):
            # On CPUs a role's processes spread out, since they all compute at once.
            for node in (
                nodes if role.gpus else sorted(nodes, key=lambda node: -node.cpus / (1 + role.nodes.count(node)))
            ):
                available = [index for index, free in enumerate(gpus[node]) if free >= min(role.gpus, 1) - _ROUNDING]
                if cpus[node] >= role.cpus - _ROUNDING and len(available) >= math.ceil(role.gpus):
                    cpus[node] -= role.cpus
                    for index in available[: math.ceil(role.gpus)]:
                        gpus[node][index] -= min(role.gpus, 1)
                        role.cards.append((node.id, index))
                    role.nodes.append(node)
                    break
            else:
                return False
    return True
