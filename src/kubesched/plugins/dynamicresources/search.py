"""Finds devices for a demand on one node: the first solution, in upstream's order.

Upstream tries every order of every set of devices. This tries each set once, and only one of
several devices that are interchangeable, which leads to the same solution much sooner.
"""

import math
import time
from collections.abc import Generator, Iterable
from typing import NamedTuple, TypeVar

from kubesched.devices import DeviceAttribute
from kubesched.plugins.dynamicresources.demand import (
    Candidate,
    ClaimFailure,
    DeviceDemand,
    Option,
    Traits,
)
from kubesched.plugins.dynamicresources.pools import PublishedDevice

T = TypeVar("T")

Steps = Generator[None, None, T]
"""Work that pauses now and then, so that a long search does not block the event loop."""

MAX_DEVICES_PER_CLAIM = 32
_STEPS_BETWEEN_PAUSES = 500
_NO_KEY = (
    ". consider using CEL optional chaining (.? followed by orValue()) or guarding the check with "
    "has() for optional fields"
)


class SearchError(Exception):
    def __init__(self, failure: ClaimFailure, *, names_device: bool = False) -> None:
        self.failure = failure
        self.names_device = names_device


class Solution(NamedTuple):
    chosen: list[Option]
    """By request."""
    picks: list[tuple[Option, PublishedDevice]]


class DeviceSearch:
    def __init__(self, demand: DeviceDemand, candidates: Iterable[Candidate]) -> None:
        self._demand = demand
        self._mixes_up = demand.features.mixes_up_alternatives_for_all
        self._candidates = list(candidates)
        self._all: dict[int, list[int]] = {}
        """By option that wants all devices: their positions among the candidates."""
        self._picks: list[tuple[Option, int]] = []
        self._users: list[list[int]] = [[] for _ in self._candidates]
        """By position: the options that picked the device."""
        self._consumed: dict[object, int] = {}
        """By counter."""
        self._sizes = [0] * len(demand.claims)
        self._values: list[list[DeviceAttribute | None]] = [[] for _ in demand.constraints]
        self._chosen: list[Option] = []
        self._steps = 0
        self._deadline = math.inf

    def run(self, seconds: float = math.inf) -> Steps[Solution | None]:
        """Raises `SearchError` and `TimeoutError`."""
        self._deadline = time.monotonic() + seconds
        for claim in range(len(self._demand.claims)):
            self._check_claim(claim)
        if not (yield from self._allocate_from(0)):
            return None
        picks = [(option, self._device(position)) for option, position in self._picks]
        return Solution(self._chosen, picks)

    @property
    def met_invalid_pool(self) -> bool:
        return any(each.traits.invalid_pool for each in self._candidates)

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
                selecting = first if is_second else option
                positions = range(len(self._candidates))
                self._all[option.index] = [
                    each for each in positions if self._selects(selecting, each)
                ]
            elif (mode := option.wanted.allocation_mode) != "ExactCount":
                raise SearchError(option.failure(f": unsupported count mode {mode}"))

    def _allocate_from(self, request: int) -> Steps[bool]:
        """This request and all that follow."""
        if request == len(self._demand.requests):
            return True
        for option in self._demand.requests[request]:
            self._chosen.append(option)
            if (yield from self._extend(request, option, 0, 0)):
                return True
            self._chosen.pop()
        return False

    def _extend(self, request: int, option: Option, have: int, start: int) -> Steps[bool]:
        """`have` devices of the request are picked, and the next is at `start` or later."""
        self._steps += 1
        if not self._steps % _STEPS_BETWEEN_PAUSES:
            if time.monotonic() > self._deadline:
                raise TimeoutError
            yield
        count = self._count(option)
        if have >= count:
            return count > 0 and (yield from self._allocate_from(request + 1))
        if self._sizes[option.claim] + count - have > MAX_DEVICES_PER_CLAIM:
            return False
        if option.wants_all:
            return (yield from self._extend_all(request, option, have))
        tried: set[tuple[Traits, tuple[int, ...]]] = set()
        for position in range(start, len(self._candidates)):
            if not (self._is_free(option, position) and self._selects(option, position)):
                continue
            traits = self._candidates[position].traits
            equivalence = traits, tuple(self._users[position])
            if (
                equivalence in tried
                or not self._is_usable(option, position)
                or not self._meets_constraints(option, traits)
            ):
                continue
            tried.add(equivalence)
            self._push(option, position)
            if (yield from self._extend(request, option, have + 1, position + 1)):
                return True
            self._pop()
            if self._too_few_after(option, position, count - have):
                break
        return False

    def _too_few_after(self, option: Option, position: int, wanted: int) -> bool:
        """Spares trying every subset of devices that differ, as partitions do."""
        left = (
            each
            for each in range(position + 1, len(self._candidates))
            if self._candidates[each].traits.answers[option.index]
        )
        return sum(self._is_free(option, p) and self._is_usable(option, p) for p in left) < wanted

    def _extend_all(self, request: int, option: Option, have: int) -> Steps[bool]:
        positions, first = self._all[option.index], self._demand.requests[request][0]
        position = positions[have]
        traits = self._candidates[position].traits
        if not self._is_free(option, position) or not self._is_usable(option, position):
            return False
        after = first if self._mixes_up else option
        # Upstream checks only one device of a later alternative, from any of the slices.
        if option is not after and not all(
            self._is_free(option, each)
            for each in positions
            if self._is_first_of_slice(option, each)
        ):
            return False
        if not self._meets_constraints(option, traits):
            device = "/".join(self._device(position).id)
            text = f": cannot add device {device} because a claim constraint would not be satisfied"
            raise SearchError(option.failure(text), names_device=True)
        self._push(option, position)
        # After one device, it goes on as if the request's first alternative had been chosen.
        if (yield from self._extend(request, after, have + 1, 0)):
            return True
        self._pop()
        return False

    def _is_first_of_slice(self, option: Option, position: int) -> bool:
        """Whether it is the first device of its slice that the option selects."""
        slices = [self._candidates[p].traits.slice for p in self._all[option.index] if p < position]
        return self._candidates[position].traits.slice not in slices

    def _count(self, option: Option) -> int:
        return len(self._all[option.index]) if option.wants_all else option.wanted.count

    def _device(self, position: int) -> PublishedDevice:
        published = self._candidates[position].published
        assert published is not None
        return published

    def _selects(self, option: Option, position: int) -> bool:
        answer = self._candidates[position].traits.answers[option.index]
        if isinstance(answer, bool):
            return answer
        if not (answer.device_at and self._demand.features.selector_errors_name_device):
            raise SearchError(answer)
        start, error = answer.text[: answer.device_at], answer.text[answer.device_at :]
        device, hint = "/".join(self._device(position).id), _NO_KEY * ("no such key:" in error)
        failure = ClaimFailure(f"{start} on device {device}{error}{hint}", answer.claim)
        raise SearchError(failure, names_device=True)

    def _is_free(self, option: Option, position: int) -> bool:
        traits = self._candidates[position].traits
        users = self._users[position] if traits.room is None else ()
        if option.wanted.admin_access:
            return all(self._demand.options[each].claim != option.claim for each in users)
        return not (users or traits.taken)

    def _is_usable(self, option: Option, position: int) -> bool:
        """Whether its taints, its capacity and its counters allow one more pick."""
        traits, users = self._candidates[position].traits, self._users[position]
        if option.index in traits.barred:
            return False
        if traits.room is not None and users:
            takes = zip(*(traits.takes[each] or () for each in (*users, option.index)), strict=True)
            return all(sum(each) <= room for each, room in zip(takes, traits.room, strict=True))
        return all(self._consumed.get(key, 0) + need <= left for key, need, left in traits.counters)

    def _meets_constraints(self, option: Option, traits: Traits) -> bool:
        for index in option.constraints:
            value, others = traits.values[index], self._values[index]
            must_match = self._demand.constraints[index].match_attribute is not None
            if value is None or (others and (value in others) != must_match):
                return False
        return True

    def _push(self, option: Option, position: int) -> None:
        self._picks.append((option, position))
        self._consume(position, 1)
        self._users[position].append(option.index)
        self._sizes[option.claim] += 1
        for index in option.constraints:
            self._values[index].append(self._candidates[position].traits.values[index])

    def _pop(self) -> None:
        option, position = self._picks.pop()
        self._users[position].pop()
        self._consume(position, -1)
        self._sizes[option.claim] -= 1
        for index in option.constraints:
            self._values[index].pop()

    def _consume(self, position: int, sign: int) -> None:
        traits = self._candidates[position].traits
        if traits.room is None or not self._users[position]:
            for key, need, _ in traits.counters:
                self._consumed[key] = self._consumed.get(key, 0) + sign * need
