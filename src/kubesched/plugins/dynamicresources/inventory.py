"""The devices that each node can use, with a stamp that changes whenever they do."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from itertools import count

import numpy as np

from kubesched import Cache, ClusterView, IntArray, Node, Nodes, fingerprint
from kubesched.devices import DeviceId, DeviceTaintRule, ResourceSlice
from kubesched.plugins.dynamicresources.cel import CelSelector
from kubesched.plugins.dynamicresources.ledger import DeviceLedger
from kubesched.plugins.dynamicresources.pools import DevicePool, PoolId, Reach, WholePool
from kubesched.plugins.index import Index

LAYERS = _LOCAL, _REMOTE = 0, 1
"""A node's own pools, and those that reach further. They are stamped apart, so that a change
to a pool of all nodes is one change, not one for each node."""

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
