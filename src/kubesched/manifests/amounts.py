"""Sums of quantities, in billionths, for defaulting, LimitRanges and quotas."""

from collections.abc import Mapping
from typing import Literal

from kubesched.objects import Quantity, format_amount, parse_quantity, to_amount
from kubesched.objects.podspec import PodSpec, ResourceRequirements
from kubesched.objects.requests import container_totals

Side = Literal["requests", "limits"]


def parse_all(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    return {resource: parse_quantity(quantity) for resource, quantity in quantities.items()}


def side_of(resources: ResourceRequirements, side: Side) -> dict[str, int]:
    return parse_all(resources.requests if side == "requests" else resources.limits)


def pod_totals(spec: PodSpec, side: Side) -> dict[str, int]:
    """The containers' peak, or the pod's own figure where it has one; without overhead."""
    return container_totals(spec, side) | side_of(spec.resources, side)


def as_text(name: str, nanos: int) -> str:
    """`name` is a resource, or a quota's name for one, such as `limits.cpu`."""
    resource = name.rpartition("requests.")[2].removeprefix("limits.")
    return format_amount(resource, to_amount(resource, nanos))
