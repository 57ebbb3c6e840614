"""How much of each part of an explanation is shown. The first that fits the screen is used."""

import sys
from typing import NamedTuple


class Room(NamedTuple):
    groups: int
    causes: int
    """In one group."""
    names: int
    nearest: int
    advice: int
    statements: int
    quote_lines: int
    notes: int


WHOLE = Room(*[sys.maxsize - 1] * len(Room._fields))
ROOMS = (
    Room(groups=8, causes=6, names=3, nearest=3, advice=5, statements=6, quote_lines=8, notes=6),
    Room(groups=6, causes=4, names=3, nearest=3, advice=3, statements=4, quote_lines=4, notes=4),
    Room(groups=5, causes=3, names=3, nearest=2, advice=3, statements=3, quote_lines=2, notes=3),
    Room(groups=4, causes=3, names=2, nearest=2, advice=2, statements=3, quote_lines=2, notes=2),
    Room(groups=3, causes=3, names=2, nearest=0, advice=2, statements=2, quote_lines=1, notes=2),
    Room(groups=2, causes=3, names=1, nearest=0, advice=1, statements=2, quote_lines=1, notes=2),
    Room(groups=1, causes=2, names=1, nearest=0, advice=1, statements=2, quote_lines=1, notes=1),
)
