"""Pods taken off nodes or put on them, for a what-if run, without touching the tables."""

from functools import cached_property

import numpy as np

from kubesched.cluster.columns import IntArray, read_only
from kubesched.cluster.podsets import PodSet
from kubesched.cluster.podtable import PodTable, as_array
from kubesched.objects import Pod


class Overlay:
    """`signs` is 1 for each slot that is added, and -1 for each that is removed."""

    def __init__(self, pods: PodTable, node_count: int, slots: IntArray, signs: IntArray) -> None:
        self._pods = pods
        self._node_count = node_count
        self.slots = slots
        self.signs = signs
        self._rows = pods.row.data[slots]
        self._changes: dict[str | PodSet, IntArray] = {}

    def change(self, of: str | PodSet) -> IntArray:
        """By how much each node's total of a resource, or count of a pod set, differs."""
        if of not in self._changes:
            change = np.zeros(self._node_count, np.int64)
            np.add.at(change, self._rows, self.signs * self._weights(of))
            self._changes[of] = read_only(change)
        return self._changes[of]

    def pods_at(self, row: int, sign: int) -> list[Pod]:
        changed = self._by_row.get(row, ())
        return [self._pods.pod(slot) for slot, its_sign in changed if its_sign == sign]

    @cached_property
    def _by_row(self) -> dict[int, list[tuple[int, int]]]:
        by_row: dict[int, list[tuple[int, int]]] = {}
        columns = self._rows.tolist(), self.slots.tolist(), self.signs.tolist()
        for row, slot, sign in zip(*columns, strict=True):
            by_row.setdefault(row, []).append((slot, sign))
        return by_row

    def _weights(self, of: str | PodSet) -> IntArray | int:
        if isinstance(of, PodSet):
            members = np.zeros(len(self._pods.pods), np.int64)
            members[as_array(of.slots)] = 1
            return members[self.slots]
        if of == "pods":
            return 1
        held = self._pods.held.get(of)
        return 0 if held is None else held.data[self.slots]
