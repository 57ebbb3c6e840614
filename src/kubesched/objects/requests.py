"""What a pod asks of a node, worked out from its containers."""

from collections.abc import Mapping
from functools import reduce
from typing import Literal

import msgspec

from kubesched.objects.features import DEFAULT_FEATURES, Features
from kubesched.objects.parsed import remembered
from kubesched.objects.podspec import Container, ContainerStatus, PodSpec, PodStatus
from kubesched.objects.quantity import parse_all, parse_quantity, to_amount

_Nanos = dict[str, int]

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
        return self is other or (
            self.held == other.held and self.held_for_score == other.held_for_score
        )


_Inputs = tuple[PodSpec, PodStatus | None, bool, bool]
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Inputs).decode


def compute_requests(
    spec: PodSpec, status: PodStatus, features: Features = DEFAULT_FEATURES
) -> Requests:
    """Cached by the fields that count, so replicas share one result."""
    statuses = status.container_statuses + status.init_container_statuses
    reported, infeasible = None, False
    if features.resize_counts_status and (statuses or status.resources is not None):
        reported = PodStatus(
            container_statuses=statuses,
            resources=status.resources,
            allocated_resources=status.allocated_resources,
        )
        infeasible = any(
            condition.type == "PodResizePending" and condition.reason == "Infeasible"
            for condition in status.conditions
        )
    read = PodSpec(
        containers=spec.containers,
        init_containers=spec.init_containers,
        resources=spec.resources,
        overhead=spec.overhead,
    )
    return _compute(_encode((read, reported, infeasible, features.resize_compares_totals)))


def container_totals(spec: PodSpec, side: Literal["requests", "limits"]) -> dict[str, int]:
    """The most that the containers ask for at one time, in billionths."""
    return _peak(spec, [parse_all(getattr(each.resources, side)) for each in _containers(spec)])


@remembered(8192)
def _compute(encoded: bytes) -> Requests:
    spec, status, infeasible, compares_totals = _decode(encoded)
    overhead = parse_all(spec.overhead or {})
    asked = [parse_all(each.resources.requests) for each in _containers(spec)]
    pod_level = {
        resource: nanos
        for resource, nanos in parse_all(spec.resources.requests).items()
        if resource in ("cpu", "memory") or resource.startswith("hugepages-")
    }

    def total(
        versions: list[list[_Nanos]], absent: _Nanos, replace: _Nanos, *whole: _Nanos
    ) -> dict[str, int]:
        """The largest of several versions of the containers' requests, and of `whole` totals."""
        peaks = [_peak(spec, [absent | each for each in version]) for version in versions]
        summed = _largest({}, *peaks, *whole) | replace
        return {name: to_amount(name, nanos) for name, nanos in _sum(summed, overhead).items()}

    result = Requests()
    result.wanted = total([asked], {}, pod_level)
    names_both = not pod_level and all(each.keys() >= _ASSUMED.keys() for each in asked)
    result.wanted_for_score = result.wanted if names_both else total([asked], _ASSUMED, {})
    holding, whole = [asked], []
    if status is not None:
        own = _sizes(status)
        holding = [] if infeasible else holding
        if not compares_totals:
            holding = [_largest_of_each(spec, status, infeasible)]
        elif all(own):
            whole = own
        else:
            holding += _allocated_and_actual(spec, status, infeasible)
        if status.resources is not None:
            largest = _largest({} if infeasible else pod_level, *own)
            pod_level = {resource: largest.get(resource, 0) for resource in pod_level}
    if holding == [asked] and not (pod_level or whole):
        result.held, result.held_for_score = result.wanted, result.wanted_for_score
        return result
    result.held = total(holding, {}, pod_level, *whole)
    assumed = {
        name: nanos for name, nanos in _ASSUMED.items() if not pod_level or name not in result.held
    }
    result.held_for_score = total(holding, assumed, pod_level, *whole)
    return result


def _largest_of_each(spec: PodSpec, status: PodStatus, infeasible: bool) -> list[_Nanos]:
    """An ordinary init container is never resized."""
    holding = []
    for index, (container, reported) in enumerate(_with_statuses(spec, status)):
        asked = parse_all(container.resources.requests)
        if reported.resources and (index < len(spec.containers) or container.always_restarts):
            asked = _largest({} if infeasible else asked, *_sizes(reported))
        holding.append(asked)
    return holding


def _allocated_and_actual(spec: PodSpec, status: PodStatus, infeasible: bool) -> list[list[_Nanos]]:
    all_allocated, all_actual = [], []
    for container, reported in _with_statuses(spec, status):
        allocated, actual = _sizes(reported)
        known = allocated or ({} if infeasible else parse_all(container.resources.requests))
        all_allocated.append(known)
        all_actual.append(actual or known)
    return [all_allocated, all_actual]


def _containers(spec: PodSpec) -> tuple[Container, ...]:
    return spec.containers + spec.init_containers


def _with_statuses(spec: PodSpec, status: PodStatus) -> list[tuple[Container, ContainerStatus]]:
    by_name = {each.name: each for each in status.container_statuses}
    return [(each, by_name.get(each.name, ContainerStatus())) for each in _containers(spec)]


def _sizes(status: ContainerStatus | PodStatus) -> list[_Nanos]:
    """The allocated and the actual requests that a kubelet reports, which differ in a resize."""
    actual = status.resources.requests if status.resources else {}
    return [parse_all(status.allocated_resources or {}), parse_all(actual)]


def _peak(spec: PodSpec, requests: list[_Nanos]) -> _Nanos:
    """The most that the containers need at one time, from the first init container on."""
    if len(requests) == 1:
        return requests[0]
    count = len(spec.containers)
    sidecars: _Nanos = {}
    starting: list[_Nanos] = []
    for container, request in zip(spec.init_containers, requests[count:], strict=True):
        if container.always_restarts:
            sidecars = _sum(sidecars, request)
        else:
            starting.append(_sum(sidecars, request))
    return _largest(reduce(_sum, requests[:count], sidecars), *starting)


def _sum(first: _Nanos, second: _Nanos) -> _Nanos:
    return first | {resource: first.get(resource, 0) + nanos for resource, nanos in second.items()}


def _largest(first: _Nanos, *others: _Nanos) -> _Nanos:
    largest = first.copy()
    for other in others:
        for resource, nanos in other.items():
            largest[resource] = max(largest.get(resource, 0), nanos)
    return largest
