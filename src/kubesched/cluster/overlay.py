"""Pods taken off nodes or put on them, for a what-if run, without touching the tables."""

from functools import cached_property

import numpy as np

from kubesched.cluster.columns import IntArray, read_only
from kubesched.cluster.podsets import PodSet
from kubesched.cluster.podtable import PodTable, as_array
from kubesched.objects import Pod

_ADDED_AND_REMOVED = np.array([1, -1])


class Overlay:
    """The slots of the nominees that are `added`, and of the placed pods that are `removed`."""

    def __init__(self, pods: PodTable, node_count: int, added: IntArray, removed: IntArray) -> None:
        self._pods = pods
        self._node_count = node_count
        self.added, self.removed = added, removed
        self.slots = np.concatenate((added, removed))
        self._signs = _ADDED_AND_REMOVED.repeat((len(added), len(removed)))
        self._rows = pods.row.data[self.slots]
        self._changes: dict[str | PodSet, IntArray] = {}

    def change(self, of: str | PodSet) -> IntArray:
        """By how much each node's total of a resource, or count of a pod set, differs."""
        if of not in self._changes:
            change = np.zeros(self._node_count, np.int64)
            if isinstance(of, PodSet):
                np.add.at(change, self._rows, self.signs_in(of))
            else:
                np.add.at(change, self._rows, self._signs * self._pods.amounts(of, self.slots))
            self._changes[of] = read_only(change)
        return self._changes[of]

    def signs_in(self, pod_set: PodSet) -> IntArray:
        """For each of `slots`: 1 if it is added, -1 if it is removed, and 0 outside the set."""
        members = np.zeros(len(self._pods.pods), np.bool_)
        members[as_array(pod_set.slots)] = True
        signs: IntArray = self._signs * members[self.slots]
        return signs

    def pods_at(self, row: int, sign: int) -> list[Pod]:
        changed = self._by_row.get(row, ())
        return [self._pods.pod(slot) for slot, its_sign in changed if its_sign == sign]

    @cached_property
    def _by_row(self) -> dict[int, list[tuple[int, int]]]:
        by_row: dict[int, list[tuple[int, int]]] = {}
        columns = self._rows.tolist(), self.slots.tolist(), self._signs.tolist()
        for row, slot, sign in zip(*columns, strict=True):
            by_row.setdefault(row, []).append((slot, sign))
        return by_row
