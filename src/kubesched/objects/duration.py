"""Durations as Kubernetes writes them, such as 1m30s."""

import re

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h)")


def parse_duration(text: str) -> float:
    """Returns seconds. Nothing here has a use for a negative duration, so it is refused."""
    if text == "0":
        return 0
    if not text or len(text) > 64 or _PART.sub("", text):
        raise ValueError(
            f"{text!r:.70} is not a duration. Write a number with a unit, such as 30s, 5m or 1h30m."
        )
    return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))
