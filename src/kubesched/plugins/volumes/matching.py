"""Finds, for all nodes at once, which volumes a pod's claims would get on each, or why none."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kubesched import Cause, IntArray, NodeInfo, Nodes, Rejection, Status
from kubesched.plugins.rejections import first_on_each_node
from kubesched.plugins.volumes import topology
from kubesched.plugins.volumes.claims import missing_volume, volume_fault
from kubesched.plugins.volumes.inventory import NONE, VolumeDemand, VolumeInventory
from kubesched.plugins.volumes.topology import TranslationError, VolumeAffinity, volume_affinity
from kubesched.storage import CSIStorageCapacity, PersistentVolume, PersistentVolumeClaim

WRONG_NODE = Status.unresolvable("node(s) didn't match PersistentVolume's node affinity")
_NONE_TO_BIND = Status.unresolvable("node(s) didn't find available persistent volumes to bind")
_NO_CAPACITY = Status.unresolvable("node(s) did not have enough free storage")
_NO_VOLUME = Status.unresolvable(
    "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
)
_REASON_ORDER = {WRONG_NODE: 1, _NONE_TO_BIND: 2, _NO_CAPACITY: 3, _NO_VOLUME: 4}
_CLAIM = "claim {claim} ({size:amount}, class {storage_class})"
# A hundred times the sum of a few of these fits in 64 bits.
_MOST_BYTES = 2**53


class Obstacle(NamedTuple):
    rejection: Rejection
    cause: Cause | Callable[[NodeInfo], Cause]


class _Match(NamedTuple):
    claim: PersistentVolumeClaim
    slots: IntArray
    """For each node, an index into `volumes`, or NONE."""
    volumes: list[PersistentVolume]


class Choice(NamedTuple):
    claim: PersistentVolumeClaim
    volume: PersistentVolume | None
    """None if one is to be provisioned."""


class Matching:
    """Every array is over all nodes. Other pods play no part, so it holds in what-if runs too."""

    def __init__(
        self, inventory: VolumeInventory, claims: list[PersistentVolumeClaim], nodes: Nodes
    ) -> None:
        self._inventory = inventory
        self._nodes = nodes
        self._matches = self._match_volumes([claim for claim in claims if not claim.bound])
        of_bound = [each for claim in claims if claim.bound for each in self._check_bound(claim)]
        of_unbound = list(self._check_unbound())
        self._obstacles = of_bound + of_unbound
        firsts = first_on_each_node(each.rejection for each in of_bound)
        firsts += first_on_each_node(each.rejection for each in of_unbound)
        self.rejections = sorted(firsts, key=lambda each: _REASON_ORDER.get(each.status, 0))

    def causes_on(self, node: NodeInfo) -> list[Cause]:
        row = node.alone.rows[0]
        found = (cause for (_, mask), cause in self._obstacles if mask[row])
        return list(dict.fromkeys(each(node) if callable(each) else each for each in found))

    def choices_on(self, node: NodeInfo) -> list[Choice]:
        """What the unbound claims get there."""
        row = node.alone.rows[0]
        # A profile that leaves the plugin out of Filter may choose a node that it would refuse.
        if any(mask[row] for _, mask in self.rejections):
            return []
        return [
            Choice(claim, None if slots[row] == NONE else volumes[slots[row]])
            for claim, slots, volumes in self._matches
        ]

    def utilizations(self) -> list[IntArray]:
        """For each class, the percentage of its storage that the claims would take, or NONE.

        On a node where they get any existing volume, what is to be provisioned does not count.
        """
        # By class: the claims' sizes, the storage that they are set against, and how many they are.
        size = len(self._nodes)
        totals: dict[str, IntArray] = defaultdict(lambda: np.zeros((3, size), np.int64))
        provisions_all = np.ones(size, np.bool_)
        for claim, slots, volumes in self._matches:
            found = slots != NONE
            provisions_all &= ~found
            requested, capacity, count = totals[claim.storage_class]
            requested[found] += min(claim.size, _MOST_BYTES)
            capacity += _sizes(volumes, slots)
            count += found
        for claim, _, _ in self._matches:
            capacities = self._inventory.capacities.get(claim.storage_class)
            if capacities and self._needs_capacity(claim):
                slots = capacities.smallest(claim.size)
                found = provisions_all & (slots != NONE)
                requested, capacity, count = totals[claim.storage_class]
                requested[found] += min(claim.size, _MOST_BYTES)
                capacity[found] = _sizes(capacities.items, slots)[found]
                count += found
        by_class = []
        for requested, capacity, count in totals.values():
            percent = requested * 100 // np.maximum(capacity, 1)
            by_class.append(np.select([count == 0, requested >= capacity], [NONE, 100], percent))
        return by_class

    def _check_bound(self, claim: PersistentVolumeClaim) -> Iterator[Obstacle]:
        if volume := self._inventory.volumes.get(claim.spec.volume_name):
            yield from affinity_obstacles(self._inventory, claim, volume, self._nodes)
        else:
            yield Obstacle(_NO_VOLUME.where(self._nodes.matching(None)), missing_volume(claim))

    def _match_volumes(self, unbound: list[PersistentVolumeClaim]) -> list[_Match]:
        """Small claims choose first, so that they leave the large volumes to the large ones."""
        unselected = [claim for claim in unbound if claim.selected_node is None]
        nowhere = np.full(len(self._nodes), NONE)
        matches = [_Match(each, nowhere, []) for each in unbound if each.selected_node is not None]
        taken: defaultdict[str, list[IntArray]] = defaultdict(list)
        used: list[PersistentVolume] = []
        for claim in sorted(unselected, key=lambda claim: claim.size):
            if own := [each for each in self._inventory.prebound_to(claim) if each not in used]:
                used.append(own[0])
                slots = np.where(self._nodes.matching(volume_affinity(own[0])), 0, NONE)
                matches.append(_Match(claim, slots, own))
            elif free := self._inventory.free.get(claim.storage_class):
                earlier = taken[claim.storage_class]
                earlier.append(free.smallest(claim.size, VolumeDemand.of(claim), earlier))
                matches.append(_Match(claim, earlier[-1], free.items))
            else:
                matches.append(_Match(claim, nowhere, []))
        return matches

    def _check_unbound(self) -> Iterator[Obstacle]:
        for claim, _, _ in self._matches:
            if (node := claim.selected_node) is not None:
                summary = "claim {claim} is being provisioned for node {node}"
                cause = Cause(summary, kind="selected-node", claim=claim.name, node=node)
                yield Obstacle(_NONE_TO_BIND.where(~self._nodes.named([node])), cause)
        for match in self._matches:
            yield from self._check_provisioning(match)

    def _needs_capacity(self, claim: PersistentVolumeClaim) -> bool:
        storage_class = self._inventory.classes.get(claim.storage_class)
        driver = self._inventory.drivers.get(storage_class.provisioner) if storage_class else None
        is_tracked = driver is not None and driver.spec.storage_capacity
        return is_tracked and "storage" in claim.spec.resources.requests

    def _check_provisioning(self, match: _Match) -> Iterator[Obstacle]:
        claim, node = match.claim, match.claim.selected_node
        # The nodes on which its volume would have to be made.
        needed = match.slots == NONE if node is None else self._nodes.named([node])
        storage_class = self._inventory.classes.get(claim.storage_class)
        if storage_class is None or storage_class.is_static or not storage_class.provisioner:
            yield Obstacle(_NONE_TO_BIND.where(needed), partial(self._no_volume, claim))
            return
        if (affinity := topology.class_affinity(storage_class)) is not None:
            allowed = self._nodes.matching(affinity)
            summary = _CLAIM + " can be provisioned only for {needs}"
            cause = partial(_request_fault, claim, "storage-topology", summary)
            yield _outside(affinity, _NONE_TO_BIND.where(needed & ~allowed), cause)
            needed = needed & allowed
        if self._needs_capacity(claim):
            if capacities := self._inventory.capacities.get(storage_class.name):
                needed = needed & (capacities.smallest(claim.size) == NONE)
            yield Obstacle(_NO_CAPACITY.where(needed), partial(self._no_capacity, claim))

    def _no_capacity(self, claim: PersistentVolumeClaim, node: NodeInfo) -> Cause:
        capacities = self._inventory.capacities.get(claim.storage_class)
        here = capacities.at(node.alone.rows[0]) if capacities else []
        largest = max((each.largest_volume or 0 for each in here), default=None)
        summary = "not enough storage to provision " + _CLAIM
        detail = "room for {largest:amount}" if here else "the driver reports no capacity here"
        return _request_fault(claim, "storage-capacity", summary, detail, largest=largest)

    def _no_volume(self, claim: PersistentVolumeClaim, node: NodeInfo) -> Cause:
        cause = partial(_request_fault, claim, "no-volume", "no free volume for " + _CLAIM)
        if own := self._inventory.prebound_to(claim):
            detail = "{volume} is set aside for it, and needs {needs}"
            needs = topology.describe_affinity(volume_affinity(own[0]))
            return cause(detail, volume=own[0].name, needs=needs)
        free = self._inventory.free.get(claim.storage_class)
        if not (here := free.at(node.alone.rows[0]) if free else []):
            return cause("none of this class is free here")
        if not (suitable := list(filter(VolumeDemand.of(claim), here))):
            detail = "{free} free here, but with other modes, attributes or labels"
            return cause(detail, free=len(here))
        largest = max(suitable, key=lambda volume: volume.size)
        if largest.size < claim.size:
            detail = "the largest here, {volume}, has {largest:amount}"
            return cause(detail, volume=largest.name, largest=largest.size)
        return cause("{volume} is needed for another of the pod's claims", volume=largest.name)


def affinity_obstacles(
    inventory: VolumeInventory, claim: PersistentVolumeClaim, volume: PersistentVolume, nodes: Nodes
) -> Iterator[Obstacle]:
    """Where a claim's volume cannot be used."""
    affinity, plugin = volume_affinity(volume), topology.plugin_of(volume.spec)
    cause = partial(volume_fault, claim, "volume-affinity", "needs {needs}")
    if plugin is None:
        if affinity is not None:
            yield _outside(affinity, WRONG_NODE.where(~nodes.matching(affinity)), cause)
        return
    migrated = inventory.csi_nodes.declared.on(nodes, plugin.name) > 0
    yield _outside(affinity, WRONG_NODE.where(~migrated & ~nodes.matching(affinity)), cause)
    try:
        affinity = topology.translated_affinity(volume, plugin)
    except TranslationError as error:
        text, predicate = f"could not translate pv: {error}", "cannot be used through CSI"
        fault = volume_fault(claim, "volume-migration", predicate, "{error}", error=text)
        yield Obstacle(Status.error(text).where(migrated), fault)
    else:
        yield _outside(affinity, WRONG_NODE.where(migrated & ~nodes.matching(affinity)), cause)


def _outside(affinity: VolumeAffinity, nodes: Rejection, cause: Callable[..., Cause]) -> Obstacle:
    """For nodes that do not match an affinity. `cause` lacks only its detail and `needs`."""

    def cause_on(node: NodeInfo) -> Cause:
        labels = topology.node_labels(node, topology.label_keys(affinity))
        needs = topology.describe_affinity(affinity)
        return cause("node has {labels}" if labels else "", needs=needs, labels=labels)

    return Obstacle(nodes, cause_on)


def _request_fault(
    claim: PersistentVolumeClaim, kind: str, summary: str, detail: str, **values: Any
) -> Cause:
    values |= {"claim": claim.name, "storage_class": claim.storage_class, "size": claim.size}
    return Cause(summary, detail, kind=kind, resource="storage", **values)


def _sizes(items: Sequence[PersistentVolume | CSIStorageCapacity], slots: IntArray) -> IntArray:
    used, positions = np.unique(slots, return_inverse=True)
    sizes = [0 if slot == NONE else min(items[slot].size, _MOST_BYTES) for slot in used.tolist()]
    return np.array(sizes, np.int64)[positions]
