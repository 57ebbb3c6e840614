"""Gathers ResourceSlices into pools."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple, TypeVar

from kubesched import Features, NodeSelector, Taint, parse_quantity
from kubesched.devices import Device, DeviceId, DeviceTaintRule, ResourceSlice, ResourceSliceSpec

T = TypeVar("T")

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


def look_up(entries: Mapping[str, T], driver: str, qualified_name: str) -> T | None:
    """An attribute or a capacity. A device may leave out the domain if that is its driver."""
    return entries.get(qualified_name) or entries.get(qualified_name.removeprefix(f"{driver}/"))
