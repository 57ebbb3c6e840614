"""Why a claim keeps its pod off a node, for people."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from kubesched import Cause, ClusterView, NodeInfo
from kubesched.plugins.volumes.inventory import VolumeDemand, VolumeInventory
from kubesched.plugins.volumes.matching import Obstacle, Why
from kubesched.plugins.volumes.topology import describe_affinity, label_keys, volume_affinity
from kubesched.storage import (
    NO_PROVISIONER,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)

_CLAIM = "claim {claim} ({size:amount}, class {storage_class})"


def of_missing_claim(name: str) -> Cause:
    return Cause('persistentvolumeclaim "{claim}" not found', kind="missing-claim", claim=name)


def of_unbound(cluster: ClusterView, claim: PersistentVolumeClaim) -> Cause:
    """For a claim that the volume controller must bind before its pod can be placed."""
    storage_class = cluster.objects(StorageClass).get(claim.storage_class)
    if volume := claim.spec.volume_name:
        missing = cluster.objects(PersistentVolume).get(volume) is None
        why = "its volume {volume} " + ("does not exist" if missing else "has not been given to it")
    elif not claim.storage_class:
        why = "it has no storage class, and no volume has been given to it"
    elif storage_class is None:
        why = "its storage class {storage_class} does not exist"
    elif storage_class.provisioner == NO_PROVISIONER:
        why = "class {storage_class} cannot provision, and no volume has been given to it"
    else:
        why = "waiting for {provisioner} to provision it"
    return Cause(
        "claim {claim} is not bound: " + why,
        kind="unbound-claim",
        claim=claim.name,
        volume=volume,
        storage_class=claim.storage_class,
        provisioner=storage_class.provisioner if storage_class else "",
    )


def of_missing_volume(claim: PersistentVolumeClaim) -> Cause:
    return _of_bound(claim, "missing-volume", "does not exist")


def of_obstacles(
    inventory: VolumeInventory, obstacles: list[Obstacle], node: NodeInfo
) -> Iterator[Cause]:
    row = int(node.alone.rows[0])
    found = (_cause(inventory, each, node, row) for each in obstacles if each.nodes[row])
    yield from dict.fromkeys(found)


def node_labels(node: NodeInfo, keys: Iterable[str]) -> list[str]:
    labels = node.labels
    return [f"{key}={labels[key]}" if key in labels else f"no label {key}" for key in keys]


def _cause(inventory: VolumeInventory, obstacle: Obstacle, node: NodeInfo, row: int) -> Cause:
    claim = obstacle.claim
    labels = node_labels(node, label_keys(obstacle.affinity))
    has = "node has {labels}" if labels else ""
    where = {"needs": describe_affinity(obstacle.affinity), "labels": labels}
    match obstacle.why:
        case Why.VOLUME_MISSING:
            return of_missing_volume(claim)
        case Why.UNTRANSLATABLE:
            summary, error = "cannot be used through CSI", obstacle.status.message
            return _of_bound(claim, "volume-migration", summary, "{error}", error=error)
        case Why.AFFINITY_MISMATCH:
            return _of_bound(claim, "volume-affinity", "needs {needs}", has, **where)
        case Why.OTHER_NODE_SELECTED:
            return Cause(
                "claim {claim} is being provisioned for node {node}",
                kind="selected-node",
                claim=claim.name,
                node=claim.selected_node,
            )
        case Why.TOPOLOGY_NOT_ALLOWED:
            summary = _CLAIM + " can be provisioned only for {needs}"
            return _of_request(claim, "storage-topology", summary, has, **where)
        case Why.NO_CAPACITY:
            return _no_capacity(inventory, claim, row)
        case Why.NO_PROVISIONER:
            return _no_volume(inventory, claim, row)


def _no_capacity(inventory: VolumeInventory, claim: PersistentVolumeClaim, row: int) -> Cause:
    capacities = inventory.capacities.get(claim.storage_class)
    sizes = [each.largest_volume or 0 for each in capacities.at(row)] if capacities else []
    return _of_request(
        claim,
        "storage-capacity",
        "not enough storage to provision " + _CLAIM,
        "room for {largest:amount}" if sizes else "the driver reports no capacity here",
        largest=max(sizes, default=None),
    )


def _no_volume(inventory: VolumeInventory, claim: PersistentVolumeClaim, row: int) -> Cause:
    cause = partial(_of_request, claim, "no-volume", "no free volume for " + _CLAIM)
    if own := inventory.prebound_to(claim):
        detail = "{volume} is set aside for it, and needs {needs}"
        return cause(detail, volume=own[0].name, needs=describe_affinity(volume_affinity(own[0])))
    free = inventory.free.get(claim.storage_class)
    if not (here := free.at(row) if free else []):
        return cause("none of this class is free here")
    if not (suitable := list(filter(VolumeDemand.of(claim).admits, here))):
        return cause("{free} free here, but with other modes, attributes or labels", free=len(here))
    largest = max(suitable, key=lambda volume: volume.size)
    if largest.size < claim.size:
        detail = "the largest here, {volume}, has {largest:amount}"
        return cause(detail, volume=largest.name, largest=largest.size)
    return cause("{volume} is needed for another of the pod's claims", volume=largest.name)


def _of_bound(
    claim: PersistentVolumeClaim, kind: str, predicate: str, detail: str = "", **values: Any
) -> Cause:
    values |= {"claim": claim.name, "volume": claim.spec.volume_name}
    return Cause("volume {volume} of claim {claim} " + predicate, detail, kind=kind, **values)


def _of_request(
    claim: PersistentVolumeClaim, kind: str, summary: str, detail: str, **values: Any
) -> Cause:
    values |= {"claim": claim.name, "storage_class": claim.storage_class, "size": claim.size}
    return Cause(summary, detail, kind=kind, resource="storage", **values)
