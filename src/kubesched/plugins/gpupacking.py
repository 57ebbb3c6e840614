"""Places a pod where it takes least from the GPUs that pods like the recent ones could use."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from kubesched import MAX_SCORE, CycleState, IntArray, Node, Nodes, Plugin, PluginArgs, Pod
from kubesched import parse_quantity as amount
from kubesched.devices import Device, DeviceClass, ResourceClaim, ResourceClaimSpec, ResourceSlice
from kubesched.plugins.dynamicresources.cel import CelSelector
from kubesched.plugins.dynamicresources.demand import DeviceDemand
from kubesched.plugins.dynamicresources.inventory import DeviceInventory
from kubesched.plugins.dynamicresources.pools import PublishedDevice

WHOLE = 1000  # GPUs are counted in thousandths.
_MOST_PODS, _MOST_SHAPES = 5000, 64
_BESIDE = "cpu", "memory"
Floats = NDArray[np.floating[Any]]


class FragmentationScorer(Plugin):
    """The policy, for any model of GPUs."""

    _ask_of: Callable[[Pod], Hashable]
    """What a pod asks of GPUs; None if nothing."""
    _needs: Callable[[Any, Nodes], IntArray]
    """By node: how many GPUs an ask takes, or 0 if they do not suit it, and how much of each."""

    def setup(self) -> None:
        self._recent: dict[str, tuple[tuple[Hashable, Any], list[int]]] = {}
        self._shapes: list[tuple[Hashable, Any]] = []
        self._uncounted, self._stale = 0, True
        cluster = self.handle.cluster
        cluster.objects(Node).subscribe(self._supply_changed)
        cluster.objects(Pod).subscribe(lambda _, new: cluster.on_keep(partial(self._see, new)))

    def _supply_changed(self, old: Any, new: Any) -> None:
        self._stale |= not (isinstance(old, Node) and new and old.labels == new.labels)

    def _see(self, pod: Pod | None) -> None:
        if pod is None or pod.uid in self._recent or not (ask := self._ask_of(pod)):
            return
        self._recent[pod.uid] = (ask, pod.required_nodes), [pod.requests.get(r, 0) for r in _BESIDE]
        if len(self._recent) > _MOST_PODS:
            del self._recent[next(iter(self._recent))]
        # Counting anew costs a pass over all pods and all nodes, so it waits for a tenth more.
        self._uncounted += 1
        if self._uncounted * 10 >= len(self._recent):
            sizes = defaultdict(list)
            for shape, size in self._recent.values():
                sizes[shape].append(size)
            self._shapes = sorted(sizes, key=lambda shape: -len(sizes[shape]))[:_MOST_SHAPES]
            self._pods = np.array([len(sizes[each]) for each in self._shapes])
            self._sizes = np.array([np.mean(sizes[each], 0) for each in self._shapes], np.float32)
            self._uncounted, self._stale = 0, True

    def _costs(self, pod: Pod, gpus: IntArray, rows: IntArray, left: IntArray) -> Floats:
        """For each way to place the pod, which is a node's row and what is `left` of its GPUs.
        `gpus` has the room on each GPU of all nodes. An entry may stand for many whole ones."""
        if not self._shapes:
            return np.zeros(len(rows))
        nodes = self.handle.cluster.nodes
        if self._stale:
            self._prepare(nodes, gpus.shape[1])
        now = np.column_stack((self._kinds, *map(nodes.free, _BESIDE), gpus))
        changed = np.unique(np.flatnonzero(now != self._states) // now.shape[1])
        then = np.column_stack((now[rows, :3] - [0, *(pod.needs.get(r, 0) for r in _BESIDE)], left))
        firsts, alike = distinct_rows(then)
        usable = self._usable_in(np.concatenate((now[changed], then[firsts])))
        self._states[:], self._usable[changed] = now, usable[: len(changed)]
        # The less room a shape has left in the cluster, the more each loss of it counts.
        supply = np.einsum("ij->j", self._usable)
        weights = self._pods * (supply > 0) / (supply + WHOLE)
        weights = (weights / (weights.sum() or 1)).astype(np.float32)
        before = np.einsum("ij,j", self._usable, weights)[rows]
        after = np.einsum("ij,j", usable[len(changed) :], weights)[alike]
        # Of equal losses, that on the fuller node costs less, which keeps whole nodes free.
        return np.asarray(before - after + np.einsum("ij->i", left) / WHOLE).round(2)

    def _prepare(self, nodes: Nodes, width: int) -> None:
        needs = np.stack([self._needs(ask, nodes) for ask, _ in self._shapes], 2)
        needs[:, 0] *= np.stack([nodes.matching(selector) for _, selector in self._shapes], 1)
        firsts, self._kinds = distinct_rows(needs.reshape(len(nodes), -1))
        self._needs_by_kind, self._stale = needs[firsts].astype(np.float32).swapaxes(0, 1), False
        self._states = np.full((len(nodes), 3 + width), -1)
        self._usable = np.zeros((len(nodes), len(self._shapes)), np.float32)

    def _usable_in(self, states: IntArray) -> Floats:
        """By state and shape: the free GPU that such pods could fill before CPU or memory ends."""
        counts, shares = self._needs_by_kind.take(states[:, 0], 1)
        cpu, memory, *gpus = states[:, 1:].clip(0).astype(np.float32).T[:, :, None]
        # The fractions let a shape that asks for none of a resource fit where none is left.
        wanted, shares, sizes = counts * shares, shares.clip(1), self._sizes.T.clip(1e-9)
        copies = np.minimum((cpu + 0.5) / sizes[0], (memory + 0.5) / sizes[1])
        slots = sum(np.floor(gpu / shares) for gpu in gpus)
        filled: Floats = np.minimum(slots * shares, copies * wanted)
        return np.where(filled >= wanted, filled, 0)

    def _scores(self, costs: Floats) -> IntArray:
        """By rank, so that one very costly node does not blur the differences between the rest."""
        distinct, ranks = np.unique(costs, return_inverse=True)
        return MAX_SCORE + -MAX_SCORE * ranks // max(len(distinct) - 1, 1)


class GpuPacking(FragmentationScorer):
    class Args(PluginArgs, frozen=True):
        resource: str = "nvidia.com/gpu"
        driver: str = "gpu.nvidia.com"

    def setup(self) -> None:
        cluster = self.handle.cluster
        self._claims, self._classes = cluster.objects(ResourceClaim), cluster.objects(DeviceClass)
        self._inventory, self._tables = cluster.shared(DeviceInventory), cluster.cache(128)
        super().setup()
        self._claims.subscribe(self._claim_changed)
        self._classes.subscribe(self._supply_changed)
        cluster.objects(ResourceSlice).subscribe(self._supply_changed)

    def _claim_changed(self, old: Any, new: Any) -> None:
        pods = self.handle.cluster.objects(Pod)
        for user in new.status.reserved_for if new else ():  # It may have been listed first.
            self.handle.cluster.on_keep(partial(self._see, pods.get(user.name, new.namespace)))

    def score(self, state: CycleState, pod: Pod, nodes: Nodes) -> IntArray:
        most = int(self._by_node(len, 1, lambda gpus: [len(gpus)]).max())
        rooms = self._by_node(most, most, lambda gpus: list(map(self._room, gpus)))
        gpus = np.column_stack((nodes.all.free(self.args.resource).clip(0) * WHOLE, rooms))
        left = nodes.take(gpus)
        if ask := self._ask_of(pod, unallocated=True):
            count, share = nodes.take(self._needs(ask, nodes.all)).T[:, :, None]
            # As the allocator does, take the first that have room.
            fit = (left >= share) * (left // WHOLE).clip(1)
            left = left - share * (count - fit.cumsum(1) + fit).clip(0, fit)
        return self._scores(self._costs(pod, gpus, nodes.rows, left))

    def _ask_of(self, pod: Pod, unallocated: bool = False) -> int | bytes | None:
        """A number of whole GPUs, or the specs of its claims."""
        entries = *pod.spec.resource_claims, *pod.status.resource_claim_statuses
        names = sorted({entry.resource_claim_name or "" for entry in entries})
        claims = filter(None, (self._claims.get(name, pod.namespace) for name in names))
        specs = [each.spec for each in claims if not (unallocated and each.status.allocation)]
        return pod.needs.get(self.args.resource) or (msgspec.json.encode(specs) if specs else None)

    def _needs(self, ask: int | bytes, nodes: Nodes) -> IntArray:
        if isinstance(ask, int):
            return np.full((len(nodes), 2), (ask, WHOLE))
        specs = msgspec.json.decode(ask, type=list[ResourceClaimSpec])
        claims = [ResourceClaim(spec=each) for each in specs]
        classes = defaultdict(DeviceClass, {each.name: each for each in self._classes})
        demand = DeviceDemand(claims, classes, CelSelector, self.handle.features)
        return self._by_node((ask, self._classes.version), 2, partial(_need, demand))

    def _room(self, gpu: PublishedDevice) -> int:
        used = self._inventory.usage.get(gpu.id)
        if gpu.taints or (used and used.whole):
            return 0
        return WHOLE - _share(gpu.device, dict(used.consumed)) if used else WHOLE

    def _by_node(self, key: Hashable, width: int, read: Callable[..., list[int]]) -> IntArray:
        """A row for each node, which is read again only when the node's devices have changed."""
        self._inventory.refresh()
        stamps, groups = self._inventory.stamps[0], self._inventory.groups[0]
        size = 1 << len(stamps).bit_length()  # With room, so that a new node keeps the table.
        table: IntArray = self._tables.get((key, size), lambda: np.zeros((size, 1 + width), int))
        for row in np.flatnonzero(table[: len(stamps), 0] != stamps):
            pools = (pool for pool in groups[row].pools if pool.id[0] == self.args.driver)
            values = read([each for pool in pools for each in pool.devices if not each.counters])
            table[row] = [stamps[row], *values, *[0] * (width - len(values))]
        return table[: len(stamps), 1:]


def _need(demand: DeviceDemand, gpus: list[PublishedDevice]) -> list[int]:
    count = share = 0
    for options in demand.requests:
        for option in options:
            suited = [gpu.device for gpu in gpus if option.selects(gpu) is True]
            if suited and (consumed := option.consumes(suited[0])) is not None:
                count += len(suited) if option.wants_all else option.wanted.count
                share = max(share, _share(suited[0], {n: amount(q) for n, q in consumed.items()}))
                break
    return [count, share]


def _share(device: Device, consumed: dict[str, int]) -> int:
    """The largest part of any of its capacities."""
    sizes = {name: amount(capacity.value) or 1 for name, capacity in device.capacity.items()}
    parts = [WHOLE * consumed.get(name, 0) // size for name, size in sizes.items()]
    return max([1, *parts]) if device.allow_multiple_allocations else WHOLE


def distinct_rows(table: IntArray) -> tuple[IntArray, IntArray]:
    """Where each distinct row first is, and which of them each row is. By hash, for speed."""
    hashes = np.einsum("ij,j", table, np.full(table.shape[1], 0x5851F42D4C957F2D).cumprod())
    return np.unique(hashes, return_index=True, return_inverse=True)[1:]
