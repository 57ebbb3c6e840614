"""The storage that each node can get and attach, as arrays that follow the cluster."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Generic, TypeVar

import numpy as np

from kubesched import Cache, ClusterView, IntArray, Node, Nodes, NodeSelectorTerm, Selector
from kubesched.plugins.index import Index, remove_entry
from kubesched.plugins.volumes import topology
from kubesched.plugins.volumes.topology import VolumeAffinity
from kubesched.storage import (
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)

T = TypeVar("T")

NONE = -1
"""In place of a slot, and the size of a slot whose entry was removed."""

NO_LIMIT = 2**62

_EMPTY: IntArray = np.zeros(0, np.int64)
# Up to this many nodes, looking at each is faster than a pass over a column.
_FEW = 16


class NodeRows:
    def __init__(self, cluster: ClusterView) -> None:
        self.cluster = cluster
        self.version = 0
        """Rises when a node is added, removed or relabelled: arrays must then be built again."""
        self._by_name: dict[str, int] = {}
        self._by_label: dict[str, dict[str | None, list[int]]] = {}
        self.caches: list[dict[str, Any]] = [self._by_name, self._by_label]
        """These are emptied then."""
        cluster.objects(Node).subscribe(self._node_changed)

    @property
    def by_name(self) -> dict[str, int]:
        if not self._by_name:
            self._by_name |= {name: row for row, name in enumerate(self.cluster.nodes.names)}
        return self._by_name

    def matching(self, affinity: VolumeAffinity) -> Sequence[int]:
        """Cheap for an affinity that names a few nodes, as a local volume's does."""
        if affinity is None:
            return range(len(self.cluster.nodes))
        rows: list[int] = []
        for term in affinity.node_selector_terms:
            if (few := self._few_matching(term)) is None:
                return np.flatnonzero(self.cluster.nodes.matching(affinity)).tolist()
            rows += few
        return rows

    def _few_matching(self, term: NodeSelectorTerm) -> list[int] | None:
        requirements = term.match_expressions
        for each in requirements:
            if each.operator != "In":
                continue
            by_value = self._labelled(each.key)
            rows = [row for value in each.values for row in by_value.get(value, ())]
            if len(rows) <= _FEW:
                if len(requirements) == 1:
                    return rows
                return [row for row in rows if not any(term.unmet(self.cluster.nodes[row].node))]
        return None

    def _labelled(self, key: str) -> dict[str | None, list[int]]:
        if key not in self._by_label:
            by_value = self._by_label[key] = {}
            labels = self.cluster.nodes.label(key)
            distinct = labels.distinct
            for row, code in enumerate(labels.codes.tolist()):
                by_value.setdefault(distinct[code], []).append(row)
        return self._by_label[key]

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old is None or new is None or old.labels != new.labels:
            self.version += 1
            for cache in self.caches:
                cache.clear()


class NodeNumbers(Index[str, int]):
    """Numbers such as each driver's limit, by node name, whether or not the node exists yet."""

    def __init__(self, cluster: ClusterView, default: int = 0) -> None:
        super().__init__()
        self._rows, self._default = cluster.shared(NodeRows), default
        self._arrays: dict[str, IntArray] = {}
        self._rows.caches.append(self._arrays)

    def put(self, name: str, values: Mapping[str, int]) -> None:
        super().put(name, values)
        if self._arrays and (row := self._rows.by_name.get(name)) is not None:
            for key, array in self._arrays.items():
                array[row] = values.get(key, self._default)

    def on(self, nodes: Nodes, key: str) -> IntArray:
        if key not in self._arrays:
            by_name = self[key]
            numbers = [by_name.get(name, self._default) for name in self._rows.by_name]
            self._arrays[key] = np.array(numbers, np.int64)
        return nodes.take(self._arrays[key])


class CsiNodes:
    """What the CSINodes say, as numbers for all nodes."""

    def __init__(self, cluster: ClusterView) -> None:
        self.limits = NodeNumbers(cluster, NO_LIMIT)
        """By driver."""
        self.installed = NodeNumbers(cluster)
        """By driver."""
        self.declared = NodeNumbers(cluster)
        """By in-tree plugin: where it is said to be migrated, which node affinity goes by."""
        self.counted = NodeNumbers(cluster)
        """By in-tree plugin: where its volumes count against the driver's limit."""
        store = cluster.objects(CSINode)
        self.limits.follow(store, lambda node: node.limits)
        self.installed.follow(store, lambda node: {each.name: 1 for each in node.spec.drivers})
        self.declared.follow(store, lambda node: dict.fromkeys(node.migrated_plugins, 1))
        self.counted.follow(store, _counted_plugins)


def _counted_plugins(csi_node: CSINode) -> dict[str, int]:
    """Only Portworx still depends on what the node says."""
    left_out = {topology.PORTWORX.name}.difference(csi_node.migrated_plugins)
    return dict.fromkeys(topology.PLUGINS.keys() - left_out, 1)


@dataclass(frozen=True)
class VolumeDemand:
    """What a claim asks of a volume, apart from size and class."""

    mode_and_attributes: tuple[str, str]
    access_modes: frozenset[str]
    selector: Selector

    @classmethod
    def of(cls, claim: PersistentVolumeClaim) -> "VolumeDemand":
        return cls(_mode_and_attributes(claim), frozenset(claim.spec.access_modes), claim.selector)

    def __call__(self, volume: PersistentVolume) -> bool:
        return (
            self.selector.matches(volume.metadata.labels)
            and _mode_and_attributes(volume) == self.mode_and_attributes
            and self.access_modes.issubset(volume.spec.access_modes)
        )


class AvailableStorage(Generic[T]):
    """Free volumes, or the capacity that drivers have for new ones, as columns.

    Entries with equal node affinity share their links to nodes. So a thousand volumes of one
    zone cost one link for each of its nodes, and a local volume costs one."""

    def __init__(self, rows: NodeRows, affinity_of: Callable[[T], VolumeAffinity]) -> None:
        self._rows = rows
        self._affinity_of = affinity_of
        self._entries: dict[str, tuple[int, str, T]] = {}
        self._reset()

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, key: str, item: T, size: int) -> None:
        self._entries[key] = self._added[key] = size, key, item

    def __delitem__(self, key: str) -> None:
        del self._entries[key]
        if self._added.pop(key, None) is None:
            self._sizes[self._slot_of.pop(key)] = NONE

    def smallest(
        self, size: int, demand: Callable[[T], bool] | None = None, taken: Sequence[IntArray] = ()
    ) -> IntArray:
        """For each node, the slot in `items` of the smallest entry that suits, or NONE.

        Ties go by key, so that the order of arrival plays no part and a transaction leaves no
        trace. `taken` are earlier results, whose entries the same node cannot have again.
        Equal demands share their work.
        """
        self._refresh()
        suits = self._sizes >= size
        if demand is not None:
            admitted = self._admitted_by.get(demand, bytearray)
            admitted.extend(map(demand, self.items[len(admitted) :]))
            suits &= np.frombuffer(bytes(admitted), np.bool_)
        ranked = self._by_size[suits[self._by_size]]
        last = len(ranked)
        slot_of_rank = np.append(ranked, NONE)
        ranks, affinities = np.arange(last), self._affinities[ranked]
        best = np.full(len(self._rows.cluster.nodes), last)
        # For each affinity, the answer is among its smallest len(taken) + 1 entries.
        for _ in range(len(taken) + 1):
            first = np.full(len(self._affinity_ids), last)
            np.minimum.at(first, affinities, ranks)
            linked = first[self._link_affinities]
            for earlier in taken:
                linked[slot_of_rank[linked] == earlier[self._link_rows]] = last
            np.minimum.at(best, self._link_rows, linked)
            if taken:
                others = first[affinities] != ranks
                affinities, ranks = affinities[others], ranks[others]
        slots: IntArray = slot_of_rank[best]
        return slots

    def at(self, row: int) -> list[T]:
        """What one node can use, smallest first."""
        self._refresh()
        linked = np.zeros(len(self._affinity_ids), np.bool_)
        linked[self._link_affinities[self._link_rows == row]] = True
        usable = linked[self._affinities] & (self._sizes != NONE)
        return [self.items[slot] for slot in self._by_size[usable[self._by_size]].tolist()]

    def _reset(self) -> None:
        self._added = dict(self._entries)
        self.items: list[T] = []
        self._slot_of: dict[str, int] = {}
        self._sort_keys: list[tuple[int, str]] = []
        self._affinity_ids: dict[VolumeAffinity, int] = {}
        self._admitted_by: Cache[Callable[[T], bool], bytearray] = Cache(64)
        self._sizes = self._affinities = self._by_size = _EMPTY
        self._unlink()

    def _unlink(self) -> None:
        self._version = self._rows.version
        self._linked = 0
        self._link_affinities = self._link_rows = _EMPTY

    def _refresh(self) -> None:
        if len(self.items) > 2 * len(self._entries) + 64:
            self._reset()
        if self._added:
            self._index_added()
        if self._version != self._rows.version:
            self._unlink()
        if self._linked < len(self._affinity_ids):
            links = list(map(self._rows.matching, islice(self._affinity_ids, self._linked, None)))
            affinities = np.repeat(np.arange(len(links)) + self._linked, list(map(len, links)))
            self._link_affinities = np.append(self._link_affinities, affinities)
            self._link_rows = np.append(self._link_rows, np.fromiter(chain(*links), np.int64))
            self._linked += len(links)

    def _index_added(self) -> None:
        sizes, affinities, ranks = [], [], []
        for size, key, item in sorted(self._added.values()):
            affinity = self._affinity_of(item)
            ranks.append(bisect(self._by_size, (size, key), key=self._sort_keys.__getitem__))
            self._slot_of[key] = len(self.items)
            self.items.append(item)
            self._sort_keys.append((size, key))
            sizes.append(size)
            affinities.append(self._affinity_ids.setdefault(affinity, len(self._affinity_ids)))
        self._added = {}
        self._by_size = np.insert(self._by_size, ranks, range(len(self._sizes), len(self.items)))
        self._sizes = np.append(self._sizes, sizes)
        self._affinities = np.append(self._affinities, affinities)


class VolumeInventory:
    """All profiles share one."""

    def __init__(self, cluster: ClusterView) -> None:
        self.claims = cluster.objects(PersistentVolumeClaim)
        self.volumes = cluster.objects(PersistentVolume)
        self.classes = cluster.objects(StorageClass)
        self.drivers = cluster.objects(CSIDriver)
        self.csi_nodes = cluster.shared(CsiNodes)
        rows = cluster.shared(NodeRows)
        # Both by storage class, for the classes that have any.
        self.free: dict[str, AvailableStorage[PersistentVolume]]
        self.free = defaultdict(lambda: AvailableStorage(rows, topology.volume_affinity))
        self.capacities: dict[str, AvailableStorage[CSIStorageCapacity]]
        self.capacities = defaultdict(lambda: AvailableStorage(rows, topology.capacity_affinity))
        self._by_claim: Index[str, PersistentVolume] = Index()
        self._by_claim.follow(self.volumes, _by_claim)
        self.volumes.subscribe(self._volume_changed)
        cluster.objects(CSIStorageCapacity).subscribe(self._capacity_changed)

    def prebound_to(self, claim: PersistentVolumeClaim) -> list[PersistentVolume]:
        """The volumes that name the claim and can hold it; selector and access modes aside."""
        return [
            volume
            for _, volume in sorted(self._by_claim[claim.key].items())
            if volume.is_for(claim)
            and not volume.terminating
            and volume.storage_class == claim.storage_class
            and volume.size >= claim.size
            and _mode_and_attributes(volume) == _mode_and_attributes(claim)
        ]

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if old is not None and old.free:
            remove_entry(self.free, old.storage_class, old.name)
        if new is not None and new.free:
            self.free[new.storage_class].add(new.name, new, new.size)

    def _capacity_changed(
        self, old: CSIStorageCapacity | None, new: CSIStorageCapacity | None
    ) -> None:
        if old is not None and old.largest_volume is not None:
            remove_entry(self.capacities, old.storage_class_name, old.key)
        if new is not None and (size := new.largest_volume) is not None:
            self.capacities[new.storage_class_name].add(new.key, new, size)


def _mode_and_attributes(target: PersistentVolume | PersistentVolumeClaim) -> tuple[str, str]:
    return target.spec.volume_mode, target.spec.volume_attributes_class_name


def _by_claim(volume: PersistentVolume) -> dict[str, PersistentVolume]:
    return {volume.spec.claim_ref.key: volume} if volume.spec.claim_ref else {}
