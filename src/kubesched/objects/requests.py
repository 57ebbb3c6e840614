"""What a pod asks of a node, worked out from its containers."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import msgspec

from kubesched.objects.parsed import remembered
from kubesched.objects.podspec import Container, ContainerStatus, PodSpec, PodStatus
from kubesched.objects.quantity import Quantity, parse_quantity, to_amount

_Nanos = dict[str, int]
_Quantities = dict[str, Quantity]

# What a container that names no request counts for when nodes are scored by how full they are.
_ASSUMED: _Nanos = {"cpu": parse_quantity("100m"), "memory": parse_quantity("200Mi")}


class Requests:
    """A pod's totals, as amounts by resource, in the four ways that upstream counts them."""

    __slots__ = ("held", "held_for_score", "wanted", "wanted_for_score")

    wanted: Mapping[str, int]
    """What the spec asks for."""
    wanted_for_score: Mapping[str, int]
    """The containers' part of that, with defaults for absent cpu and memory."""
    held: Mapping[str, int]
    """What the pod takes up on its node, which differs from `wanted` during a resize."""
    held_for_score: Mapping[str, int]
    """The same, with defaults for absent cpu and memory."""

    def holds_same(self, other: "Requests") -> bool:
        return self is other or (self.held, self.held_for_score) == (
            other.held,
            other.held_for_score,
        )


class _ContainerRequests(NamedTuple):
    """One container's requests."""

    spec: _Quantities
    init: bool
    sidecar: bool
    # While it is resized, a container holds the largest of these.
    resizing: list[_Quantities]


_Inputs = tuple[PodSpec, tuple[ContainerStatus, ...], bool]
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Inputs).decode


def compute_requests(spec: PodSpec, status: PodStatus) -> Requests:
    """Cached by the fields that count, so replicas share one result."""
    statuses = status.container_statuses + status.init_container_statuses
    infeasible = bool(statuses) and any(
        condition.type == "PodResizePending" and condition.reason == "Infeasible"
        for condition in status.conditions
    )
    read = PodSpec(
        containers=spec.containers,
        init_containers=spec.init_containers,
        resources=spec.resources,
        overhead=spec.overhead,
    )
    return _compute(_encode((read, statuses, infeasible)))


def container_totals(spec: PodSpec, side: Literal["requests", "limits"]) -> dict[str, int]:
    """The most that the containers ask for at one time, in billionths."""
    amounts = [
        _nanos(getattr(each.resources, side)) for each in spec.containers + spec.init_containers
    ]
    return _peak(_all_requests(spec, (), False), amounts)


def _all_requests(
    spec: PodSpec, statuses: tuple[ContainerStatus, ...], infeasible: bool
) -> list[_ContainerRequests]:
    by_name = {each.name: each for each in statuses}
    return [
        _requests_of(container, init, by_name.get(container.name), infeasible)
        for init, containers in ((False, spec.containers), (True, spec.init_containers))
        for container in containers
    ]


def _requests_of(
    container: Container, init: bool, status: ContainerStatus | None, infeasible: bool
) -> _ContainerRequests:
    requests = container.resources.requests
    sidecar = init and container.restart_policy == "Always"
    resizing = []
    if status is not None and status.resources is not None and (sidecar or not init):
        resizing = [status.resources.requests, status.allocated_resources or {}]
        if not infeasible:
            resizing.append(requests)
    return _ContainerRequests(requests, init, sidecar, resizing)


@remembered(8192)
def _compute(encoded: bytes) -> Requests:
    spec, statuses, infeasible = _decode(encoded)
    containers = _all_requests(spec, statuses, infeasible)
    pod_level = {
        resource: nanos
        for resource, nanos in _nanos(spec.resources.requests).items()
        if resource in ("cpu", "memory") or resource.startswith("hugepages-")
    }
    overhead = _nanos(spec.overhead or {})
    asked = [_nanos(each.spec) for each in containers]
    holding = [
        _largest(*map(_nanos, each.resizing)) if each.resizing else own
        for each, own in zip(containers, asked, strict=True)
    ]

    def total(requests: list[_Nanos], absent: _Nanos, replace: _Nanos) -> dict[str, int]:
        summed = _peak(containers, [absent | each for each in requests]) | replace
        return {name: to_amount(name, nanos) for name, nanos in _sum(summed, overhead).items()}

    result = Requests()
    result.wanted = total(asked, {}, pod_level)
    names_both = not pod_level and all(each.keys() >= _ASSUMED.keys() for each in asked)
    result.wanted_for_score = result.wanted if names_both else total(asked, _ASSUMED, {})
    if holding == asked and not pod_level:
        result.held, result.held_for_score = result.wanted, result.wanted_for_score
        return result
    result.held = total(holding, {}, pod_level)
    assumed = {
        name: nanos for name, nanos in _ASSUMED.items() if not pod_level or name not in result.held
    }
    result.held_for_score = total(holding, assumed, pod_level)
    return result


def _peak(containers: list[_ContainerRequests], requests: list[_Nanos]) -> _Nanos:
    """The most that the containers need at one time, from the first init container on."""
    running: _Nanos = {}
    sidecars: _Nanos = {}
    starting: list[_Nanos] = []
    for container, request in zip(containers, requests, strict=True):
        if container.sidecar:
            sidecars = _sum(sidecars, request)
        elif container.init:
            starting.append(_sum(sidecars, request))
            continue
        running = _sum(running, request)
    return _largest(running, *starting)


def _nanos(quantities: _Quantities) -> _Nanos:
    return {resource: parse_quantity(quantity) for resource, quantity in quantities.items()}


def _sum(first: _Nanos, second: _Nanos) -> _Nanos:
    if not first:
        return second.copy()
    total = first.copy()
    for resource, nanos in second.items():
        total[resource] = total.get(resource, 0) + nanos
    return total


def _largest(first: _Nanos, *others: _Nanos) -> _Nanos:
    largest = first.copy()
    for other in others:
        for resource, nanos in other.items():
            largest[resource] = max(largest.get(resource, 0), nanos)
    return largest
