"""How much of each part of an explanation is shown. The first that fits the screen is used."""

import sys
from itertools import accumulate
from typing import NamedTuple


class Limits(NamedTuple):
    groups: int = 8
    causes: int = 6
    """In one group."""
    cause_lines: int = 4
    nearest: int = 3
    advice: int = 5
    moves: int = 1
    """If 0, fragmentation is shown only where there is no other advice."""
    statements: int = 6
    quote_lines: int = 8
    notes: int = 6


UNLIMITED = Limits(*[sys.maxsize] * len(Limits._fields))

# What is given up, the least useful first.
_REDUCTIONS = (
    {"groups": 6, "causes": 4, "cause_lines": 3, "quote_lines": 4},
    {"advice": 3, "statements": 4, "notes": 4},
    {"quote_lines": 2},
    {"groups": 5, "causes": 3},
    {"groups": 4},
    {"nearest": 2},
    {"moves": 0},
    {"nearest": 0},
    {"cause_lines": 2, "statements": 3, "notes": 3},
    {"groups": 3},
    {"quote_lines": 1},
    {"advice": 2},
    {"causes": 2, "statements": 2, "notes": 2},
    {"groups": 2},
    {"advice": 1},
    {"groups": 1},
    {"notes": 1},
    {"causes": 1, "cause_lines": 1, "statements": 1},
)
SHRINKING = list(
    accumulate(_REDUCTIONS, lambda limits, less: limits._replace(**less), initial=Limits())
)
