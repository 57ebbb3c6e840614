"""The arrays that tables are made of."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
Array = NDArray[Any]
ArrayT = TypeVar("ArrayT", bound=Array)
T = TypeVar("T", bound=Hashable)


class Column:
    """An array that can grow. Plugins get `frozen`, so that `x -= 1` cannot change the cluster."""

    __slots__ = ("data", "fill", "frozen")

    def __init__(self, capacity: int, fill: float = 0, dtype: type[np.number] = np.int64) -> None:
        self.fill = fill
        self._hold(np.full(capacity, fill, dtype))

    def grow(self, capacity: int) -> None:
        self._hold(np.pad(self.data, (0, capacity - len(self.data)), constant_values=self.fill))

    def move(self, source: int, target: int) -> None:
        self.data[target] = self.data[source]
        self.data[source] = self.fill

    def _hold(self, data: Array) -> None:
        self.data = data
        self.frozen = read_only(data.view())


class CodedColumn(Column, Generic[T]):
    """Values as small integers: equal values share a code, and code 0 is None."""

    __slots__ = ("_free", "_uses", "code_of", "rows_set", "values")

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        self.values: list[T | None] = [None]
        self.code_of: dict[T, int] = {}
        self.rows_set = 0
        self._uses = [0]
        self._free: list[int] = []

    def set(self, row: int, value: T | None) -> None:
        old = int(self.data[row])
        self.data[row] = 0 if value is None else self._acquire(value)
        self.rows_set += (value is not None) - (old > 0)
        if (released := self.values[old]) is not None:
            self._uses[old] -= 1
            if not self._uses[old]:
                del self.code_of[released]
                self.values[old] = None
                self._free.append(old)

    def _acquire(self, value: T) -> int:
        code = self.code_of.get(value)
        if code is None:
            if not self._free:
                self._free.append(len(self.values))
                self.values.append(None)
                self._uses.append(0)
            code = self.code_of[value] = self._free.pop()
            self.values[code] = value
        self._uses[code] += 1
        return code


class Values(Generic[T]):
    """One value per node, such as a label's. Work is done once per distinct value."""

    __slots__ = ("_column", "_node_count", "_take")

    def __init__(
        self, column: CodedColumn[T], take: Callable[[IntArray], IntArray], node_count: int
    ) -> None:
        self._column, self._take, self._node_count = column, take, node_count

    @property
    def codes(self) -> IntArray:
        """A code per node: 0 where there is no value, and the same for equal values."""
        return self._take(self._column.frozen)

    @property
    def distinct(self) -> list[T | None]:
        """The value of each code; None for 0 and for codes that are not in use."""
        return self._column.values

    @property
    def unused(self) -> bool:
        """Whether no node of the whole cluster has a value. Takes constant time."""
        return not self._column.code_of

    @property
    def everywhere(self) -> bool:
        """Whether every node of the whole cluster has a value. Takes constant time."""
        return self._column.rows_set == self._node_count

    @property
    def unique(self) -> bool:
        """Whether every node of the whole cluster has a value of its own. Takes constant time."""
        return len(self._column.code_of) == self._node_count

    @property
    def present(self) -> BoolArray:
        return self.codes > 0

    def isin(self, values: Iterable[T]) -> BoolArray:
        wanted = np.zeros(len(self._column.values), np.bool_)
        for value in [values] if isinstance(values, str) else values:
            if code := self._column.code_of.get(value):  # type: ignore[arg-type]
                wanted[code] = True
        return wanted[self.codes]

    def map(self, function: Callable[[T | None], Any]) -> Array:
        """An array of `function(value)` per node."""
        results: Array = np.array([function(value) for value in self._column.values])
        return results[self.codes]

    def __eq__(self, other: object) -> bool:
        # By default this would be one False, which passes for a mask that rejects no node.
        raise TypeError("to compare each node's value, write values.isin([value])")


def read_only(array: ArrayT) -> ArrayT:
    array.flags.writeable = False
    return array


def drop_unused(columns: dict[str, Column]) -> list[str]:
    """Drops the columns that are all zero, which read the same when absent; returns their keys."""
    unused = [key for key, column in columns.items() if not column.data.any()]
    for key in unused:
        del columns[key]
    return unused
