"""An event loop whose clock jumps over the time in which nothing happens."""

import asyncio
import math
from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import count
from typing import Any

from kubesched.framework.clock import Clock
from kubesched.scheduler.offline_loop import OfflineLoop, Ready

# A socket that nobody is known to wait for may be an idle connection, which must not hold
# the clock forever. It is given this many real seconds once it is opened or heard from.
_SOCKET_SECONDS = 0.25


class _Instant(float):
    order: int

    def __lt__(self, other: float) -> bool:
        if self == other and isinstance(other, _Instant):
            return self.order < other.order
        return float(self) < float(other)


class VirtualLoop(OfflineLoop):
    def __init__(self) -> None:
        self.now = 0.0
        self.expects_answer: Callable[[], bool] = lambda: False
        """Whether a call is under way that may be waiting on a socket."""
        self._sockets_may_answer = True
        self._timers_set = count()
        self._deadline = math.inf
        self._finished: Callable[[], bool] = lambda: False
        super().__init__()
        # The default, a nanosecond, is lost in rounding once some months have passed.
        self._clock_resolution = 1e-6

    def time(self) -> float:
        return self.now

    def call_at(self, when: float, *arguments: Any, **options: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        """Timers of one instant fire in the order in which they were set. In asyncio's heap, their
        order would depend on all other timers, so that merely asking could reorder writes."""
        instant = _Instant(round(when, 6))
        instant.order = next(self._timers_set)
        return super().call_at(instant, *arguments, **options)

    def run_until(self, deadline: float, finished: Callable[[], bool]) -> None:
        """`finished` is asked whenever there is nothing to do but wait."""
        self._deadline, self._finished = deadline, finished
        try:
            self.run_forever()
        finally:
            self._deadline, self._finished = math.inf, lambda: False

    def _wait(self, timeout: float | None) -> Ready:
        select, sockets = self._hooked_selector.really_select, self._has_sockets
        if timeout == 0 and not (sockets or self._threads):
            return []
        if timeout is None or timeout == 0 or self._threads or (sockets and self.expects_answer()):
            # Time passes only if the whole timeout does, so results do not depend on speed.
            ready = select(timeout)
        elif sockets:
            ready = select(min(timeout, _SOCKET_SECONDS) if self._sockets_may_answer else 0)
        else:
            ready = []
        self._sockets_may_answer = (
            bool(ready) or not sockets or (self._sockets_may_answer and timeout == 0)
        )
        if not ready and timeout:
            self._jump(timeout)
        return ready

    def _jump(self, seconds: float) -> None:
        waiting_for_real = self._threads and self.expects_answer()
        if self.now >= self._deadline or (not waiting_for_real and self._finished()):
            self.stop()
        else:
            self.now = min(round(self.now + seconds, 6), self._deadline)


class VirtualClock(Clock):
    def __init__(self, loop: VirtualLoop, epoch: datetime) -> None:
        self._loop = loop
        self.epoch = epoch

    def now(self) -> float:
        return self._loop.now

    def wall(self) -> datetime:
        return self.epoch + timedelta(seconds=self._loop.now)
