"""New nodes that are like a given one."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, Self

from kubesched.objects import Node, Object
from kubesched.objects.lifecycle_taints import is_transient
from kubesched.objects.node import HOSTNAME_LABEL

MAX_ADDED_NODES = 20_000


@dataclass(frozen=True)
class Shape:
    node: Node
    attached: tuple[Object, ...]
    """Its CSINode and ResourceSlices, which hold its volume limits and its devices."""

    @classmethod
    def of(cls, node: Node, objects: Iterable[Object]) -> Self:
        attached = (
            obj
            for obj in objects
            if (obj.KIND.name == "CSINode" and obj.name == node.name)
            or (obj.KIND.name == "ResourceSlice" and _spec(obj).get("nodeName") == node.name)
        )
        return cls(node, tuple(attached))

    def names(self, number: int, taken: Collection[str]) -> list[str]:
        candidates = (f"{self.node.name[:50]}-new-{index}" for index in count(1))
        return list(islice((name for name in candidates if name not in taken), number))

    def named(self, name: str) -> Iterator[Object]:
        """A node that has just joined: healthy, not cordoned, and with no image pulled."""
        node, raw = self.node, self.node.raw
        own_names = {node.name, node.labels.get(HOSTNAME_LABEL)}
        labels = {
            key: name if value in own_names and key.endswith(("name", "node")) else value
            for key, value in node.labels.items()
        }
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


def _spec(obj: Object) -> dict[str, Any]:
    return obj.raw.get("spec") or {}
