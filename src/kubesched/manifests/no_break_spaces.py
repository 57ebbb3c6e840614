"""Text copied from a web page has no-break spaces, which YAML takes for part of a word."""

import re
from collections.abc import Iterator
from typing import Any

NO_BREAK_SPACE = "\xa0"
ADVICE = "It has a no-break space (U+00A0). Replace that with a plain space."

_WHERE_SYNTAX_NEEDS_A_SPACE = re.compile(
    r"^[-. ]*\xa0|[:,\[\]{}\"'|>] *\xa0|\xa0(?= *(?:[#\]}]|\r?$))", re.MULTILINE
)
_FREE_TEXT = ("annotations", "args", "command", "value", "message", "description", "expression")


def noting_lines(chunks: Iterator[str], lines: list[int]) -> Iterator[str]:
    """Passes text on, and adds to `lines` those in which one may break the syntax."""
    line = 1
    for chunk in chunks:
        start = 0
        for found in _WHERE_SYNTAX_NEEDS_A_SPACE.finditer(chunk) if NO_BREAK_SPACE in chunk else ():
            line += chunk.count("\n", start, found.start())
            start = found.start()
            lines.append(line)
        line += chunk.count("\n", start)
        yield chunk


def fields_with_one(value: Any, path: str = "", *, free_text: bool = False) -> Iterator[str]:
    """The keys that hold one, and the values that do and are not free text."""
    if isinstance(value, dict):
        for key, item in value.items():
            field = f"{path}.{key}" if path else key
            if NO_BREAK_SPACE in key:
                yield field
            yield from fields_with_one(item, field, free_text=free_text or key in _FREE_TEXT)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from fields_with_one(item, f"{path}[{index}]", free_text=free_text)
    elif isinstance(value, str) and NO_BREAK_SPACE in value:
        # One may also have turned a map or a list of free text into one text.
        collapsed = path.endswith((".annotations", ".args", ".command"))
        if collapsed or not free_text:
            yield path
