"""The changes that wait for the current scheduling cycle to end, and background work."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from kubesched.framework import log

Work = Coroutine[Any, Any, object]

# A deadline that rounding left a hair away must still move a virtual clock.
_SHORTEST_SLEEP = 1e-4


class Inbox:
    def __init__(self) -> None:
        self.entries: deque[tuple[Callable[..., Any], tuple[Any, ...]]] = deque()
        self._sleeper: asyncio.Future[None] | None = None

    def put(self, function: Callable[..., Any], *arguments: Any) -> None:
        """The function may be `async`; the next entry then waits for it."""
        self.entries.append((function, arguments))
        if self._sleeper is not None:
            self.wake()

    def wake(self) -> None:
        sleeper, self._sleeper = self._sleeper, None
        if sleeper is not None and not sleeper.done():
            sleeper.set_result(None)

    async def sleep(self, seconds: float) -> None:
        """Until there is an entry, `wake` is called, or the time is up."""
        if self.entries:
            return
        loop = asyncio.get_running_loop()
        sleeper = self._sleeper = loop.create_future()
        timer = loop.call_later(max(seconds, _SHORTEST_SLEEP), self.wake)
        try:
            await sleeper
        finally:
            timer.cancel()


class Background:
    """Plugins' own tasks. Those from `setup` are held until there is work to schedule."""

    def __init__(self) -> None:
        self._held: list[Work] | None = []
        self._tasks: dict[asyncio.Task[None], Work] = {}

    def spawn(self, work: Work) -> None:
        if self._held is not None:
            self._held.append(work)
        else:
            task = asyncio.create_task(_guarded(work))
            self._tasks[task] = work
            task.add_done_callback(lambda task: self._tasks.pop(task).close())

    def start(self) -> None:
        held, self._held = self._held, None
        for work in held or ():
            self.spawn(work)

    def cancel(self) -> None:
        for work in self._held or ():
            work.close()
        for task in self._tasks:
            task.cancel()


async def _guarded(work: Work) -> None:
    try:
        await work
    except (Exception, SystemExit) as error:
        log.error("A plugin's background task failed", exception=error, task=repr(work))
