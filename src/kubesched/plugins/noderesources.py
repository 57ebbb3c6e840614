"""The plugins that weigh requests against what nodes have: room, fullness and balance."""

import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kubesched import (
    MAX_SCORE,
    Action,
    Amounts,
    Cause,
    CycleState,
    Hint,
    IntArray,
    Node,
    NodeInfo,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    Rejection,
    StateKey,
    Status,
    Struct,
    is_extended_resource,
    is_qualified_name,
)
from kubesched.devices import DeviceClass
from kubesched.plugins.dynamicresources.extended import ExtendedResources

_ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")
# Floats divide faster. Below this, 100 times an amount is exact in one, and a quotient that is
# short of a whole percentage is too far from it to be rounded up to it.
_EXACT_IN_FLOATS = 2**46

_FIRST = {"pods": 0, "cpu": 1, "memory": 2}
_WANTED: StateKey[Mapping[str, int]] = StateKey("PreFilterNodeResourcesFit", clone=None)


class ResourceSpec(Struct, frozen=True):
    name: str = ""
    weight: int = 0
    """Zero means one."""


DEFAULT_RESOURCES = (ResourceSpec("cpu", 1), ResourceSpec("memory", 1))


def _scored(resources: tuple[ResourceSpec, ...], requests: Mapping[str, int]) -> list[ResourceSpec]:
    """A pod that wants no GPU is not judged by how many of them are in use."""
    listed = resources or DEFAULT_RESOURCES
    return [each for each in listed if each.name in _ALWAYS_SCORED or requests.get(each.name)]


class ShapePoint(Struct, frozen=True):
    utilization: int = 0
    score: int = 0


class Ratio(Struct, frozen=True):
    shape: tuple[ShapePoint, ...] = ()


class ScoringStrategy(Struct, frozen=True):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]
    resources: tuple[ResourceSpec, ...] = ()
    requested_to_capacity_ratio: Ratio | None = None

    def faults(self) -> Iterator[str]:
        for index, resource in enumerate(self.resources):
            if not 0 <= resource.weight <= 100:
                yield f"resources[{index}].weight: must be from 1 to 100"
        ratio = self.requested_to_capacity_ratio
        if ratio is not None or self.type == "RequestedToCapacityRatio":
            yield from shape_faults((ratio or Ratio()).shape, "requestedToCapacityRatio.shape")


def shape_faults(shape: tuple[ShapePoint, ...], path: str) -> Iterator[str]:
    if not shape:
        yield f"{path}: needs at least one point"
    for index, point in enumerate(shape):
        if index and point.utilization <= shape[index - 1].utilization:
            yield f"{path}[{index}].utilization: must be above that of the point before"
        if not 0 <= point.utilization <= 100:
            yield f"{path}[{index}].utilization: must be from 0 to 100"
        if not 0 <= point.score <= 10:
            yield f"{path}[{index}].score: must be from 0 to 10"


class Scorer:
    def __init__(self, strategy: ScoringStrategy) -> None:
        self._resources = strategy.resources
        self.names = {each.name for each in strategy.resources}
        self._by_free = strategy.type == "LeastAllocated"
        ratio = strategy.requested_to_capacity_ratio
        by_shape = strategy.type == "RequestedToCapacityRatio"
        self._shape = tabulate(ratio.shape) if by_shape and ratio is not None else None

    def score(
        self,
        requests: Mapping[str, int],
        nodes: Amounts,
        given: Mapping[str, tuple[IntArray, IntArray]] = {},
    ) -> IntArray:
        """The weighted mean over the resources that each node has. `given` has, for some of them,
        what to take as allocatable and as requested."""
        total: Any = None
        weights: Any = 0
        for resource in _scored(self._resources, requests):
            name, weight = resource.name, resource.weight or 1
            if name in given:
                (allocatable, requested), least, most = given[name], 0, _EXACT_IN_FLOATS
            else:
                allocatable, requested = nodes.allocatable(name), nodes.requested_for_score(name)
                least, most = nodes.allocatable_range(name)
            part = requested + requests.get(name, 0)
            np.minimum(part, allocatable, out=part)
            if self._by_free:
                np.subtract(allocatable, part, out=part)
            counted: Any = True
            if least <= 0:
                counted, allocatable = allocatable > 0, np.maximum(allocatable, 1)
            scores = percent(part, allocatable, most)
            if self._shape is not None:
                scores = self._shape[scores] * counted
                counted = scores > 0
            if weight != 1:
                scores *= weight
            total = scores if total is None else np.add(total, scores, out=total)
            weights = weights + counted * weight
        if total is None:
            return np.zeros(len(nodes), np.int64)
        if not isinstance(weights, int):
            weights = np.maximum(weights, 1)
        elif weights == 2 and self._shape is None:
            # The default, for which a shift takes a quarter of the time of a division.
            halved: IntArray = total >> 1
            return halved
        mean: IntArray = (
            total // weights if self._shape is None else (2 * total + weights) // (2 * weights)
        )
        return mean


def percent(part: IntArray, whole: IntArray, most: int) -> IntArray:
    """Rounded down, for a part of a whole that is at most `most`."""
    # Multiply first: 29 / 100 * 100 truncates to 28, and one point can pick a different node.
    if most >= _EXACT_IN_FLOATS:
        return part * MAX_SCORE // whole
    shares = part * float(MAX_SCORE)
    shares /= whole
    return shares.astype(np.int64)


def tabulate(shape: tuple[ShapePoint, ...]) -> IntArray:
    """The score at each whole percentage of utilization."""
    table = np.full(101, shape[-1].score * 10)
    table[: shape[0].utilization + 1] = shape[0].score * 10
    for left, right in pairwise(shape):
        width, rise = right.utilization - left.utilization, (right.score - left.score) * 10
        for step in range(1, width + 1):
            # `int` rounds toward zero as Go does; `//` would round a falling slope down.
            table[left.utilization + step] = left.score * 10 + int(rise * step / width)
    return table


class NodeResourcesBalancedAllocation(Plugin):
    """Favours nodes whose resources would be used in equal shares."""

    class Args(PluginArgs, frozen=True):
        resources: tuple[ResourceSpec, ...] = ()

        def faults(self) -> Iterator[str]:
            for index, resource in enumerate(self.resources):
                if resource.weight not in (0, 1):
                    yield f"resources[{index}].weight: must be 1"
                if any(other.name == resource.name for other in self.resources[:index]):
                    yield f"resources[{index}].name: {resource.name} is listed twice"

    args: Args

    def setup(self) -> None:
        self._names = [each.name for each in self.args.resources or DEFAULT_RESOURCES]

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        # A pod that asks for nothing changes no balance, so all such pods would pick one node.
        return Status.skip() if self._skips(pod) else None

    def score(self, state: CycleState, pod: Pod, nodes: Nodes) -> NDArray[np.int16] | int:
        if self._skips(pod):
            return 0
        requests = pod.totals.held
        return nodes.memo((self, *requests.items()), partial(self._score, requests))

    def _score(self, requests: Mapping[str, int], nodes: Amounts) -> NDArray[np.int16]:
        names = [each.name for each in _scored(self.args.resources, requests)]
        balance = self._balance(names, requests, nodes)
        if self.handle.features.balance_scores_change:
            # From 50 to 100, with 75 for a pod that leaves the balance as it is.
            return 50 + (50 + balance - self._balance(names, {}, nodes)) // 2
        return balance

    def _balance(
        self, names: list[str], requests: Mapping[str, int], nodes: Amounts
    ) -> NDArray[np.int16]:
        allocatable = [nodes.allocatable(name) for name in names]
        used = [nodes.requested(name) + requests.get(name, 0) for name in names]
        on_all = len(names) == 2
        for name, amounts, room in zip(names, used, allocatable, strict=True):
            np.minimum(amounts, room, out=amounts)
            on_all = on_all and (nodes.allocatable_range(name)[0] > 0 or bool(room.all()))
        if on_all:
            deviation = _deviation_of_two(used[0] / allocatable[0], used[1] / allocatable[1])
        else:
            deviation = _deviation(np.array(used), np.array(allocatable))
        balance: NDArray[np.float64] = np.subtract(1, deviation, out=deviation)
        balance *= MAX_SCORE
        return balance.astype(np.int16)

    def _skips(self, pod: Pod) -> bool:
        asks = any(map(pod.totals.held.get, self._names))
        return not asks and self.handle.features.balance_skips_empty_pods


def _deviation_of_two(first: Any, second: Any) -> Any:
    """Overwrites `first`."""
    first -= second
    np.abs(first, out=first)
    first *= 0.5
    return first


def _deviation(used: IntArray, allocatable: IntArray) -> Any:
    """Over the resources that each node has. The order of operations decides the last digit."""
    fractions, counted = used / np.maximum(allocatable, 1), allocatable > 0
    count = np.maximum(counted.sum(axis=0), 1)
    mean = sum(fractions) / count
    deviation = np.sqrt(sum((fractions - mean) ** 2 * counted) / count)
    lowest = np.where(counted, fractions, 1).min(axis=0)
    return np.where(count == 2, _deviation_of_two(fractions.max(axis=0), lowest), deviation)


class NodeResourcesFit(Plugin):
    """Keeps a pod off nodes that lack the room, and scores the others by how full they would be."""

    class Args(PluginArgs, frozen=True):
        ignored_resources: tuple[str, ...] = ()
        ignored_resource_groups: tuple[str, ...] = ()
        scoring_strategy: ScoringStrategy = ScoringStrategy("LeastAllocated")

        def faults(self) -> Iterator[str]:
            for index, name in enumerate(self.ignored_resources):
                if not is_qualified_name(name):
                    yield f"ignoredResources[{index}]: must be a name such as example.com/gpu"
            for index, group in enumerate(self.ignored_resource_groups):
                if "/" in group or not is_qualified_name(group):
                    yield f"ignoredResourceGroups[{index}]: must be a name such as example.com"
            yield from (f"scoringStrategy.{fault}" for fault in self.scoring_strategy.faults())

    args: Args
    many_worlds = True

    def setup(self) -> None:
        self._scorer = Scorer(self.args.scoring_strategy)
        self._extended = ExtendedResources(self.handle.cluster)

    def events_to_register(self) -> list[Hint]:
        hints = [
            Hint(Pod, Action.DELETE, same_node=True),
            Hint(Pod, Action.UPDATE_POD_SCALE_DOWN, self._shrank),
            Hint(Node, Action.ADD | Action.UPDATE_NODE_ALLOCATABLE, self._grew),
        ]
        if self._extended.enabled:
            hints.append(Hint(DeviceClass, Action.ADD | Action.UPDATE, self._extended.concerns))
        return hints

    def sharing_key(self, pod: Pod) -> object:
        return self._wanted(pod)

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> None:
        state[_WANTED] = self._wanted(pod)

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> list[Rejection] | None:
        rejections: list[Rejection] = []
        for resource, amount in state[_WANTED].items():
            if (short := nodes.short_of(resource, amount)) is not None:
                if resource in self._extended.asked_by(pod):
                    short = short & (nodes.allocatable(resource) > 0)
                resolvable, unresolvable = _insufficient(resource)
                rejections.append(resolvable.where(short))
                if resource != "pods" and self.handle.features.oversized_request_is_unresolvable:
                    too_small = short & (nodes.allocatable(resource) < amount)
                    rejections.append(unresolvable.where(too_small))
        return rejections or None

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        wanted = state[_WANTED]
        # The order of a manifest's keys must not show in the answer.
        short = sorted(node.shortfalls(wanted), key=lambda name: (_FIRST.get(name, 3), name))
        short = [r for r in short if node.allocatable(r) or r not in self._extended.asked_by(pod)]
        return (_shortage(resource, wanted[resource], node) for resource in short)

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> None:
        """Nothing to prepare, but configurations may name this plugin at PreScore."""

    def score(self, state: CycleState, pod: Pod, nodes: Nodes) -> NDArray[np.int16]:
        requests, score = pod.totals.wanted_for_score, self._scorer.score
        extended = self._extended
        if extended.classes and (scored := self._scorer.names.intersection(extended.asked_by(pod))):
            given = {name: extended.amounts(name, nodes) for name in scored}
            return score(requests, nodes, given).astype(np.int16)
        return nodes.memo((*requests.items(),), lambda of: score(requests, of).astype(np.int16))

    def _wanted(self, pod: Pod) -> Mapping[str, int]:
        needs = pod.needs
        if self.args.ignored_resources or self.args.ignored_resource_groups:
            return {name: amount for name, amount in needs.items() if not self._ignored(name)}
        return needs

    def _ignored(self, resource: str) -> bool:
        return is_extended_resource(resource) and (
            resource in self.args.ignored_resources
            or resource.partition("/")[0] in self.args.ignored_resource_groups
        )

    def _shrank(self, pod: Pod, old: Pod, new: Pod) -> bool:
        before, after = old.totals.held, new.totals.held
        return new.uid == pod.uid or any(
            after.get(resource, 0) < before.get(resource, 0) for resource in self._wanted(pod)
        )

    def _grew(self, pod: Pod, old: Node | None, new: Node) -> bool:
        wanted = self._wanted(pod)
        before, after = {} if old is None else old.allocatable, new.allocatable
        # From the moment that the node does not offer it, such a resource sets no limit here.
        after |= {name: sys.maxsize for name in self._extended.asked_by(pod) if not after.get(name)}
        return all(amount <= after.get(name, 0) for name, amount in wanted.items()) and any(
            after[name] > before.get(name, 0) for name in wanted
        )


@lru_cache(maxsize=256)
def _insufficient(resource: str) -> tuple[Status, Status]:
    """For a node on which evictions might make room, and for one that is too small."""
    reason, summary = f"Insufficient {resource}", "not enough {resource}"
    if resource == "pods":
        reason, summary = "Too many pods", "too many pods"
    cause = Cause(summary, kind="resources", resource=resource)
    return Status.unschedulable(reason).because(cause), Status.unresolvable(reason).because(cause)


def _shortage(resource: str, wanted: int, node: NodeInfo) -> Cause:
    allocatable = node.allocatable(resource)
    if resource == "pods":
        heading, wants, detail = "too many pods", "", "{requested} of {allocatable}"
    elif allocatable:
        heading, wants = "not enough {resource}", " (wants {wanted:amount})"
        detail = "{free:rough} free of {allocatable:rough}"
    else:
        heading, wants, detail = "no {resource}", " (wants {wanted:amount})", ""
    return Cause(
        heading + wants,
        detail,
        kind="resources",
        heading=heading,
        resource=resource,
        wanted=wanted,
        free=max(0, node.free(resource)),
        requested=node.requested(resource),
        allocatable=allocatable,
    )
