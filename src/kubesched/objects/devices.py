"""The resource.k8s.io kinds: devices, their classes and the claims on them."""

from typing import Any

from msgspec import field
from msgspec.structs import astuple

from kubesched.objects.base import Condition, Kind, Object, Struct, Time
from kubesched.objects.node import Taint
from kubesched.objects.pod import Pod
from kubesched.objects.podspec import Toleration, untolerated
from kubesched.objects.quantity import Quantity, format_amount, parse_amount, parse_quantity
from kubesched.objects.selectors import NodeSelector

_API_VERSION = "resource.k8s.io/v1"
EXTENDED_CLAIM_ANNOTATION = "resource.kubernetes.io/extended-resource-claim"

DeviceId = tuple[str, str, str]
"""Driver, pool and device."""


class DeviceAttribute(Struct, frozen=True):
    """One of the fields is set."""

    integer: int | None = field(default=None, name="int")
    boolean: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class CapacityRange(Struct, frozen=True):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity = 0


class CapacityRequestPolicy(Struct, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: CapacityRange | None = None


class DeviceCapacity(Struct, frozen=True):
    value: Quantity = 0
    request_policy: CapacityRequestPolicy = CapacityRequestPolicy()

    def consumed_by(self, requested: Quantity | None) -> Quantity | None:
        """The request, rounded up as the policy says; None if it is more than that allows."""
        policy, bounds = self.request_policy, self.request_policy.valid_range
        if requested is None:
            return self.value if policy.default is None else policy.default
        if policy.valid_values:
            nanos = parse_quantity(requested)
            return next((v for v in policy.valid_values if parse_quantity(v) >= nanos), None)
        if bounds is None:
            return requested
        wanted, least, step = (parse_amount("", q) for q in (requested, bounds.min, bounds.step))
        if parse_quantity(requested) < parse_quantity(bounds.min):
            requested = bounds.min
        elif step:
            requested = format_amount("memory", wanted + (least - wanted) % step)
        fits = bounds.max is None or parse_quantity(requested) <= parse_quantity(bounds.max)
        return requested if fits else None


class DeviceCounter(Struct, frozen=True):
    value: Quantity = 0


class CounterSet(Struct, frozen=True):
    name: str = ""
    counters: dict[str, DeviceCounter] = {}


class CounterConsumption(Struct, frozen=True):
    counter_set: str = ""
    counters: dict[str, DeviceCounter] = {}


class Device(Struct, frozen=True):
    name: str = ""
    attributes: dict[str, DeviceAttribute] = {}
    capacity: dict[str, DeviceCapacity] = {}
    allow_multiple_allocations: bool = False
    consumes_counters: tuple[CounterConsumption, ...] = ()
    taints: tuple[Taint, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    binds_to_node: bool = False
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False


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
    per_device_node_selection: bool = False
    shared_counters: tuple[CounterSet, ...] = ()
    devices: tuple[Device, ...] = ()


class ResourceSlice(Object, frozen=True):
    KIND = Kind(_API_VERSION, "ResourceSlice", "resourceslices", namespaced=False)

    spec: ResourceSliceSpec = ResourceSliceSpec()


class DeviceTaintSelector(Struct, frozen=True):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None


class DeviceTaintRuleSpec(Struct, frozen=True):
    device_selector: DeviceTaintSelector | None = None
    taint: Taint = Taint()


class DeviceTaintRule(Object, frozen=True):
    KIND = Kind(
        _API_VERSION,
        "DeviceTaintRule",
        "devicetaintrules",
        namespaced=False,
        older_versions=("resource.k8s.io/v1beta2", "resource.k8s.io/v1alpha3"),
    )

    spec: DeviceTaintRuleSpec = DeviceTaintRuleSpec()

    def selects(self, *names: str) -> bool:
        """Whether it taints a device, or may taint a pool, given by the parts of its ID."""
        selector = self.spec.device_selector
        return selector is not None and all(
            wanted in (None, name) for wanted, name in zip(astuple(selector), names, strict=False)
        )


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
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    KIND = Kind(_API_VERSION, "DeviceClass", "deviceclasses", namespaced=False)

    spec: DeviceClassSpec = DeviceClassSpec()

    @property
    def extended_resources(self) -> list[str]:
        """The names under which containers can ask for its devices."""
        names = self.spec.extended_resource_name, f"deviceclass.resource.kubernetes.io/{self.name}"
        return list(filter(None, names))


class DeviceToleration(Toleration, frozen=True):
    toleration_seconds: int | None = None


class CapacityRequirements(Struct, frozen=True):
    requests: dict[str, Quantity] = {}


class ExactDeviceRequest(Struct, frozen=True):
    """A request's `exactly`, or an entry of its `firstAvailable`, which has a name."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: CapacityRequirements = CapacityRequirements()

    def untolerated(self, taints: tuple[Taint, ...]) -> list[Taint]:
        return untolerated(taints, self.tolerations)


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
    tolerations: tuple[DeviceToleration, ...] = ()
    share_id: str = field(default="", name="shareID")
    consumed_capacity: dict[str, Quantity] = {}
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()

    @property
    def id(self) -> DeviceId:
        return self.driver, self.pool, self.device

    def evicts_for(self, taint: Taint) -> bool:
        """At once or later. The eviction controller reads only tolerations that name the effect."""
        return taint.effect == "NoExecute" and not any(
            each.effect and each.tolerates(taint) and each.toleration_seconds is None
            for each in self.tolerations
        )


class DeviceAllocation(Struct, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()
    config: tuple[DeviceConfiguration, ...] = ()


class Allocation(Struct, frozen=True):
    devices: DeviceAllocation = DeviceAllocation()
    node_selector: NodeSelector | None = None
    allocation_timestamp: Time | None = None

    @property
    def taken(self) -> list[AllocatedDevice]:
        """The devices, or shares of them, that no other claim can have. Admin access takes none."""
        return [result for result in self.devices.results if not result.admin_access]


class AllocatedDeviceStatus(Struct, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    conditions: tuple[Condition, ...] = ()


class Consumer(Struct, frozen=True):
    api_group: str = ""
    resource: str = ""
    name: str = ""
    uid: str = ""


class ResourceClaimStatus(Struct, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[AllocatedDeviceStatus, ...] = ()


class ResourceClaim(Object, frozen=True):
    KIND = Kind(_API_VERSION, "ResourceClaim", "resourceclaims")

    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()

    @property
    def extended_resources_of(self) -> str:
        """The UID of the pod for whose extended resources a scheduler made it, if one did."""
        made = self.metadata.annotations.get(EXTENDED_CLAIM_ANNOTATION) == "true"
        return owner.uid if made and (owner := self.controller) else ""

    @property
    def results(self) -> tuple[AllocatedDevice, ...]:
        return self.status.allocation.devices.results if self.status.allocation else ()

    def is_reserved_for(self, consumer: Object) -> bool:
        return any(each.uid == consumer.uid for each in self.status.reserved_for)


def device_claim_names(pod: Pod) -> list[str]:
    """The ResourceClaims that its spec names, and those that were made from its templates."""
    entries = pod.spec.resource_claims + pod.status.resource_claim_statuses
    return [each.resource_claim_name for each in entries if each.resource_claim_name]
