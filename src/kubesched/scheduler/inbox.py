"""The changes that wait for the current scheduling cycle to end."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any

# Rounding may leave a deadline too near to move a virtual clock.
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
