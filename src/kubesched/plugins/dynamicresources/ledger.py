"""What is taken of each device: by the claims that the server knows, and by those still binding."""

import asyncio
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from kubesched import ClusterView, parse_quantity
from kubesched.devices import AllocatedDevice, Allocation, DeviceId, ResourceClaim


class DeviceUsage(NamedTuple):
    whole: bool
    """Whether a claim has the device to itself."""
    consumed: tuple[tuple[str, int], ...]
    """By the claims that share it: each capacity's name, and the amount in billionths."""


class DeviceLedger:
    """One for all profiles. Change it only in a scheduling cycle or through `handle.defer`."""

    def __init__(self, cluster: ClusterView) -> None:
        self.usage: dict[DeviceId, DeviceUsage] = {}
        """Only of the devices that are allocated."""
        self.on_change: Callable[[DeviceId], None] = lambda device: None
        self.extended_claims: dict[str, dict[str, ResourceClaim]] = {}
        """By pod UID and name: the stored claims for extended resources."""
        self.locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        """By claim UID: pods that share a claim take turns to write it."""
        self.withdrawals: dict[str, asyncio.Event] = {}
        """By pod UID: the removal of its reservations, while that is under way."""
        self._shares: dict[DeviceId, dict[tuple[str, str, DeviceUsage], int]] = {}
        """With holder and share ID, so that what is both held and stored is consumed once."""
        self._held: dict[str, Allocation] = {}
        self._waiters: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._cluster = cluster
        self._claims = cluster.objects(ResourceClaim)
        self._claims.subscribe(self._claim_changed)

    def is_held(self, claim: ResourceClaim) -> bool:
        return _holder(claim) in self._held

    def hold(self, claim: ResourceClaim, allocation: Allocation) -> None:
        """Keep the devices from others until `release`."""
        self._set_held(_holder(claim), allocation)

    def release(self, claim: ResourceClaim, allocation: Allocation) -> None:
        """From now on, only what the claim's status says counts."""
        if self._held.get(_holder(claim)) is not allocation:
            return
        before = [self.usage[each.id] for each in allocation.taken]
        self._set_held(_holder(claim), None)
        current = self._claims.get(claim.name, claim.namespace)
        if current and before != [self.usage.get(each.id) for each in allocation.taken]:
            # No report from the server will tell the waiting pods that these devices are free.
            # Assuming the allocation and then the claim without it gives them that event.
            self._claims.assume(allocated(current, allocation))
            self._claims.assume(current)

    async def changed(self, claim: ResourceClaim) -> None:
        """Wait for the next change to the claim with this name."""
        await self._waiters.setdefault(claim.key, asyncio.Event()).wait()

    def record(self, written: ResourceClaim) -> None:
        """Take in the server's answer to a write, which the watch may not have brought yet."""
        current = self._claims.get(written.name, written.namespace)
        if current and current.metadata.resource_version != written.metadata.resource_version:
            self._claims.assume(written)

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        claim = new or old
        assert claim is not None
        # The new allocation first, so that a device which stays allocated is never free.
        for each, change in ((new, 1), (old, -1)):
            if each is not None and each.status.allocation is not None:
                self._count(_holder(each), each.status.allocation, change)
        if new is None and claim.uid in self._held:
            self._set_held(claim.uid, None)
        if old and (pod := old.extended_resources_of):
            del self.extended_claims[pod][old.name]
            if not self.extended_claims[pod]:
                del self.extended_claims[pod]
        if new and (pod := new.extended_resources_of):
            self.extended_claims.setdefault(pod, {})[new.name] = new
        if self._waiters and (waiter := self._waiters.pop(claim.key, None)):
            waiter.set()

    def _set_held(self, holder: str, allocation: Allocation | None) -> None:
        self._cluster.on_undo(partial(self._replace_held, holder, self._held.get(holder)))
        self._replace_held(holder, allocation)

    def _replace_held(self, holder: str, allocation: Allocation | None) -> None:
        self._count(holder, self._held.pop(holder, None), -1)
        if allocation is not None:
            self._held[holder] = allocation
            self._count(holder, allocation, 1)

    def _count(self, holder: str, allocation: Allocation | None, change: int) -> None:
        for result in allocation.taken if allocation else ():
            id, share = result.id, (holder, result.share_id, _usage(result))
            shares = self._shares.setdefault(id, {})
            before = shares.pop(share, 0)
            if after := before + change:
                shares[share] = after
            if not shares:
                del self._shares[id], self.usage[id]
            elif before and after:
                continue
            else:
                self.usage[id] = reduce(_both, [usage for _, _, usage in shares])
            self.on_change(id)


def _holder(claim: ResourceClaim) -> str:
    """A claim for extended resources is held before it has a UID."""
    return claim.extended_resources_of or claim.uid


def _usage(result: AllocatedDevice) -> DeviceUsage:
    amounts = [(name, parse_quantity(each)) for name, each in result.consumed_capacity.items()]
    return DeviceUsage(not result.share_id, tuple(sorted(amounts)))


def _both(first: DeviceUsage, second: DeviceUsage) -> DeviceUsage:
    consumed = dict(first.consumed)
    for name, amount in second.consumed:
        consumed[name] = consumed.get(name, 0) + amount
    return DeviceUsage(first.whole or second.whole, tuple(sorted(consumed.items())))


def allocated(claim: ResourceClaim, allocation: Allocation) -> ResourceClaim:
    raw = claim.raw
    raw["status"] = (raw.get("status") or {}) | {"allocation": msgspec.to_builtins(allocation)}
    return ResourceClaim.from_dict(raw)
