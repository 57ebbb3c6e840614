"""New nodes that are like a given one."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, Self

from kubesched.objects import Node, Object
from kubesched.objects.lifecycle_taints import is_transient
from kubesched.objects.node import HOSTNAME_LABEL
from kubesched.simulate.controllers import Controllers

MAX_ADDED_NODES = 20_000

_KEY_OF_AN_IDENTITY = re.compile(r"(host|node|instance|machine)[-_.]?(name|id)$", re.IGNORECASE)
_KEY_OF_A_NAME = re.compile(r"(name|node|host|id|instance|machine|server)$", re.IGNORECASE)
_KEY_OF_A_GROUP = re.compile(r"(pool|group|class|cluster|zone)[-_.]?(name|id)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Shape:
    node: Node
    attached: tuple[Object, ...]
    """Its CSINode and ResourceSlices, which hold its volume limits and its devices."""
    own_labels: frozenset[str]
    """The keys of the labels that name the node itself."""

    @classmethod
    def of(cls, node: Node, objects: Collection[Object]) -> Self:
        attached = (
            obj
            for obj in objects
            if (obj.KIND.name == "CSINode" and obj.name == node.name)
            or (obj.KIND.name == "ResourceSlice" and _spec(obj).get("nodeName") == node.name)
        )
        others = [obj for obj in objects if isinstance(obj, Node) and obj.name != node.name]
        own_labels = frozenset(key for key in node.labels if _names_the_node(key, node, others))
        return cls(node, tuple(attached), own_labels)

    def add_to(self, controllers: Controllers, number: int) -> None:
        candidates = (f"{self.node.name[:50]}-new-{index}" for index in count(1))
        free = (name for name in candidates if controllers.api.find(Node, name) is None)
        for name in islice(free, number):
            controllers.nodes.added.append(name)
            for obj in self.named(name):
                controllers.apply(obj)

    def named(self, name: str) -> Iterator[Object]:
        """A node that has just joined: healthy, not cordoned, and with no image pulled."""
        node, raw = self.node, self.node.raw
        labels = node.labels | dict.fromkeys(self.own_labels, name)
        taints = [taint for taint in node.spec.taints if not is_transient(taint)]
        status = raw.get("status") or {}
        yield Node.from_dict(
            {
                "metadata": {
                    "name": name,
                    "labels": labels | {HOSTNAME_LABEL: name},
                    "annotations": node.annotations,
                },
                "spec": {"taints": taints},
                "status": {
                    key: status[key] for key in ("capacity", "allocatable") if key in status
                },
            }
        )
        for obj in self.attached:
            meta, spec = {"name": name, "annotations": obj.annotations}, _spec(obj)
            if obj.KIND.name == "ResourceSlice":
                meta["name"] = f"{name}-{obj.name}"
                spec["nodeName"], spec["pool"]["name"] = name, f"{name}/{spec['pool']['name']}"
            yield obj.from_dict({"metadata": meta, "spec": spec})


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
    provider_id = str(_spec(node).get("providerID") or node.name)
    hostname = node.labels.get(HOSTNAME_LABEL, node.name)
    return {node.name, node.name.partition(".")[0], hostname, provider_id.rpartition("/")[2]}


def _spec(obj: Object) -> dict[str, Any]:
    return obj.raw.get("spec") or {}
