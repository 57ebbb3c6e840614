"""Notices, from a thread of its own, that scheduling has stopped, and names the plugin."""

import asyncio
import os
import sys
import threading
import time
import traceback

from kubesched.framework import log
from kubesched.framework.hooks import Activity, Hook
from kubesched.scheduler.binding import MAX_BINDS_UNDER_WAY

HEARTBEAT_SECONDS = 0.25


class Watchdog:
    def __init__(self, hung_after: float, activity: Activity) -> None:
        self._hung_after = hung_after
        self._activity = activity
        self._stalled = 0.0
        self._awaited_since: dict[object, float] = {}
        self._overdue: set[Hook] = set()
        self._blocked_by: str | None = None
        self._exit_at: float | None = None
        self._loop_thread = threading.get_ident()
        self._stopped = threading.Event()

    async def run(self) -> None:
        threading.Thread(target=self._observe, name="watchdog", daemon=True).start()
        while True:
            self._stalled = 0.0
            await asyncio.sleep(HEARTBEAT_SECONDS)

    def stop(self) -> None:
        self._stopped.set()

    def problem(self) -> str | None:
        """What is wrong, if the loop is hung or a plugin that it awaits holds up every pod."""
        if self._stalled < self._hung_after:
            return self._blocked_by
        plugin = self._activity.describe()
        where = f" in plugin {plugin}" if plugin else ""
        return f"the scheduler has been stuck{where} for {self._stalled:.0f} s"

    def exit_within(self, seconds: float) -> None:
        """End the process with status 1, should the loop not manage to end it by then."""
        self._exit_at = min(time.monotonic() + seconds, self._exit_at or float("inf"))

    def _observe(self) -> None:
        reported = False
        last = time.monotonic()
        while not self._stopped.wait(HEARTBEAT_SECONDS):
            now = time.monotonic()
            self._stalled += now - last
            last = now
            self._check_awaited(now)
            hung = self.problem() is not None
            if hung and not reported:
                self._report("The scheduler is hung; failing /livez and no longer renewing")
            elif reported and not hung:
                log.warning("The scheduler is running again")
            reported = hung
            if self._exit_at is not None and now > self._exit_at:
                self._report("The scheduler did not stop in time; exiting")
                os._exit(1)

    def _check_awaited(self, now: float) -> None:
        awaited = self._activity.awaited.copy()
        since = self._awaited_since = {call: self._awaited_since.get(call, now) for call in awaited}
        late = [
            hook
            for call, hook in awaited.items()
            # DefaultBinder waits only for the API server, which a restart would not bring back.
            if now - since[call] >= self._hung_after and hook.name != "DefaultBinder"
        ]
        for hook in set(late) - self._overdue:
            log.warning("A plugin has not answered", plugin=str(hook), seconds=self._hung_after)
        self._overdue = set(late)
        # A hook in a binding cycle blocks other pods only once every bind slot is stuck.
        binds = [hook for hook in late if hook.point == "Bind"]
        blocking = [hook for hook in late if not hook.in_binding_cycle]
        blocking += binds if len(binds) >= MAX_BINDS_UNDER_WAY else ()
        self._blocked_by = f"every pod waits for plugin {blocking[0]}" if blocking else None

    def _report(self, message: str) -> None:
        frame = sys._current_frames().get(self._loop_thread)
        stack = traceback.extract_stack(frame, limit=5) if frame else []
        log.error(
            message,
            plugin=self._activity.describe(),
            seconds=round(max(self._stalled, self._hung_after if self._blocked_by else 0)),
            stack=" > ".join(f"{each.filename}:{each.lineno} {each.name}" for each in stack),
        )
