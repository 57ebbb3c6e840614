"""Kubernetes quantities, as exact integers."""

import re
from collections.abc import Mapping

from kubesched.objects.parsed import remembered

Quantity = str | int | float

NANO = 10**9

# Amounts saturate here (64 PiB), so that a hundred times any of them still fits in an int64.
MAX_AMOUNT = 2**56

_BINARY = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "Pi": 2**50, "Ei": 2**60}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_IN_BYTES = ("memory", "ephemeral-storage", "storage")
_SYNTAX = re.compile(
    r"([+-]?)([0-9]{0,64})(?:\.([0-9]{0,64}))?(?:[eE]([+-]?[0-9]{1,9})|([KMGTPE]i|[numkMGTPE]?))"
)
# Past this power of ten, any digits that the syntax admits saturate or round up to one nano.
_MAX_EXPONENT = 200


@remembered(8192)
def parse_quantity(quantity: Quantity) -> int:
    """Return the quantity in billionths, rounded away from zero as the API server does."""
    match = _SYNTAX.fullmatch(str(quantity).strip())
    if match is None or not (match[2] or match[3]):
        raise ValueError(
            f"{quantity!r} is not a quantity. "
            "Write a number with an optional suffix, such as 512Mi or 2G."
        )
    sign, whole, fraction, exponent, suffix = match.groups(default="")
    power = int(exponent) if exponent else _DECIMAL.get(suffix, 0)
    power = max(-_MAX_EXPONENT, min(_MAX_EXPONENT, power)) + 9 - len(fraction)
    digits = int(whole + fraction) * _BINARY.get(suffix, 1)
    nanos: int = digits * 10**power if power >= 0 else -(-digits // 10**-power)
    return -nanos if sign == "-" else nanos


def parse_all(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    return {resource: parse_quantity(quantity) for resource, quantity in quantities.items()}


def to_amount(resource: str, nanos: int) -> int:
    """Round up to the unit that the scheduler counts in: millicores for cpu, else whole units."""
    unit = NANO // 1000 if resource == "cpu" else NANO
    return max(0, min(-(-nanos // unit), MAX_AMOUNT))


def parse_amount(resource: str, quantity: Quantity) -> int:
    """A quantity such as "500m" or "2Gi", in the unit of `pod.requests`."""
    return to_amount(resource, parse_quantity(quantity))


def format_amount(resource: str, amount: int) -> str:
    """Write an amount as the shortest quantity that means exactly that."""
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount == 0 or not is_counted_in_bytes(resource):
        return str(amount)
    units = _BINARY | {suffix: 10**power for suffix, power in _DECIMAL.items() if power >= 0}
    return min(
        (f"{amount // size}{suffix}" for suffix, size in units.items() if amount % size == 0),
        key=len,
    )


def is_counted_in_bytes(resource: str) -> bool:
    return resource in _IN_BYTES or resource.startswith("hugepages-")


def is_extended_resource(resource: str) -> bool:
    """Such as nvidia.com/gpu: one that Kubernetes itself does not define."""
    return (
        "/" in resource
        and "kubernetes.io/" not in resource
        and not resource.startswith("requests.")
    )


def rough_amount(resource: str, amount: int) -> str:
    """As `format_amount`, but a long number of bytes is rounded down to one that can be read."""
    exact = format_amount(resource, amount)
    if len(exact) <= 6 or not is_counted_in_bytes(resource):
        return exact
    size, suffix = max((size, suffix) for suffix, size in _BINARY.items() if size <= amount)
    return f"{amount * 10 // size / 10:g}{suffix}"
