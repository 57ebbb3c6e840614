"""Sets of placed pods that are kept up to date as pods come and go."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, KeysView, Mapping
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from kubesched.cluster.cache import Cache
from kubesched.cluster.guard import PLUGIN_FAULTS, guarded, report_failure
from kubesched.cluster.selectorindex import SelectorIndex
from kubesched.objects import Pod, Selector

K = TypeVar("K", bound=Hashable)


class PodSet:
    """Some of the pods that are on nodes. `nodes.count(pod_set)` counts them per node."""

    __slots__ = ("__weakref__", "slots")

    def __init__(self) -> None:
        self.slots: set[int] = set()

    def __bool__(self) -> bool:
        """False only if there is no such pod, not even a nominated one."""
        return bool(self.slots)


NO_PODS = PodSet()


class Tally(Generic[K]):
    """Groups placed pods by the keys that a function gives each, such as its host ports."""

    def __init__(
        self, keys_of: Callable[[Pod], Iterable[K]], selector_of: Callable[[K], Selector] | None
    ) -> None:
        self._keys_of = keys_of
        self._selector_of = selector_of and guarded(selector_of, Selector())
        self._sets: dict[K, PodSet] = {}
        # A transaction may empty a set that a cycle still holds, and undoing must refill that one.
        self._emptied: WeakValueDictionary[K, PodSet] = WeakValueDictionary()
        self._index: SelectorIndex[K] = SelectorIndex()

    def __getitem__(self, key: K) -> PodSet:
        return self._sets.get(key, NO_PODS)

    def keys(self) -> KeysView[K]:
        return self._sets.keys()

    def selecting(self, labels: Mapping[str, str]) -> list[K]:
        """The keys whose selector matches these labels."""
        return self._index.matching(labels)

    def _enter(self, slot: int, keys: tuple[K, ...]) -> list[PodSet]:
        for key in keys:
            if key not in self._sets:
                self._sets[key] = self._emptied.pop(key, PodSet())
                if self._selector_of is not None:
                    self._index.add(key, self._selector_of(key))
            self._sets[key].slots.add(slot)
        return [self._sets[key] for key in keys]

    def _leave(self, slot: int, keys: tuple[K, ...]) -> list[PodSet]:
        left = [self._sets[key] for key in keys]
        for key, pod_set in zip(keys, left, strict=True):
            pod_set.slots.remove(slot)
            if not pod_set:
                self._emptied[key] = self._sets.pop(key)
                if self._selector_of is not None:
                    self._index.remove(key)
        return left


_Keys = list[tuple[Tally[Any], tuple[Any, ...]]]


class Tallies:
    """All tallies, and the keys that each pod has in them. Most pods have none."""

    def __init__(self) -> None:
        self._tallies: dict[Hashable, Tally[Any]] = {}
        self._keys_at: dict[int, _Keys] = {}
        self.read_whole_pods = False
        """Those of the plugins that ship read only a pod's spec, labels and identity."""

    def get(
        self,
        keys_of: Callable[[Pod], Iterable[K]],
        selector_of: Callable[[K], Selector] | None,
        pods: list[Pod | None],
    ) -> Tally[K]:
        if (keys_of, selector_of) not in self._tallies:
            tally = self._tallies[keys_of, selector_of] = Tally(keys_of, selector_of)
            for slot, pod in enumerate(pods):
                if pod is not None:
                    self.enter(slot, pod, [tally])
        return self._tallies[keys_of, selector_of]

    def enter(self, slot: int, pod: Pod, only: list[Tally[Any]] | None = None) -> list[PodSet]:
        if not (held := _keys(pod, only or self._tallies.values())):
            return []
        self._keys_at.setdefault(slot, []).extend(held)
        return [each for tally, keys in held for each in tally._enter(slot, keys)]

    def leave(self, slot: int) -> list[PodSet]:
        held = self._keys_at.pop(slot, ())
        return [each for tally, keys in held for each in tally._leave(slot, keys)]

    def unchanged(self, slot: int, old: Pod, new: Pod) -> bool:
        """For two versions with the same labels."""
        if not self.read_whole_pods and old.spec == new.spec:
            return True
        return _keys(new, self._tallies.values()) == self._keys_at.get(slot, [])


def _keys(pod: Pod, tallies: Iterable[Tally[Any]]) -> _Keys:
    held: _Keys = []
    for tally in tallies:
        try:
            if (keys := tally._keys_of(pod)) and (distinct := tuple(dict.fromkeys(keys))):
                held.append((tally, distinct))
        except PLUGIN_FAULTS:
            report_failure(tally._keys_of)
    return held


class Query(NamedTuple):
    selector: Selector
    namespaces: frozenset[str] | None
    terminating: bool

    def covers(self, pod: Pod) -> bool:
        """Everything but the selector."""
        return (self.namespaces is None or pod.metadata.namespace in self.namespaces) and (
            self.terminating or pod.metadata.deletion_timestamp is None
        )

    @property
    def label_keys(self) -> set[str]:
        return {each.key for each in self.selector.requirements if each.operator == "In"}


class Selections:
    """The pods that each selector in use matches, seeded from an index of the keys in use."""

    def __init__(self, pods: list[Pod | None]) -> None:
        self._pods = pods
        self.sets: Cache[Query, PodSet] = Cache(8192, self._drop)
        self._queries: SelectorIndex[tuple[Query, PodSet]] = SelectorIndex()
        self._by_label: dict[str, dict[str, set[int]]] = {}
        self._key_uses: Counter[str] = Counter()

    def get(self, query: Query) -> PodSet:
        return self.sets.get(query, lambda: self._seed(query))

    def enter(self, slot: int, pod: Pod) -> list[PodSet]:
        for key, value in pod.metadata.labels.items():
            if key in self._by_label:
                self._by_label[key].setdefault(value, set()).add(slot)
        sets = self._sets_of(pod)
        for pod_set in sets:
            pod_set.slots.add(slot)
        return sets

    def leave(self, slot: int, pod: Pod) -> list[PodSet]:
        for key, value in pod.metadata.labels.items():
            if (by_value := self._by_label.get(key)) is not None:
                by_value[value].remove(slot)
                if not by_value[value]:
                    del by_value[value]
        sets = self._sets_of(pod)
        for pod_set in sets:
            pod_set.slots.remove(slot)
        return sets

    def _sets_of(self, pod: Pod) -> list[PodSet]:
        matching = self._queries.matching(pod.metadata.labels)
        return [pod_set for query, pod_set in matching if query.covers(pod)]

    def _seed(self, query: Query) -> PodSet:
        for key in query.label_keys:
            if key not in self._by_label:
                by_value = self._by_label[key] = {}
                for slot, pod in enumerate(self._pods):
                    if pod is not None and (value := pod.metadata.labels.get(key)) is not None:
                        by_value.setdefault(value, set()).add(slot)
            self._key_uses[key] += 1
        pod_set = PodSet()
        for slot in self._candidates(query.selector):
            pod = self._pods[slot]
            if pod is not None and query.covers(pod) and query.selector.matches(pod.labels):
                pod_set.slots.add(slot)
        self._queries.add((query, pod_set), query.selector)
        return pod_set

    def _candidates(self, selector: Selector) -> Iterable[int]:
        choices = [
            [self._by_label[each.key].get(value, ()) for value in each.values]
            for each in selector.requirements
            if each.operator == "In"
        ]
        if not choices:
            return range(len(self._pods))
        fewest = min(choices, key=lambda sets: sum(map(len, sets)))
        return (slot for slots in fewest for slot in slots)

    def _drop(self, query: Query, pod_set: PodSet) -> None:
        self._queries.remove((query, pod_set))
        for key in query.label_keys:
            self._key_uses[key] -= 1
            if not self._key_uses[key]:
                del self._key_uses[key], self._by_label[key]
