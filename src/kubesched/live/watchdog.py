"""Notices, from a thread of its own, that the main loop has stopped, and names the plugin."""

import asyncio
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable

from kubesched.framework import log

BEAT_SECONDS = 0.25


class Watchdog:
    """`culprit` names the plugin that is running, if any. It is called from other threads."""

    def __init__(self, hung_after: float, culprit: Callable[[], str]) -> None:
        self._hung_after = hung_after
        self._culprit = culprit
        self._stalled = 0.0
        self._exit_at: float | None = None
        self._loop_thread = threading.get_ident()
        self._stopped = threading.Event()

    async def run(self) -> None:
        threading.Thread(target=self._observe, name="watchdog", daemon=True).start()
        while True:
            self._stalled = 0.0
            await asyncio.sleep(BEAT_SECONDS)

    def stop(self) -> None:
        self._stopped.set()

    def problem(self) -> str | None:
        """What is wrong, if the loop is hung."""
        if self._stalled < self._hung_after:
            return None
        plugin = self._culprit()
        where = f" in plugin {plugin}" if plugin else ""
        return f"the scheduler has been stuck{where} for {self._stalled:.0f} s"

    def exit_within(self, seconds: float) -> None:
        """End the process with status 1, should the loop not manage to end it by then."""
        self._exit_at = min(time.monotonic() + seconds, self._exit_at or float("inf"))

    def _observe(self) -> None:
        reported = False
        last = time.monotonic()
        while not self._stopped.wait(BEAT_SECONDS):
            now = time.monotonic()
            self._stalled += now - last
            last = now
            hung = self._stalled >= self._hung_after
            if hung and not reported:
                self._report("The scheduler is hung; failing /livez and no longer renewing")
            elif reported and not hung:
                log.warning("The scheduler is running again")
            reported = hung
            if self._exit_at is not None and now > self._exit_at:
                self._report("The scheduler did not stop in time; exiting")
                os._exit(1)

    def _report(self, message: str) -> None:
        frame = sys._current_frames().get(self._loop_thread)
        stack = traceback.extract_stack(frame, limit=5) if frame else []
        log.error(
            message,
            plugin=self._culprit(),
            seconds=round(self._stalled),
            stack=" > ".join(f"{each.filename}:{each.lineno} {each.name}" for each in stack),
        )
