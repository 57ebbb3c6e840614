"""Finds, among many selectors, those that match one set of labels, without trying them all."""

from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

from kubesched.objects import Selector

K = TypeVar("K", bound=Hashable)

_Label = tuple[str, str] | None


class SelectorIndex(Generic[K]):
    def __init__(self) -> None:
        # Each selector is filed under the labels of one `In` requirement, or else under None.
        self._buckets: dict[_Label, dict[K, Selector]] = {}
        self._filed: dict[K, list[_Label]] = {}

    def add(self, key: K, selector: Selector) -> None:
        choices: list[list[_Label]] = [
            [(requirement.key, value) for value in dict.fromkeys(requirement.values)]
            for requirement in selector.requirements
            if requirement.operator == "In"
        ]
        # The emptiest buckets, so that a label which all selectors share is not the one used.
        labels = self._filed[key] = min(choices, key=self._crowding) if choices else [None]
        for label in labels:
            self._buckets.setdefault(label, {})[key] = selector

    def remove(self, key: K) -> None:
        for label in self._filed.pop(key):
            del self._buckets[label][key]
            if not self._buckets[label]:
                del self._buckets[label]

    def matching(self, labels: Mapping[str, str]) -> list[K]:
        buckets = self._buckets
        if not buckets:
            return []
        return [
            key
            for label in (None, *labels.items())
            if label in buckets
            for key, selector in buckets[label].items()
            if selector.matches(labels)
        ]

    def __len__(self) -> int:
        return len(self._filed)

    def _crowding(self, labels: list[_Label]) -> int:
        return sum(len(self._buckets.get(label, ())) for label in labels)
