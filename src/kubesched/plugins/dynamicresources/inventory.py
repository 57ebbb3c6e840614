"""Gathers ResourceSlices into the pools that each node can use, and stamps each change to them."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from itertools import count
from typing import NamedTuple

import numpy as np

from kubesched import (
    Cache,
    ClusterView,
    Features,
    IntArray,
    Node,
    Nodes,
    NodeSelector,
    Taint,
    fingerprint,
    parse_quantity,
)
from kubesched.devices import Device, DeviceId, DeviceTaintRule, ResourceSlice, ResourceSliceSpec
from kubesched.plugins.dynamicresources.cel import CelSelector
from kubesched.plugins.dynamicresources.ledger import DeviceLedger
from kubesched.plugins.index import Index

LAYERS = _LOCAL, _REMOTE = 0, 1
"""A node's own pools, and those that reach further. They are stamped apart, so that a change
to a pool of all nodes is one change, not one for each node."""

PoolId = tuple[str, str]
"""Driver and pool."""
Reach = str | NodeSelector | None
"""The nodes that can use a device: one by name, those of a selector, or all."""
CounterId = tuple[int | None, str, str]
"""Slice, counter set and counter. Only a slice that also has devices keeps its sets to itself."""


class PublishedDevice(NamedTuple):
    """A device, as a slice publishes it."""

    id: DeviceId
    device: Device
    slice: int
    """Its place among the slices of the pool."""
    reach: Reach
    taints: tuple[Taint, ...]
    """Its own, and those of DeviceTaintRules."""
    counters: dict[CounterId, int]
    """What it consumes of each, in billionths."""


class DevicePool(NamedTuple):
    """A pool, as one node sees it."""

    id: PoolId
    devices: list[PublishedDevice]
    incomplete: bool
    invalid: str
    """The reason, if it is."""
    counters_left: Mapping[CounterId, int]
    """After the allocated devices of all nodes. The inventory keeps it up to date."""
    rank: int = 0
    """Pools are tried in the order of their ranks."""


class WholePool:
    """All slices of a pool, on whichever nodes."""

    def __init__(
        self, slices: Iterable[ResourceSlice], rules: Iterable[DeviceTaintRule], features: Features
    ) -> None:
        specs = [each.spec for each in sorted(slices, key=lambda each: each.name)]
        newest = max(spec.pool.generation for spec in specs)
        current = [spec for spec in specs if spec.pool.generation == newest]
        self.id = specs[0].driver, specs[0].pool.name
        self._features = features
        self._specs = current if features.skips_incomplete_pools else specs
        rules = [rule for rule in rules if rule.selects(*self.id)]
        self._devices = [self._publish(index, rules) for index in range(len(self._specs))]
        self._partitions = [each for devices in self._devices for each in devices if each.counters]
        self.reaches: dict[Reach, list[int]] = {}
        """With the slices that have something for those nodes."""
        for index, (spec, devices) in enumerate(zip(self._specs, self._devices, strict=True)):
            for reach in {each.reach for each in devices} or {_reach(spec)}:
                self.reaches.setdefault(reach, []).append(index)
        self._limits = {
            (index if spec.devices else None, each.name, name): parse_quantity(counter.value)
            for index, spec in enumerate(self._specs)
            if spec.devices or spec.pool.generation == newest
            for each in spec.shared_counters
            for name, counter in each.counters.items()
        }
        self._counters_left = Counter(self._limits)
        sets = (each.name for spec in current if not spec.devices for each in spec.shared_counters)
        self._invalid = _duplicate("counter set", sets) or self._unknown_counter()
        reach, *others = self.reaches
        self.node = reach if isinstance(reach, str) and not others else ""
        """The name that all of its slices give as their node, if there is one."""

    def count(self, allocated: Container[DeviceId]) -> None:
        """Bring `counters_left` up to date."""
        self._counters_left.clear()
        self._counters_left.update(self._limits)
        # A device may be listed in two generations.
        for each in {(each.id, *each.counters): each for each in self._partitions}.values():
            if each.id in allocated:
                self._counters_left.subtract(each.counters)

    def seen_through(self, reaches: tuple[Reach, ...]) -> DevicePool:
        specs, features = self._specs, self._features
        reached = sorted({index for reach in reaches for index in self.reaches[reach]})
        generation = max(specs[index].pool.generation for index in reached)
        reached = [index for index in reached if specs[index].pool.generation == generation]
        devices = [each for index in reached for each in self._devices[index]]
        present = len(specs if features.skips_incomplete_pools else reached)
        incomplete = present != specs[reached[0]].pool.resource_slice_count
        invalid = _duplicate("device", (each.id[2] for each in devices)) or self._invalid
        if incomplete and features.skips_incomplete_pools:
            devices, invalid = [], ""
        elif invalid and features.skips_invalid_pools:
            devices = []
        devices = [each for each in devices if each.reach in reaches]
        return DevicePool(self.id, devices, incomplete, invalid, self._counters_left)

    def _publish(self, index: int, rules: list[DeviceTaintRule]) -> list[PublishedDevice]:
        spec = self._specs[index]
        scope, published = index if spec.shared_counters else None, []
        for device in spec.devices:
            id = *self.id, device.name
            reach = _reach(device if spec.per_device_node_selection else spec)
            taints = device.taints + tuple(rule.spec.taint for rule in rules if rule.selects(*id))
            counters = {
                (scope, each.counter_set, name): parse_quantity(counter.value)
                for each in device.consumes_counters
                for name, counter in each.counters.items()
            }
            published.append(PublishedDevice(id, device, index, reach, taints, counters))
        return published

    def _unknown_counter(self) -> str:
        for each in self._partitions:
            for _, counter_set, name in (c for c in each.counters if c not in self._limits):
                if any(counter_set == known[1] for known in self._limits):
                    return f"counter {name} not found in counter set {counter_set}"
                return f"counter set {counter_set} not found"
        return ""


def _reach(place: Device | ResourceSliceSpec) -> Reach:
    return place.node_name or (None if place.all_nodes else place.node_selector or "")


def _duplicate(what: str, names: Iterable[str]) -> str:
    repeated = (name for name, count in Counter(names).items() if count > 1)
    return next((f"duplicate {what} name {name}" for name in repeated), "")


_Parts = tuple[tuple[WholePool, Reach], ...]


@dataclass(slots=True, eq=False)
class PoolGroup:
    """Pools that make up one layer of some nodes, with the rows of those nodes."""

    layer: int
    pools: list[DevicePool]
    content: int
    """Equal for groups that differ only in names and in what is taken."""
    rows: list[int] = field(default_factory=list)
    stamp: int = 0


class DeviceInventory:
    """One for all profiles. Changes are only recorded until `refresh` is called."""

    def __init__(self, cluster: ClusterView) -> None:
        self.stamps: IntArray = np.zeros((len(LAYERS), 0), np.int64)
        """By layer and row. Equal stamps stand for equal devices, of which the same is taken."""
        self.groups: list[list[PoolGroup]] = [[], []]
        """By layer and row."""
        self._cluster = cluster
        self._rules = cluster.objects(DeviceTaintRule)
        self._slices: Index[PoolId, ResourceSlice] = Index()
        self._pools: dict[PoolId, WholePool] = {}
        self._by_node: dict[str, dict[PoolId, WholePool]] = {}
        """The remote pools are under the empty name."""
        self._remote_order: list[tuple[bool, bool, PoolId]] = []
        self._known: dict[_Parts, PoolGroup] = {}
        self._groups_of: dict[PoolId, set[PoolGroup]] = {}
        self._empty = PoolGroup(_LOCAL, [], 0)
        self._row_of: dict[str, int] = {}
        self._numbers: Cache[object, int] = cluster.cache(16_384)
        self._next_number = count(1).__next__
        self._selectors: Cache[str, CelSelector] = cluster.cache(128)
        self._needs_rebuild = True
        self._republished: dict[PoolId, None] = {}
        self._reallocated: set[PoolId] = set()
        ledger = cluster.shared(DeviceLedger)
        self.usage = ledger.usage
        ledger.on_change = self._device_changed
        cluster.objects(ResourceSlice).subscribe(self._slice_changed)
        self._rules.subscribe(self._rule_changed)
        cluster.objects(Node).subscribe(self._node_changed)

    def selector(self, expression: str) -> CelSelector:
        return self._selectors.get(expression, partial(CelSelector, expression))

    def pools_at(self, row: int) -> list[DevicePool]:
        """In the order in which they are tried. `usage` tells what is taken of their devices."""
        self.refresh()
        pools = self.groups[_LOCAL][row].pools + self.groups[_REMOTE][row].pools
        return sorted(pools, key=lambda pool: pool.rank)

    def total(self, key: Hashable, measure: Callable[[list[DevicePool]], int]) -> IntArray:
        """By row, a sum over each node's devices. `measure` gives it for some of the pools, reads
        no names of pools or devices, and is asked once for each key and each state of them."""
        self.refresh()
        totals = np.zeros(self.stamps.shape[1], np.int64)
        for stamps, groups in zip(self.stamps, self.groups, strict=True):
            _, firsts, alike = np.unique(stamps, return_index=True, return_inverse=True)
            measured = [
                self._numbers.get((key, group.stamp), partial(measure, group.pools))
                for group in map(groups.__getitem__, firsts.tolist())
            ]
            totals += np.array(measured, np.int64)[alike]
        return totals

    def refresh(self) -> None:
        if self._republished:
            self._gather_pools()
        if self._needs_rebuild:
            self._rebuild(self._cluster.nodes)
        changed: set[PoolGroup] = set()
        while self._reallocated:
            if (id := self._reallocated.pop()) in self._pools:
                self._pools[id].count(self.usage)
                changed.update(self._groups_of.get(id, ()))
        for group in changed:
            taken: list[object] = [group.content]
            for pool in group.pools:
                taken += [self.usage.get(each.id) for each in pool.devices]
                if pool.counters_left:
                    taken += [pool.counters_left.get(c) for d in pool.devices for c in d.counters]
            group.stamp = self._number(tuple(taken))
            self.stamps[group.layer, group.rows] = group.stamp

    def _device_changed(self, device: DeviceId) -> None:
        if device[:2] in self._pools:
            self._reallocated.add(device[:2])

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old is None or new is None or ("" in self._by_node and old.labels != new.labels):
            self._needs_rebuild = True

    def _rule_changed(self, old: DeviceTaintRule | None, new: DeviceTaintRule | None) -> None:
        if (old and old.spec) != (new and new.spec):
            for rule in filter(None, (old, new)):
                self._republished |= {id: None for id in self._slices.by_key if rule.selects(*id)}

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        for each in filter(None, (old, new)):
            id = each.spec.driver, each.spec.pool.name
            self._republished[id] = None
            self._slices.put(each.name, {id: each} if each is new else {})

    def _gather_pools(self) -> None:
        changed, self._republished = self._republished, {}
        old = [self._pools.pop(id) for id in changed if id in self._pools]
        rules, published = list(self._rules), filter(None, map(self._slices.by_key.get, changed))
        new = [WholePool(slices.values(), rules, self._cluster.features) for slices in published]
        nodes = {pool.node for pool in old + new}
        for node in nodes:
            if group := self._known.pop(self._parts_on(node), None):
                for each in group.pools:
                    self._groups_of.pop(each.id, None)
        for pool in old:
            del self._by_node[pool.node][pool.id]
        for pool in new:
            self._by_node.setdefault(pool.node, {})[pool.id] = self._pools[pool.id] = pool
        self._needs_rebuild |= "" in nodes
        for node in nodes:
            if not self._by_node[node]:
                del self._by_node[node]
            if not self._needs_rebuild and (row := self._row_of.get(node)) is not None:
                group = self.groups[_LOCAL][row] = self._assign(_LOCAL, row, self._parts_on(node))
                self.stamps[_LOCAL, row] = group.stamp

    def _parts_on(self, node: str) -> _Parts:
        return tuple((pool, node) for pool in self._by_node.get(node, {}).values())

    def _rebuild(self, nodes: Nodes) -> None:
        """Rows have moved, or the remote pools reach other nodes."""
        self._row_of = {name: row for row, name in enumerate(nodes.names)}
        remote = self._by_node.get("", {})
        order = sorted(self._order(_REMOTE, id, waits) for id in remote for waits in (False, True))
        if order != self._remote_order:
            self._remote_order, self._known = order, {}
        for group in self._known.values():
            group.rows = []
        self._groups_of = {}
        layers = map(self._parts_on, self._row_of), self._reached(remote.values(), nodes)
        self.groups = [
            [self._assign(layer, row, parts) for row, parts in enumerate(by_row)]
            for layer, by_row in enumerate(layers)
        ]
        self.stamps = np.array([[each.stamp for each in row] for row in self.groups], np.int64)
        self._known = {parts: group for parts, group in self._known.items() if group.rows}
        self._needs_rebuild = False

    def _reached(self, remote: Iterable[WholePool], nodes: Nodes) -> list[_Parts]:
        by_reach = defaultdict(list)
        for pool in remote:
            for reach in pool.reaches:
                by_reach[reach].append((pool, reach))
        reached: list[_Parts] = [()] * len(nodes)
        for reach, parts in by_reach.items():
            if not isinstance(reach, str):
                for row in np.flatnonzero(nodes.matching(reach)).tolist():
                    reached[row] += tuple(parts)
            elif reach in self._row_of:
                reached[self._row_of[reach]] += tuple(parts)
        return reached

    def _assign(self, layer: int, row: int, parts: _Parts) -> PoolGroup:
        if not parts:
            return self._empty
        if (group := self._known.get(parts)) is None:
            reaches: dict[WholePool, tuple[Reach, ...]] = defaultdict(tuple)
            for whole, reach in parts:
                reaches[whole] += (reach,)
            pools = self._ranked(layer, [whole.seen_through(its) for whole, its in reaches.items()])
            group = self._known[parts] = PoolGroup(layer, pools, self._number(_digest(pools)))
            self._reallocated.update(pool.id for pool in pools)
        for pool in () if group.rows else group.pools:
            self._groups_of.setdefault(pool.id, set()).add(group)
        group.rows.append(row)
        return group

    def _ranked(self, layer: int, pools: list[DevicePool]) -> list[DevicePool]:
        """A rank is a place among the remote pools, so it says how the two layers interleave."""
        remote, keyed = self._remote_order, {}
        for pool in pools:
            waits = any(each.device.binding_conditions for each in pool.devices)
            key = self._order(layer, pool.id, waits)
            keyed[key] = pool._replace(rank=bisect_left(remote, key) + bisect_right(remote, key))
        return [keyed[key] for key in sorted(keyed)]

    def _order(self, layer: int, id: PoolId, waits: bool) -> tuple[bool, bool, PoolId]:
        """Pools with binding conditions go last. Where upstream has no order for the rest, a
        node's own go first, which leaves the others to the nodes that need them."""
        return waits, layer == _REMOTE and not self._cluster.features.pools_in_name_order, id

    def _number(self, key: object) -> int:
        """Never the same for different keys. A key that has been forgotten gets a new one."""
        return self._numbers.get(key, self._next_number)


def _digest(pools: Iterable[DevicePool]) -> bytes:
    parts: list[object] = []
    for pool in pools:
        # The errors about such a pool name it.
        faulty = pool.incomplete or pool.invalid
        parts += pool.rank, (pool.id, pool.incomplete, pool.invalid) if faulty else pool.id[0]
        for _, each, slice, _, taints, counters in pool.devices:
            shared = each.allow_multiple_allocations
            parts.append((each.attributes, each.capacity, shared, slice, taints, counters))
    return blake2b(fingerprint(parts), digest_size=20).digest()
