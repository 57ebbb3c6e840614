"""What the unallocated claims of one pod ask for, and which devices suit it."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kubesched import Features, Quantity, fingerprint, parse_quantity
from kubesched.devices import (
    Device,
    DeviceAttribute,
    DeviceClass,
    DeviceConstraint,
    DeviceId,
    DeviceRequest,
    ExactDeviceRequest,
    ResourceClaim,
)
from kubesched.plugins.dynamicresources.cel import RUNTIME_ERROR, CelSelector
from kubesched.plugins.dynamicresources.ledger import DeviceUsage
from kubesched.plugins.dynamicresources.pools import DevicePool, PublishedDevice, look_up

MAX_ALTERNATIVES = 8


class ClaimFailure(NamedTuple):
    """An error of the search. It knows a claim by position, so that equal claims can share it."""

    text: str
    claim: int | None = None
    device_at: int = 0
    """Where in the text of a selector's runtime error newer releases name the device."""

    def message(self, claims: Sequence[ResourceClaim]) -> str:
        return self.text if self.claim is None else f"claim {claims[self.claim].key}{self.text}"


Answer = bool | ClaimFailure


@dataclass
class Option:
    """A request, or one of the alternatives in its prioritized list."""

    index: int
    claim: int
    name: str
    """An alternative has the name of its request and a slash in front."""
    wanted: ExactDeviceRequest
    device_class: DeviceClass
    preference: int
    """What choosing it adds to a node's score."""
    compiled: Callable[[str], CelSelector]
    constraints: Sequence[int] = ()

    def __post_init__(self) -> None:
        of_class = f"class {self.device_class.name}", None, self.device_class.spec.selectors
        # Each with the start of its error.
        self._selectors = [
            (self.compiled(each.cel.expression), f"{owner}: selector #{number}", claim)
            for owner, claim, listed in (of_class, ("", self.claim, self.wanted.selectors))
            for number, each in enumerate(listed)
            if each.cel is not None
        ]

    @property
    def wants_all(self) -> bool:
        return self.wanted.allocation_mode == "All"

    def is_named_in(self, requests: tuple[str, ...]) -> bool:
        return self.name in requests or self.name.partition("/")[0] in requests

    def failure(self, text: str) -> ClaimFailure:
        return ClaimFailure(f", request {self.name.rpartition('/')[2]}{text}", self.claim)

    def selects(self, published: PublishedDevice) -> Answer:
        for selector, start, claim in self._selectors:
            answer = selector.matches(published.id[0], published.device)
            if answer is False:
                return False
            if answer is not True:
                device_at = len(start) * answer.startswith(RUNTIME_ERROR)
                return ClaimFailure(f"{start}: {answer}", claim, device_at)
        return True

    def consumes(self, device: Device) -> dict[str, Quantity] | None:
        """Of each of the device's capacities; None if it lacks one, or allows no such amount."""
        requests = self.wanted.capacity.requests
        consumed = {
            name: amount
            for name, capacity in device.capacity.items()
            if (amount := capacity.consumed_by(requests.get(name))) is not None
        }
        return consumed if consumed.keys() == device.capacity.keys() | requests.keys() else None

    def takes(self, device: Device, room: tuple[int, ...]) -> tuple[int, ...] | None:
        """What it consumes, in billionths; None unless each capacity has that much room."""
        if (consumed := self.consumes(device)) is None:
            return None
        amounts = tuple(map(parse_quantity, consumed.values()))
        return amounts if all(map(operator.le, amounts, room)) else None

    def pool_error(self, pool: DevicePool, features: Features) -> Answer:
        """False, or why the search may not go past the start of this pool."""
        if self.wants_all:
            state = "being updated" if pool.incomplete else "invalid"
            fault = f"resource pool {'/'.join(pool.id)} is currently {state}"
            return self.failure(f": asks for all devices, but {fault}")
        if not pool.invalid or features.skips_invalid_pools:
            return False
        return ClaimFailure(f"pool {pool.id[1]} is invalid: {pool.invalid}")


class Traits(NamedTuple):
    """All that the search knows of a device. Devices with equal traits are interchangeable."""

    answers: tuple[Answer, ...]
    """By option."""
    values: tuple[DeviceAttribute | None, ...] = ()
    """By constraint."""
    taken: bool = False
    slice: int = 0
    """The number of its slice, if the demand's outcome depends on slice boundaries."""
    barred: tuple[int, ...] = ()
    """The options that do not tolerate its taints."""
    counters: tuple[tuple[object, int, int], ...] = ()
    """Each with what the device would consume of it, and what is left."""
    room: tuple[int, ...] | None = None
    """What is left of each capacity, if the device can be shared."""
    takes: tuple[tuple[int, ...] | None, ...] = ()
    """By option: what it would consume of that room."""
    invalid_pool: bool = False


class Candidate(NamedTuple):
    traits: Traits
    rank: int
    """That of its pool."""
    published: PublishedDevice | None
    """None marks the start of a pool that is incomplete or invalid."""


def alternatives(request: DeviceRequest) -> list[tuple[str, ExactDeviceRequest, int]]:
    """Each with its name and its preference."""
    if request.exactly is not None:
        return [(request.name, request.exactly, 0)]
    return [
        (f"{request.name}/{each.name}", each, max(0, MAX_ALTERNATIVES - place))
        for place, each in enumerate(request.first_available)
    ]


class DeviceDemand:
    def __init__(
        self,
        claims: Sequence[ResourceClaim],
        classes: Mapping[str, DeviceClass],
        compiled: Callable[[str], CelSelector],
        features: Features,
    ) -> None:
        self.claims = claims
        self.features = features
        self.options: list[Option] = []
        self.requests: list[list[Option]] = []
        """Those of all claims, in order."""
        self.constraints: list[DeviceConstraint] = []
        for position, claim in enumerate(claims):
            constraints = list(enumerate(claim.spec.devices.constraints, len(self.constraints)))
            self.constraints += claim.spec.devices.constraints
            for request in claim.spec.devices.requests:
                self.requests.append([])
                for name, wanted, preference in alternatives(request):
                    asked = name, wanted, classes[wanted.device_class_name], preference
                    option = Option(len(self.options), position, *asked, compiled)
                    option.constraints = [
                        index
                        for index, each in constraints
                        if not each.requests or option.is_named_in(each.requests)
                    ]
                    self.options.append(option)
                    self.requests[-1].append(option)
        wishes = [(each.spec.devices.requests, each.spec.devices.constraints) for each in claims]
        self.shape = fingerprint((wishes, [each.spec.selectors for each in classes.values()]))
        """Equal for demands that get the same verdict on every node."""

    def candidates(
        self, pools: Iterable[DevicePool], usage: Mapping[DeviceId, DeviceUsage]
    ) -> Iterator[Candidate]:
        """The devices that matter to some option, in the order of the search."""
        options = self.options
        attributes = [c.match_attribute or c.distinct_attribute or "" for c in self.constraints]
        sees_taken = [each.wants_all or each.wanted.admin_access for each in options]
        asks_capacity = any(each.wanted.capacity.requests for each in options)
        by_slice = any(each.wants_all for request in self.requests for each in request[1:])
        slices: dict[tuple[int, int], int] = {}
        for number, pool in enumerate(pools):
            if pool.incomplete or pool.invalid:
                errors = tuple(each.pool_error(pool, self.features) for each in options)
                invalid = bool(pool.invalid) and self.features.skips_invalid_pools
                yield Candidate(Traits(errors, invalid_pool=invalid), pool.rank, None)
            for each in pool.devices:
                used, device = usage.get(each.id), each.device
                shared = device.allow_multiple_allocations
                taken = used is not None and (used.whole or not shared)
                answers = [(not taken or sees_taken[o.index]) and o.selects(each) for o in options]
                if not any(answers):
                    continue
                values = tuple(look_up(device.attributes, pool.id[0], a) for a in attributes)
                slice = slices.setdefault((number, each.slice), len(slices)) if by_slice else 0
                traits = Traits(tuple(answers), values, taken, slice)
                if shared or asks_capacity:
                    traits = self._with_capacity(traits, device, used)
                if each.taints:
                    barred = (o.index for o in options if o.wanted.untolerated(each.taints))
                    traits = traits._replace(barred=tuple(barred))
                # The first share of a device has consumed its counters.
                if each.counters and not (shared and used):
                    counters = tuple(
                        ((number, counter), amount, pool.counters_left.get(counter, 0))
                        for counter, amount in each.counters.items()
                    )
                    traits = traits._replace(counters=counters)
                yield Candidate(traits, pool.rank, each)

    def _with_capacity(self, traits: Traits, device: Device, used: DeviceUsage | None) -> Traits:
        """A device with too little capacity left is one that the option does not select."""
        consumed = dict(used.consumed) if used else {}
        capacities = device.capacity.items()
        room = tuple(parse_quantity(c.value) - consumed.get(name, 0) for name, c in capacities)
        takes = tuple(each.takes(device, room) for each in self.options)
        answers = tuple(
            amounts is not None if answer is True else answer
            for answer, amounts in zip(traits.answers, takes, strict=True)
        )
        if device.allow_multiple_allocations:
            return traits._replace(answers=answers, room=room, takes=takes)
        return traits._replace(answers=answers)
