"""The resource.k8s.io kinds: devices, their classes and the claims on them."""

from typing import Any

from msgspec import field

from kubesched.objects.base import Kind, Object, Struct
from kubesched.objects.quantity import Quantity
from kubesched.objects.selectors import NodeSelector

_API_VERSION = "resource.k8s.io/v1"

DeviceId = tuple[str, str, str]
"""Driver, pool and device."""


class DeviceAttribute(Struct, frozen=True):
    """One of the fields is set."""

    integer: int | None = field(default=None, name="int")
    boolean: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class DeviceCapacity(Struct, frozen=True):
    value: Quantity = 0


class Device(Struct, frozen=True):
    name: str = ""
    attributes: dict[str, DeviceAttribute] = {}
    capacity: dict[str, DeviceCapacity] = {}
    consumes_counters: tuple[dict[str, Any], ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binds_to_node: bool = False


class ResourcePool(Struct, frozen=True):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 0


class ResourceSliceSpec(Struct, frozen=True):
    driver: str = ""
    pool: ResourcePool = ResourcePool()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool | None = None
    devices: tuple[Device, ...] = ()


class ResourceSlice(Object, frozen=True):
    KIND = Kind(_API_VERSION, "ResourceSlice", "resourceslices", namespaced=False)

    spec: ResourceSliceSpec = ResourceSliceSpec()


class CelDeviceSelector(Struct, frozen=True):
    expression: str = ""


class DeviceSelector(Struct, frozen=True):
    cel: CelDeviceSelector | None = None


class DeviceConfiguration(Struct, frozen=True):
    """Parameters for a driver, in a class, a claim or an allocation."""

    source: str = ""
    requests: tuple[str, ...] = ()
    opaque: dict[str, Any] | None = None


class DeviceClassSpec(Struct, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[DeviceConfiguration, ...] = ()


class DeviceClass(Object, frozen=True):
    KIND = Kind(_API_VERSION, "DeviceClass", "deviceclasses", namespaced=False)

    spec: DeviceClassSpec = DeviceClassSpec()


class ExactDeviceRequest(Struct, frozen=True):
    """A request's `exactly`, or an entry of its `firstAvailable`, which has a name."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    capacity: dict[str, Any] | None = None


class DeviceRequest(Struct, frozen=True):
    name: str = ""
    exactly: ExactDeviceRequest | None = None
    first_available: tuple[ExactDeviceRequest, ...] = ()


class DeviceConstraint(Struct, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str | None = None
    distinct_attribute: str | None = None


class DeviceClaim(Struct, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[DeviceConstraint, ...] = ()
    config: tuple[DeviceConfiguration, ...] = ()


class ResourceClaimSpec(Struct, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class AllocatedDevice(Struct, frozen=True):
    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False


class DeviceAllocation(Struct, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()
    config: tuple[DeviceConfiguration, ...] = ()


class Allocation(Struct, frozen=True):
    devices: DeviceAllocation = DeviceAllocation()
    node_selector: NodeSelector | None = None

    @property
    def taken(self) -> list[DeviceId]:
        """The devices that no other claim can have. Admin access takes none."""
        return [
            (result.driver, result.pool, result.device)
            for result in self.devices.results
            if not result.admin_access
        ]


class Consumer(Struct, frozen=True):
    api_group: str = ""
    resource: str = ""
    name: str = ""
    uid: str = ""


class ResourceClaimStatus(Struct, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ResourceClaim(Object, frozen=True):
    KIND = Kind(_API_VERSION, "ResourceClaim", "resourceclaims")

    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()

    def is_reserved_for(self, consumer: Object) -> bool:
        return any(each.uid == consumer.uid for each in self.status.reserved_for)
