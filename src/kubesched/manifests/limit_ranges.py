"""What the API server demands of requests and limits, by itself and through LimitRanges."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from kubesched.manifests.defaults import containers_of, pod_totals
from kubesched.manifests.kinds import Json, LimitRange, LimitRangeItem
from kubesched.objects import Object, Pod, Quantity, parse_quantity
from kubesched.objects.podspec import PodSpec
from kubesched.objects.quantity import NANO, is_extended_resource, parse_all
from kubesched.objects.storage import PersistentVolumeClaim

_Amounts = dict[str, int]

LIMIT_RANGER_ANNOTATION = "kubernetes.io/limit-ranger"
_HUGE_PAGES = "hugepages-"


def apply_defaults(limit_range: LimitRange, spec: Json) -> None:
    limits: dict[str, Quantity] = {}
    requests: dict[str, Quantity] = {}
    for item in limit_range.spec.limits:
        if item.type == "Container":
            limits |= item.max | item.default
            requests |= item.min | item.max | item.default | item.default_request
    for container in containers_of(spec):
        for side, defaults in (("limits", limits), ("requests", requests)):
            if defaults:
                resources = container.setdefault("resources", {})
                resources[side] = defaults | resources.get(side, {})


def violations(limit_ranges: Iterable[LimitRange], obj: Object) -> Iterator[str]:
    for limit_range in limit_ranges:
        for item in limit_range.spec.limits:
            for requests, limits in _subjects(item.type, obj):
                for fault in _faults(item, requests, limits):
                    yield f"LimitRange {limit_range.name}: {fault}"


def _subjects(scope: str, obj: Object) -> Iterator[tuple[_Amounts, _Amounts]]:
    if isinstance(obj, PersistentVolumeClaim) and scope == obj.KIND.name:
        # A claim has no limits, so its request is held to both bounds.
        requests = parse_all(obj.spec.resources.requests)
        yield requests, requests
    elif isinstance(obj, Pod) and scope == "Pod":
        yield pod_totals(obj.spec, "requests"), pod_totals(obj.spec, "limits")
    elif isinstance(obj, Pod) and scope == "Container":
        for container in obj.spec.containers + obj.spec.init_containers:
            yield parse_all(container.resources.requests), parse_all(container.resources.limits)


def _faults(item: LimitRangeItem, requests: _Amounts, limits: _Amounts) -> Iterator[str]:
    for resource, bound in item.min.items():
        rule = f"minimum {resource} usage per {item.type} is {bound}"
        if (request := requests.get(resource)) is None:
            yield f"{rule}, but no request is specified"
        elif min(request, limits.get(resource, request)) < parse_quantity(bound):
            yield f"{rule}, but less is asked for"
    for resource, bound in item.max.items():
        rule = f"maximum {resource} usage per {item.type} is {bound}"
        if resource not in limits:
            yield f"{rule}, but no limit is specified"
        elif max(limits[resource], requests.get(resource, 0)) > parse_quantity(bound):
            yield f"{rule}, but more is asked for"
    for resource, bound in item.max_limit_request_ratio.items():
        rule = f"{resource} max limit to request ratio per {item.type} is {bound}"
        if not requests.get(resource) or not limits.get(resource):
            yield f"{rule}, but the request or the limit is absent or 0"
        elif limits[resource] * NANO > requests[resource] * parse_quantity(bound):
            yield f"{rule}, but the ratio is {limits[resource] / requests[resource]:g}"


def resource_faults(spec: PodSpec) -> Iterator[str]:
    parts = [(f"container {c.name}", c.resources) for c in spec.containers + spec.init_containers]
    for who, resources in (*parts, ("the pod", spec.resources)):
        requests = resources.limits | resources.requests
        for resource, request in requests.items():
            limit = resources.limits.get(resource)
            huge = resource.startswith(_HUGE_PAGES)
            asked = f"{who} requests {request} of {resource}"
            if not huge and not is_extended_resource(resource):
                if limit is not None and parse_quantity(request) > parse_quantity(limit):
                    yield f"{asked}, which must be less than or equal to its limit of {limit}"
            elif limit is None:
                yield f"{asked}, which cannot be overcommitted, so it needs an equal limit"
            elif parse_quantity(request) != parse_quantity(limit):
                yield f"{asked}, which must be equal to its limit of {limit}"
            elif not _is_whole(resource, parse_quantity(request)):
                yield f"{asked}, which must be a whole number{' of pages' * huge}"
            elif huge and "cpu" not in requests and "memory" not in requests:
                yield f"{asked}, so it must also ask for cpu or memory"


def _is_whole(resource: str, nanos: int) -> bool:
    if not resource.startswith(_HUGE_PAGES):
        return nanos % NANO == 0
    with suppress(ValueError, ZeroDivisionError):
        return nanos % parse_quantity(resource.removeprefix(_HUGE_PAGES)) == 0
    return False
