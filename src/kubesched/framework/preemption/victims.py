"""Finds the victims on many nodes at once, each node in a world of its own."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kubesched.cluster import BoolArray, IntArray, Nodes, PlacedPods
from kubesched.framework.cyclestate import CycleState
from kubesched.framework.diagnosis import Diagnosis
from kubesched.framework.handle import Handle
from kubesched.framework.preemption.budgets import Budgets
from kubesched.framework.status import Code
from kubesched.objects import Pod

_NO_VICTIMS = "No preemption victims found for incoming pod"


class Victims(NamedTuple):
    """Node by node, and on each the most important first."""

    pods: PlacedPods
    violating: BoolArray

    def only(self, which: BoolArray | IntArray) -> "Victims":
        return Victims(self.pods.select(which), self.violating[which])


@dataclass
class VictimSearch:
    handle: Handle
    budgets: Budgets
    state: CycleState
    pod: Pod
    nodes: Nodes
    """Those on which evicting might help, in the order in which to try them."""

    def __post_init__(self) -> None:
        self.reasons: Counter[str] = Counter()
        """Why the nodes that were tried are no candidates."""
        self.errors: dict[str, None] = {}
        """The distinct errors that ruled a node out."""
        self._failed = np.zeros(len(self.nodes), np.bool_)

    async def find(self, evictable: PlacedPods, wanted: int) -> Victims | None:
        """Stops at `wanted` candidates, if by then one of them breaks no budget."""
        occupied = np.unique(evictable.positions)
        self.reasons[_NO_VICTIMS] = len(self.nodes) - len(occupied)
        found: list[Victims] = []
        start, size = 0, wanted
        while start < len(occupied):
            batch = occupied[start : start + size]
            within = (evictable.positions >= batch[0]) & (evictable.positions <= batch[-1])
            found.append(await self._on_batch(batch, evictable.select(within)))
            if (enough := _until_enough(_joined(found), wanted)) is not None:
                return enough
            start, size = start + size, 2 * size
        victims = _joined(found) if found else None
        return victims if victims is not None and len(victims.violating) else None

    async def _on_batch(self, batch: IntArray, evictable: PlacedPods) -> Victims:
        diagnosis = await self._try(batch, evictable.ids)
        self.reasons.update(diagnosis.reason_counts())
        helped = np.zeros(len(self.nodes), np.bool_)
        helped[batch] = diagnosis.feasible
        evictable = evictable.select(helped[evictable.positions])
        evictable = evictable.select(
            np.lexsort((evictable.start_times, -evictable.priorities, evictable.positions))
        )
        violating = np.zeros(len(evictable.ids), np.bool_)
        if self.budgets:
            pods = map(self.nodes.pod, evictable.ids.tolist())
            violating[:] = self.budgets.violations(
                zip(evictable.positions.tolist(), pods, strict=True)
            )
        evicted = await self._reprieve(evictable, violating)
        return Victims(evictable, violating).only(evicted & ~self._failed[evictable.positions])

    async def _try(self, positions: IntArray, removed: IntArray) -> Diagnosis:
        world = self.nodes.select(positions).without(removed)
        diagnosis = await self.handle.run_filters(self.state, self.pod, world)
        for verdict in diagnosis.first_verdicts:
            if verdict.status.code is Code.ERROR:
                self.errors[verdict.status.message] = None
                self._failed[positions[verdict.positions]] = True
        return diagnosis

    async def _reprieve(self, evictable: PlacedPods, violating: BoolArray) -> BoolArray:
        """Puts one pod back on every node at each step, and returns those that cannot stay."""
        # Pods whose eviction would break a budget get their chance first.
        order = np.lexsort((~violating, evictable.positions))
        turns = np.empty(len(order), np.int64)
        turns[order] = np.arange(len(order)) - np.searchsorted(
            evictable.positions, evictable.positions
        )
        evicted = np.ones(len(order), np.bool_)
        for turn in range(turns.max(initial=-1) + 1):
            returning = np.flatnonzero(turns == turn)
            evicted[returning] = False
            diagnosis = await self._try(evictable.positions[returning], evictable.ids[evicted])
            evicted[returning] = ~diagnosis.feasible
        return evicted


def by_harm(victims: Victims) -> Iterator[IntArray]:
    """The ids of each node's victims, the node where evicting costs least first."""
    pods = victims.pods
    first = _first_on_each_node(victims)
    ranking = np.lexsort(
        (
            -pods.start_times[first],
            np.diff(first, append=len(pods.ids)),
            # Shifted so that no pod counts as negative, which would favour evicting more.
            np.add.reduceat(pods.priorities + 2**31, first),
            pods.priorities[first],
            np.add.reduceat(victims.violating.astype(np.int64), first),
        )
    )
    return (pods.ids[pods.positions == pods.positions[first[node]]] for node in ranking)


def _until_enough(victims: Victims, wanted: int) -> Victims | None:
    first = _first_on_each_node(victims)
    if len(first) < wanted:
        return None
    harmless = np.flatnonzero(~np.logical_or.reduceat(victims.violating, first))
    if not len(harmless):
        return None
    last = first[max(wanted - 1, harmless[0])]
    return victims.only(victims.pods.positions <= victims.pods.positions[last])


def _first_on_each_node(victims: Victims) -> IntArray:
    return np.flatnonzero(np.diff(victims.pods.positions, prepend=-1))


def _joined(parts: list[Victims]) -> Victims:
    columns = zip(*(part.pods for part in parts), strict=True)
    violating = np.concatenate([part.violating for part in parts])
    return Victims(PlacedPods._make(map(np.concatenate, columns)), violating)
