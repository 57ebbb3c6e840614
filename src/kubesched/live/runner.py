"""The life of `kubesched run`: connect, sync, stand by, lead, and step down."""

import asyncio
import math
import signal
import ssl
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from kubesched.apiclient.client import Backoff, Client, is_transient
from kubesched.apiclient.resources import server_version
from kubesched.apiclient.watch import CannotSync, Watches
from kubesched.explain.flight_recorder import Role
from kubesched.framework import log
from kubesched.framework.api import ApiError
from kubesched.live.api import LiveApi
from kubesched.live.dryrun import DryRun
from kubesched.live.election import Elector
from kubesched.live.permissions import missing_permissions
from kubesched.live.plugin_check import find_broken_plugin
from kubesched.live.watchdog import Watchdog
from kubesched.objects import InputError, parsed
from kubesched.scheduler import Scheduler
from kubesched.scheduler.collector import keep_pauses_short
from kubesched.scheduler.release import FoundVersion

CONNECT_TIMEOUT_SECONDS = 20.0
# Together within the 30 s that a pod gets by default between SIGTERM and SIGKILL.
FINISH_BINDS_SECONDS = 15.0
FLUSH_EVENTS_SECONDS = 3.0
STOP_PLUGINS_SECONDS = 5.0
EXIT_SECONDS = 27.0
FORGET_SECONDS = 120.0
CHECK_PLUGINS_SECONDS = 2.0


class RunError(Exception):
    """`run` cannot start or cannot go on. The message says what to fix."""


class _Stopped(Exception):
    """Ends the group of all tasks."""


class Runner:
    """With no `api` nothing is written, and there is no election."""

    def __init__(
        self, core: Scheduler | DryRun, client: Client, api: LiveApi | None, hung_after: float
    ) -> None:
        self.watchdog = Watchdog(hung_after, core.activity)
        self._hung_after = hung_after
        self.core = core
        self.client = client
        self._api = api
        self._loop = asyncio.get_running_loop()
        self._stop = asyncio.Event()
        self._lost = False
        self._binds_timed_out = False
        self._waiting_for: str | None = "the caches are not synced yet"
        self._scheduling = False
        self._elector = None
        if api is not None and core.config.document.leader_election.leader_elect:
            self._elector = Elector(
                client.credentials,
                core.config.document.leader_election,
                healthy=lambda: self.watchdog.problem() is None,
                on_lost=self._on_lost,
            )
        self.leading = None if self._elector is None else self._elector.may_write
        """None where there is no election. The function may be called from any thread."""

    def unready(self) -> str | None:
        """Why this replica could not take over now, if so. May be called from any thread."""
        if self._stop.is_set():
            return "shutting down"
        if self._elector is not None and self._elector.refusal is not None:
            return "the lease cannot be created"
        return self._waiting_for or self.watchdog.problem()

    def role(self) -> Role:
        """May be called from any thread."""
        if (elector := self._elector) is None:
            return Role(unready=self.unready())
        return Role(elector.leading_since, elector.holder, self.unready())

    async def run(self) -> None:
        """Returns after SIGTERM or SIGINT, and otherwise raises `RunError` or `InputError`."""
        heartbeat = asyncio.create_task(self.watchdog.run())
        if sys.platform != "win32":
            self._loop.add_signal_handler(signal.SIGUSR2, self._log_sizes)
            signal.signal(signal.SIGCONT, lambda *_: self.client.abort_write_without_lease())
        try:
            with on_stop_signals(self._on_signal):
                try:
                    async with asyncio.TaskGroup() as group:
                        await self._run_until_stopped(group)
                finally:
                    await self._stop_plugins()
        except* _Stopped:
            pass
        except* (RunError, InputError) as errors:
            raise errors.exceptions[0] from None
        except* CannotSync as errors:
            raise RunError(f"{errors.exceptions[0]}. Leaving the lease to another.") from None
        finally:
            if self._elector is not None:
                # A successor must not start while one of our binds may still land.
                may_land = self._api is not None and self._api.binds_may_still_land
                self._elector.stop(release=not (may_land or self._binds_timed_out))
            self.watchdog.stop()
            heartbeat.cancel()

    async def _run_until_stopped(self, group: asyncio.TaskGroup) -> None:
        group.create_task(keep_pauses_short())
        group.create_task(_forget_parsed())
        if self._api is not None:
            group.create_task(self._api.events.run())
        starting = group.create_task(self._start(group))
        await self._stop.wait()
        if self._lost:
            raise self._why_lost()
        log.info("Shutting down")
        starting.cancel()
        if self._scheduling:
            await self._finish()
        raise _Stopped

    async def _start(self, group: asyncio.TaskGroup) -> None:
        if self._api and (missing := await missing_permissions(self.client, self.core.config)):
            raise self._not_allowed(missing)
        # Before writes need the Lease, or a plugin that writes as it starts would wait forever.
        await self.core.start()
        if (elector := self._elector) is not None:
            self.client.may_write = elector.may_write
        if elector is not None and self.core.config.document.delay_cache_until_active:
            await self._stand_by(elector)
            await self._sync(group, self._hung_after)
            if fault := await find_broken_plugin(self.core):
                raise RunError(f"{fault}. Leaving the lease to another.")
        else:
            # A replica that cannot sync or decide must not take the Lease from one that can.
            watches = await self._sync(group, math.inf)
            while self._api is not None and (fault := await find_broken_plugin(self.core)):
                self._waiting_for = fault
                log.error("Staying unready and leaving the lease to others", err=fault)
                await asyncio.sleep(CHECK_PLUGINS_SECONDS)
                await self.core.catch_up()
            if elector is not None:
                await watches.catch_up(await self._stand_by(elector), self._hung_after)
                await self.core.catch_up()
        self._waiting_for, self._scheduling = None, True
        log.info("Starting to schedule")
        group.create_task(self.core.run())

    async def _sync(self, group: asyncio.TaskGroup, give_up_after: float) -> Watches:
        watches = Watches(self.client, self.core.kinds, self.core, group)
        if forbidden := await watches.first_sync(give_up_after):
            raise self._not_allowed(f"list and watch {name}" for name in forbidden)
        await self.core.catch_up()
        log.info("Caches are synced")
        return watches

    async def _stand_by(self, elector: Elector) -> float:
        """Returns the time at which it became the leader."""
        elector.start()
        while elector.leading_since is None:
            await asyncio.sleep(0.05)
            self._waiting_for = None if elector.tried else "the lease has not been read yet"
            await self.core.catch_up()
        return elector.leading_since

    def _why_lost(self) -> RunError:
        if self._elector is None or (refusal := self._elector.refusal) is None:
            return RunError("the leader lease was lost")
        return RunError(
            f"the lease {self._elector.name} cannot be created: {refusal}. Check "
            "leaderElection.resourceNamespace, and that the role may create leases there."
        )

    async def _finish(self) -> None:
        try:
            await asyncio.wait_for(self.core.shutdown(), FINISH_BINDS_SECONDS)
        except TimeoutError:
            self._binds_timed_out = True
            log.warning("Some binds did not finish in time; leaving the lease to expire")
        if self._api is not None:
            await self._api.events.flush(FLUSH_EVENTS_SECONDS)

    async def _stop_plugins(self) -> None:
        """Before the Lease is released, so that a leader's plugins can still write."""
        self._stop.set()
        self.watchdog.exit_within(EXIT_SECONDS)
        try:
            await asyncio.wait_for(self.core.stop(), STOP_PLUGINS_SECONDS)
        except TimeoutError:
            log.warning("A plugin did not stop in time", seconds=STOP_PLUGINS_SECONDS)

    def _not_allowed(self, actions: Iterable[str]) -> RunError:
        return RunError(
            f"the user of {self.client.credentials.target.source} may not: {'; '.join(actions)}. "
            "Grant these in its role; deploy/rbac.yaml has the rules."
        )

    def _log_sizes(self) -> None:
        events = {} if self._api is None else self._api.events.sizes()
        sizes = self.core.sizes() | events | {"parsed_values": parsed.count_remembered()}
        log.info("Sizes of queues and caches", **sizes)

    def _on_signal(self) -> None:
        self._request_stop(within=0 if self._stop.is_set() else EXIT_SECONDS)

    def _on_lost(self) -> None:
        self._lost = True
        self._request_stop(within=STOP_PLUGINS_SECONDS + 3)

    def _request_stop(self, within: float) -> None:
        self.watchdog.exit_within(within)
        with suppress(RuntimeError):  # The loop has closed already.
            self._loop.call_soon_threadsafe(self._stop.set)


@contextmanager
def on_stop_signals(handle: Callable[[], None]) -> Iterator[None]:
    """They do not go through the event loop, which a plugin may be blocking."""
    stops = signal.SIGTERM, signal.SIGINT
    before = {each: signal.signal(each, lambda *_: handle()) for each in stops}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


async def connect(client: Client) -> FoundVersion | None:
    """Returns the server's version. Retries for a while, since it may be starting too."""
    give_up_at = time.monotonic() + CONNECT_TIMEOUT_SECONDS
    backoff = Backoff(first=0.5)
    source = client.credentials.target.source
    while True:
        try:
            return await server_version(client)
        except ApiError as error:
            if error.code == 401:
                message = f"{client.server} refused the credentials of {source}. Renew them."
                raise RunError(message) from error
            untrusted = isinstance(error.__cause__, ssl.SSLCertVerificationError)
            if untrusted or not is_transient(error) or time.monotonic() > give_up_at:
                raise RunError(f"{error}. Check the server of {source}.") from error
            log.warning("Cannot reach the API server; will try again", err=str(error))
        await backoff.sleep()


async def _forget_parsed() -> None:
    while True:
        await asyncio.sleep(FORGET_SECONDS)
        parsed.forget_unused()
