"""The devices that each node can use, with a stamp that changes whenever they do."""

from collections.abc import Iterable
from hashlib import blake2b
from itertools import count

import numpy as np

from kubesched import ClusterView, IntArray, Node, Nodes, NodeSelector, fingerprint
from kubesched.devices import DeviceId, ResourceSlice
from kubesched.plugins.dynamicresources.ledger import DeviceLedger
from kubesched.plugins.dynamicresources.pools import DevicePool, PoolId, gather_pools, pool_id

LAYERS = _LOCAL, _REMOTE = 0, 1
"""A node's own slices, and those that many nodes share. They are stamped apart, so that a
change to a pool of all nodes is one change, not one for each node."""

_Slices = tuple[ResourceSlice, ...]


class SliceGroup:
    """Slices that make up one layer of some nodes, with the rows of those nodes."""

    __slots__ = ("content", "layer", "pools", "rows", "stamp")

    def __init__(self, layer: int, pools: list[DevicePool], content: int) -> None:
        self.layer = layer
        self.pools = pools
        self.content = content
        """Equal for groups that differ only in names and in what is taken."""
        self.rows: list[int] = []
        self.stamp = 0


class DeviceInventory:
    """One for all profiles. Changes are only recorded until `refresh` is called."""

    def __init__(self, cluster: ClusterView) -> None:
        self.stamps: IntArray = np.zeros((len(LAYERS), 0), np.int64)
        """By layer and row. Equal stamps stand for equal devices, of which the same are taken."""
        self.groups: list[list[SliceGroup]] = [[], []]
        """By layer and row."""
        self._cluster = cluster
        self._local: dict[str, dict[str, ResourceSlice]] = {}
        self._remote: dict[str, ResourceSlice] = {}
        self._remote_pools: set[PoolId] = set()
        self._known: dict[tuple[int, _Slices], SliceGroup] = {}
        self._by_pool: dict[PoolId, set[SliceGroup]] = {}
        self._row_of: dict[str, int] = {}
        self._numbers, self._next_number = cluster.cache(16_384), count(1).__next__
        self._needs_rebuild = True
        self._changed_nodes: dict[str, _Slices] = {}
        """With the slices that each had."""
        self._changed_groups: set[SliceGroup] = set()
        ledger = cluster.shared(DeviceLedger)
        self.taken = ledger.taken
        ledger.on_change = self._device_changed
        cluster.objects(ResourceSlice).subscribe(self._slice_changed)
        cluster.objects(Node).subscribe(self._node_changed)

    def pools_at(self, row: int) -> list[DevicePool]:
        return self.groups[_LOCAL][row].pools + self.groups[_REMOTE][row].pools

    def refresh(self) -> None:
        if self._needs_rebuild:
            self._rebuild(self._cluster.nodes)
        while self._changed_nodes:
            self._update_node(*self._changed_nodes.popitem())
        while self._changed_groups:
            group = self._changed_groups.pop()
            taken = bytes(
                published.id in self.taken for pool in group.pools for published in pool.devices
            )
            group.stamp = self._number((group.content, taken))
            self.stamps[group.layer, group.rows] = group.stamp

    def _device_changed(self, device: DeviceId) -> None:
        self._changed_groups.update(self._by_pool.get(device[:2], ()))

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old is None or new is None or (self._remote and old.labels != new.labels):
            self._needs_rebuild = True

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        for each in (old, new):
            if each is None or not _is_usable(each):
                continue
            node = each.spec.node_name
            if not node or pool_id(each) in self._remote_pools:
                self._needs_rebuild = True
            elif node in self._row_of:
                self._changed_nodes.setdefault(node, self._slices_on(node))
            slices = self._local.setdefault(node, {}) if node else self._remote
            if each is old:
                del slices[each.name]
            else:
                slices[each.name] = each
            if node and not slices:
                del self._local[node]

    def _slices_on(self, node: str) -> _Slices:
        slices = self._local.get(node)
        return tuple(slices.values()) if slices else ()

    def _rebuild(self, nodes: Nodes) -> None:
        """Rows have moved, or the remote slices select other nodes."""
        self._row_of = {name: row for row, name in enumerate(nodes.names)}
        self._remote_pools = set(map(pool_id, self._remote.values()))
        local, remote = list(map(self._slices_on, self._row_of)), self._reached(nodes)
        for row, slices in enumerate(local if self._remote else ()):
            # A pool is judged whole, so one that spans both layers joins them.
            if not self._remote_pools.isdisjoint(map(pool_id, slices)):
                local[row], remote[row] = slices + remote[row], ()
        for group in self._known.values():
            group.rows = []
        self.groups = [
            [self._assign(layer, row, slices) for row, slices in enumerate(by_row)]
            for layer, by_row in enumerate((local, remote))
        ]
        self.stamps = np.array([[each.stamp for each in row] for row in self.groups], np.int64)
        for key in [key for key, group in self._known.items() if not group.rows]:
            self._drop(key)
        self._changed_nodes.clear()
        self._needs_rebuild = False

    def _reached(self, nodes: Nodes) -> list[_Slices]:
        by_selector: dict[NodeSelector | None, list[ResourceSlice]] = {}
        for each in self._remote.values():
            selector = None if each.spec.all_nodes else each.spec.node_selector
            by_selector.setdefault(selector, []).append(each)
        reached: list[_Slices] = [()] * len(nodes)
        for selector, slices in by_selector.items():
            for row in np.flatnonzero(nodes.matching(selector)).tolist():
                reached[row] += tuple(slices)
        return reached

    def _update_node(self, node: str, before: _Slices) -> None:
        row = self._row_of[node]
        old = self.groups[_LOCAL][row]
        if self._known.get((_LOCAL, before)) is not old:
            # One of its pools spans both layers, so its slices are in one group.
            self._rebuild(self._cluster.nodes)
            return
        if before:
            self._drop((_LOCAL, before))
        group = self.groups[_LOCAL][row] = self._assign(_LOCAL, row, self._slices_on(node))
        self.stamps[_LOCAL, row] = group.stamp

    def _assign(self, layer: int, row: int, slices: _Slices) -> SliceGroup:
        group = self._known.get((layer, slices))
        if group is None:
            pools = gather_pools(slices)
            group = SliceGroup(layer, pools, self._number(_digest(pools)))
            self._known[layer, slices] = group
            for pool in pools:
                self._by_pool.setdefault(pool.id, set()).add(group)
            if pools:
                self._changed_groups.add(group)
        # The stamp of an empty group stays 0, so it needs no rows.
        if slices:
            group.rows.append(row)
        return group

    def _drop(self, key: tuple[int, _Slices]) -> None:
        if not key[1]:
            return
        group = self._known.pop(key)
        self._changed_groups.discard(group)
        for pool in group.pools:
            self._by_pool[pool.id].remove(group)
            if not self._by_pool[pool.id]:
                del self._by_pool[pool.id]

    def _number(self, key: object) -> int:
        """Never the same for different keys. A key that has been forgotten gets a new one."""
        number: int = self._numbers.get(key, self._next_number)
        return number


def _is_usable(resource_slice: ResourceSlice) -> bool:
    """Choosing nodes for each device is part of a feature that is off."""
    spec = resource_slice.spec
    reaches = spec.node_name or spec.all_nodes or spec.node_selector is not None
    return bool(reaches) and spec.per_device_node_selection is None


def _digest(pools: Iterable[DevicePool]) -> bytes:
    parts: list[object] = []
    for pool in pools:
        # The errors about such a pool name it.
        faulty = pool.incomplete or pool.duplicate is not None
        parts.append((pool.id, pool.incomplete, pool.duplicate) if faulty else pool.id[0])
        parts.append([len(published.slice.devices) for published in pool.devices])
        parts += [
            (each.attributes, each.capacity, bool(each.consumes_counters), each.binding_conditions)
            for _, each, _ in pool.devices
        ]
    return blake2b(fingerprint(parts), digest_size=20).digest()
