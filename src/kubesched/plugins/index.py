"""Looks up nodes, pods or other objects by what they have."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from kubesched import Object, Store

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T", bound=Object)


class Index(Generic[K, V]):
    """Under each key, such as an image: the names that have it, such as nodes, with a value."""

    def __init__(self) -> None:
        self.by_key: dict[K, dict[str, V]] = {}
        self.keys_of: dict[str, tuple[K, ...]] = {}

    def __getitem__(self, key: K) -> Mapping[str, V]:
        return self.by_key.get(key, {})

    def put(self, name: str, values: Mapping[K, V]) -> None:
        """Replaces all that the name had."""
        for key in self.keys_of.pop(name, ()):
            remove_entry(self.by_key, key, name)
        for key, value in values.items():
            self.by_key.setdefault(key, {})[name] = value
        if values:
            self.keys_of[name] = tuple(values)

    def follow(self, store: Store[T], values_of: Callable[[T], Mapping[K, V]]) -> None:
        def changed(old: T | None, new: T | None) -> None:
            if subject := new or old:
                self.put(subject.key, values_of(new) if new else {})

        store.subscribe(changed)


def remove_entry(index: dict[Any, Any], key: object, entry: str) -> None:
    """Take an entry out of a two-level index, and leave no empty level behind."""
    del index[key][entry]
    if not index[key]:
        del index[key]
