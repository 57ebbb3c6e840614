"""Finds devices for a demand on one node: the first solution, in upstream's order.

Upstream tries every order of every set of devices. This tries each set once, and only one of
several devices that are interchangeable, which leads to the same solution much sooner.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Iterable, Iterator
from typing import NamedTuple
from uuid import NAMESPACE_OID, uuid5

from kubesched import NodeSelector, NodeSelectorTerm, Requirement
from kubesched.devices import (
    AllocatedDevice,
    Allocation,
    DeviceAllocation,
    DeviceConfiguration,
    ResourceClaim,
)
from kubesched.plugins.dynamicresources.demand import Candidate, ClaimFailure, DeviceDemand, Option
from kubesched.plugins.dynamicresources.pools import PublishedDevice

MAX_DEVICES_PER_CLAIM = 32
_STEPS_BETWEEN_PAUSES = 500
_NO_KEY = (
    ". consider using CEL optional chaining (.? followed by orValue()) or guarding the check with "
    "has() for optional fields"
)


class SearchError(Exception):
    def __init__(self, failure: ClaimFailure, *, names_device: bool = False) -> None:
        self.failure, self.names_device = failure, names_device


class Solution(NamedTuple):
    chosen: list[Option]
    """By request."""
    picks: list[tuple[Option, PublishedDevice]]


class DeviceSearch:
    def __init__(self, demand: DeviceDemand, candidates: Iterable[Candidate]) -> None:
        self._demand = demand
        self._mixes_up = demand.features.mixes_up_alternatives_for_all
        self._candidates = list(candidates)
        self._traits = [each.traits for each in self._candidates]
        self.met_invalid_pool = any(each.invalid_pool for each in self._traits)
        self._all: dict[int, list[int]] = {}
        """By option that wants all devices: their positions among the candidates."""
        self._picks: list[tuple[Option, int]] = []
        self._users: list[list[int]] = [[] for _ in self._candidates]
        """By position: the options that picked the device."""
        self._consumed: dict[object, int] = {}
        """By counter."""
        self._chosen: list[Option] = []
        self._steps = 0

    async def run(self, seconds: float = math.inf) -> Solution | None:
        """Raises `SearchError` and `TimeoutError`. Only a long search yields to the event loop."""
        self._deadline = time.monotonic() + seconds
        for claim in range(len(self._demand.claims)):
            self._check_claim(claim)
        if not await self._allocate_from(0):
            return None
        return Solution(self._chosen, [(each, self._device(at)) for each, at in self._picks])

    def _check_claim(self, claim: int) -> None:
        requests = [each for each in self._demand.requests if each[0].claim == claim]
        for options in requests:
            self._check_request(options)
        fewest = sum(min(map(self._count, options)) for options in requests)
        if fewest > MAX_DEVICES_PER_CLAIM:
            text = f"{fewest} exceeds the claim limit of {MAX_DEVICES_PER_CLAIM}"
            raise SearchError(ClaimFailure(f": number of requested devices {text}", claim))
        for number, each in enumerate(self._demand.claims[claim].spec.devices.constraints):
            if each.match_attribute is None and each.distinct_attribute is None:
                text = f", constraint #{number}: empty constraint (unsupported constraint type?)"
                raise SearchError(ClaimFailure(text, claim))

    def _check_request(self, options: list[Option]) -> None:
        first = options[0]
        for option in options:
            for number, selector in enumerate(option.wanted.selectors):
                if selector.cel is None:
                    text = "CEL expression empty (unsupported selector type?)"
                    raise SearchError(option.failure(f", selector #{number}: {text}"))
            if option.wants_all:
                # Upstream gives the second alternative the matches that it found for the first.
                is_second = self._mixes_up and first.wants_all and option.index == first.index + 1
                selecting, positions = first if is_second else option, range(len(self._traits))
                self._all[option.index] = [at for at in positions if self._selects(selecting, at)]
            elif (mode := option.wanted.allocation_mode) != "ExactCount":
                raise SearchError(option.failure(f": unsupported count mode {mode}"))

    async def _allocate_from(self, request: int) -> bool:
        """This request and all that follow."""
        if request == len(self._demand.requests):
            return True
        for option in self._demand.requests[request]:
            self._chosen.append(option)
            if await self._extend(request, option, 0, 0):
                return True
            self._chosen.pop()
        return False

    async def _extend(self, request: int, option: Option, have: int, start: int) -> bool:
        """`have` devices of the request are picked, and the next is at `start` or later."""
        self._steps += 1
        if not self._steps % _STEPS_BETWEEN_PAUSES:
            if time.monotonic() > self._deadline:
                raise TimeoutError
            await asyncio.sleep(0)
        count = self._count(option)
        if have >= count:
            return count > 0 and await self._allocate_from(request + 1)
        size = sum(each.claim == option.claim for each, _ in self._picks)
        if size + count - have > MAX_DEVICES_PER_CLAIM:
            return False
        if option.wants_all:
            return await self._extend_all(request, option, have)
        tried: set[object] = set()
        for position, traits in enumerate(self._traits[start:], start):
            if not (self._is_free(option, position) and self._selects(option, position)):
                continue
            equivalence = traits, tuple(self._users[position])
            if equivalence in tried:
                continue
            tried.add(equivalence)
            if self._is_usable(option, position) and self._meets_constraints(option, position):
                rest = self._extend(request, option, have + 1, position + 1)
                if await self._pick(option, position, rest):
                    return True
                if self._too_few_after(option, position, count - have):
                    break
        return False

    def _too_few_after(self, option: Option, position: int, wanted: int) -> bool:
        """Spares trying every subset of devices that differ, as partitions do."""
        later = range(position + 1, len(self._traits))
        left = (each for each in later if self._traits[each].answers[option.index])
        return sum(self._is_free(option, p) and self._is_usable(option, p) for p in left) < wanted

    async def _extend_all(self, request: int, option: Option, have: int) -> bool:
        positions = self._all[option.index]
        position = positions[have]
        if not self._is_free(option, position) or not self._is_usable(option, position):
            return False
        # After one device, upstream goes on as if the request's first alternative had been chosen.
        after = self._demand.requests[request][0] if self._mixes_up else option
        if after is not option:
            # It checks only one device of a later alternative, from any of the slices.
            firsts = {self._traits[each].slice: each for each in reversed(positions)}
            if not all(self._is_free(option, each) for each in firsts.values()):
                return False
        if not self._meets_constraints(option, position):
            device = "/".join(self._device(position).id)
            text = f": cannot add device {device} because a claim constraint would not be satisfied"
            raise SearchError(option.failure(text), names_device=True)
        return await self._pick(option, position, self._extend(request, after, have + 1, 0))

    async def _pick(self, option: Option, position: int, rest: Awaitable[bool]) -> bool:
        """Takes the device, and gives it back unless the rest of the search succeeds."""
        traits, users, before = self._traits[position], self._users[position], self._consumed
        if traits.counters and (traits.room is None or not users):
            self._consumed = before | {c: before.get(c, 0) + need for c, need, _ in traits.counters}
        self._picks.append((option, position))
        users.append(option.index)
        if await rest:
            return True
        self._picks.pop()
        users.pop()
        self._consumed = before
        return False

    def _count(self, option: Option) -> int:
        return len(self._all[option.index]) if option.wants_all else option.wanted.count

    def _device(self, position: int) -> PublishedDevice:
        published = self._candidates[position].published
        assert published is not None
        return published

    def _selects(self, option: Option, position: int) -> bool:
        answer = self._traits[position].answers[option.index]
        if isinstance(answer, bool):
            return answer
        if not (answer.device_at and self._demand.features.selector_errors_name_device):
            raise SearchError(answer)
        start, error = answer.text[: answer.device_at], answer.text[answer.device_at :]
        device, hint = "/".join(self._device(position).id), _NO_KEY * ("no such key:" in error)
        failure = ClaimFailure(f"{start} on device {device}{error}{hint}", answer.claim)
        raise SearchError(failure, names_device=True)

    def _is_free(self, option: Option, position: int) -> bool:
        traits = self._traits[position]
        users = self._users[position] if traits.room is None else ()
        if option.wanted.admin_access:
            return all(self._demand.options[each].claim != option.claim for each in users)
        return not (users or traits.taken)

    def _is_usable(self, option: Option, position: int) -> bool:
        """Whether its taints, its capacity and its counters allow one more pick."""
        traits, users = self._traits[position], self._users[position]
        if option.index in traits.barred:
            return False
        if traits.room is not None and users:
            takes = zip(*(traits.takes[each] or () for each in (*users, option.index)), strict=True)
            return all(sum(each) <= room for each, room in zip(takes, traits.room, strict=True))
        return all(self._consumed.get(key, 0) + need <= left for key, need, left in traits.counters)

    def _meets_constraints(self, option: Option, position: int) -> bool:
        for index in option.constraints:
            bound = [at for each, at in self._picks if index in each.constraints]
            value, *others = [self._traits[at].values[index] for at in (position, *bound)]
            must_match = self._demand.constraints[index].match_attribute is not None
            if value is None or (others and (value in others) != must_match):
                return False
        return True


def allocations(demand: DeviceDemand, solution: Solution, node_name: str) -> Iterator[Allocation]:
    """The solution as the status of each of the demand's claims records it."""
    for position, claim in enumerate(demand.claims):
        picks = [pick for pick in solution.picks if pick[0].claim == position]
        chosen = [option for option in solution.chosen if option.claim == position]
        results = tuple(_result(claim, number, *pick) for number, pick in enumerate(picks))
        config = tuple(_config(claim, chosen, demand.features.compact_allocation_config))
        node_selector = _node_selector([published for _, published in picks], node_name)
        yield Allocation(DeviceAllocation(results, config), node_selector)


def _result(
    claim: ResourceClaim, number: int, option: Option, published: PublishedDevice
) -> AllocatedDevice:
    device, shared = published.device, published.device.allow_multiple_allocations
    # Not random, so that a simulation can be repeated.
    share = f"{claim.uid}/{claim.metadata.resource_version}/{number}"
    return AllocatedDevice(
        option.name,
        *published.id,
        admin_access=option.wanted.admin_access,
        tolerations=option.wanted.tolerations,
        share_id=str(uuid5(NAMESPACE_OID, share)) if shared else "",
        consumed_capacity=(shared and option.consumes(device)) or {},
        binding_conditions=device.binding_conditions,
        binding_failure_conditions=device.binding_failure_conditions,
    )


def _config(
    claim: ResourceClaim, chosen: list[Option], compact: bool
) -> Iterator[DeviceConfiguration]:
    """Unless `compact`, a claim's entry is repeated for each request that it names, as upstream."""
    entries = [
        ("FromClass", tuple(o.name for o in chosen if o.device_class is device_class), each.opaque)
        for device_class in dict.fromkeys(option.device_class for option in chosen)
        for each in device_class.spec.config
    ]
    for each in claim.spec.devices.config:
        times = sum(option.is_named_in(each.requests) for option in chosen) if each.requests else 1
        times = min(times, 1) if compact else times
        entries += [("FromClaim", each.requests, each.opaque)] * times
    for source, requests, opaque in entries:
        is_for_all = compact and all(option.is_named_in(requests) for option in chosen)
        yield DeviceConfiguration(source, () if is_for_all else requests, opaque)


def _node_selector(devices: list[PublishedDevice], node_name: str) -> NodeSelector | None:
    """The nodes that can use all of the devices; None for every node."""
    if any(isinstance(each.reach, str) or each.device.binds_to_node for each in devices):
        this_node = Requirement("metadata.name", "In", (node_name,))
        return NodeSelector((NodeSelectorTerm(match_fields=(this_node,)),))
    # The API server admits only slices whose selector has one term.
    selectors = [each.reach for each in devices if isinstance(each.reach, NodeSelector)]
    terms = [term for each in selectors for term in each.node_selector_terms]
    merged = NodeSelectorTerm(
        _distinct([each for term in terms for each in term.match_expressions]),
        _distinct([each for term in terms for each in term.match_fields]),
    )
    return None if merged.empty else NodeSelector((merged,))


def _distinct(requirements: list[Requirement]) -> tuple[Requirement, ...]:
    first: dict[object, Requirement] = {}
    for each in requirements:
        first.setdefault((each.key, each.operator, frozenset(each.values)), each)
    return tuple(first.values())
