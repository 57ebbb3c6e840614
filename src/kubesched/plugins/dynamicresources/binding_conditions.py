"""Devices that a driver has to make ready before the pod is bound."""

import asyncio
import json

from kubesched import Handle, Pod, Status
from kubesched.devices import ResourceClaim
from kubesched.plugins.dynamicresources.ledger import DeviceLedger

_TIMEOUT = "device binding timeout: claim="


class BindingConditions:
    def __init__(self, handle: Handle, seconds: float) -> None:
        self._handle, self._seconds = handle, seconds

    def fault(self, claim: ResourceClaim) -> str:
        """Why the claim's devices will not become ready, if that is so."""
        waits, failure = _progress(claim)
        return _TIMEOUT + claim.name if waits and self._seconds_left(claim) <= 0 else failure

    async def wait(self, pod: Pod, claims: list[ResourceClaim], node_name: str) -> Status | None:
        claims = [claim for claim in claims if any(_progress(claim))]
        if not claims:
            return None
        note = f"waiting for binding conditions for device on node {node_name}"
        self._handle.record_event(pod, "Normal", "BindingConditionsPending", "Scheduling", note)
        # The cache shows the claims as they were written once all that was deferred has run.
        recorded = asyncio.Event()
        self._handle.defer(recorded.set)
        await recorded.wait()
        for claim in claims:
            try:
                async with asyncio.timeout(self._seconds_left(claim)):
                    if failure := await self._outcome(claim):
                        return Status.error(failure)
            except TimeoutError:
                return Status.error(_TIMEOUT + claim.name)
        return None

    async def _outcome(self, written: ResourceClaim) -> str:
        cluster = self._handle.cluster
        while True:
            claim = cluster.objects(ResourceClaim).get(written.name, written.namespace)
            if claim is None or claim.uid != written.uid or claim.status.allocation is None:
                return f"device binding failed: claim={written.name} has lost its allocation"
            waits, failure = _progress(claim)
            if failure or not waits:
                return failure
            await cluster.shared(DeviceLedger).changed(claim)

    def _seconds_left(self, claim: ResourceClaim) -> float:
        since = claim.status.allocation and claim.status.allocation.allocation_timestamp
        return self._seconds - ((self._handle.clock.wall() - since).total_seconds() if since else 0)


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
            return False, f"device binding failed: claim={claim.name}, {details}"
    return any((*r.id, name) not in true for r in results for name in r.binding_conditions), ""
