"""Pods and nodes in one line."""

from typing import Any

from kubesched.objects import Node, Pod, Quantity
from kubesched.objects.node import HOSTNAME_LABEL, ZONE_LABEL
from kubesched.objects.patch import merge_patch, without_nulls

Json = dict[str, Any]


def node(
    name: str,
    *,
    cpu: Quantity = 4,
    memory: Quantity = "16Gi",
    pods: int = 110,
    resources: dict[str, Quantity] | None = None,
    zone: str | None = None,
    labels: dict[str, str] | None = None,
    annotations: dict[str, str] | None = None,
    taints: list[str] | None = None,
    spec: Json | None = None,
    status: Json | None = None,
) -> Node:
    """A taint is "key=value:Effect", as for kubectl. `spec` and `status` are as in YAML."""
    if isinstance(taints, str):
        raise TypeError(f"give taints as a list: [{taints!r}]")
    amounts = {"cpu": cpu, "memory": memory, "pods": pods} | (resources or {})
    allocatable = {resource: str(amount) for resource, amount in amounts.items()}
    raw = {
        "metadata": {
            "name": name,
            "labels": {HOSTNAME_LABEL: name, ZONE_LABEL: zone} | (labels or {}),
            "annotations": annotations,
        },
        "spec": {"taints": [_taint(each) for each in taints or ()]},
        "status": {"capacity": allocatable, "allocatable": allocatable},
    }
    return Node.from_dict(_with(raw, Node, spec, status))


def pod(
    name: str,
    *,
    namespace: str = "default",
    cpu: Quantity | None = None,
    memory: Quantity | None = None,
    resources: dict[str, Quantity] | None = None,
    labels: dict[str, str] | None = None,
    annotations: dict[str, str] | None = None,
    priority: int | None = None,
    node_selector: dict[str, str] | None = None,
    on: str | None = None,
    spec: Json | None = None,
    status: Json | None = None,
) -> Pod:
    """`on` binds it to a node already. `spec` and `status` are as in YAML."""
    amounts = {"cpu": cpu, "memory": memory} | (resources or {})
    requests = {resource: str(amount) for resource, amount in amounts.items() if amount is not None}
    limits = {resource: amount for resource, amount in requests.items() if "/" in resource}
    raw = {
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": labels,
            "annotations": annotations,
        },
        "spec": {
            "containers": [
                {
                    "name": "main",
                    "image": "registry.example/app:1",
                    "resources": {"requests": requests, "limits": limits},
                }
            ],
            "priority": priority,
            "nodeSelector": node_selector,
            "nodeName": on,
        },
    }
    return Pod.from_dict(_with(raw, Pod, spec, status))


def _with(raw: Json, cls: type[Pod | Node], spec: Json | None, status: Json | None) -> Json:
    typed = {"apiVersion": cls.KIND.api_version, "kind": cls.KIND.name} | without_nulls(raw)
    return merge_patch(typed, {"spec": spec or {}, "status": status or {}})


def _taint(text: str) -> Json:
    rest, _, effect = text.partition(":")
    key, _, value = rest.partition("=")
    return {"key": key, "value": value or None, "effect": effect or "NoSchedule"}
