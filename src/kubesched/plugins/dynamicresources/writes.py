"""Writes allocations and reservations to claims, and takes them back."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import msgspec

from kubesched import ApiError, Handle, Pod, Status, log
from kubesched.devices import Allocation, Consumer, ResourceClaim
from kubesched.plugins.dynamicresources.extended import UNSTORED_NAME
from kubesched.plugins.dynamicresources.ledger import DeviceLedger, allocated

FINALIZER = "resource.kubernetes.io/delete-protection"
_TRIES_ON_CONFLICT = 5
_SECONDS_FOR_WATCH = 120
_UNNAMED = {"name": None, "uid": None}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10


@dataclass(slots=True)
class ClaimUse:
    """One claim of one pod, during one attempt."""

    claim: ResourceClaim
    """The latest version that the attempt has seen."""
    held: Allocation | None = None
    """What Reserve allocated, until the server is known to have it."""
    unconfirmed: ResourceClaim | None = None
    """A status that was sent, and that the server may or may not have taken."""
    mappings: list[dict[str, str]] | None = None
    """For the pod's status, if the attempt creates the claim for extended resources."""


class _WriteError(Exception):
    def __init__(self, message: str, *, conflict: bool = False) -> None:
        super().__init__(message)
        self.conflict = conflict


class ClaimWriter:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._api = handle.api
        self._claims = handle.cluster.objects(ResourceClaim)
        self._ledger = handle.cluster.shared(DeviceLedger)

    async def bind(self, pod: Pod, uses: list[ClaimUse]) -> Status | None:
        if (withdrawal := self._ledger.withdrawals.get(pod.uid)) is not None:
            await withdrawal.wait()
        for use in uses:
            try:
                if use.mappings:
                    await self._create(use)
                async with self._ledger.locks.setdefault(use.claim.uid, asyncio.Lock()):
                    use.claim = await self._bind_claim(pod, use)
            except _WriteError as error:
                return Status.error(str(error))
            self._handle.defer(partial(self._finish, use.claim, use.held))
            use.held = None
        if uses[-1].mappings:
            status = {
                "resourceClaimName": uses[-1].claim.name,
                "requestMappings": uses[-1].mappings,
            }
            try:
                await self._api.patch_status(pod, {"extendedResourceClaimStatus": status})
            except ApiError as error:
                return Status.error(f"update pod {pod.key} ExtendedResourceClaimStatus: {error}")
        return None

    def undo(self, pod: Pod, uses: list[ClaimUse]) -> None:
        """The allocations that were written stay, for the next attempt to use or deallocate."""
        for use in uses:
            if use.held is not None and use.unconfirmed is not None:
                self._handle.spawn(self._resolve_unconfirmed(use.unconfirmed, use.held))
            elif use.held is not None:
                self._ledger.release(use.claim, use.held)
        # An extended claim whose write is unconfirmed is left to the next attempt's PostFilter.
        reserved = [
            use.claim
            for use in uses
            if use.claim.is_reserved_for(pod)
            or (use.mappings and use.claim.name != UNSTORED_NAME and not use.unconfirmed)
        ]
        if reserved:
            self._handle.cluster.on_keep(partial(self._start_withdrawal, pod, reserved))

    async def deallocate(self, claim: ResourceClaim) -> None:
        """Raises `ApiError`."""
        cleared = {"status": {"allocation": None, "reservedFor": None, "devices": None}}
        written = await self._write_status(claim.patched(cleared))
        self._handle.defer(partial(self._ledger.record, written))

    async def delete(self, claim: ResourceClaim) -> ResourceClaim:
        """Raises `ApiError`."""
        if FINALIZER in claim.metadata.finalizers:
            kept = [each for each in claim.metadata.finalizers if each != FINALIZER]
            claim = await self._api.update(claim.patched({"metadata": {"finalizers": kept}}))
        await self._api.delete(claim)
        return claim

    async def _create(self, use: ClaimUse) -> None:
        action = f"create claim for extended resources {use.claim.namespace}/"
        try:
            use.claim = await self._api.create(use.claim.patched({"metadata": _UNNAMED}))
            # The ledger can take in a write only for a claim that the watch has brought.
            async with asyncio.timeout(_SECONDS_FOR_WATCH):
                while not self._claims.get(use.claim.name, use.claim.namespace):
                    await self._ledger.changed(use.claim)
        except ApiError as error:
            raise _failed(action, error) from error
        except TimeoutError as error:
            raise _WriteError(f"{action}{use.claim.name}: the watch does not show it") from error

    async def _bind_claim(self, pod: Pod, use: ClaimUse) -> ResourceClaim:
        # A reservation in the cache is from an attempt that failed, and may have been withdrawn.
        claim = await self._reread(use.claim) if use.claim.is_reserved_for(pod) else use.claim
        for _ in range(_TRIES_ON_CONFLICT - 1):
            try:
                return await self._reserve(pod, use, claim)
            except _WriteError as error:
                if not error.conflict:
                    raise
            claim = await self._reread(claim)
        return await self._reserve(pod, use, claim)

    async def _reserve(self, pod: Pod, use: ClaimUse, claim: ResourceClaim) -> ResourceClaim:
        _check_unchanged(use, claim)
        if claim.is_reserved_for(pod):
            return claim
        what = "reservation"
        if use.held is not None:
            what = "allocation and reservation"
            claim = allocated(await self._add_finalizer(claim), use.held)
            if any(each.binding_conditions for each in use.held.devices.results):
                stamp = {"allocationTimestamp": self._handle.clock.timestamp()}
                claim = claim.patched({"status": {"allocation": stamp}})
        consumer = Consumer(resource="pods", name=pod.name, uid=pod.uid)
        # It stays unconfirmed if this is cancelled.
        use.unconfirmed = _with_consumers(claim, [*claim.status.reserved_for, consumer])
        try:
            written = await self._write_status(use.unconfirmed)
        except ApiError as error:
            if _is_refusal(error):
                use.unconfirmed = None
            raise _failed(f"add {what} to claim {claim.key}", error) from error
        use.unconfirmed = None
        return written

    async def _add_finalizer(self, claim: ResourceClaim) -> ResourceClaim:
        if FINALIZER in claim.metadata.finalizers:
            return claim
        finalizers = [*claim.metadata.finalizers, FINALIZER]
        try:
            return await self._api.update(claim.patched({"metadata": {"finalizers": finalizers}}))
        except ApiError as error:
            raise _failed(f"add finalizer to claim {claim.key}", error) from error

    async def _reread(self, claim: ResourceClaim) -> ResourceClaim:
        try:
            return await self._get(claim)
        except ApiError as error:
            raise _failed(f"get updated claim {claim.key} after conflict", error) from error

    def _finish(self, latest: ResourceClaim, held: Allocation | None) -> None:
        self._ledger.record(latest)
        if held is not None:
            self._ledger.release(latest, held)

    async def _resolve_unconfirmed(self, sent: ResourceClaim, held: Allocation) -> None:
        """Keep the devices until the unconfirmed write has been stored or no longer can be.

        That the claim has no allocation yet proves nothing while the write may be on its way.
        Sending it again settles that: both name one resourceVersion, so at most one is taken.
        """
        latest = await _retry(partial(self._write_status, sent), also_after=(401,))
        if isinstance(latest, ApiError):
            latest = await _retry(partial(self._get, sent), also_after=(401, 403))
        if isinstance(latest, ResourceClaim) and latest.uid == sent.uid:
            self._handle.defer(partial(self._finish, latest, held))
        else:
            self._handle.defer(partial(self._ledger.release, sent, held))

    def _start_withdrawal(self, pod: Pod, claims: list[ResourceClaim]) -> None:
        if pod.uid not in self._ledger.withdrawals:
            self._ledger.withdrawals[pod.uid] = asyncio.Event()
            self._handle.spawn(self._withdraw(pod, claims))

    async def _withdraw(self, pod: Pod, claims: list[ResourceClaim]) -> None:
        try:
            for claim in claims:
                latest = await _retry(partial(self._unreserve, pod, claim), also_after=(409,))
                if isinstance(latest, ResourceClaim):
                    self._handle.defer(partial(self._ledger.record, latest))
                elif latest.code != 404:
                    log.error("Cannot remove a reservation", claim=claim.key, err=str(latest))
        finally:
            self._ledger.withdrawals.pop(pod.uid).set()

    async def _unreserve(self, pod: Pod, claim: ResourceClaim) -> ResourceClaim:
        claim = await self._get(claim)
        if claim.extended_resources_of:
            return await self.delete(claim)
        if not claim.is_reserved_for(pod):
            return claim
        others = [each for each in claim.status.reserved_for if each.uid != pod.uid]
        return await self._write_status(_with_consumers(claim, others))

    async def _get(self, claim: ResourceClaim) -> ResourceClaim:
        return await self._api.get(ResourceClaim, claim.name, claim.namespace)

    async def _write_status(self, claim: ResourceClaim) -> ResourceClaim:
        return await self._api.update(claim, subresource="status")


def _check_unchanged(use: ClaimUse, claim: ResourceClaim) -> None:
    """The node was chosen for the claim as it was then."""
    before, now = use.claim.status.allocation, claim.status.allocation
    if claim.terminating or claim.uid != use.claim.uid:
        raise _WriteError(f"claim {claim.key} got deleted in the meantime")
    if now != before:
        change = "deallocated" if now is None else "allocated elsewhere"
        raise _WriteError(f"claim {claim.key} got {change} in the meantime")


def _with_consumers(claim: ResourceClaim, consumers: list[Consumer]) -> ResourceClaim:
    return claim.patched({"status": {"reservedFor": msgspec.to_builtins(consumers) or None}})


def _failed(action: str, error: ApiError) -> _WriteError:
    return _WriteError(f"{action}: {error}", conflict=error.code == 409)


def _is_refusal(error: ApiError) -> bool:
    """Whether the server has surely not carried out the request."""
    return 400 <= error.code < 500 and error.code != 408


async def _retry(
    request: Callable[[], Awaitable[ResourceClaim]], also_after: tuple[int, ...] = ()
) -> ResourceClaim | ApiError:
    """Repeat a request until the server carries it out or refuses it for good."""
    pause = _FIRST_PAUSE
    while True:
        try:
            return await request()
        except ApiError as error:
            if _is_refusal(error) and error.code not in (429, *also_after):
                return error
        await asyncio.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)
