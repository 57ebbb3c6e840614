"""How fast requests go out: the rate limit, and backoff after failures."""

import asyncio
import random
import time


class RateLimiter:
    """A token bucket. Background requests get a token only when no other request waits."""

    def __init__(self, qps: float, burst: int) -> None:
        self._qps = qps
        self._burst = max(burst, 1)
        self._tokens = float(self._burst)
        self._counted_at = 0.0
        self._urgent_waiters = 0
        self._background_turn = asyncio.Lock()

    async def acquire(self, *, background: bool = False) -> None:
        if background and (self._urgent_waiters or self._refill() < 1):
            async with self._background_turn:
                while self._urgent_waiters or self._refill() < 1:
                    await asyncio.sleep(max(1 - self._tokens, 1) / self._qps)
        # The count goes below zero, so that each waiter has its place in the order.
        self._tokens = self._refill() - 1
        if self._tokens < 0:
            self._urgent_waiters += 1
            try:
                await asyncio.sleep(-self._tokens / self._qps)
            finally:
                self._urgent_waiters -= 1

    def _refill(self) -> float:
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._counted_at) * self._qps)
        self._counted_at = now
        return self._tokens


class Backoff:
    """Doubling waits, with jitter so that clients do not all come back at once."""

    def __init__(self, first: float = 0.2, longest: float = 5.0) -> None:
        self._next = first
        self._longest = longest

    async def sleep(self) -> None:
        await asyncio.sleep(self._next * random.uniform(0.5, 1.5))
        self._next = min(self._next * 2, self._longest)
