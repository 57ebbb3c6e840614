"""Arrays over the nodes that are patched as pods come and go, rather than worked out anew."""

from kubesched.cluster.columns import Array

_LIMIT = 1024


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
    __slots__ = ("array", "asked", "end", "frozen")

    array: Array
    frozen: Array

    def __init__(self) -> None:
        self.asked = False
        self.end = -(10**18)
        """The journal's end when the array was last right."""
