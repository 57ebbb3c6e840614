"""What the API server's validation demands of requests and limits."""

from collections.abc import Iterator
from contextlib import suppress

from kubesched.objects import parse_quantity
from kubesched.objects.podspec import PodSpec, ResourceRequirements
from kubesched.objects.quantity import NANO, is_extended_resource

_HUGE_PAGES = "hugepages-"


def resource_faults(spec: PodSpec) -> Iterator[str]:
    for container in spec.containers + spec.init_containers:
        for fault in _faults(container.resources):
            yield f"container {container.name} {fault}"
    if spec.resources.requests or spec.resources.limits:
        for fault in _faults(spec.resources):
            yield f"the pod {fault}"


def _faults(resources: ResourceRequirements) -> Iterator[str]:
    requests = resources.limits | resources.requests
    for resource, request in requests.items():
        limit = resources.limits.get(resource)
        huge = resource.startswith(_HUGE_PAGES)
        if not huge and not is_extended_resource(resource):
            if limit is not None and parse_quantity(request) > parse_quantity(limit):
                yield (
                    f"requests {request} of {resource}, which must be less than or equal to "
                    f"its limit of {limit}"
                )
            continue
        asked = f"requests {request} of {resource}"
        if limit is None:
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
