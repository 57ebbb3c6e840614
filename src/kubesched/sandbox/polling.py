"""Waits for something that another process will bring about."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(
    condition: Callable[[], T | None], what: str = "", *, timeout: float = 60, every: float = 0.05
) -> T:
    """Polls until `condition` gives a true value, and returns that value."""
    deadline = time.monotonic() + timeout
    while True:
        started = time.monotonic()
        if value := condition():
            return value
        now = time.monotonic()
        if now > deadline:
            raise TimeoutError(f"Timed out after {timeout:g} s waiting for {what or condition}")
        # A costly condition, such as a long list, must not starve what it waits for.
        time.sleep(max(every, min(2 * (now - started), 2)))
