"""How full the nodes are at one moment."""

from collections.abc import Iterable, Mapping
from statistics import median_high
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kubesched.objects import Pod
from kubesched.simulate.readiness import belongs_to_its_node
from kubesched.simulate.simulation import Simulation

_ALWAYS_SHOWN = ("cpu", "memory")


def occupied_nodes(simulation: Simulation) -> set[str]:
    pods = simulation.pods_on_nodes()
    return {pod.spec.node_name for pod in pods if not belongs_to_its_node(pod)}


class Usage:
    """Arrays by node, for cpu, memory, pods and each resource that some pod holds."""

    def __init__(self, simulation: Simulation) -> None:
        nodes = simulation.scheduler.cluster.nodes
        offered = {resource for node in nodes for resource in node.status.allocatable}
        others = sorted(offered - {*_ALWAYS_SHOWN, "pods"})
        shown = [*_ALWAYS_SHOWN, *(each for each in others if nodes.requested(each).any()), "pods"]
        self.requested = {each: np.array(nodes.requested(each)) for each in shown}
        self.allocatable = {each: np.array(nodes.allocatable(each)) for each in shown}
        self.schedulable = np.array([not node.spec.unschedulable for node in nodes], np.bool_)
        self.names = list(nodes.names)
        self.labels = [node.labels for node in nodes]

    def totals(self, resource: str) -> tuple[int, int]:
        """Requested and allocatable, on the nodes that are not cordoned."""
        if resource not in self.requested:
            return 0, 0
        # Python's integers, since the sum may not fit in 64 bits.
        requested = sum(self.requested[resource][self.schedulable].tolist())
        return requested, sum(self.allocatable[resource][self.schedulable].tolist())

    def share(self, resource: str) -> float:
        requested, allocatable = self.totals(resource)
        return requested / allocatable if allocatable else 0.0

    def shares(self, resource: str) -> NDArray[np.float64]:
        """Of each node that has the resource and is not cordoned."""
        has = self.schedulable & (self.allocatable[resource] > 0)
        return self.requested[resource][has] / self.allocatable[resource][has]

    def stranded(self, resource: str, typical: Mapping[str, int]) -> float:
        """The share of a resource that is free, but on nodes with no room for a typical pod."""
        if not (whole := self.totals(resource)[1]):
            return 0.0
        free = {each: self.allocatable[each] - used for each, used in self.requested.items()}
        full = free["pods"] < 1
        for each in typical.keys() & free.keys():
            full |= free[each] < typical[each]
        return float(sum(free[resource][full & self.schedulable].clip(0).tolist()) / whole)

    def to_json(self) -> dict[str, Any]:
        return {
            resource: dict(zip(("requested", "allocatable"), self.totals(resource), strict=True))
            for resource in self.requested
        }


def typical_requests(pods: Iterable[Pod], resource: str) -> dict[str, int]:
    """The median requests of the pods that ask for a resource."""
    asking = [pod.requests for pod in pods if pod.requests.get(resource)]
    return {
        each: median_high(requests.get(each, 0) for requests in asking)
        for each in ((*_ALWAYS_SHOWN, resource) if asking else ())
    }
