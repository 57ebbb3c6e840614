"""How fast requests go out: the rate limit, and backoff after failures."""

import asyncio
import random
from collections import deque


class RateLimiter:
    """A token bucket. Background requests get a token only when no other request waits."""

    def __init__(self, qps: float, burst: int) -> None:
        self._qps = qps
        self._burst = max(burst, 1)
        self._tokens = float(self._burst)
        self._counted_at = 0.0
        self._queues: tuple[deque[asyncio.Future[None]], ...] = (deque(), deque())
        self._timer: asyncio.TimerHandle | None = None

    async def acquire(self, *, background: bool = False) -> None:
        loop = asyncio.get_running_loop()
        if self._timer is None:
            self._refill(loop.time())
            if self._tokens >= 1:
                self._tokens -= 1
                return
            self._wait_for_token(loop)
        turn = loop.create_future()
        self._queues[background].append(turn)
        await turn

    def _refill(self, now: float) -> None:
        self._tokens = min(self._burst, self._tokens + (now - self._counted_at) * self._qps)
        self._counted_at = now

    def _wait_for_token(self, loop: asyncio.AbstractEventLoop) -> None:
        self._timer = loop.call_later(max((1 - self._tokens) / self._qps, 1e-4), self._grant, loop)

    def _grant(self, loop: asyncio.AbstractEventLoop) -> None:
        self._timer = None
        self._refill(loop.time())
        for waiters in self._queues:
            while waiters and self._tokens >= 1:
                turn = waiters.popleft()
                if not turn.cancelled():
                    turn.set_result(None)
                    self._tokens -= 1
        if any(self._queues):
            self._wait_for_token(loop)


class Backoff:
    """Doubling waits, with jitter so that clients do not all come back at once."""

    def __init__(self, first: float = 0.2, longest: float = 5.0) -> None:
        self._first = self._next = first
        self._longest = longest

    async def sleep(self) -> None:
        await asyncio.sleep(self._next * random.uniform(0.5, 1.5))
        self._next = min(self._next * 2, self._longest)

    def reset(self) -> None:
        self._next = self._first
