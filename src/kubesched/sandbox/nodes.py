"""Nodes for the sandbox: made up, or taken from a dump."""

from collections.abc import Sequence

from kubesched.manifests import load
from kubesched.objects import Node
from kubesched.sandbox.plane import Json

_ZONES = ("zone-a", "zone-b", "zone-c")


def fake_nodes(count: int) -> list[Json]:
    """Returns equal nodes, `node-1` and so on, dealt out over three zones."""
    room = {"cpu": "8", "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "110"}
    return [
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": f"node-{index + 1}",
                "labels": {
                    "kubernetes.io/hostname": f"node-{index + 1}",
                    "kubernetes.io/os": "linux",
                    "kubernetes.io/arch": "amd64",
                    "topology.kubernetes.io/zone": _ZONES[index % len(_ZONES)],
                },
            },
            "status": {"capacity": room, "allocatable": room, "conditions": [_ready()]},
        }
        for index in range(count)
    ]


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
    status = _pick(node.get("status"), "capacity", "allocatable", "images", "nodeInfo")
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": _pick(node["metadata"], "name", "labels", "annotations"),
        "spec": _pick(node.get("spec"), "taints", "unschedulable"),
        "status": status
        | {"conditions": (node.get("status") or {}).get("conditions") or [_ready()]},
    }


def _pick(fields: Json | None, *names: str) -> Json:
    return {name: value for name, value in (fields or {}).items() if name in names}


def _ready() -> Json:
    return {"type": "Ready", "status": "True", "reason": "KubeletReady"}
