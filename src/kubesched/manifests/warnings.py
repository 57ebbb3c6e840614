"""Warnings about input that is valid, but is unlikely to be simulated as its author expects."""

from collections.abc import Iterator

from kubesched.manifests.listing import Listing
from kubesched.objects import Node, Object, Pod


def nodes_without_room(objects: list[Object]) -> Iterator[str]:
    names = [o.name for o in objects if isinstance(o, Node) and "pods" not in o.status.allocatable]
    if names:
        yield (
            f"{len(names)} node(s), such as {names[0]}, have no `pods` in status.allocatable or "
            "status.capacity, so no pod fits there. Add `pods: 110`."
        )


def absent_owners(objects: list[Object], dumped: list[Object], listing: Listing) -> Iterator[str]:
    """That changes scores only, so it is no reason to fail the gate."""
    kinds = {obj.KIND.name for obj in objects}
    owners = {owner.kind for pod in dumped if isinstance(pod, Pod) and (owner := pod.controller)}
    for kind in ("ReplicaSet", "StatefulSet"):
        if kind in owners and kind not in kinds and not listing.has(kind):
            yield (
                f"The dump has no {kind}s, so their pods are not spread by default. "
                "`kubesched snapshot` saves all that is needed."
            )
