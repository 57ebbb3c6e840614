"""Arrays over the nodes that are patched as pods come and go, rather than worked out anew."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from kubesched.cluster.columns import Array, IntArray, read_only

_LIMIT = 1024
_STATES = 64


class Journal:
    """The latest rows whose totals have changed."""

    def __init__(self) -> None:
        self._rows: list[int] = []
        self.end = 0

    def record(self, row: int) -> None:
        if len(self._rows) == 2 * _LIMIT:
            del self._rows[:_LIMIT]
        self._rows.append(row)
        self.end += 1

    def since(self, end: int) -> list[int] | None:
        """None if that was too long ago."""
        start = len(self._rows) - (self.end - end)
        return None if start < 0 else self._rows[start:]


class Memo:
    """The array behind one key of `Nodes.memo`."""

    __slots__ = ("_by_state", "_writable", "array", "asked", "end")

    array: Array

    def __init__(self) -> None:
        self.asked = False
        self.end = -(10**18)
        """The journal's end when the array was last right."""
        self._by_state: dict[Hashable, Any] = {}

    def fill(self, array: Array) -> None:
        self._writable = array.copy()
        self.array = read_only(self._writable.view())

    def patch(
        self,
        rows: list[int],
        compute: Callable[[IntArray], Array],
        state_of: Callable[[int], Hashable],
    ) -> None:
        if len(rows) > 1:
            changed = np.array(rows)
            self._writable[changed] = compute(changed)
        elif rows:
            # As replicas are placed, equal nodes pass through the same amounts. Looking up the
            # result for those costs a tenth of what NumPy takes to compute a single row.
            state = state_of(rows[0])
            if state not in self._by_state:
                if len(self._by_state) == _STATES:
                    self._by_state.clear()
                self._by_state[state] = compute(np.array(rows))[0]
            self._writable[rows[0]] = self._by_state[state]
