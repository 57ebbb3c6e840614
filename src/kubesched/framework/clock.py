"""Time, passed in, so that the simulator can replace it."""

import time
from datetime import UTC, datetime


class Clock:
    def now(self) -> float:
        """Seconds on the event loop's clock, which `asyncio.sleep` follows."""
        return time.monotonic()

    def wall(self) -> datetime:
        return datetime.now(UTC)

    def timestamp(self) -> str:
        """The time as the API writes it."""
        return self.wall().strftime("%Y-%m-%dT%H:%M:%SZ")
