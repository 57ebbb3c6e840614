"""The unschedulable pool. Pods that no plugin can tell apart wait, and are rechecked, together."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from kubesched.framework.hints import ClusterEvent, UselessRoom
from kubesched.framework.requeueing import ANY_NAME, Reach
from kubesched.framework.runtime import Framework
from kubesched.objects import Pod
from kubesched.queue.entry import QueuedPod, Rejected
from kubesched.queue.heap import Heap

_Wakers = tuple[Framework, frozenset[str]]


@dataclass(eq=False, slots=True)
class WaitingGroup:
    wakers_key: _Wakers
    key: tuple[Rejected, Hashable]
    members: Heap[QueuedPod] = field(default_factory=Heap)
    distinct: dict[Hashable, Pod] = field(default_factory=dict)
    """For a unit, by sharing key: the members that hints are asked about."""
    namespaces: set[str] = field(default_factory=set)
    """Those of all who have been members."""
    names: set[str] = field(default_factory=set)
    """Those of the objects that any of them has heard of by name."""
    woken_by: str = ""
    """The event that woke the group, until a recheck finds no room."""
    representative: QueuedPod | None = None
    """While woken: the member that is queued for the recheck."""

    @property
    def head(self) -> QueuedPod:
        head = self.members.first()
        assert head is not None
        return head


@dataclass
class _Listeners:
    """The groups that wait for the same plugins, filed so that an event finds its own."""

    groups: dict[tuple[Rejected, Hashable], WaitingGroup] = field(default_factory=dict)
    by_name: dict[str, dict[WaitingGroup, None]] = field(default_factory=dict)
    by_namespace: dict[str, dict[WaitingGroup, None]] = field(default_factory=dict)
    by_useless: dict[UselessRoom, dict[WaitingGroup, None]] = field(default_factory=dict)

    def reached(self, reach: set[Reach], event: ClusterEvent) -> Iterable[WaitingGroup]:
        if "all" in reach:
            return self.groups.values()
        found: dict[WaitingGroup, None] = {}
        if "name" in reach:
            found |= self.by_name.get(event.subject.name, {}) | self.by_name.get(ANY_NAME, {})
        if "namespace" in reach:
            found |= self.by_namespace.get(event.subject.namespace, {})
        if "node" in reach:
            for useless, groups in self.by_useless.items():
                if not useless.is_freed_by(event):
                    found |= groups
        return found

    def discard(self, group: WaitingGroup) -> None:
        del self.groups[group.key]
        _unfile(self.by_useless, group.key[0].useless, group)
        for namespace in group.namespaces:
            _unfile(self.by_namespace, namespace, group)
        for name in group.names:
            _unfile(self.by_name, name, group)


def _unfile(index: dict[Any, dict[WaitingGroup, None]], key: Hashable, group: WaitingGroup) -> None:
    del index[key][group]
    if not index[key]:
        del index[key]


class UnschedulablePool:
    def __init__(self) -> None:
        self._listeners: defaultdict[_Wakers, _Listeners] = defaultdict(_Listeners)
        self.group_of: dict[QueuedPod, WaitingGroup] = {}

    def add(self, queued: QueuedPod, sharing_key: Hashable) -> WaitingGroup:
        wakers_key, key = (queued.framework, queued.rejected.wakers), (queued.rejected, sharing_key)
        listeners = self._listeners[wakers_key]
        if (group := listeners.groups.get(key)) is None:
            group = listeners.groups[key] = WaitingGroup(wakers_key, key)
            listeners.by_useless.setdefault(queued.rejected.useless, {})[group] = None
        self.group_of[queued] = group
        if (namespace := queued.pod.namespace) not in group.namespaces:
            group.namespaces.add(namespace)
            listeners.by_namespace.setdefault(namespace, {})[group] = None
        for name in queued.framework.requeueing.names(queued.pod, queued.rejected.wakers):
            group.names.add(name)
            listeners.by_name.setdefault(name, {})[group] = None
        group.members.push(queued, queued.sort_key)
        return group

    def remove(self, queued: QueuedPod) -> WaitingGroup | None:
        group = self.group_of.pop(queued, None)
        if group is not None:
            group.members.discard(queued)
            if not group.members:
                self._listeners[group.wakers_key].discard(group)
                if not self._listeners[group.wakers_key].groups:
                    del self._listeners[group.wakers_key]
        return group

    def listening(self, event: ClusterEvent) -> list[WaitingGroup]:
        """The groups that are not woken yet, and whose wakers registered this event."""
        found: list[WaitingGroup] = []
        for (framework, wakers), listeners in self._listeners.items():
            if reach := framework.requeueing.reach(wakers, event.type):
                found += listeners.reached(reach, event)
        return [each for each in found if not each.woken_by]

    def __iter__(self) -> Iterator[WaitingGroup]:
        return iter([group for each in self._listeners.values() for group in each.groups.values()])
