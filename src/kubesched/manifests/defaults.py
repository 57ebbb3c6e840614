"""What the API server fills in by itself, where it bears on placement. Defaults work in place.

The sums of quantities, in billionths, serve LimitRanges and quotas too.
"""

from typing import Literal

import msgspec

from kubesched.manifests.kinds import Json, as_map, values_at
from kubesched.objects import format_amount, to_amount
from kubesched.objects.podspec import PodSpec
from kubesched.objects.quantity import parse_all
from kubesched.objects.requests import container_totals

NAMESPACE_LABEL = "kubernetes.io/metadata.name"


def containers_of(spec: Json) -> list[Json]:
    return [*spec.get("containers", ()), *spec.get("initContainers", ())]


def default_object(kind: str, raw: Json) -> None:
    if kind == "Pod":
        _default_pod(raw.setdefault("spec", {}))
        raw.setdefault("status", {}).setdefault("phase", "Pending")
    elif kind == "Node":
        status = raw.setdefault("status", {})
        if not status.get("allocatable") and "capacity" in status:
            status["allocatable"] = status["capacity"]
    elif kind == "Namespace":
        raw["metadata"].setdefault("labels", {})[NAMESPACE_LABEL] = raw["metadata"]["name"]
    elif kind in ("PersistentVolume", "PersistentVolumeClaim"):
        raw.setdefault("spec", {}).setdefault("volumeMode", "Filesystem")
        # The volume controller makes a new volume Available at once.
        phase = "Available" if kind == "PersistentVolume" else "Pending"
        raw.setdefault("status", {}).setdefault("phase", phase)
    elif kind == "ReplicationController":
        spec = raw.setdefault("spec", {})
        if not spec.get("selector"):
            spec["selector"] = spec.get("template", {}).get("metadata", {}).get("labels", {})


def _default_pod(spec: Json) -> None:
    if not spec.get("schedulerName"):
        spec["schedulerName"] = "default-scheduler"
    for container in containers_of(spec):
        resources = container.get("resources", {})
        if limits := resources.get("limits"):
            resources["requests"] = limits | resources.get("requests", {})
        for port in container.get("ports", ()):
            port["protocol"] = port.get("protocol") or "TCP"
            if spec.get("hostNetwork") and not port.get("hostPort"):
                port["hostPort"] = port.get("containerPort", 0)
    if any(spec.get("resources", {}).values()):
        _default_pod_level(spec["resources"], msgspec.convert(spec, PodSpec))


def _default_pod_level(resources: Json, spec: PodSpec) -> None:
    requests, limits = resources.get("requests", {}), resources.get("limits", {})
    for resource, nanos in container_totals(spec, "limits").items():
        if resource.startswith("hugepages-") and resource not in requests:
            limits.setdefault(resource, as_text(resource, nanos))
    if limits:
        totals = container_totals(spec, "requests")
        summed = {each: as_text(each, totals[each]) for each in totals if each in ("cpu", "memory")}
        resources.update(limits=limits, requests=limits | summed | requests)


def merge_label_keys(pod: Json) -> None:
    """Turn `matchLabelKeys` and `mismatchLabelKeys` into requirements on the pod's own values."""
    spec, labels = pod["spec"], pod["metadata"].get("labels", {})
    terms = values_at(spec, "topologySpreadConstraints")
    for side in spec.get("affinity", {}).values():
        terms += values_at(side, "requiredDuringSchedulingIgnoredDuringExecution")
        terms += values_at(side, "preferredDuringSchedulingIgnoredDuringExecution.podAffinityTerm")
    for term in (each for each in terms if "labelSelector" in as_map(each)):
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
            for key in filter(labels.__contains__, term.get(field, ())):
                requirement = {"key": key, "operator": operator, "values": [labels[key]]}
                add_once(term["labelSelector"].setdefault("matchExpressions", []), requirement)


def add_once(items: list[Json], item: Json) -> None:
    if item not in items:
        items.append(item)


def pod_totals(spec: PodSpec, side: Literal["requests", "limits"]) -> dict[str, int]:
    """The containers' peak, or the pod's own figure where it has one; without overhead."""
    return container_totals(spec, side) | parse_all(getattr(spec.resources, side))


def as_text(name: str, nanos: int) -> str:
    """`name` is a resource, or a quota's name for one, such as `limits.cpu`."""
    resource = name.rpartition("requests.")[2].removeprefix("limits.")
    return format_amount(resource, to_amount(resource, nanos))
