"""Available storage, as columns: free volumes, or the capacity that drivers have for new ones."""

from bisect import bisect
from collections.abc import Sequence
from itertools import chain, islice
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from kubesched import BoolArray, Cache, IntArray
from kubesched.plugins.volumes.layout import NodeRows, NodeRowsCache
from kubesched.plugins.volumes.topology import VolumeAffinity

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

NONE = -1
"""In place of a slot, and the size of a slot whose entry was removed."""

_EMPTY: IntArray = np.zeros(0, np.int64)


class StorageDemand(Protocol[T_contra]):
    """What a claim asks beyond a size. Equal demands share their work."""

    def admits(self, item: T_contra, /) -> bool: ...

    def __hash__(self) -> int: ...


class StorageEntry(NamedTuple, Generic[T]):
    item: T
    size: int
    affinity: VolumeAffinity


class AvailableStorage(Generic[T]):
    """Entries with equal node affinity share their links to nodes. So a thousand volumes of one
    zone cost one link for each of its nodes, and a local volume costs one."""

    def __init__(self, layout: NodeRowsCache) -> None:
        self._layout = layout
        self._entries: dict[str, StorageEntry[T]] = {}
        self._reset()

    def __len__(self) -> int:
        return len(self._entries)

    def __setitem__(self, key: str, entry: StorageEntry[T]) -> None:
        self._entries[key] = self._added[key] = entry

    def __delitem__(self, key: str) -> None:
        del self._entries[key]
        if self._added.pop(key, None) is None:
            self._sizes[self._slot_of.pop(key)] = NONE

    def smallest(
        self, size: int, demand: StorageDemand[T] | None = None, taken: Sequence[IntArray] = ()
    ) -> IntArray:
        """For each node, the slot in `items` of the smallest entry that suits, or NONE.

        Ties go by key, so that the order of arrival plays no part and a transaction leaves no
        trace. `taken` are earlier results, whose entries the same node cannot have again.
        """
        self._refresh()
        node_count = len(self._layout.rows.nodes)
        suits = self._sizes >= size
        if demand is not None:
            suits &= self._admitted(demand)
        ranked = self._by_size[suits[self._by_size]]
        last = len(ranked)
        slot_of_rank, ranks, affinities = (
            np.append(ranked, NONE),
            np.arange(last),
            self._affinities[ranked],
        )
        best = np.full(node_count, last)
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

    def _admitted(self, demand: StorageDemand[T]) -> BoolArray:
        known = self._admitted_by.get(demand, bytearray)
        known.extend(map(demand.admits, self.items[len(known) :]))
        return np.frombuffer(bytes(known), np.bool_)

    def _reset(self) -> None:
        self._added = dict(self._entries)
        self.items: list[T] = []
        self._slot_of: dict[str, int] = {}
        self._sort_keys: list[tuple[int, str]] = []
        self._affinity_ids: dict[VolumeAffinity, int] = {}
        self._admitted_by: Cache[StorageDemand[T], bytearray] = Cache(64)
        self._sizes = self._affinities = self._by_size = _EMPTY
        self._unlink(None)

    def _unlink(self, rows: NodeRows | None) -> None:
        self._rows = rows
        self._linked = 0
        self._link_affinities = self._link_rows = _EMPTY

    def _refresh(self) -> None:
        if len(self.items) > 2 * len(self._entries) + 64:
            self._reset()
        if self._added:
            self._index_added()
        if (rows := self._layout.rows) is not self._rows:
            self._unlink(rows)
        if self._linked < len(self._affinity_ids):
            self._link(rows)

    def _index_added(self) -> None:
        sizes, affinities, ranks = [], [], []
        for size, key in sorted((each.size, key) for key, each in self._added.items()):
            item, _, affinity = self._added[key]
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

    def _link(self, rows: NodeRows) -> None:
        links = list(map(rows.matching, islice(self._affinity_ids, self._linked, None)))
        affinities = np.repeat(np.arange(len(links)) + self._linked, list(map(len, links)))
        self._link_affinities = np.append(self._link_affinities, affinities)
        self._link_rows = np.append(self._link_rows, np.fromiter(chain(*links), np.int64))
        self._linked += len(links)
