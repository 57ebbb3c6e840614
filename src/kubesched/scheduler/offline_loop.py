"""The event loop of calls that block until they have an answer. It runs inside another loop too."""

import asyncio
import math
import selectors
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any, Self, TypeVar

T = TypeVar("T")

Ready = list[tuple[selectors.SelectorKey, int]]

# An open socket may be a request or an idle connection. After this long it is taken for the latter.
_SILENT_SOCKET_SECONDS = 1.0


class OfflineLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._threads = 0
        self._io_waiter: asyncio.Future[bool] | None = None
        self._io_deadline = math.inf
        self._hooked_selector = _HookedSelector(self._select)
        super().__init__(self._hooked_selector)
        self._own_sockets = len(self._hooked_selector.get_map())

    def io_finished(self, seconds: float) -> "asyncio.Future[bool]":
        """True once tasks wait for no thread or socket, but only for time; False if that takes
        longer than these real seconds."""
        self._io_waiter, self._io_deadline = self.create_future(), time.monotonic() + seconds
        return self._io_waiter

    def run_forever(self) -> None:
        self._beside_any_running_loop(super().run_forever)

    def run_until_complete(self, future: Awaitable[T]) -> T:  # type: ignore[override]
        return self._beside_any_running_loop(partial(super().run_until_complete, future))

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> "asyncio.Future[Any]":  # type: ignore[override]
        def ended(future: object) -> None:
            self._threads -= 1

        future = super().run_in_executor(executor, func, *args)
        self._threads += 1
        future.add_done_callback(ended)
        return future

    def detach_from_parent(self) -> None:
        """In a fork, whose epoll object and wake-up sockets are still those of its parent."""
        loop: Any = self
        for shared in (loop._ssock, loop._csock, self._hooked_selector):
            shared.close()
        loop._selector = self._hooked_selector = _HookedSelector(self._select)
        loop._make_self_pipe()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Cancels the tasks that are left, and closes the loop."""
        if tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.run_until_complete(asyncio.wait(tasks, timeout=60))
        self.close()

    @property
    def _has_sockets(self) -> bool:
        return len(self._hooked_selector.get_map()) > self._own_sockets

    def _wait(self, timeout: float | None) -> Ready:
        return self._hooked_selector.really_select(timeout)

    def _select(self, timeout: float | None) -> Ready:
        if self._io_waiter is None or timeout == 0:
            return self._wait(timeout)
        left = self._io_deadline - time.monotonic()
        seconds = left if self._threads else min(left, _SILENT_SOCKET_SECONDS) * self._has_sockets
        ready = self._hooked_selector.really_select(max(seconds, 0))
        if not ready or left <= 0:
            waiter, self._io_waiter = self._io_waiter, None
            if not waiter.done():
                waiter.set_result(not (ready or self._threads))
        return ready

    def _beside_any_running_loop(self, run: Callable[[], T]) -> T:
        """A thread can run only one loop, and a notebook's is running one already."""
        if asyncio._get_running_loop() is None:
            return run()
        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(copy_context().run, run).result()
            except KeyboardInterrupt:
                self.call_soon_threadsafe(self.stop)
                raise


class _HookedSelector(selectors.DefaultSelector):
    def __init__(self, select: Callable[[float | None], Ready]) -> None:
        super().__init__()
        self._hook = select
        self.really_select = super().select

    def select(self, timeout: float | None = None) -> Ready:
        return self._hook(timeout)
