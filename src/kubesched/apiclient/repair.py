"""Rewrites JSON that an API server accepts and Python cannot read.

Anyone who may write one object can store such text, and one object must not spoil a whole list.
This works on the text because neither msgspec nor `json` can parse it, and runs only after
decoding has failed.
"""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

from kubesched.manifests.limits import MAX_DEPTH

T = TypeVar("T")

UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)

_ESCAPE = re.compile(rb"(?i)\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)")
_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[\[\]{}]')
_YEAR_OUT_OF_RANGE = re.compile(rb'"(?:(-\d{4}|0000)|\d{5})-\d\d-\d\dT\d\d:\d\d:\d\dZ"')


def decode_with_repair(decode: Callable[[bytes], T], data: bytes) -> T:
    """Raises one of `UNREADABLE` if the repair does not help."""
    try:
        return decode(data)
    except UNREADABLE:
        # Like Go, read a stray byte or half a surrogate pair as U+FFFD.
        data = _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], as_utf8(data))
        return decode(_without_deep_values(_YEAR_OUT_OF_RANGE.sub(_nearest_time, data)))


def as_utf8(data: bytes) -> bytes:
    return data.decode(errors="replace").encode()


def _nearest_time(found: re.Match[bytes]) -> bytes:
    return b'"0001-01-01T00:00:00Z"' if found[1] else b'"9999-12-31T23:59:59Z"'


def _without_deep_values(data: bytes) -> bytes:
    """Replaces values nested `MAX_DEPTH` deep with null. Scheduling reads none of them."""
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == MAX_DEPTH:
                kept += [data[start : token.start()], b"null"]
        elif token[0] in (b"]", b"}"):
            if depth == MAX_DEPTH:
                start = token.end()
            depth -= 1
    return b"".join([*kept, data[start:]])
