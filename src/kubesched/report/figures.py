"""How figures are written. The page's script gets them as text, so no output has its own rule."""

import re

from kubesched.objects import rough_amount
from kubesched.report.terminal import span_of_time

_DIGITS = re.compile("[0-9]+")


def amount(resource: str, value: int) -> str:
    """Rounded down, with cpu in cores from one core up."""
    if resource == "cpu" and value >= 1000:
        return f"{value // 10 / 100:,.2f}".rstrip("0").removesuffix(".")
    return f"{value:,}" if resource == "pods" else rough_amount(resource, value)


def amounts(resource: str, requested: int, allocatable: int) -> str:
    return f"{amount(resource, requested)} of {amount(resource, allocatable)}"


def percent(share: float) -> str:
    return "<1%" if 0 < share <= 0.005 else f"{share:.0%}"


def duration(seconds: float) -> str:
    return f"{seconds:.2g}s" if 0.001 <= seconds < 9.95 else span_of_time(seconds)


def decimal(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0")


def natural(name: str) -> str:
    """A sort key that puts node-2 before node-10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(12), name)
