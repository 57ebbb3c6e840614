"""What the unallocated claims of one pod ask for, and which devices suit it."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kubesched.devices import (
    DeviceAttribute,
    DeviceClass,
    DeviceConstraint,
    DeviceId,
    DeviceRequest,
    ExactDeviceRequest,
    ResourceClaim,
)
from kubesched.plugins.dynamicresources.cel import CelSelector
from kubesched.plugins.dynamicresources.pools import DevicePool, PublishedDevice, look_up


class ClaimFailure(NamedTuple):
    """An error of the search. It knows a claim by position, so that equal claims can share it."""

    text: str
    claim: int | None = None

    def message(self, claims: Sequence[ResourceClaim]) -> str:
        return self.text if self.claim is None else f"claim {claims[self.claim].key}{self.text}"


Answer = bool | ClaimFailure


@dataclass(slots=True)
class Option:
    """A request, or one of the alternatives in its prioritized list."""

    index: int
    claim: int
    name: str
    """An alternative has the name of its request and a slash in front."""
    wanted: ExactDeviceRequest
    device_class: DeviceClass
    selectors: list[tuple[CelSelector, ClaimFailure]]
    """Each with the start of its error."""
    constraints: list[int]

    @property
    def wants_all(self) -> bool:
        return self.wanted.allocation_mode == "All"

    def failure(self, text: str) -> ClaimFailure:
        return ClaimFailure(f", request {self.name.rpartition('/')[2]}{text}", self.claim)

    def selects(self, published: PublishedDevice) -> Answer:
        if published.device.binding_conditions:
            return False
        for selector, start in self.selectors:
            answer = selector.matches(published.id[0], published.device)
            if answer is not True:
                return bool(answer) and ClaimFailure(f"{start.text}: {answer}", start.claim)
        return True

    def pool_error(self, pool: DevicePool) -> Answer:
        """False, or why the search may not go past the start of this pool."""
        if self.wants_all:
            state = "being updated" if pool.incomplete else "invalid"
            name = "/".join(pool.id)
            return self.failure(
                f": asks for all devices, but resource pool {name} is currently {state}"
            )
        if pool.duplicate is None:
            return False
        return ClaimFailure(f"pool {pool.id[1]} is invalid: duplicate device name {pool.duplicate}")


class Traits(NamedTuple):
    """All that the search knows of a device. Devices with equal traits are interchangeable."""

    answers: tuple[Answer, ...]
    """By option."""
    values: tuple[DeviceAttribute | None, ...] = ()
    """By constraint."""
    taken: bool = False
    partition: bool = False
    """It needs counters, a feature that is off."""
    slice: int = 0
    """The number of its slice, if the demand's outcome depends on slice boundaries."""


class Candidate(NamedTuple):
    traits: Traits
    published: PublishedDevice | None
    """None marks the start of a pool that is incomplete or invalid."""


def alternatives(request: DeviceRequest) -> list[tuple[str, ExactDeviceRequest]]:
    if request.exactly is not None:
        return [(request.name, request.exactly)]
    return [(f"{request.name}/{each.name}", each) for each in request.first_available]


class DeviceDemand:
    def __init__(
        self,
        claims: Sequence[ResourceClaim],
        classes: Mapping[str, DeviceClass],
        compiled: Callable[[str], CelSelector],
    ) -> None:
        self.claims = claims
        self.options: list[Option] = []
        self.requests: list[list[Option]] = []
        """Those of all claims, in order."""
        self.constraints: list[DeviceConstraint] = []
        self._classes, self._compiled = classes, compiled
        for position, claim in enumerate(claims):
            constraints = dict(enumerate(claim.spec.devices.constraints, len(self.constraints)))
            self.constraints += constraints.values()
            for request in claim.spec.devices.requests:
                self.requests.append(
                    [self._add(position, *each, constraints) for each in alternatives(request)]
                )

    @property
    def shape(self) -> object:
        """Equal for demands that get the same verdict on every node."""
        asked = [
            (each.spec.devices.requests, each.spec.devices.constraints) for each in self.claims
        ]
        return asked, [each.spec.selectors for each in self._classes.values()]

    def candidates(
        self, pools: Iterable[DevicePool], taken: Container[DeviceId]
    ) -> Iterator[Candidate]:
        """The devices that matter to some option, in the order of the search."""
        options = self.options
        attributes = [
            each.match_attribute or each.distinct_attribute or "" for each in self.constraints
        ]
        sees_taken = [each.wants_all or each.wanted.admin_access for each in options]
        by_slice = any(each.wants_all for request in self.requests for each in request[1:])
        slices: dict[int, int] = {}
        for pool in pools:
            if pool.incomplete or pool.duplicate is not None:
                yield Candidate(Traits(tuple(each.pool_error(pool) for each in options)), None)
            for published in pool.devices:
                is_taken, device = published.id in taken, published.device
                answers = tuple(
                    (not is_taken or sees_taken[each.index]) and each.selects(published)
                    for each in options
                )
                if any(answers):
                    values = tuple(look_up(device.attributes, pool.id[0], a) for a in attributes)
                    number = slices.setdefault(id(published.slice), len(slices)) if by_slice else 0
                    partition = bool(device.consumes_counters)
                    yield Candidate(Traits(answers, values, is_taken, partition, number), published)

    def _add(
        self,
        claim: int,
        name: str,
        wanted: ExactDeviceRequest,
        constraints: Mapping[int, DeviceConstraint],
    ) -> Option:
        device_class = self._classes[wanted.device_class_name]
        selectors = [
            (
                self._compiled(each.cel.expression),
                ClaimFailure(f"{owner}: selector #{number}", of_claim),
            )
            for owner, of_claim, listed in (
                (f"class {device_class.name}", None, device_class.spec.selectors),
                ("", claim, wanted.selectors),
            )
            for number, each in enumerate(listed)
            if each.cel is not None
        ]
        names = {name, name.partition("/")[0]}
        binding = [
            index
            for index, each in constraints.items()
            if not each.requests or not names.isdisjoint(each.requests)
        ]
        option = Option(len(self.options), claim, name, wanted, device_class, selectors, binding)
        self.options.append(option)
        return option
