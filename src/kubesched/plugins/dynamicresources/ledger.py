"""Which devices are taken: by the claims that the server knows, and by those still binding."""

import asyncio
from collections import Counter
from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

import msgspec

from kubesched import ClusterView
from kubesched.devices import Allocation, DeviceId, ResourceClaim


class DeviceLedger:
    """One for all profiles. Change it only in a scheduling cycle or through `handle.defer`."""

    def __init__(self, cluster: ClusterView) -> None:
        self.taken: Counter[DeviceId] = Counter()
        self.on_change: Callable[[DeviceId], None] = lambda device: None
        self.locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        """By claim UID: pods that share a claim take turns to write it."""
        self.withdrawals: dict[str, asyncio.Event] = {}
        """By pod UID: the removal of its reservations, while that is under way."""
        self._held: dict[str, Allocation] = {}
        self._cluster = cluster
        self._claims = cluster.objects(ResourceClaim)
        self._claims.subscribe(self._claim_changed)

    def is_held(self, claim: ResourceClaim) -> bool:
        return claim.uid in self._held

    def hold(self, claim: ResourceClaim, allocation: Allocation) -> None:
        """Keep the devices from others until `release`."""
        self._set_held(claim.uid, allocation)

    def release(self, claim: ResourceClaim, allocation: Allocation) -> None:
        """From now on, only what the claim's status says counts."""
        if self._held.get(claim.uid) is not allocation:
            return
        self._set_held(claim.uid, None)
        current = self._claims.get(claim.name, claim.namespace)
        assert current is not None
        recorded = current.status.allocation
        if recorded is None or recorded.taken != allocation.taken:
            # No report from the server will tell the waiting pods that these devices are free.
            # Assuming the allocation and then the claim without it gives them that event.
            self._claims.assume(allocated(current, allocation))
            self._claims.assume(current)

    def record(self, written: ResourceClaim) -> None:
        """Take in the server's answer to a write, which the watch may not have brought yet."""
        current = self._claims.get(written.name, written.namespace)
        if current and current.metadata.resource_version != written.metadata.resource_version:
            self._claims.assume(written)

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        before = old.status.allocation if old else None
        after = new.status.allocation if new else None
        if before != after:
            self._count(after, 1)
            self._count(before, -1)
        if old is not None and new is None and old.uid in self._held:
            self._set_held(old.uid, None)

    def _set_held(self, uid: str, allocation: Allocation | None) -> None:
        self._cluster.on_undo(partial(self._replace_held, uid, self._held.get(uid)))
        self._replace_held(uid, allocation)

    def _replace_held(self, uid: str, allocation: Allocation | None) -> None:
        self._count(self._held.pop(uid, None), -1)
        if allocation is not None:
            self._held[uid] = allocation
            self._count(allocation, 1)

    def _count(self, allocation: Allocation | None, change: int) -> None:
        for device in allocation.taken if allocation else ():
            before = self.taken[device]
            self.taken[device] = after = before + change
            if not after:
                del self.taken[device]
            if not (before and after):
                self.on_change(device)


def allocated(claim: ResourceClaim, allocation: Allocation) -> ResourceClaim:
    raw = claim.raw
    raw["status"] = (raw.get("status") or {}) | {"allocation": msgspec.to_builtins(allocation)}
    return ResourceClaim.from_dict(raw)
