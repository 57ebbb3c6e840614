"""A relaxed model of packing, for HiGHS: how many of each node to have, at the least cost.

A row of the cluster stands for one real node, or for any number of a type. Pods are a fluid that
may flow to the rows that no lasting rule keeps them from. So whatever the scheduler can do, the
model can too, and its optimum is a lower bound.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kubesched.cluster import BoolArray, IntArray
from kubesched.framework.cyclestate import CycleState
from kubesched.framework.runtime import Framework
from kubesched.objects import Pod, compile_selector
from kubesched.objects.node import HOSTNAME_LABEL, ZONE_LABEL
from kubesched.plugins.nodeports import clashing_ports
from kubesched.plugins.noderesources import NodeResourcesFit
from kubesched.plugins.volumes.claims import claim_keys
from kubesched.scheduler.host import PluginHost
from kubesched.simulate.simulation import Simulation

FloatArray = NDArray[np.float64]

# What these refuse does not change as pods come and go.
_LASTING = ("NodeUnschedulable", "NodeName", "TaintToleration", "NodeAffinity")
_LASTING_ONCE_BOUND = ("VolumeBinding", "VolumeZone")
_SIZE_STEPS = (1, 1.5, 2.2, 3.3, 5)
_MOST_LOSSES = 8
# The work is limited, and not the time, so that the answer is the same on any machine.
# More threads would make it depend on timing, and forking unsafe.
_OPTIONS = {"output_flag": False, "threads": 1, "mip_max_nodes": 30, "mip_rel_gap": 1e-5}


class Demand(NamedTuple):
    """What the model knows of a pod. Pods that it cannot tell apart share one."""

    likeness: str
    needs: FloatArray
    allowed: BoolArray
    one_per_node: bool
    spread_key: str


Groups = list[tuple[Demand, list[int]]]
"""With the row that each pod is on, or -1. It needs room elsewhere only if that node goes."""


@dataclass(frozen=True)
class Problem:
    groups: Groups
    cost: FloatArray
    """By row, as `least` and `most` are: what a node costs, and how many there may be."""
    least: IntArray
    most: IntArray
    losses: Sequence[BoolArray] = ()
    """Sets of rows, any one of which the pods must be able to do without."""


class Model:
    def __init__(self, simulation: Simulation, pods: Iterable[Pod], bound: Container[str]) -> None:
        """`bound` has the claims whose volumes stay where they are."""
        self._bound, nodes = bound, simulation.scheduler.cluster.nodes
        examples = {self.likeness(pod): pod for pod in pods}
        needed = (name for pod in examples.values() for name in pod.needs)
        self.resources = list(dict.fromkeys(["cpu", "memory", *needed]))
        free = [nodes.allocatable(each) - nodes.requested(each) for each in self.resources]
        self.room = np.array(free, float).T.clip(0)
        self.row_of = {name: row for row, name in enumerate(nodes.names)}
        self._labels = [node.labels for node in nodes]
        self._demands: dict[str, Demand] = {}
        simulation.between_cycles(lambda: self._read(simulation.scheduler, examples))

    async def _read(self, host: PluginHost, examples: Mapping[str, Pod]) -> None:
        """Asks each pod's own profile what it enforces."""
        for likeness, pod in examples.items():
            framework = host.framework_to_ask(pod)
            enforced = framework.profile.points["filter"]
            fit = framework.plugins["NodeResourcesFit"] if "NodeResourcesFit" in enforced else None
            needs = self.amounts(fit.counted(pod) if isinstance(fit, NodeResourcesFit) else {})
            is_bound = all(key in self._bound for key in claim_keys(pod))
            allowed = await _passing(framework, pod, _LASTING + _LASTING_ONCE_BOUND * is_bound)
            keys = _keys_against_twins(pod) if "InterPodAffinity" in enforced else []
            alone = any(host.cluster.nodes.label(key).present.all() for key in keys)
            alone |= "NodePorts" in enforced and bool(clashing_ports(pod))
            self._demands[likeness] = Demand(likeness, needs, allowed, alone, _spread_key(pod))

    def likeness(self, pod: Pod) -> str:
        spec, claims = pod.spec, [key if key in self._bound else "" for key in claim_keys(pod)]
        rules = spec.tolerations, spec.affinity, spec.node_selector, _keys_against_twins(pod)
        own = spec.scheduler_name, pod.namespace, pod.requests, claims, clashing_ports(pod)
        return repr((rules, own, _spread_key(pod)))

    def groups(self, pods: Iterable[Pod]) -> Groups:
        """Leaves out pods unlike any that the model was made with."""
        homes = defaultdict(list)
        for pod in pods:
            homes[self.likeness(pod)].append(self.row_of.get(pod.spec.node_name, -1))
        return [(self._demands[key], homes[key]) for key in homes if key in self._demands]

    def amounts(self, by_resource: Mapping[str, int]) -> FloatArray:
        return np.array([by_resource.get(each, 0) for each in self.resources], float)

    def fits(self, demand: Demand) -> BoolArray:
        """The rows that would take one of the pods, as far as the model knows."""
        return np.logical_and(demand.allowed, (self.room >= demand.needs).all(axis=1))

    def domains(self, key: str) -> dict[str, BoolArray]:
        values = np.array([labels.get(key, "") for labels in self._labels])
        return {value: values == value for value in sorted(set(values.tolist()) - {""})}

    def bound(self, problem: Problem, seconds: float) -> float:
        program = self._program(problem, self.room)
        program.solve(seconds)
        bound: float = program.highs.getInfo().mip_dual_bound
        return round(max(bound, float(problem.cost @ problem.least)), 6)

    def propose(
        self, problem: Problem, seconds: float, margin: float = 0, refuted: Iterable[IntArray] = ()
    ) -> IntArray | None:
        """Counts that the scheduler is likely to accept. The added rules would spoil a bound.

        The scheduler spreads pods, so what is left over is split among all nodes, and must hold a
        large pod that comes late. Each node keeps `margin` times the largest that may come free.
        The counts have a node of some row that each of `refuted` has none of.
        """
        largest = np.zeros_like(self.room)
        for demand, _ in problem.groups if margin else ():
            rows = self.fits(demand)
            largest[rows, :2] = np.maximum(largest[rows, :2], demand.needs[:2])
        groups = [part for each in problem.groups for part in self._spread(*each, problem.most > 0)]
        room = np.maximum(self.room - margin * largest, np.minimum(self.room, largest))
        program = self._program(replace(problem, groups=groups), room)
        for counts in refuted:
            program.require(1, counts == 0)
        # Among equal costs, the fleet whose dearest zone is the cheapest wins.
        [dearest] = program.add_columns([1e-3])
        for zone in self.domains(ZONE_LABEL).values() if problem.most.max() > 1 else ():
            program.require(0, -problem.cost * zone, {dearest: 1})
        return program.solve(seconds)

    def _spread(self, demand: Demand, homes: list[int], offered: BoolArray) -> Groups:
        """Under a hard spread, a pod stays in its domain, and new pods take them in turn."""
        domains = self.domains(demand.spread_key).values() if demand.spread_key else ()
        parts = [each for each in domains if (each & self.fits(demand) & offered).any()]
        dealt = defaultdict(list)
        for index, home in enumerate(homes if parts else ()):
            own = (at for at, part in enumerate(parts) if home >= 0 and part[home])
            dealt[next(own, index % len(parts))].append(home)
        split = [(demand._replace(allowed=demand.allowed & parts[at]), dealt[at]) for at in dealt]
        return split or [(demand, homes)]

    def _program(self, problem: Problem, room: FloatArray) -> "_Program":
        program, size = _Program(problem), len(room)
        if not problem.groups:
            return program
        needs, room = _measures(problem.groups, room)
        # By the rows that they may use: the pods' measures by the row that they are on.
        flows: dict[bytes, FloatArray] = defaultdict(lambda: np.zeros((size + 1, len(room.T))))
        least_nodes: dict[bytes, int] = defaultdict(int)
        for (demand, homes), need in zip(problem.groups, needs, strict=True):
            # Sizes would tell every real node from every other, and `_measures` counts them too.
            allowed = np.where(problem.most > 1, self.fits(demand), demand.allowed)
            np.add.at(flows[allowed.tobytes()], homes, need)
            allowed[hosts := list(set(homes) - {-1})] = True
            number = len(hosts) + homes.count(-1) if demand.one_per_node else 1
            least_nodes[allowed.tobytes()] = max(least_nodes[allowed.tobytes()], number)
        for rows, number in least_nodes.items():
            program.require(number, np.frombuffer(rows, np.bool_))
        masks = np.array([np.frombuffer(each, np.bool_) for each in flows]) & (problem.most > 0)
        for lost in (np.zeros(size, np.bool_), *problem.losses[:_MOST_LOSSES]):
            program.add_flows(masks & ~lost, list(flows.values()), room, ~lost)
        return program


async def _passing(framework: Framework, pod: Pod, plugins: Container[str]) -> BoolArray:
    whole, state, nodes = framework.filtering, CycleState(), framework.services.cluster.nodes
    filtering = replace(
        whole,
        pre_filters=[hook for hook in whole.pre_filters if hook.name in plugins],
        filters=[hook for hook in whole.filters if hook.name in plugins],
    )
    if (await filtering.pre_filter(state, pod.on(""), nodes)).rejections:
        return nodes.named([])
    return (await filtering.filter(state, pod.on(""), nodes, nominees=False)).feasible


def _keys_against_twins(pod: Pod) -> list[str]:
    return [
        term.topology_key
        for term in pod.spec.affinity.pod_anti_affinity.required
        if not term.namespaces and term.namespace_selector is None
        if compile_selector(term.label_selector).matches(pod.labels)
    ]


def _spread_key(pod: Pod) -> str:
    rules = pod.spec.topology_spread_constraints
    keys = (each.topology_key for each in rules if each.when_unsatisfiable == "DoNotSchedule")
    return next((key for key in keys if key != HOSTNAME_LABEL), "")


def _measures(groups: Groups, room: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The resources, and further amounts of which pods that fit a node have no more than it has.

    A fluid could leave its cpu on one node and its memory on another. The lesser of the two, at a
    rate of exchange, prevents that. How often a size goes into an amount leaves out small gaps.
    """
    needs = np.array([demand.needs for demand, _ in groups])
    both = np.concatenate([needs, room])
    columns = list(both.T)
    if (mixed := needs[needs[:, :2].all(axis=1)]).size:
        rates = np.quantile(mixed[:, 1] / mixed[:, 0], [0.1, 0.5, 0.9], method="nearest")
        columns += [np.minimum(both[:, 0] * rate, both[:, 1]) for rate in np.unique(rates)]
    for wanted, amounts in zip(needs.T, both.T, strict=True):
        sizes = {wanted[wanted <= wanted.max() / step].max(initial=0) for step in _SIZE_STEPS}
        sizes.add(wanted[np.argmax(wanted * [len(homes) for _, homes in groups])])
        columns += [amounts // size for size in sorted(sizes) if size > 1]
    measures = np.array(columns).T
    measures /= np.maximum(measures[: len(needs)].max(axis=0), 1)
    return measures[: len(needs)], measures[len(needs) :]


class _Program:
    """Whole numbers of nodes, then further columns. Each constraint gives the least of a sum."""

    def __init__(self, problem: Problem) -> None:
        import highspy

        self._size, self.highs = len(problem.cost), highspy.Highs()  # type: ignore[no-untyped-call]
        for name, value in _OPTIONS.items():
            self.highs.setOptionValue(name, value)
        rows = np.array(self.add_columns(problem.cost, problem.least, problem.most))
        self.highs.changeColsIntegrality(self._size, rows, np.ones(self._size, np.uint8))

    def add_columns(self, costs: Any, least: Any = 0, most: Any = math.inf) -> range:
        first, zeros = self.highs.getNumCol(), np.zeros(len(costs))
        self.highs.addVars(len(costs), zeros + least, zeros + most)
        columns = range(first, first + len(costs))
        self.highs.changeColsCost(len(costs), np.array(columns), zeros + costs)
        return columns

    def require(self, least: float, per_node: NDArray[Any], more: Mapping[int, int] = {}) -> None:
        rows = np.flatnonzero(per_node)
        columns, values = np.append(rows, [*more]), np.append(per_node[rows], [*more.values()])
        self.highs.addRow(least, math.inf, len(columns), columns, values)

    def add_flows(
        self, masks: BoolArray, flows: list[FloatArray], room: FloatArray, up: BoolArray
    ) -> None:
        """Rows that admit the same pods are one pool. Only those that are `up` keep their pods."""
        admits, pool_of = np.unique(masks.T, axis=0, return_inverse=True)
        for measure, free in enumerate(room.T):
            into: dict[int, dict[int, int]] = defaultdict(dict)
            for flow, admitted in zip(flows, admits.T, strict=True):
                if (amounts := flow[:, measure]).any():
                    pools = np.flatnonzero(admitted).tolist()
                    columns = self.add_columns([0] * len(pools))
                    self.require(amounts.sum(), amounts[:-1] * up, dict.fromkeys(columns, 1))
                    for pool, column in zip(pools, columns, strict=True):
                        into[pool][column] = -1
            for pool, taken in into.items():
                self.require(0, free * (pool_of == pool), taken)

    def solve(self, seconds: float) -> IntArray | None:
        """None if there is no solution, or if none was found in time."""
        self.highs.setOptionValue("time_limit", max(seconds, 0.0))
        self.highs.run()
        solution = self.highs.getSolution()
        counts = np.rint(solution.col_value[: self._size]).astype(np.int64)
        return counts if solution.value_valid else None
