"""Keeps two pods from taking the same port of a node."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from kubesched import (
    Action,
    Cause,
    CycleState,
    Hint,
    Node,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    PodSet,
    Rejection,
    StateKey,
    Status,
)

_EVERY_ADDRESS = "0.0.0.0"
_TAKEN = Status.unschedulable("node(s) didn't have free ports for the requested pod ports")

_Port = tuple[str, int, str | None]
"""Protocol, number and address; an address of None stands for any one of them."""

_CLASHES: StateKey[list[tuple[_Port, PodSet]]] = StateKey("PreFilterNodePorts", clone=None)


class NodePorts(Plugin):
    many_worlds = True

    def setup(self) -> None:
        self._sidecars = self.handle.features.sidecar_ports
        self._holders = self.handle.cluster.tally(
            held_ports if self._sidecars else _held_by_containers
        )

    def events_to_register(self) -> list[Hint]:
        freed = Hint(Pod, Action.DELETE, self._freed_a_port, same_node=True)
        return [Hint(Node, Action.ADD), freed]

    def sharing_key(self, pod: Pod) -> object:
        return _host_ports(pod, self._sidecars)

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        if not (clashing := clashing_ports(pod, self._sidecars)):
            return Status.skip()
        state[_CLASHES] = [(port, self._holders[port]) for port in clashing]
        return None

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejection:
        taken = np.zeros(len(nodes), np.bool_)
        for _, holders in state[_CLASHES]:
            if holders:
                taken |= nodes.count(holders) > 0
        return _TAKEN.where(taken)

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        for (protocol, number, _), holders in state[_CLASHES]:
            for holder in node.pods_in(holders):
                yield Cause(
                    "host port {port}/{protocol} is taken",
                    "by {pod}",
                    kind="host-port",
                    port=number,
                    protocol=protocol,
                    pod=holder.key,
                )

    def _freed_a_port(self, pod: Pod, old: Pod, new: None) -> bool:
        return not set(held_ports(old)).isdisjoint(clashing_ports(pod, self._sidecars))


def _host_ports(pod: Pod, sidecars: bool) -> list[_Port]:
    spec = pod.spec
    running = spec.containers
    if spec.init_containers and sidecars:
        running += tuple(each for each in spec.init_containers if each.always_restarts)
    return [
        (port.protocol or "TCP", port.host_port, port.host_ip or _EVERY_ADDRESS)
        for container in running
        for port in container.ports
        if port.host_port > 0
    ]


def held_ports(pod: Pod, sidecars: bool = True) -> list[_Port]:
    ports = _host_ports(pod, sidecars)
    return ports and ports + [(protocol, number, None) for protocol, number, _ in ports]


def clashing_ports(pod: Pod, sidecars: bool = True) -> list[_Port]:
    """What no other pod on the node may hold."""
    return [
        (protocol, number, other)
        for protocol, number, address in _host_ports(pod, sidecars)
        for other in ((None,) if address == _EVERY_ADDRESS else (address, _EVERY_ADDRESS))
    ]


_held_by_containers = partial(held_ports, sidecars=False)
