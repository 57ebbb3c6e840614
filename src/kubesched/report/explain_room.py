"""How much of each part of an explanation is shown. The first that fits the screen is used."""

import sys
from typing import NamedTuple


class Room(NamedTuple):
    groups: int
    causes: int
    """In one group."""
    cause_lines: int
    names: int
    nearest: int
    advice: int
    statements: int
    quote_lines: int
    notes: int


WHOLE = Room(*[sys.maxsize - 1] * len(Room._fields))
ROOMS = (
    Room(8, 6, 4, names=3, nearest=3, advice=5, statements=6, quote_lines=8, notes=6),
    Room(6, 4, 3, names=3, nearest=3, advice=3, statements=4, quote_lines=4, notes=4),
    Room(5, 3, 3, names=3, nearest=3, advice=3, statements=3, quote_lines=2, notes=3),
    Room(4, 3, 2, names=3, nearest=2, advice=3, statements=3, quote_lines=2, notes=2),
    Room(3, 3, 2, names=3, nearest=0, advice=2, statements=2, quote_lines=2, notes=2),
    Room(3, 2, 2, names=3, nearest=0, advice=1, statements=2, quote_lines=1, notes=2),
    Room(2, 2, 2, names=3, nearest=0, advice=1, statements=2, quote_lines=1, notes=2),
    Room(1, 2, 2, names=3, nearest=0, advice=1, statements=2, quote_lines=1, notes=1),
    Room(1, 1, 1, names=3, nearest=0, advice=1, statements=1, quote_lines=1, notes=0),
)
