"""Nodes for the sandbox: made up, or taken from a dump."""

from collections.abc import Sequence
from itertools import cycle

from kubesched.manifests import load
from kubesched.objects import Node
from kubesched.objects.node import HOSTNAME_LABEL, ZONE_LABEL
from kubesched.sandbox.plane import Json

_ZONES = ("zone-a", "zone-b", "zone-c")
_PLATFORM = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
_READY = {"type": "Ready", "status": "True", "reason": "KubeletReady"}


def fake_nodes(count: int) -> list[Json]:
    """Returns equal nodes, `node-1` and so on, dealt out over three zones."""
    room = {"cpu": "8", "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "110"}
    status, nodes = {"capacity": room, "allocatable": room}, []
    for number, zone in zip(range(1, count + 1), cycle(_ZONES), strict=False):
        name = f"node-{number}"
        labels = _PLATFORM | {HOSTNAME_LABEL: name, ZONE_LABEL: zone}
        nodes.append(_copy({"metadata": {"name": name, "labels": labels}, "status": status}))
    return nodes


def nodes_from(paths: Sequence[str]) -> list[Json]:
    """Returns the nodes of some manifests, ready to be created."""
    manifests = load(paths)
    manifests.require_nodes()
    return [_copy(obj.raw) for obj in manifests.objects if isinstance(obj, Node)]


def _copy(node: Json) -> Json:
    """Keeps what scheduling reads.

    Addresses would send `kubectl logs` to the real machines, and owners that do not exist here
    would have the garbage collector delete the node.
    """
    status = _pick(node, "status", "capacity", "allocatable", "images", "nodeInfo", "conditions")
    return {
        "metadata": _pick(node, "metadata", "name", "labels", "annotations"),
        "spec": _pick(node, "spec", "taints", "unschedulable"),
        "status": {"conditions": [_READY]} | status,
    }


def _pick(node: Json, part: str, *names: str) -> Json:
    return {name: value for name in names if (value := (node.get(part) or {}).get(name))}
