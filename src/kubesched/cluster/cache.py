"""A bounded cache that also lets go of what nobody asks for any more."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import compress, repeat
from operator import is_
from typing import Any, Generic, TypeVar

import msgspec

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_ABSENT: Any = object()

fingerprint: Callable[[object], bytes] = msgspec.msgpack.Encoder().encode
"""A hashable key for parts of objects, which hold dicts and so cannot be hashed."""


class Cache(Generic[K, V]):
    """Two generations of at most `size` entries. An entry that sits out a whole one is dropped."""

    def __init__(self, size: int, on_drop: Callable[[K, V], None] | None = None) -> None:
        self._size = size
        self._on_drop = on_drop
        self._young: dict[K, V] = {}
        self._old: dict[K, V] = {}

    def get(self, key: K, compute: Callable[[], V]) -> V:
        value: V = self._young.get(key, _ABSENT)
        if value is not _ABSENT:
            return value
        if (value := self._old.pop(key, _ABSENT)) is _ABSENT:
            value = compute()
        if len(self._young) >= self._size:
            self.age()
        self._young[key] = value
        return value

    def get_each(self, keys: Sequence[K], compute: Callable[[K], V]) -> list[V]:
        """As `get` for each key, at a fraction of the cost where most have an entry."""
        values: list[V] = list(map(self._young.get, keys, repeat(_ABSENT)))
        for index in compress(range(len(keys)), map(is_, values, repeat(_ABSENT))):
            values[index] = self.get(keys[index], partial(compute, keys[index]))
        return values

    def peek(self, key: K) -> V | None:
        """The entry if there is one, without counting as a use."""
        value = self._young.get(key)
        return self._old.get(key) if value is None else value

    def age(self) -> None:
        dropped, self._old, self._young = self._old, self._young, {}
        if self._on_drop is not None:
            for key, value in dropped.items():
                self._on_drop(key, value)

    def clear(self) -> None:
        if self._young or self._old:
            self.age()
            self.age()

    def values(self) -> Iterator[V]:
        yield from self._young.values()
        yield from self._old.values()

    def __len__(self) -> int:
        return len(self._young) + len(self._old)
