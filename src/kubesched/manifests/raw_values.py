"""What the JSON and YAML readers give: one document or list item at a time, as compact JSON."""

from typing import NamedTuple

CUT_OFF = "Save or copy the file again."
UNRENDERED = (
    "is an unrendered Helm template. Render it first: "
    "pipe the output of `helm template RELEASE CHART` to `-f -`."
)
NO_BREAK_SPACE = "\xa0"
NO_BREAK_ADVICE = "It has a no-break space (U+00A0). Replace that with a plain space."


class RawValue(NamedTuple):
    data: bytes
    line: int
    is_item: bool = False
    """An item of a list. The list follows its items, with none left in it."""


class Unreadable(Exception):
    """The text is not valid in its format. The caller knows the file's name."""

    def __init__(self, line: int, problem: str, *, column: int = 0) -> None:
        with_column = f"{problem} at line {line}, column {column}."
        super().__init__(with_column if column else f"line {line}: {problem}")
        self.line = line
