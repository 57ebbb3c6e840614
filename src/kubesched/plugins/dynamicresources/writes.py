"""Writes allocations and reservations to claims, waits for the devices, and undoes writes."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import msgspec

from kubesched import ApiError, Handle, Pod, Status, log
from kubesched.devices import Allocation, Consumer, ResourceClaim
from kubesched.plugins.dynamicresources.ledger import DEALLOCATED, DeviceLedger, allocated

FINALIZER = "resource.kubernetes.io/delete-protection"
UNSTORED_NAME = "<extended-resources>"
"""What a claim for extended resources is called until PreBind creates it."""
_FAILED = "device binding failed: claim="
_TIMEOUT = "device binding timeout: claim="
_TRIES_ON_CONFLICT = 5
_SECONDS_FOR_WATCH = 120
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


class ClaimWriter:
    def __init__(self, handle: Handle, binding_timeout: float) -> None:
        self._handle, self._seconds = handle, binding_timeout
        self._api = handle.api
        self._claims = handle.cluster.objects(ResourceClaim)
        self._ledger = handle.cluster.shared(DeviceLedger)

    async def bind(self, pod: Pod, uses: list[ClaimUse], node_name: str) -> Status | None:
        if (withdrawal := self._ledger.withdrawals.get(pod.uid)) is not None:
            await withdrawal.wait()
        try:
            for use in uses:
                if use.mappings:
                    await self._create(use)
                async with self._ledger.locks.setdefault(use.claim.uid, asyncio.Lock()):
                    use.claim = await self._bind_claim(pod, use)
                self._record(use.claim, use.held)
                use.held = None
                if use.mappings:
                    status = {"resourceClaimName": use.claim.name, "requestMappings": use.mappings}
                    with _trying_to(f"update pod {pod.key} ExtendedResourceClaimStatus"):
                        await self._api.patch_status(pod, {"extendedResourceClaimStatus": status})
            if unready := [use.claim for use in uses if any(_progress(use.claim))]:
                await self._await_devices(pod, unready, node_name)
        except ApiError as error:
            return Status.error(str(error))
        return None

    def binding_fault(self, claim: ResourceClaim) -> str:
        """Why the claim's devices will not become ready, if that is so."""
        waits, failure = _progress(claim)
        return _TIMEOUT + claim.name if waits and self._seconds_left(claim) <= 0 else failure

    def undo(self, pod: Pod, uses: list[ClaimUse]) -> None:
        """The allocations that were written stay, for the next attempt to use or deallocate."""
        for use in uses:
            if use.held and use.unconfirmed:
                self._handle.spawn(self._resolve_unconfirmed(use.unconfirmed, use.held))
            else:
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
        self._record(await self._write_status(claim.patched(DEALLOCATED)))

    async def delete(self, claim: ResourceClaim) -> ResourceClaim:
        """Raises `ApiError`."""
        if FINALIZER in claim.metadata.finalizers:
            claim = await self._api.update(claim.patched(without_finalizer(claim)))
        await self._api.delete(claim)
        return claim

    async def _create(self, use: ClaimUse) -> None:
        action = f"create claim for extended resources {use.claim.namespace}/"
        unnamed = use.claim.patched({"metadata": {"name": None, "uid": None}})
        with _trying_to(action):
            use.claim = await self._api.create(unnamed)
        # The ledger can take in a write only for a claim that the watch has brought.
        try:
            async with asyncio.timeout(_SECONDS_FOR_WATCH):
                while not self._claims.get(use.claim.name, use.claim.namespace):
                    await self._ledger.changed(use.claim)
        except TimeoutError as error:
            raise ApiError(0, f"{action}{use.claim.name}: the watch does not show it") from error

    async def _bind_claim(self, pod: Pod, use: ClaimUse) -> ResourceClaim:
        claim, tries = use.claim, 0
        while True:
            # A reservation in the cache is from a failed attempt, and may have been withdrawn.
            if tries or claim.is_reserved_for(pod):
                with _trying_to(f"get updated claim {claim.key} after conflict"):
                    claim = await self._get(claim)
            tries += 1
            try:
                return await self._reserve(pod, use, claim)
            except ApiError as error:
                if error.code != 409 or tries == _TRIES_ON_CONFLICT:
                    raise

    async def _reserve(self, pod: Pod, use: ClaimUse, claim: ResourceClaim) -> ResourceClaim:
        # The node was chosen for the claim as it was then.
        if claim.terminating or claim.uid != use.claim.uid:
            raise ApiError(410, f"claim {claim.key} got deleted in the meantime")
        if claim.status.allocation != use.claim.status.allocation:
            change = "allocated elsewhere" if claim.status.allocation else "deallocated"
            raise ApiError(410, f"claim {claim.key} got {change} in the meantime")
        if claim.is_reserved_for(pod):
            return claim
        if use.held:
            if FINALIZER not in claim.metadata.finalizers:
                protected = {"metadata": {"finalizers": [*claim.metadata.finalizers, FINALIZER]}}
                with _trying_to(f"add finalizer to claim {claim.key}"):
                    claim = await self._api.update(claim.patched(protected))
            claim = allocated(claim, use.held)
            if any(each.binding_conditions for each in claim.results):
                stamp = {"allocationTimestamp": self._handle.clock.timestamp()}
                claim = claim.patched({"status": {"allocation": stamp}})
        consumer = Consumer(resource="pods", name=pod.name, uid=pod.uid)
        # It stays unconfirmed if this is cancelled.
        use.unconfirmed = _with_consumers(claim, [*claim.status.reserved_for, consumer])
        what = "allocation and reservation" if use.held else "reservation"
        try:
            with _trying_to(f"add {what} to claim {claim.key}"):
                written = await self._write_status(use.unconfirmed)
        except ApiError as error:
            if _is_refusal(error):
                use.unconfirmed = None
            raise
        use.unconfirmed = None
        return written

    async def _await_devices(self, pod: Pod, claims: list[ResourceClaim], node_name: str) -> None:
        """For devices that a driver has to make ready before the pod is bound."""
        note = f"waiting for binding conditions for device on node {node_name}"
        self._handle.record_event(pod, "Normal", "BindingConditionsPending", "Scheduling", note)
        # The cache shows the claims as they were written once all that was deferred has run.
        recorded = asyncio.Event()
        self._handle.defer(recorded.set)
        await recorded.wait()
        for claim in claims:
            try:
                async with asyncio.timeout(self._seconds_left(claim)):
                    while self._is_waiting(claim):
                        await self._ledger.changed(claim)
            except TimeoutError as error:
                raise ApiError(0, _TIMEOUT + claim.name) from error

    def _is_waiting(self, written: ResourceClaim) -> bool:
        """Raises `ApiError` if the claim's devices will not become ready."""
        claim = self._claims.get(written.name, written.namespace)
        if claim is None or claim.uid != written.uid or claim.status.allocation is None:
            raise ApiError(0, f"{_FAILED}{written.name} has lost its allocation")
        waits, failure = _progress(claim)
        if failure:
            raise ApiError(0, failure)
        return waits

    def _seconds_left(self, claim: ResourceClaim) -> float:
        since = claim.status.allocation and claim.status.allocation.allocation_timestamp
        return self._seconds - ((self._handle.clock.wall() - since).total_seconds() if since else 0)

    def _record(self, written: ResourceClaim, held: Allocation | None = None) -> None:
        self._handle.defer(partial(self._ledger.record, written, held))

    async def _resolve_unconfirmed(self, sent: ResourceClaim, held: Allocation) -> None:
        """Keep the devices until the unconfirmed write has been stored or no longer can be.

        That the claim has no allocation yet proves nothing while the write may be on its way.
        Sending it again settles that: both name one resourceVersion, so at most one is taken.
        """
        latest = await _retry(partial(self._write_status, sent), also_after=(401,))
        if isinstance(latest, ApiError):
            latest = await _retry(partial(self._get, sent), also_after=(401, 403))
        if isinstance(latest, ResourceClaim) and latest.uid == sent.uid:
            self._record(latest, held)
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
                    self._record(latest)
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


def without_finalizer(claim: ResourceClaim) -> dict[str, object]:
    """A patch."""
    kept = [each for each in claim.metadata.finalizers if each != FINALIZER]
    return {"metadata": {"finalizers": kept or None}}


def _progress(claim: ResourceClaim) -> tuple[bool, str]:
    """Whether some condition is not true yet, and the failure if one is reported."""
    true = {
        (status.driver, status.pool, status.device, each.type): each
        for status in claim.status.devices
        for each in status.conditions
        if each.status == "True"
    }
    results = claim.results
    for key in ((*each.id, name) for each in results for name in each.binding_failure_conditions):
        if failed := true.get(key):
            details = f"reason={failed.reason}, message={json.dumps(failed.message)}"
            return False, f"{_FAILED}{claim.name}, {details}"
    return any((*r.id, name) not in true for r in results for name in r.binding_conditions), ""


def _with_consumers(claim: ResourceClaim, consumers: list[Consumer]) -> ResourceClaim:
    return claim.patched({"status": {"reservedFor": msgspec.to_builtins(consumers) or None}})


@contextmanager
def _trying_to(action: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise ApiError(error.code, f"{action}: {error}") from error


def _is_refusal(error: ApiError) -> bool:
    """Whether the server has surely not carried out the request."""
    return 400 <= error.code < 500 and error.code != 408


async def _retry(
    request: Callable[[], Awaitable[ResourceClaim]], also_after: tuple[int, ...]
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
