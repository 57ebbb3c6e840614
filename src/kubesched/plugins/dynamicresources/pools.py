"""Gathers ResourceSlices into pools."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from kubesched.devices import Device, DeviceId, ResourceSlice, ResourceSliceSpec

T = TypeVar("T")

PoolId = tuple[str, str]
"""Driver and pool."""


class PublishedDevice(NamedTuple):
    """A device, as a slice publishes it."""

    id: DeviceId
    device: Device
    slice: ResourceSliceSpec


class DevicePool(NamedTuple):
    id: PoolId
    devices: list[PublishedDevice]
    incomplete: bool
    duplicate: str | None
    """A name that two devices have, which makes the pool invalid."""


def pool_id(resource_slice: ResourceSlice) -> PoolId:
    return resource_slice.spec.driver, resource_slice.spec.pool.name


def gather_pools(slices: Iterable[ResourceSlice]) -> list[DevicePool]:
    """Upstream meets pools and slices in no fixed order. Here they go by name."""
    by_pool: dict[PoolId, list[ResourceSliceSpec]] = {}
    for each in sorted(slices, key=lambda each: (pool_id(each), each.name)):
        by_pool.setdefault(pool_id(each), []).append(each.spec)
    return [_pool(id, specs) for id, specs in by_pool.items()]


def _pool(id: PoolId, specs: list[ResourceSliceSpec]) -> DevicePool:
    generation = max(spec.pool.generation for spec in specs)
    current = [spec for spec in specs if spec.pool.generation == generation]
    devices = [
        PublishedDevice((*id, each.name), each, spec) for spec in current for each in spec.devices
    ]
    names = Counter(published.device.name for published in devices)
    duplicate = next((name for name, count in names.items() if count > 1), None)
    return DevicePool(id, devices, len(current) != current[0].pool.resource_slice_count, duplicate)


def look_up(entries: Mapping[str, T], driver: str, qualified_name: str) -> T | None:
    """An attribute or a capacity. A device may leave out the domain if that is its driver."""
    found = entries.get(qualified_name)
    if found is None:
        domain, _, name = qualified_name.partition("/")
        return entries.get(name) if domain == driver else None
    return found
