"""Favours nodes whose resources would be used in equal shares."""

from collections.abc import Iterator

import numpy as np

from kubesched import MAX_SCORE, CycleState, IntArray, Nodes, Plugin, PluginArgs, Pod, Status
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

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        # A pod that asks for nothing changes no balance, so all such pods would pick one node.
        return None if self._asks(pod) else Status.skip()

    def score(self, state: CycleState, pod: Pod, nodes: Nodes) -> IntArray | int:
        requests = pod.totals.held
        resources = scored_resources(self.args.resources, requests)
        if not self._asks(pod):
            return 0
        fractions, counted = [], []
        for resource in resources:
            allocatable = nodes.allocatable(resource.name)
            used = nodes.requested(resource.name) + requests.get(resource.name, 0)
            fractions.append(np.minimum(used, allocatable) / np.maximum(allocatable, 1))
            counted.append(allocatable > 0)
        if len(resources) == 2:
            deviation = np.abs(fractions[0] - fractions[1]) / 2 * (counted[0] & counted[1])
        else:
            deviation = _deviation(np.array(fractions), np.array(counted))
        scores: IntArray = ((1 - deviation) * MAX_SCORE).astype(np.int64)
        return scores

    def _asks(self, pod: Pod) -> bool:
        requests = pod.totals.held
        return any(requests.get(each.name) for each in self.args.resources or DEFAULT_RESOURCES)


def _deviation(fractions: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Over the resources that each node has. The order of operations decides the last digit."""
    count = np.maximum(counted.sum(axis=0), 1)
    mean = sum(fractions) / count
    deviation = np.sqrt(sum((fractions - mean) ** 2 * counted) / count)
    lowest = np.where(counted, fractions, 1).min(axis=0)
    of_two = (fractions.max(axis=0) - lowest) / 2
    return np.asarray(np.where(count == 2, of_two, deviation))
