"""Time, passed in, so that the simulator can replace it."""

import time
from datetime import UTC, datetime
from functools import lru_cache


class Clock:
    def now(self) -> float:
        """Seconds on the event loop's clock, which `asyncio.sleep` follows."""
        return time.monotonic()

    def wall(self) -> datetime:
        return datetime.now(UTC)

    def timestamp(self) -> str:
        """The time as the API writes it."""
        return _formatted(int(self.wall().timestamp()))


@lru_cache(maxsize=1)
def _formatted(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
