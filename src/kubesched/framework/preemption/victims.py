"""Finds the victims on many nodes at once, each node in a world of its own."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from kubesched.cluster import BoolArray, IntArray, Nodes, PlacedPods
from kubesched.framework.cyclestate import CycleState
from kubesched.framework.filtering import Diagnosis
from kubesched.framework.handle import Handle
from kubesched.framework.hooks import Units
from kubesched.framework.preemption.budgets import Budgets
from kubesched.framework.preemption.evictions import Evictions
from kubesched.framework.units import Unit
from kubesched.objects import Pod

_NO_VICTIMS = "No preemption victims found for incoming pod"


class Victims(NamedTuple):
    """Node by node, and on each the most important first."""

    pods: PlacedPods
    violating: BoolArray
    units_cut: IntArray
    """The size of the unit that must go whole with this victim; 0 if none must."""

    def only(self, which: BoolArray | IntArray) -> "Victims":
        return Victims(self.pods.select(which), self.violating[which], self.units_cut[which])


class RunningUnits:
    """Tells which evictions would cut a unit below its minimum. Good for one search."""

    def __init__(self, units: Sequence[Units], evictions: Evictions, preemptor: Pod) -> None:
        self._units, self._evictions = units, evictions
        self._staying: dict[str, list[Pod]] = {}
        self._own = self._unit_of(preemptor)

    def is_own(self, pod: Pod) -> bool:
        """Whether it is in the preemptor's own unit, and so no victim."""
        return self._own is not None and pod.uid in self._own.placed

    def taken_along(self, pods: Iterable[tuple[int, Pod]]) -> list[list[Pod]]:
        """For victims with their node, most important first: all of its unit for each that is one
        too many, and else no pod. Each node is a world of its own."""
        spent: Counter[tuple[int, str]] = Counter()
        along: list[list[Pod]] = []
        for node, pod in pods:
            unit = None if self._evictions.is_leaving(pod) else self._unit_of(pod)
            if unit is None or pod.uid not in unit.placed:
                along.append([])
                continue
            if unit.name not in self._staying:
                placed = unit.placed.values()
                self._staying[unit.name] = [p for p in placed if not self._evictions.is_leaving(p)]
            staying = self._staying[unit.name]
            spent[node, unit.name] += 1
            cuts = len(staying) - spent[node, unit.name] < unit.minimum
            along.append(staying if cuts and len(staying) > 1 else [])
        return along

    def _unit_of(self, pod: Pod) -> Unit | None:
        return next(filter(None, (each.of(pod) for each in self._units)), None)


@dataclass
class VictimSearch:
    handle: Handle
    budgets: Budgets
    units: RunningUnits | None
    state: CycleState
    pod: Pod
    nodes: Nodes
    """Those on which evicting might help, in the order in which to try them."""
    evictable: PlacedPods | None = None
    """None stands for all pods of lower priority."""
    together: Callable[[list[Pod]], Iterable[Pod]] | None = None

    def __post_init__(self) -> None:
        self.reasons: Counter[str] = Counter()
        """Why the nodes that were tried are no candidates."""
        self.errors: dict[str, None] = {}
        """The distinct errors that ruled a node out."""
        self.has_evictable = False
        self.is_hopeless = self.evictable is None
        """Whether the nodes refuse the pod with any part of the lower priorities gone, too."""
        self._failed = np.zeros(len(self.nodes), np.bool_)
        self._breaks_budget: dict[int, bool] = {}

    async def find(self, wanted: int) -> Victims | None:
        """Stops at `wanted` candidates, if by then one of them breaks no budget."""
        found: list[Victims] = []
        untried = np.arange(len(self.nodes))
        helped, size = untried[:0], wanted
        if wanted < len(untried) and self.handle._filtering.takes_all_nodes(self.state):
            # Where too few nodes are helped, the batches below would come to all nodes anyway.
            occupied, diagnosis = await self._without_evictable(untried)
            if np.count_nonzero(diagnosis.feasible) < wanted and not diagnosis.errors:
                helped, untried = self._helped_among(untried, occupied, diagnosis), untried[:0]
        while len(untried) or len(helped):
            while len(untried) and len(helped) < wanted:
                batch, untried, size = untried[:size], untried[size:], 4 * size
                more = self._helped_among(batch, *await self._without_evictable(batch))
                helped = np.concatenate((helped, more))
            count = wanted << len(found)
            if len(helped):
                found.append(await self._on_helped(helped[:count]))
                if (enough := _until_enough(_joined(found), wanted)) is not None:
                    return enough
            helped = helped[count:]
        victims = _joined(found) if found else None
        return victims if victims is not None and len(victims.violating) else None

    async def _without_evictable(self, batch: IntArray) -> tuple[BoolArray, Diagnosis]:
        """Which nodes have pods that may be evicted, and the verdicts on them without those."""
        nodes = self.nodes.select(batch)
        if self.evictable is None:
            world = nodes._without_lower(self.pod.priority)
        else:
            world = nodes.without(self._evictable_on(batch))
        occupied = world.requested("pods") < nodes.requested("pods")
        world, filtering = world.select(occupied), self.handle._filtering
        return occupied, await filtering.what_if(self.state, self.pod, world)

    def _helped_among(self, batch: IntArray, occupied: BoolArray, diagnosis: Diagnosis) -> IntArray:
        """The nodes on which the pod then fits. Notes why it does not on the others."""
        batch = batch[occupied]
        self.reasons[_NO_VICTIMS] += len(occupied) - len(batch)
        self.has_evictable |= bool(len(batch))
        self.state._attempt.rejectors |= diagnosis.rejectors
        self._note_errors(diagnosis, batch)
        self.reasons.update(diagnosis.reason_counts())
        helped: IntArray = batch[diagnosis.feasible]
        if len(helped) or self.handle._filtering.pods_may_help(diagnosis.rejectors):
            self.is_hopeless = False
        return helped

    def _evictable_on(self, positions: IntArray) -> PlacedPods:
        if self.evictable is None:
            pods = self.nodes.select(positions).pods_below(self.pod.priority)
            return pods._replace(positions=positions[pods.positions])
        pods = self.evictable.select(np.isin(self.evictable.positions, positions))
        if self.units is not None:
            own = [self.units.is_own(pod) for _, pod in self._with_nodes(pods)]
            pods = pods.select(~np.array(own, np.bool_))
        return self._allowed_together(pods)

    async def _on_helped(self, positions: IntArray) -> Victims:
        evictable, violating = self._by_importance(self._evictable_on(positions))
        candidates = self._with_units(evictable, violating)
        evicted = await self._reprieve(candidates) & ~self._failed[evictable.positions]
        # Those that were reprieved may be all that their unit needs.
        return self._with_units(evictable.select(evicted), violating[evicted])

    def _by_importance(self, pods: PlacedPods) -> tuple[PlacedPods, BoolArray]:
        """With whether evicting each would break a budget."""
        pods = pods.select(np.lexsort((pods.start_times, -pods.priorities, pods.positions)))
        violating = np.zeros(len(pods.ids), np.bool_)
        if self.budgets:
            violating[:] = self.budgets.violations(
                self.nodes._pods(pods.ids), pods.positions.tolist()
            )
        return pods, violating

    def _allowed_together(self, pods: PlacedPods) -> PlacedPods:
        if (together := self.together) is None:
            return pods
        victims = self._with_units(*self._by_importance(pods))
        pods = victims.pods.select(_reprieve_order(victims)[::-1])
        listed = self.nodes._pods(pods.ids)
        by_node = groupby(listed, lambda pod: pod.spec.node_name)
        allowed = {pod for _, on_node in by_node for pod in together(list(on_node))}
        return pods.select(np.array([pod in allowed for pod in listed], np.bool_))

    def _with_nodes(self, pods: PlacedPods) -> Iterator[tuple[int, Pod]]:
        return zip(pods.positions.tolist(), self.nodes._pods(pods.ids), strict=True)

    def _with_units(self, pods: PlacedPods, violating: BoolArray) -> Victims:
        victims = Victims(pods, violating.copy(), np.zeros_like(pods.ids))
        along = [] if self.units is None else self.units.taken_along(self._with_nodes(pods))
        for index, members in enumerate(along):
            if members:
                if id(members) not in self._breaks_budget:
                    self._breaks_budget[id(members)] = any(self.budgets.violations(members))
                victims.violating[index] |= self._breaks_budget[id(members)]
                victims.units_cut[index] = len(members)
        return victims

    def _note_errors(self, diagnosis: Diagnosis, positions: IntArray) -> None:
        for verdict in diagnosis.errors:
            self.errors[verdict.status.message] = None
            self._failed[positions[verdict.positions]] = True

    async def _reprieve(self, candidates: Victims) -> BoolArray:
        """Puts one pod back on every node at each step, and returns those that cannot stay."""
        evictable, order = candidates.pods, _reprieve_order(candidates)
        turns = np.empty(len(order), np.int64)
        first_on_node = np.searchsorted(evictable.positions, evictable.positions)
        turns[order] = np.arange(len(order)) - first_on_node
        evicted = np.ones(len(order), np.bool_)
        filtering = self.handle._filtering.for_reprieve()
        with_nominees = filtering.nominees_only_hinder(self.state)
        nodes = self.nodes._plus_nominees(self.pod) if with_nominees else self.nodes
        refused = evictable.ids[:0]
        worlds = nodes._changed(refused, evictable.ids)
        for turn in range(turns.max(initial=-1) + 1):
            returning = (turns == turn).nonzero()[0]
            ids, positions = evictable.ids[returning], evictable.positions[returning]
            worlds = worlds._changed(ids, refused)
            tried = worlds.select(positions)
            diagnosis = await filtering.what_if(self.state, self.pod, tried, not with_nominees)
            self.state._attempt.rejectors |= diagnosis.plugins
            self._note_errors(diagnosis, positions)
            evicted[returning] = ~diagnosis.feasible
            refused = ids[evicted[returning]]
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
            np.maximum.reduceat(victims.units_cut, first),
            np.add.reduceat(victims.violating.astype(np.int64), first),
        )
    )
    return (pods.ids[pods.positions == pods.positions[first[node]]] for node in ranking)


def _reprieve_order(victims: Victims) -> IntArray:
    """Pods whose eviction would break a budget get their chance first, then those of units."""
    return np.lexsort((-victims.units_cut, ~victims.violating, victims.pods.positions))


def _until_enough(victims: Victims, wanted: int) -> Victims | None:
    first = _first_on_each_node(victims)
    if len(first) < wanted:
        return None
    harmless = np.flatnonzero(
        ~np.logical_or.reduceat(victims.violating | (victims.units_cut > 0), first)
    )
    if not len(harmless):
        return None
    last = first[max(wanted - 1, harmless[0])]
    return victims.only(victims.pods.positions <= victims.pods.positions[last])


def _first_on_each_node(victims: Victims) -> IntArray:
    return np.flatnonzero(np.diff(victims.pods.positions, prepend=-1))


def _joined(parts: list[Victims]) -> Victims:
    columns = zip(*(part.pods for part in parts), strict=True)
    violating = np.concatenate([part.violating for part in parts])
    units_cut = np.concatenate([part.units_cut for part in parts])
    return Victims(PlacedPods._make(map(np.concatenate, columns)), violating, units_cut)
