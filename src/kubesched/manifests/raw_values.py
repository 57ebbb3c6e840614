"""What the JSON and YAML readers give: one document or list item at a time, as compact JSON."""

import re
from itertools import accumulate
from typing import NamedTuple

from kubesched.manifests import limits

_NOT_BRACKETS = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[^"\[\]{}]++')

CUT_OFF = "Save or copy the file again."
UNRENDERED = (
    "is an unrendered Helm template. Render it first: "
    "pipe the output of `helm template RELEASE CHART` to `-f -`."
)
NO_BREAK_SPACE = "\xa0"
NO_BREAK_ADVICE = "It has a no-break space (U+00A0). Replace that with a plain space."
TOO_DEEP = f"is nested deeper than the limit of {limits.MAX_DEPTH} levels. Flatten or remove it."


class RawValue(NamedTuple):
    data: bytes
    line: int
    is_item: bool = False
    """An item of a list. The list follows its items, with none left in it."""


class Unreadable(Exception):
    """The text is not valid in its format. The caller knows the file's name."""

    def __init__(self, line: int, problem: str, *, column: int = 0) -> None:
        super().__init__(
            f"{problem} at line {line}, column {column}." if column else f"line {line}: {problem}"
        )
        self.line = line


class PastLimit(Unreadable):
    """The text is past a limit, whichever format it is in."""


def too_large(line: int, limit: int) -> PastLimit:
    return PastLimit(
        line,
        f"what starts here is larger than the limit of {limits.size_text(limit)} for one "
        "object. Check that the file holds Kubernetes objects, and split or remove this one.",
    )


def check_depth(data: bytes, line: int) -> None:
    if data.count(b"{") + data.count(b"[") > limits.MAX_DEPTH:
        steps = (1 if bracket in b"[{" else -1 for bracket in _NOT_BRACKETS.sub(b"", data))
        if max(accumulate(steps), default=0) > limits.MAX_DEPTH:
            raise PastLimit(line, TOO_DEEP)
