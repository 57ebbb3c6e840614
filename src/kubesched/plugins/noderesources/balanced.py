"""Favours nodes whose resources would be used in equal shares."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kubesched import (
    MAX_SCORE,
    Amounts,
    CycleState,
    IntArray,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    Status,
)
from kubesched.plugins.noderesources.strategies import (
    DEFAULT_RESOURCES,
    ResourceSpec,
    scored_resources,
)


class NodeResourcesBalancedAllocation(Plugin):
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
        names = [each.name for each in scored_resources(self.args.resources, requests)]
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
        balance = np.subtract(1, deviation, out=deviation)
        balance *= MAX_SCORE
        scores: NDArray[np.int16] = balance.astype(np.int16)
        return scores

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
