"""Storage on offer, as columns: free volumes, or the room that drivers have for new ones."""

from bisect import bisect
from collections.abc import Sequence
from itertools import chain, islice
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from kubesched import BoolArray, Cache, IntArray
from kubesched.plugins.volumes.layout import Layout, Rows
from kubesched.plugins.volumes.topology import Reach

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

NONE = -1
"""In place of a slot, and the size of a slot whose offer was withdrawn."""

_EMPTY: IntArray = np.zeros(0, np.int64)


class StorageDemand(Protocol[T_contra]):
    """What a claim asks beyond a size. Equal demands share their work."""

    def admits(self, item: T_contra, /) -> bool: ...

    def __hash__(self) -> int: ...


class StorageOffer(NamedTuple, Generic[T]):
    item: T
    size: int
    reach: Reach


class AvailableStorage(Generic[T]):
    """Offers with an equal reach share their links to nodes. So a thousand volumes of one zone
    cost one link for each of its nodes, and a local volume costs one."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._offers: dict[str, StorageOffer[T]] = {}
        self._reset()

    def __len__(self) -> int:
        return len(self._offers)

    def put(self, key: str, offer: StorageOffer[T]) -> None:
        self._offers[key] = self._arrivals[key] = offer

    def remove(self, key: str) -> None:
        del self._offers[key]
        if self._arrivals.pop(key, None) is None:
            self._sizes[self._slot_of.pop(key)] = NONE

    def smallest(
        self, size: int, demand: StorageDemand[T] | None = None, taken: Sequence[IntArray] = ()
    ) -> IntArray:
        """For each node, the slot in `items` of the smallest offer that will do, or NONE.

        Ties go by key, so that the order of arrival plays no part and a transaction leaves no
        trace. `taken` are earlier results, whose offers the same node cannot have again.
        """
        self._refresh()
        node_count = len(self._layout.rows.nodes)
        suits = self._sizes >= size
        if demand is not None:
            suits &= self._admitted(demand)
        ranked = self._by_size[suits[self._by_size]]
        last = len(ranked)
        slot_of_rank, ranks, reaches = (
            np.append(ranked, NONE),
            np.arange(last),
            self._reaches[ranked],
        )
        best = np.full(node_count, last)
        # Of each reach, only one more offer than have been taken can be the answer.
        for _ in range(len(taken) + 1):
            first = np.full(len(self._reach_ids), last)
            np.minimum.at(first, reaches, ranks)
            offered = first[self._link_reaches]
            for earlier in taken:
                offered[slot_of_rank[offered] == earlier[self._link_rows]] = last
            np.minimum.at(best, self._link_rows, offered)
            if taken:
                rest = first[reaches] != ranks
                reaches, ranks = reaches[rest], ranks[rest]
        slots: IntArray = slot_of_rank[best]
        return slots

    def at(self, row: int) -> list[T]:
        """What is on offer to one node."""
        self._refresh()
        linked = np.zeros(len(self._reach_ids), np.bool_)
        linked[self._link_reaches[self._link_rows == row]] = True
        usable = linked[self._reaches] & (self._sizes != NONE)
        return [self.items[slot] for slot in self._by_size[usable[self._by_size]].tolist()]

    def _admitted(self, demand: StorageDemand[T]) -> BoolArray:
        known = self._verdicts.get(demand, bytearray)
        known.extend(map(demand.admits, self.items[len(known) :]))
        return np.frombuffer(bytes(known), np.bool_)

    def _reset(self) -> None:
        self._arrivals = dict(self._offers)
        self.items: list[T] = []
        self._slot_of: dict[str, int] = {}
        self._sort_keys: list[tuple[int, str]] = []
        self._reach_ids: dict[Reach, int] = {}
        self._verdicts: Cache[StorageDemand[T], bytearray] = Cache(64)
        self._sizes = self._reaches = self._by_size = _EMPTY
        self._unlink(None)

    def _unlink(self, rows: Rows | None) -> None:
        self._rows = rows
        self._linked = 0
        self._link_reaches = self._link_rows = _EMPTY

    def _refresh(self) -> None:
        if len(self.items) > 2 * len(self._offers) + 64:
            self._reset()
        if self._arrivals:
            self._take_in()
        if (rows := self._layout.rows) is not self._rows:
            self._unlink(rows)
        if self._linked < len(self._reach_ids):
            self._link(rows)

    def _take_in(self) -> None:
        sizes, reaches, ranks = [], [], []
        for size, key in sorted((each.size, key) for key, each in self._arrivals.items()):
            item, _, reach = self._arrivals[key]
            ranks.append(bisect(self._by_size, (size, key), key=self._sort_keys.__getitem__))
            self._slot_of[key] = len(self.items)
            self.items.append(item)
            self._sort_keys.append((size, key))
            sizes.append(size)
            reaches.append(self._reach_ids.setdefault(reach, len(self._reach_ids)))
        self._arrivals = {}
        self._by_size = np.insert(self._by_size, ranks, range(len(self._sizes), len(self.items)))
        self._sizes = np.append(self._sizes, sizes)
        self._reaches = np.append(self._reaches, reaches)

    def _link(self, rows: Rows) -> None:
        links = list(map(rows.within, islice(self._reach_ids, self._linked, None)))
        reaches = np.repeat(np.arange(len(links)) + self._linked, list(map(len, links)))
        self._link_reaches = np.append(self._link_reaches, reaches)
        self._link_rows = np.append(self._link_rows, np.fromiter(chain(*links), np.int64))
        self._linked += len(links)
