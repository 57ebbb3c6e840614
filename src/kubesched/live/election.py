"""Leader election on a Lease, by client-go's rules, on a thread of its own.

A plugin that blocks the main loop cannot delay a renewal. Writes are allowed until
`renew_deadline` after the last good renewal was *sent*; others wait `lease_duration` from when
they *saw* it, so the difference is left for writes already on their way.

A leader that cannot renew stops writing and keeps trying. If it then finds the Lease untouched,
nobody has led in between and it goes on. That carries it through a restart of the API server.
"""

import asyncio
import math
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from kubesched.apiclient.client import Client, suppress_status
from kubesched.apiclient.credentials import Credentials
from kubesched.apiclient.resources import collection_path, decode_answer, object_path
from kubesched.framework import log
from kubesched.framework.api import ApiError
from kubesched.framework.schema import LeaderElection
from kubesched.live.events import micro_time
from kubesched.objects import Kind
from kubesched.objects.duration import parse_duration

LEASES = Kind("coordination.k8s.io/v1", "Lease", "leases")
GIVE_UP_AFTER_LEASES = 4
# A proxy, or a server that is starting, may refuse to create the Lease only for a moment.
_MAX_REFUSALS = 3

Lease = dict[str, Any]

# Where there is one, a clock that also counts the time that the machine was suspended.
_now: Callable[[], float] = time.monotonic
if hasattr(time, "CLOCK_BOOTTIME"):
    _now = partial(time.clock_gettime, time.CLOCK_BOOTTIME)


class Elector:
    """`healthy` is asked before each try, and `on_lost` is called once; both on its thread."""

    def __init__(
        self,
        credentials: Credentials,
        settings: LeaderElection,
        *,
        healthy: Callable[[], bool],
        on_lost: Callable[[], None],
    ) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self.settings = settings
        self.tried = False
        self.refusal: ApiError | None = None
        """Why the Lease, which does not exist, cannot be created."""
        self._refusals = 0
        self.leading_since: float | None = None
        """By `time.monotonic()`."""
        self.name = f"{settings.resource_namespace}/{settings.resource_name}"
        self._client = Client(credentials)
        self._healthy = healthy
        self._on_lost = on_lost
        self._path = object_path(LEASES, settings.resource_name, settings.resource_namespace)
        self._lease_duration = parse_duration(settings.lease_duration)
        self._renew_deadline = parse_duration(settings.renew_deadline)
        self._lease: Lease = {}
        self._seen_at = 0.0
        self._renewed_at = -math.inf
        self._release = False
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._main, name="leader-election", daemon=True)

    def may_write(self) -> bool:
        return _now() < self._renewed_at + self._renew_deadline

    def start(self) -> None:
        self._thread.start()

    def stop(self, *, release: bool) -> None:
        """Blocks until the thread has ended."""
        if not self._thread.is_alive():
            return
        self._release = release
        with suppress(RuntimeError):  # The loop has closed already.
            self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join(timeout=self._renew_deadline)

    def _main(self) -> None:
        try:
            self._loop.run_until_complete(self._campaign())
        except Exception as error:
            log.error("Leader election failed", exception=error)
        finally:
            self._renewed_at = -math.inf
            self._loop.close()
            if not self._stopping.is_set():
                self._on_lost()

    async def _campaign(self) -> None:
        log.info("Attempting to acquire leader lease", lease=self.name, identity=self.identity)
        async with self._client:
            while not self._stopping.is_set():
                pause = await self._try_once()
                self.tried = True
                if reason := self._why_lost():
                    log.error("Leaderelection lost", lease=self.name, reason=reason)
                    return
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stopping.wait(), pause)
            self._renewed_at = -math.inf
            if self._release and self.holder == self.identity:
                await self._step_down()

    async def _try_once(self) -> float:
        """Try once to get or keep the Lease. Returns how long to wait before the next try."""
        period = parse_duration(self.settings.retry_period)
        try:
            await (self._acquire_or_renew() if self._healthy() else self._read())
        except ApiError as error:
            if error.code != 409:
                log.warning("Failed to update lease", lease=self.name, err=str(error))
            return period / 4 if self.leading_since is not None else period
        return period if self.leading_since is not None else period * random.uniform(1, 1.5)

    async def _acquire_or_renew(self) -> None:
        if self.leading_since is not None:
            with suppress_status(404, 409):
                await self._hold()
                return
        await self._read()
        if self.holder == self.identity or (self.leading_since is None and self._is_free()):
            await self._hold()

    def _why_lost(self) -> str:
        if self.leading_since is None:
            return "it cannot be created" if self._refusals >= _MAX_REFUSALS else ""
        if self.holder != self.identity:
            return f"it is now held by {self.holder or 'nobody'}"
        if _now() - self._renewed_at > GIVE_UP_AFTER_LEASES * self._lease_duration:
            return f"it was last renewed {_now() - self._renewed_at:.0f} s ago"
        return ""

    @property
    def _spec(self) -> dict[str, Any]:
        return self._lease.get("spec") or {}

    @property
    def holder(self) -> str:
        return self._spec.get("holderIdentity") or ""

    def _is_free(self) -> bool:
        # By our own clock from when we saw it change; the holder's clock may be off.
        seconds: int = self._spec.get("leaseDurationSeconds") or 0
        return not self.holder or _now() > self._seen_at + seconds

    async def _read(self) -> None:
        try:
            lease = await self._request("GET", self._path)
        except ApiError as error:
            if error.code != 404:
                raise
            # A holder does not know yet that its Lease was deleted, so its term must run out.
            if self.leading_since is not None or self._is_free():
                self._lease = {}
            else:
                self._lease.pop("metadata", None)
            return
        previous, holder = self._spec, self.holder
        self._lease = lease
        if self._spec != previous:
            self._seen_at = _now()
        if self.holder not in (holder, self.identity, ""):
            log.info("The lease has a new holder", lease=self.name, holder=self.holder)

    async def _hold(self) -> None:
        sent = _now()
        now = micro_time(time.time())
        # The Lease holds whole seconds, and rounding down could put it before our deadline.
        seconds = math.ceil(self._lease_duration)
        spec = self._spec | {"leaseDurationSeconds": seconds, "renewTime": now}
        if self.holder != self.identity:
            transitions = self._spec.get("leaseTransitions", 0) + 1 if self._lease else 0
            spec.update(holderIdentity=self.identity, acquireTime=now, leaseTransitions=transitions)
        await self._write(spec)
        self._renewed_at = sent
        if self.leading_since is None:
            self.leading_since = time.monotonic()
            log.info("Successfully acquired lease", lease=self.name)

    async def _step_down(self) -> None:
        now = micro_time(time.time())
        vacant = {"holderIdentity": "", "leaseDurationSeconds": 1}
        try:
            await self._read()
            if self.holder == self.identity:
                await self._write(self._spec | vacant | {"acquireTime": now, "renewTime": now})
                log.info("Released lease", lease=self.name)
        except ApiError as error:
            log.warning("Failed to release lease", lease=self.name, err=str(error))

    async def _write(self, spec: dict[str, Any]) -> None:
        lease = self._lease | {"apiVersion": LEASES.api_version, "kind": LEASES.name, "spec": spec}
        if "metadata" in lease:
            self._lease = await self._request("PUT", self._path, lease)
        else:
            path = collection_path(LEASES, self.settings.resource_namespace)
            lease["metadata"] = {"name": self.settings.resource_name}
            try:
                self._lease = await self._request("POST", path, lease)
            except ApiError as error:
                if error.code in (403, 404) and self.leading_since is None:
                    self.refusal, self._refusals = error, self._refusals + 1
                raise

    async def _request(self, method: str, path: str, body: Lease | bytes = b"") -> Lease:
        # Half the deadline, so that one stalled request leaves time for another.
        seconds = max(self._renew_deadline / 2, 1.0)
        answer = await self._client.request(method, path, body, seconds=seconds, tries=1)
        self.refusal, self._refusals = None, 0
        return decode_answer(answer, Lease)
