"""Quantities and versions as CEL sees them.

The CEL runtime has no custom types, so each is bytes: a tag, then a text that is the same
for equal values, which makes `==` right.
"""

import re

from kubesched import Quantity, parse_quantity

_QUANTITY, _VERSION = b"quantity:", b"semver:"
_NUMBER = "0|[1-9][0-9]*"
_PRERELEASE = f"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(
    rf"(?P<significant>(?:(?:{_NUMBER})\.){{2}}(?:{_NUMBER})(?:-{_PRERELEASE}(?:\.{_PRERELEASE})*)?)"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
NO_OVERLOAD = "no such overload"


def quantity(text: Quantity) -> bytes:
    return from_nanos(parse_quantity(text))


def from_nanos(nanos: int) -> bytes:
    return _QUANTITY + b"%d" % nanos


def nanos(value: bytes) -> int:
    return int(_untagged(value, _QUANTITY))


def semver(text: str, normalize: bool = False) -> bytes:
    match = _SEMVER.fullmatch(_normalized(text) if normalize else text)
    if match is None:
        raise ValueError(f"{text!r} is not a semantic version, such as 1.2.3")
    return _VERSION + match["significant"].encode()


def release(value: bytes) -> list[int]:
    """Major, minor and patch."""
    return [int(part) for part in _untagged(value, _VERSION).partition("-")[0].split(".")]


def compare(left: bytes, right: bytes) -> int:
    """-1, 0 or 1, for two quantities or two versions."""
    if left.startswith(_QUANTITY):
        return sign(nanos(left) - nanos(right))
    first, second = _precedence(left), _precedence(right)
    return (first > second) - (first < second)


def sign(number: int) -> int:
    return (number > 0) - (number < 0)


def _precedence(value: bytes) -> tuple[list[int], bool, list[tuple[bool, int, str]]]:
    prerelease = _untagged(value, _VERSION).partition("-")[2]
    parts = [
        (False, int(part), "") if part.isdigit() else (True, 0, part)
        for part in prerelease.split(".")
    ]
    return release(value), not prerelease, parts


def _normalized(text: str) -> str:
    parts = [re.sub("^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
    return ".".join([*parts, "0", "0"][:3])


def _untagged(value: bytes, tag: bytes) -> str:
    if not value.startswith(tag):
        raise ValueError(NO_OVERLOAD)
    return value[len(tag) :].decode()
