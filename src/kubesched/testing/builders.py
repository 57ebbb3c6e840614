"""Pods and nodes in one line."""

from kubesched.framework.api import O
from kubesched.manifests.defaults import default_object
from kubesched.manifests.kinds import Json
from kubesched.objects import Node, Pod, Quantity
from kubesched.objects.node import HOSTNAME_LABEL, ZONE_LABEL
from kubesched.objects.patch import merge_patch, without_nulls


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
    capacity = {resource: str(amount) for resource, amount in amounts.items()}
    merge_patch(capacity, (status or {}).get("capacity") or {})
    own_labels = {HOSTNAME_LABEL: name, ZONE_LABEL: zone} | (labels or {})
    raw = {
        "metadata": {"name": name, "labels": own_labels, "annotations": annotations},
        "spec": {"taints": [_taint(each) for each in taints or ()]},
        "status": {"capacity": capacity, "allocatable": capacity},
    }
    return _built(Node, raw, spec, status)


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
    needs = {"requests": requests, "limits": limits}
    container = {"name": "main", "image": "registry.example/app:1", "resources": needs}
    meta = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    placement = {"priority": priority, "nodeSelector": node_selector, "nodeName": on}
    raw = {"metadata": meta, "spec": {"containers": [container], **placement}}
    return _built(Pod, raw, spec, status)


def defaulted(cls: type[O], raw: Json) -> O:
    """A pod or a node gets the API server's defaults, such as requests from limits."""
    # Typed first, so that a malformed field is reported by name.
    typed = cls.from_dict(raw)
    if cls not in (Pod, Node):
        return typed
    copy = without_nulls(typed.raw)
    default_object(cls.KIND.name, copy)
    if isinstance(typed, Pod) and not typed.status.phase:
        # With a phase, `load` would take the pod for one that a cluster had waiting already.
        del copy["status"]["phase"]
    return cls.from_dict(copy)


def _built(cls: type[O], raw: Json, spec: Json | None, status: Json | None) -> O:
    typed = {"apiVersion": cls.KIND.api_version, "kind": cls.KIND.name} | without_nulls(raw)
    return defaulted(cls, merge_patch(typed, {"spec": spec or {}, "status": status or {}}))


def _taint(text: str) -> Json:
    rest, _, effect = text.partition(":")
    key, _, value = rest.partition("=")
    return {"key": key, "value": value or None, "effect": effect or "NoSchedule"}
