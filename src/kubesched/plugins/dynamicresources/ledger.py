"""What is taken of each device: by the claims that the server knows, and by those still binding."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from kubesched import ClusterView, parse_quantity
from kubesched.devices import Allocation, DeviceId, ResourceClaim
from kubesched.plugins.index import Index

DEALLOCATED = {"status": {"allocation": None, "reservedFor": None, "devices": None}}
"""A patch for a claim."""
_Amounts = tuple[tuple[str, int], ...]
"""Each capacity's name, and an amount in billionths."""


class DeviceUsage(NamedTuple):
    whole: bool
    """Whether a claim has the device to itself."""
    consumed: _Amounts


class DeviceLedger:
    """One for all profiles. Change it only in a scheduling cycle or through `handle.defer`."""

    def __init__(self, cluster: ClusterView) -> None:
        self.usage: dict[DeviceId, DeviceUsage] = {}
        """Only of the devices that are allocated."""
        self.on_change: Callable[[DeviceId], None] = lambda device: None
        self.extended_claims: Index[str, ResourceClaim] = Index()
        """By pod UID: the stored claims for extended resources."""
        self.locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        """By claim UID: pods that share a claim take turns to write it."""
        self.withdrawals: dict[str, asyncio.Event] = {}
        """By pod UID: the removal of its reservations, while that is under way."""
        self._shares: dict[DeviceId, list[tuple[str, str, _Amounts]]] = {}
        """With holder and share ID, so that what is both held and stored is consumed once."""
        self._held: dict[str, Allocation] = {}
        self._waiters: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._cluster = cluster
        self._claims = cluster.objects(ResourceClaim)
        self._claims.subscribe(self._claim_changed)

    def is_held(self, claim: ResourceClaim) -> bool:
        return _holder(claim) in self._held

    def hold(self, claim: ResourceClaim, allocation: Allocation | None) -> None:
        """Keep the devices from others until `release`."""
        holder = _holder(claim)
        self._cluster.on_undo(partial(self._set_held, holder, self._held.get(holder)))
        self._set_held(holder, allocation)

    def release(self, claim: ResourceClaim, allocation: Allocation | None) -> None:
        """From now on, only what the claim's status says counts."""
        if allocation is None or self._held.get(_holder(claim)) is not allocation:
            return
        before = [self.usage[each.id] for each in allocation.taken]
        self.hold(claim, None)
        if before != [self.usage.get(each.id) for each in allocation.taken]:
            # No report from the server will tell the waiting pods that these devices are free,
            # and a claim for extended resources may not even be stored. Both changes are told,
            # since the scheduler drops what one cycle has done and undone.
            free, held = claim.patched(DEALLOCATED), allocated(claim, allocation)
            for old, new in (free, held), (held, free):
                self._cluster.on_keep(partial(self._cluster.on_assumption, old, new))

    async def changed(self, claim: ResourceClaim) -> None:
        """Wait for the next change to the claim with this name."""
        await self._waiters.setdefault(claim.key, asyncio.Event()).wait()

    def record(self, written: ResourceClaim, held: Allocation | None) -> None:
        """Take in the server's answer to a write, which the watch may not have brought yet."""
        current = self._claims.get(written.name, written.namespace)
        if current and current.metadata.resource_version != written.metadata.resource_version:
            self._claims.assume(written)
        self.release(written, held)

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        claim = new or old
        assert claim is not None
        # The new allocation first, so that a device which stays allocated is never free.
        for each, change in ((new, list.append), (old, list.remove)):
            if each is not None:
                self._count(_holder(each), each.status.allocation, change)
        if new is None and claim.uid in self._held:
            self.hold(claim, None)
        pod = claim.extended_resources_of
        self.extended_claims.put(claim.key, {pod: new} if new and pod else {})
        if self._waiters and (waiter := self._waiters.pop(claim.key, None)):
            waiter.set()

    def _set_held(self, holder: str, allocation: Allocation | None) -> None:
        self._count(holder, self._held.pop(holder, None), list.remove)
        if allocation is not None:
            self._held[holder] = allocation
            self._count(holder, allocation, list.append)

    def _count(self, who: str, allocation: Allocation | None, change: Callable[..., None]) -> None:
        for result in allocation.taken if allocation else ():
            id, shares = result.id, self._shares.setdefault(result.id, [])
            amounts = [(name, parse_quantity(q)) for name, q in result.consumed_capacity.items()]
            change(shares, (who, result.share_id, tuple(sorted(amounts))))
            before = self.usage.pop(id, None)
            if shares:
                self.usage[id] = _total(set(shares))
            else:
                del self._shares[id]
            if self.usage.get(id) != before:
                self.on_change(id)


def _holder(claim: ResourceClaim) -> str:
    """A claim for extended resources is held before it has a UID."""
    return claim.extended_resources_of or claim.uid


def _total(shares: set[tuple[str, str, _Amounts]]) -> DeviceUsage:
    consumed: dict[str, int] = {}
    for name, amount in (each for _, _, amounts in shares for each in amounts):
        consumed[name] = consumed.get(name, 0) + amount
    return DeviceUsage(any(not id for _, id, _ in shares), tuple(sorted(consumed.items())))


def allocated(claim: ResourceClaim, allocation: Allocation) -> ResourceClaim:
    raw = claim.raw
    raw["status"] = (raw.get("status") or {}) | {"allocation": msgspec.to_builtins(allocation)}
    return ResourceClaim.from_dict(raw)
