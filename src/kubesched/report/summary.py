"""A result as its reader sees it, as data. The terminal, Markdown and HTML all draw this.

It has every word and figure. What draws it only lays it out, and says how much it left out.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

WARNING = "Warning:"
Tone = Literal["", "good", "bad", "caution", "faint"]
Link = tuple[Literal["node", "workload", "budget", "cause"], str]


class Cell(Struct, omit_defaults=True):
    text: str
    value: float | None = None
    """To sort by."""
    tone: Tone = ""
    bar: float | None = None
    """A share, to draw as a bar."""
    link: Link | None = None


class Table(Struct):
    header: Sequence[str]
    align: str
    rows: Sequence[Sequence[Cell]]


class Entry(Struct, omit_defaults=True):
    text: str
    lead: str = ""
    tone: Tone = ""
    details: Sequence[str] = ()
    link: Link | None = None
    table: Table | None = None
    """More than a screen or a comment has room for."""


class Section(Struct):
    title: str
    subtitle: str = ""
    entries: Sequence[Entry] = ()
    table: Table | None = None
    notes: Sequence[str] = ()
    least: int = 1
    """How many entries or rows a terminal shows, however little room there is."""


class Summary(Struct):
    verdicts: list[Entry]
    remarks: Sequence[str] = ()
    sections: Sequence[Section] = ()
    tried: Sequence[str] = ()
    notices: Sequence[Entry] = ()


def count(number: int, tone: Tone = "") -> Cell:
    return Cell(f"{number:,}", number, tone if number else "")
