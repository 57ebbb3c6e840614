"""New nodes that are like a given one."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import count, islice
from typing import Any

from kubesched.manifests.kinds import json_of
from kubesched.objects import Node, Object, Pod
from kubesched.objects.base import OwnerReference
from kubesched.objects.node import HOSTNAME_LABEL, is_transient
from kubesched.simulate.controllers import Controllers
from kubesched.simulate.readiness import is_static

MAX_ADDED_NODES = 20_000

_KEY_OF_AN_IDENTITY = re.compile(r"(host|node|instance|machine)[-_.]?(name|id)$", re.IGNORECASE)
_KEY_OF_A_NAME = re.compile(r"(name|node|host|id|instance|machine|server)$", re.IGNORECASE)
_KEY_OF_A_GROUP = re.compile(r"(pool|group|class|cluster|zone)[-_.]?(name|id)?$", re.IGNORECASE)


class Shape:
    def __init__(self, node: Node, objects: Collection[Object]) -> None:
        self.node = node
        others = [obj for obj in objects if isinstance(obj, Node) and obj.name != node.name]
        self.own_labels = {key for key in node.labels if _names_the_node(key, node, others)}
        """The keys of the labels that name the node itself."""
        self.attached = [obj for obj in objects if _belongs_to(node, obj)]
        """Its CSINode, ResourceSlices and static pods."""

    def add_to(self, controllers: Controllers, number: int) -> None:
        candidates = (f"{self.node.name[:50]}-new-{index}" for index in count(1))
        free = (name for name in candidates if controllers.api.find(Node, name) is None)
        for name in islice(free, number):
            controllers.nodes.added.append(name)
            for obj in self.named(name):
                # A static pod runs whatever the API server's admission makes of it.
                (controllers.api.add if isinstance(obj, Pod) else controllers.apply)(obj)

    def named(self, name: str) -> Iterator[Object]:
        """A node that has just joined: healthy, not cordoned, and with no image pulled."""
        node, raw = self.node, self.node.raw
        labels = node.labels | dict.fromkeys([*self.own_labels, HOSTNAME_LABEL], name)
        taints = [taint for taint in node.spec.taints if not is_transient(taint)]
        status = raw.get("status") or {}
        room = {key: status.get(key, {}) for key in ("capacity", "allocatable")}
        meta: dict[str, Any] = {"name": name, "labels": labels, "annotations": node.annotations}
        yield Node.from_dict({"metadata": meta, "spec": {"taints": taints}, "status": room})
        for obj in self.attached:
            raw = {key: value for key, value in obj.raw.items() if key != "status"}
            meta = {"name": name, "labels": obj.labels, "annotations": obj.annotations}
            if isinstance(obj, Pod):
                meta["name"] = f"{obj.name.removesuffix(f'-{node.name}')}-{name}"
                meta["namespace"] = obj.namespace
                meta["ownerReferences"] = [OwnerReference("v1", "Node", name, controller=True)]
                raw["spec"]["nodeName"] = name
            elif obj.KIND.name == "ResourceSlice":
                meta["name"], spec = f"{name}-{obj.name}", raw["spec"]
                # The pool may have more slices on other nodes. The copy's has only these.
                pools = [_pool_of(each) for each in self.attached if each.KIND == obj.KIND]
                spec["pool"]["resourceSliceCount"] = pools.count(_pool_of(obj))
                spec["nodeName"], spec["pool"]["name"] = name, f"{name}/{spec['pool']['name']}"
            yield obj.from_dict(raw | {"metadata": meta})


def _belongs_to(node: Node, obj: Object) -> bool:
    if isinstance(obj, Pod):
        return obj.spec.node_name == node.name and is_static(obj) and not obj.finished
    if obj.KIND.name == "ResourceSlice":
        return bool(json_of(obj).get("spec", {}).get("nodeName") == node.name)
    return obj.KIND.name == "CSINode" and obj.name == node.name


def _pool_of(resource_slice: Any) -> object:
    return resource_slice.spec.driver, resource_slice.spec.pool


def _names_the_node(key: str, node: Node, others: Iterable[Node]) -> bool:
    """A node may also be named after its pool or its type, and that label must stay."""
    value, peers = node.labels[key], [each for each in others if key in each.labels]
    if any(each.labels[key] == value for each in peers):
        return False
    if _KEY_OF_AN_IDENTITY.search(key):
        return True
    if value not in _names_of(node) or _KEY_OF_A_GROUP.search(key):
        return False
    if _KEY_OF_A_NAME.search(key):
        return True
    # Nodes that are written by hand are often all named after the value of some label.
    dumped = bool(node.metadata.resource_version)
    return dumped and bool(peers) and all(each.labels[key] in _names_of(each) for each in peers)


def _names_of(node: Node) -> set[str]:
    provider_id = str(json_of(node).get("spec", {}).get("providerID") or node.name)
    hostname = node.labels.get(HOSTNAME_LABEL, node.name)
    return {node.name, node.name.partition(".")[0], hostname, provider_id.rpartition("/")[2]}
