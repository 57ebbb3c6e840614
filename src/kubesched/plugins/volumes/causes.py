"""Why a claim keeps its pod off a node, for people."""

from collections.abc import Iterable, Iterator

from kubesched import Cause, ClusterView, NodeInfo, format_amount
from kubesched.plugins.volumes.inventory import VolumeDemand, VolumeInventory
from kubesched.plugins.volumes.matching import Obstacle, Why
from kubesched.plugins.volumes.topology import describe_reach, label_keys, volume_reach
from kubesched.storage import (
    NO_PROVISIONER,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)


def of_unbound(cluster: ClusterView, claim: PersistentVolumeClaim) -> Cause:
    """For a claim that the volume controller must bind before its pod can be placed."""
    name, storage_class = (
        claim.storage_class,
        cluster.objects(StorageClass).get(claim.storage_class),
    )
    if volume := claim.spec.volume_name:
        missing = cluster.objects(PersistentVolume).get(volume) is None
        why = f"its volume {volume} " + (
            "does not exist" if missing else "has not been given to it"
        )
    elif not name:
        why = "it has no storage class, and no volume has been given to it"
    elif storage_class is None:
        why = f"its storage class {name} does not exist"
    elif storage_class.provisioner == NO_PROVISIONER:
        why = f"class {name} cannot provision, and no volume has been given to it"
    else:
        why = f"waiting for {storage_class.provisioner} to provision it"
    return Cause(f"claim {claim.name} is not bound: {why}")


def of_missing_volume(claim: PersistentVolumeClaim) -> Cause:
    return Cause(f"volume {claim.spec.volume_name} of claim {claim.name} does not exist")


def of_obstacles(
    inventory: VolumeInventory, obstacles: list[Obstacle], node: NodeInfo
) -> Iterator[Cause]:
    row = int(node.alone.rows[0])
    found = (_cause(inventory, each, node, row) for each in obstacles if each.nodes[row])
    yield from dict.fromkeys(found)


def node_labels(node: NodeInfo, keys: Iterable[str]) -> str:
    labels = node.labels
    return "node has " + ", ".join(
        f"{key}={labels[key]}" if key in labels else f"no label {key}" for key in keys
    )


def _cause(inventory: VolumeInventory, obstacle: Obstacle, node: NodeInfo, row: int) -> Cause:
    claim, reach = obstacle.claim, obstacle.reach
    volume = f"volume {claim.spec.volume_name} of claim {claim.name}"
    wanted = f"claim {claim.name} ({_size(claim.size)}, class {claim.storage_class})"
    labels = node_labels(node, keys) if (keys := label_keys(reach)) else ""
    match obstacle.why:
        case Why.VOLUME_MISSING:
            return of_missing_volume(claim)
        case Why.UNTRANSLATABLE:
            return Cause(f"{volume} cannot be used through CSI", obstacle.status.message)
        case Why.OUT_OF_REACH:
            return Cause(f"{volume} needs {describe_reach(reach)}", labels)
        case Why.OTHER_NODE_SELECTED:
            return Cause(f"claim {claim.name} is being provisioned for node {claim.selected_node}")
        case Why.TOPOLOGY_NOT_ALLOWED:
            return Cause(f"{wanted} can be provisioned only for {describe_reach(reach)}", labels)
        case Why.NO_ROOM:
            return Cause(f"not enough storage to provision {wanted}", _room(inventory, claim, row))
        case Why.NO_PROVISIONER:
            return Cause(f"no free volume for {wanted}", _free_volumes(inventory, claim, row))


def _room(inventory: VolumeInventory, claim: PersistentVolumeClaim, row: int) -> str:
    shelf = inventory.room.get(claim.storage_class)
    sizes = [each.largest_volume or 0 for each in shelf.at(row)] if shelf else []
    return f"room for {_size(max(sizes))}" if sizes else "the driver reports no capacity here"


def _free_volumes(inventory: VolumeInventory, claim: PersistentVolumeClaim, row: int) -> str:
    if own := inventory.set_aside_for(claim):
        needs = describe_reach(volume_reach(own[0]))
        return f"{own[0].name} is set aside for it, and needs {needs}"
    shelf = inventory.free.get(claim.storage_class)
    if not (here := shelf.at(row) if shelf else []):
        return "none of this class is free here"
    if not (suitable := list(filter(VolumeDemand.of(claim).admits, here))):
        return f"{len(here)} free here, but with other modes, attributes or labels"
    largest = max(suitable, key=lambda volume: volume.size)
    if largest.size < claim.size:
        return f"the largest here, {largest.name}, has {_size(largest.size)}"
    return f"{largest.name} is needed for another of the pod's claims"


def _size(amount: int) -> str:
    return format_amount("storage", amount)
