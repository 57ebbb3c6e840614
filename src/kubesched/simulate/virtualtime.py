"""An event loop whose clock jumps over the time in which nothing happens."""

import asyncio
import math
import selectors
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from kubesched.framework.clock import Clock

# A socket that nobody is known to wait for may be an idle connection, which must not hold
# the clock forever. It is given this many real seconds once it is opened or heard from.
_SOCKET_PATIENCE = 0.25


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.now = 0.0
        self.expects_answer: Callable[[], bool] = lambda: False
        """Whether a call is under way that may be waiting on a socket."""
        self._threads = 0
        self._patient = True
        self._deadline = math.inf
        self._finished: Callable[[], bool] = lambda: False
        self._jumping = _JumpingSelector(self._wait)
        super().__init__(self._jumping)
        self._own_sockets = len(self._jumping.get_map())
        # The default, a nanosecond, is lost in rounding once some months have passed.
        self._clock_resolution = 1e-6

    def time(self) -> float:
        return self.now

    def run_until(self, deadline: float, finished: Callable[[], bool]) -> None:
        """`finished` is asked whenever there is nothing to do but wait."""
        self._deadline, self._finished = deadline, finished
        try:
            self.run_forever()
        finally:
            self._deadline, self._finished = math.inf, lambda: False

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> "asyncio.Future[Any]":  # type: ignore[override]
        def ended(future: object) -> None:
            self._threads -= 1

        future = super().run_in_executor(executor, func, *args)
        self._threads += 1
        future.add_done_callback(ended)
        return future

    def _wait(self, timeout: float | None) -> list[tuple[selectors.SelectorKey, int]]:
        select = self._jumping.really_select
        sockets = len(self._jumping.get_map()) > self._own_sockets
        if timeout == 0 and not (sockets or self._threads):
            return []
        if timeout is None or timeout == 0 or self._threads or (sockets and self.expects_answer()):
            # Time passes only if the whole timeout does, so results do not depend on speed.
            ready = select(timeout)
        elif sockets:
            ready = select(min(timeout, _SOCKET_PATIENCE) if self._patient else 0)
        else:
            ready = []
        self._patient = bool(ready) or not sockets or (self._patient and timeout == 0)
        if not ready and timeout:
            self._jump(timeout)
        return ready

    def _jump(self, seconds: float) -> None:
        waiting_for_real = self._threads and self.expects_answer()
        if self.now >= self._deadline or (not waiting_for_real and self._finished()):
            self.stop()
        else:
            self.now = min(round(self.now + seconds, 6), self._deadline)


class _JumpingSelector(selectors.DefaultSelector):
    def __init__(self, wait: Callable[[float | None], list[tuple[selectors.SelectorKey, int]]]):
        super().__init__()
        self._wait = wait
        self.really_select = super().select

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        return self._wait(timeout)


class VirtualClock(Clock):
    def __init__(self, loop: VirtualLoop, epoch: datetime) -> None:
        self._loop = loop
        self.epoch = epoch

    def now(self) -> float:
        return self._loop.now

    def wall(self) -> datetime:
        return self.epoch + timedelta(seconds=self._loop.now)
