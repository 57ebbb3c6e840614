"""Finds, for all nodes at once, which volumes a pod's claims would get on each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from kubesched import BoolArray, IntArray, Nodes, Rejection, Status
from kubesched.plugins.volumes.available import NONE
from kubesched.plugins.volumes.inventory import VolumeDemand, VolumeInventory
from kubesched.plugins.volumes.migration import TranslationError, plugin_of, translated_affinity
from kubesched.plugins.volumes.topology import VolumeAffinity, class_affinity, volume_affinity
from kubesched.storage import (
    NO_PROVISIONER,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
)

WRONG_NODE = Status.unresolvable("node(s) didn't match PersistentVolume's node affinity")
_NONE_TO_BIND = Status.unresolvable("node(s) didn't find available persistent volumes to bind")
_NO_CAPACITY = Status.unresolvable("node(s) did not have enough free storage")
_NO_VOLUME = Status.unresolvable(
    "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
)
# A hundred times the sum of a few of these fits in 64 bits.
_MOST_BYTES = 2**53


class Why(Enum):
    UNTRANSLATABLE = auto()
    AFFINITY_MISMATCH = auto()
    OTHER_NODE_SELECTED = auto()
    NO_PROVISIONER = auto()
    TOPOLOGY_NOT_ALLOWED = auto()
    NO_CAPACITY = auto()
    VOLUME_MISSING = auto()


class Obstacle(NamedTuple):
    why: Why
    status: Status
    claim: PersistentVolumeClaim
    nodes: BoolArray
    affinity: VolumeAffinity = None
    """The node affinity that these nodes do not match."""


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
        self._everywhere = np.ones(len(nodes), np.bool_)
        self._unbound = [claim for claim in claims if not claim.bound]
        self._matches = self._match_volumes() if self._unbound else []
        of_bound = [each for claim in claims if claim.bound for each in self._check_bound(claim)]
        of_unbound = list(self._check_unbound())
        self.obstacles = of_bound + of_unbound
        firsts = [*_first_on_each_node(of_bound), *_first_on_each_node(of_unbound)]
        self.rejections = [
            Rejection(each.status, each.nodes)
            for each in sorted(firsts, key=lambda each: each.why.value)
        ]

    def choices_on(self, row: int) -> list[Choice]:
        """What the unbound claims get on a node that has no obstacle."""
        chosen = [Choice(claim, None) for claim in self._unbound if claim.selected_node is not None]
        for claim, slots, volumes in self._matches:
            chosen.append(Choice(claim, None if slots[row] == NONE else volumes[slots[row]]))
        return chosen

    def utilizations(self) -> list[IntArray]:
        """For each class, the percentage of its storage that the claims would take, or NONE.

        On a node where they get any existing volume, what is to be provisioned does not count.
        """
        # By class: the claims' sizes, the storage that they are set against, and how many they are.
        totals = {
            each.storage_class: np.zeros((3, len(self._nodes)), np.int64) for each in self._unbound
        }
        provisions_all = self._everywhere.copy()
        for claim, slots, volumes in self._matches:
            found = slots != NONE
            provisions_all &= ~found
            requested, capacity, count = totals[claim.storage_class]
            requested[found] += min(claim.size, _MOST_BYTES)
            capacity += _sizes(volumes, slots)
            count += found
        for claim, _ in self._in_provisioning_order():
            capacities = self._inventory.capacities.get(claim.storage_class)
            if capacities and self._needs_capacity(claim):
                slots = capacities.smallest(claim.size)
                found = provisions_all & (slots != NONE)
                requested, capacity, count = totals[claim.storage_class]
                requested[found] += min(claim.size, _MOST_BYTES)
                capacity[found] = _sizes(capacities.items, slots)[found]
                count += found
        return [
            np.where(count > 0, _percent(requested, capacity), NONE)
            for requested, capacity, count in totals.values()
        ]

    def _check_bound(self, claim: PersistentVolumeClaim) -> Iterator[Obstacle]:
        volume = self._inventory.volumes.get(claim.spec.volume_name)
        if volume is None:
            yield Obstacle(Why.VOLUME_MISSING, _NO_VOLUME, claim, self._everywhere)
        else:
            yield from affinity_obstacles(self._inventory, claim, volume, self._nodes)

    def _match_volumes(self) -> list[_Match]:
        """Small claims choose first, so that they leave the large volumes to the large ones."""
        unselected = [claim for claim in self._unbound if claim.selected_node is None]
        matches = []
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
                matches.append(_Match(claim, np.full(len(self._nodes), NONE), []))
        return matches

    def _check_unbound(self) -> Iterator[Obstacle]:
        provisioning = self._in_provisioning_order()
        for claim, needed in provisioning:
            if claim.selected_node is not None:
                yield Obstacle(Why.OTHER_NODE_SELECTED, _NONE_TO_BIND, claim, ~needed)
        for claim, needed in provisioning:
            yield from self._check_provisioning(claim, needed)

    def _in_provisioning_order(self) -> list[tuple[PersistentVolumeClaim, BoolArray]]:
        """Each unbound claim, with the nodes on which its volume would have to be made."""
        return [
            (claim, self._nodes.named([claim.selected_node]))
            for claim in self._unbound
            if claim.selected_node is not None
        ] + [(claim, slots == NONE) for claim, slots, _ in self._matches]

    def _needs_capacity(self, claim: PersistentVolumeClaim) -> bool:
        storage_class = self._inventory.classes.get(claim.storage_class)
        driver = self._inventory.drivers.get(storage_class.provisioner) if storage_class else None
        return bool(
            driver and driver.spec.storage_capacity and "storage" in claim.spec.resources.requests
        )

    def _check_provisioning(
        self, claim: PersistentVolumeClaim, needed: BoolArray
    ) -> Iterator[Obstacle]:
        storage_class = self._inventory.classes.get(claim.storage_class)
        if storage_class is None or storage_class.provisioner in ("", NO_PROVISIONER):
            yield Obstacle(Why.NO_PROVISIONER, _NONE_TO_BIND, claim, needed)
            return
        if (affinity := class_affinity(storage_class)) is not None:
            allowed = self._nodes.matching(affinity)
            yield Obstacle(
                Why.TOPOLOGY_NOT_ALLOWED, _NONE_TO_BIND, claim, needed & ~allowed, affinity
            )
            needed = needed & allowed
        if self._needs_capacity(claim):
            if capacities := self._inventory.capacities.get(storage_class.name):
                needed = needed & (capacities.smallest(claim.size) == NONE)
            yield Obstacle(Why.NO_CAPACITY, _NO_CAPACITY, claim, needed)


def affinity_obstacles(
    inventory: VolumeInventory, claim: PersistentVolumeClaim, volume: PersistentVolume, nodes: Nodes
) -> Iterator[Obstacle]:
    """Where a claim's volume cannot be used."""
    affinity, plugin = volume_affinity(volume), plugin_of(volume.spec)
    if plugin is None:
        if affinity is not None:
            yield Obstacle(
                Why.AFFINITY_MISMATCH, WRONG_NODE, claim, ~nodes.matching(affinity), affinity
            )
        return
    migrated = nodes.take(inventory.csi_nodes.declared[plugin.name].array) > 0
    yield Obstacle(
        Why.AFFINITY_MISMATCH, WRONG_NODE, claim, ~(nodes.matching(affinity) | migrated), affinity
    )
    try:
        affinity = translated_affinity(volume, plugin)
    except TranslationError as error:
        status = Status.error(f"could not translate pv: {error}")
        yield Obstacle(Why.UNTRANSLATABLE, status, claim, migrated)
    else:
        outside = migrated & ~nodes.matching(affinity)
        yield Obstacle(Why.AFFINITY_MISMATCH, WRONG_NODE, claim, outside, affinity)


def _sizes(items: Sequence[PersistentVolume | CSIStorageCapacity], slots: IntArray) -> IntArray:
    used, positions = np.unique(slots, return_inverse=True)
    sizes = [0 if slot == NONE else min(items[slot].size, _MOST_BYTES) for slot in used.tolist()]
    return np.array(sizes, np.int64)[positions]


def _percent(part: IntArray, whole: IntArray) -> IntArray:
    return np.where(part >= whole, 100, part * 100 // np.maximum(whole, 1))


def _first_on_each_node(obstacles: list[Obstacle]) -> Iterator[Obstacle]:
    blocked = None
    for each in obstacles:
        yield each if blocked is None else each._replace(nodes=each.nodes & ~blocked)
        blocked = each.nodes if blocked is None else blocked | each.nodes
