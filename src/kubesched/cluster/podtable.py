"""The pods that are on known nodes, and what they add up to on each.

Each pod has a slot in columns of its own, so that a what-if run can take thousands of pods
away without a loop. Nominated pods have slots and belong to pod sets too, but count only
where an overlay adds them.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import cached_property
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from kubesched.cluster.cache import Cache
from kubesched.cluster.columns import BoolArray, Column, IntArray, drop_unused, read_only
from kubesched.cluster.podsets import PodSet, Selections, Tallies
from kubesched.objects import Pod

# A node's total saturates here. The exact sum is kept beside it, so that it can come down again.
MAX_TOTAL = 2**62
# In the priority column of a slot that is empty or holds a nominee.
_NOT_PLACED = np.iinfo(np.int64).max
_JOURNAL_ROWS = 1024
_OVERLAY_SUMS = 32
_COMING_AND_GOING = np.array([1, -1])
NO_SLOTS = read_only(np.zeros(0, np.int64))


class Journal:
    """The latest rows whose totals have changed."""

    def __init__(self) -> None:
        self._rows: list[int] = []
        self.end = 0

    def record(self, row: int) -> None:
        if len(self._rows) == 2 * _JOURNAL_ROWS:
            del self._rows[:_JOURNAL_ROWS]
        self._rows.append(row)
        self.end += 1

    def since(self, end: int) -> list[int] | None:
        """None if that was too long ago."""
        start = len(self._rows) - (self.end - end)
        return None if start < 0 else self._rows[start:]


class _Totals:
    """Sums per node and resource."""

    def __init__(self) -> None:
        self.columns: dict[str, Column] = {}
        self.exact: dict[str, list[int]] = {}
        self.has_saturated = False
        self._capacity = 0

    def add(self, row: int, amounts: Iterable[tuple[str, int]], sign: int) -> None:
        for resource, amount in amounts:
            exact = self.exact.get(resource)
            if exact is None:
                exact = self.exact[resource] = [0] * self._capacity
                self.columns[resource] = Column(self._capacity)
            total = exact[row] = exact[row] + sign * amount
            if total >= MAX_TOTAL:
                total, self.has_saturated = MAX_TOTAL, True
            self.columns[resource].data[row] = total

    def grow(self, capacity: int) -> None:
        for resource, column in self.columns.items():
            column.grow(capacity)
            self.exact[resource] += [0] * (capacity - self._capacity)
        self._capacity = capacity

    def at(self, row: int) -> Hashable:
        return *self.exact, *map(itemgetter(row), self.exact.values())

    def drop_unused(self) -> None:
        for resource in drop_unused(self.columns):
            del self.exact[resource]

    def move(self, source: int, target: int) -> None:
        for resource, column in self.columns.items():
            column.move(source, target)
            exact = self.exact[resource]
            exact[target], exact[source] = exact[source], 0


class PodTable:
    def __init__(self, allocatable: Mapping[str, Column]) -> None:
        self._allocatable = allocatable
        self.least_free: dict[str, int] = {}
        """By resource: no node has less free. Clear it when a node changes."""
        self.pods: list[Pod | None] = []
        self.slot_of: dict[str, int] = {}
        self.nominated: dict[int, int] = {}
        """The priority of the nominee in each slot that holds one."""
        self.row = Column(64)
        self.priority = Column(64, _NOT_PLACED)
        self.started = Column(64, np.inf, np.float64)
        self.held: dict[str, Column] = {}
        self.requested = _Totals()
        self.requested_for_score = _Totals()
        self.selections = Selections(self.pods)
        self.counts: Cache[PodSet, Column] = Cache(256)
        self.tallies = Tallies()
        self.journal = Journal()
        self.overlays: Cache[Hashable, Overlay] = Cache(8)
        """Those that many pods ask for, until a pod comes or goes. Clear it when a node does."""
        self._free: list[int] = []
        self._node_capacity = 0

    def add(self, pod: Pod, row: int, *, nominated: bool) -> None:
        self.overlays.clear()
        slot = self._free.pop() if self._free else self._new_slot()
        self.pods[slot] = pod
        self.slot_of[pod.metadata.uid] = slot
        self.row.data[slot] = row
        self._set_held(slot, pod.totals.held)
        sets = self.selections.enter(slot, pod) + self.tallies.enter(slot, pod)
        if nominated:
            self.nominated[slot] = pod.spec.priority
        else:
            self.priority.data[slot] = pod.spec.priority
            self._set_started(slot, pod)
            self._add_to_totals(pod, row, sets, 1)

    def remove(self, pod: Pod) -> None:
        self.overlays.clear()
        slot = self.slot_of.pop(pod.metadata.uid)
        sets = self.selections.leave(slot, pod) + self.tallies.leave(slot)
        if slot in self.nominated:
            del self.nominated[slot]
        else:
            self._add_to_totals(pod, int(self.row.data[slot]), sets, -1)
        self._set_held(slot, dict.fromkeys(pod.totals.held, 0))
        self.priority.data[slot] = _NOT_PLACED
        self.pods[slot] = None
        self._free.append(slot)

    def refresh(self, old: Pod, new: Pod) -> bool:
        """Swap in a new version of a pod if no count changes; most updates are like that."""
        slot = self.slot_of.get(old.metadata.uid)
        if (
            slot is None
            or old.spec.node_name != new.spec.node_name
            or old.metadata.labels != new.metadata.labels
            or old.terminating != new.terminating
            or not old.totals.holds_same(new.totals)
            or old.spec.priority != new.spec.priority
            or not self.tallies.unchanged(slot, old, new)
        ):
            return False
        self.pods[slot] = new
        self._set_started(slot, new)
        return True

    def pod(self, slot: int) -> Pod:
        pod = self.pods[slot]
        assert pod is not None
        return pod

    def is_placed(self, slots: IntArray) -> BoolArray:
        """False for the slots that are empty or hold a nominee."""
        placed: BoolArray = self.priority.data[slots] != _NOT_PLACED
        return placed

    def placed_among(self, slots: IntArray) -> IntArray:
        return slots[self.is_placed(slots)]

    def below(self, priority: int) -> IntArray:
        return np.flatnonzero(self.priority.data[: len(self.pods)] < min(priority, 2**31))

    def sum_by_row(self, resource: str, slots: IntArray, signs: IntArray) -> IntArray:
        """Per node: what the pods in these slots hold, each times its sign."""
        rows, amounts = self.row.data[slots], self.amounts(resource, slots) * signs
        sums = np.zeros(self._node_capacity, np.int64)
        np.add.at(sums, rows, amounts)
        # Integers wrap around, so floats tell where the sum saturates.
        return np.where(np.bincount(rows, amounts, len(sums)) < MAX_TOTAL, sums, MAX_TOTAL)

    def amounts(self, resource: str, slots: IntArray) -> IntArray | int:
        """What the pod in each of these slots holds; one number if it is the same for any pod."""
        if resource == "pods" or resource not in self.held:
            return int(resource == "pods")
        held: IntArray = self.held[resource].data[slots]
        return held

    def nominees_from(self, priority: int) -> IntArray:
        return as_array(self.nominated)[as_array(self.nominated.values()) >= priority]

    def drop_unused_resources(self) -> None:
        self.least_free.clear()
        drop_unused(self.held)
        self.requested.drop_unused()

    def fit_nodes(self, capacity: int) -> None:
        if capacity != self._node_capacity:
            self._node_capacity = capacity
            self.requested.grow(capacity)
            self.requested_for_score.grow(capacity)
            self.counts.clear()

    def move_node(self, source: int, target: int) -> None:
        """Follow a node to another row, which must be empty."""
        self.row.data[self.row.data == source] = target
        self.requested.move(source, target)
        self.requested_for_score.move(source, target)
        for counts in self.counts.values():
            counts.move(source, target)

    def counts_of(self, pod_set: PodSet) -> Column:
        def count() -> Column:
            counts = Column(self._node_capacity)
            slots = self.placed_among(as_array(pod_set.slots))
            np.add.at(counts.data, self.row.data[slots], 1)
            return counts

        return self.counts.get(pod_set, count)

    def _add_to_totals(self, pod: Pod, row: int, sets: list[PodSet], sign: int) -> None:
        totals = pod.totals
        self.journal.record(row)
        held, scored = (("pods", 1), *totals.held.items()), totals.held_for_score
        self.requested.add(row, held, sign)
        self.requested_for_score.add(
            row, (("cpu", scored.get("cpu", 0)), ("memory", scored.get("memory", 0))), sign
        )
        for resource, _ in held:
            if (least := self.least_free.get(resource)) is not None:
                offered = self._allocatable.get(resource)
                free = 0 if offered is None else offered.data.item(row)
                if (free := free - self.requested.exact[resource][row]) < least:
                    self.least_free[resource] = free
        for pod_set in sets:
            if (counts := self.counts.peek(pod_set)) is not None:
                counts.data[row] += sign

    def _set_held(self, slot: int, held: Mapping[str, int]) -> None:
        for resource, amount in held.items():
            if resource not in self.held:
                self.held[resource] = Column(len(self.row.data))
            self.held[resource].data[slot] = amount

    def _set_started(self, slot: int, pod: Pod) -> None:
        started = pod.status.start_time
        self.started.data[slot] = np.inf if started is None else started.timestamp()

    def _new_slot(self) -> int:
        slot = len(self.pods)
        self.pods.append(None)
        if slot == len(self.row.data):
            for column in (self.row, self.priority, self.started, *self.held.values()):
                column.grow(2 * slot)
        return slot


def as_array(slots: Collection[int]) -> IntArray:
    return np.fromiter(slots, np.int64, len(slots))


class Overlay:
    """For a what-if run, without touching the tables: the slots of pods that come (sign 1) and go
    (sign -1). A pod that has gone and come back is listed twice."""

    def __init__(
        self,
        pods: PodTable,
        node_count: int,
        slots: IntArray = NO_SLOTS,
        signs: IntArray = NO_SLOTS,
    ) -> None:
        self._pods = pods
        self._node_count = node_count
        self._slots, self._signs = slots, signs
        self._changes: dict[str | PodSet, IntArray] = {}

    def plus(self, coming: IntArray = NO_SLOTS, going: IntArray = NO_SLOTS) -> "Overlay":
        """With more changes. The sums that are known are carried over, at the cost of these."""
        slots = np.concatenate((coming, going))
        signs = _COMING_AND_GOING.repeat((len(coming), len(going)))
        every = np.concatenate((self._slots, slots)), np.concatenate((self._signs, signs))
        more, rows = Overlay(self._pods, self._node_count, *every), self._pods.row.data[slots]
        for of, change in self._changes.items():
            if isinstance(of, str):
                more._changes[of] = change = change.copy()
                np.add.at(change, rows, signs * self._pods.amounts(of, slots))
        return more

    def change(self, of: str | PodSet) -> IntArray:
        """By how much each node's total of a resource, or count of a pod set, differs."""
        if (change := self._changes.get(of)) is None:
            if len(self._changes) == _OVERLAY_SUMS:
                self._changes.clear()
            change = self._changes[of] = read_only(self._sum(of))
        return change

    def signs_of(self, slots: IntArray) -> IntArray:
        """For each slot: 1 if it is added, -1 if it is removed, and else 0."""
        return self._sign_by_slot.take(slots, mode="clip").astype(np.int64)

    def pods_at(self, row: int, sign: int) -> list[Pod]:
        here = self._slots[self._rows == row]
        return list(map(self._pods.pod, sorted(set(here[self.signs_of(here) == sign].tolist()))))

    def _sum(self, of: str | PodSet) -> IntArray:
        change = np.zeros(self._node_count, np.int64)
        if isinstance(of, PodSet):
            members = as_array(of.slots)
            np.add.at(change, self._pods.row.data[members], self.signs_of(members))
        else:
            np.add.at(change, self._rows, self._signs * self._pods.amounts(of, self._slots))
        return change

    @cached_property
    def _rows(self) -> IntArray:
        return self._pods.row.data[self._slots]

    @cached_property
    def _sign_by_slot(self) -> NDArray[np.int8]:
        """With a last 0, for the slots of pods that are nominated later."""
        signs = np.zeros(len(self._pods.pods) + 1, np.int8)
        np.add.at(signs, self._slots, self._signs.astype(np.int8))
        return signs
