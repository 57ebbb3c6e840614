"""The unschedulable pool. Pods that no plugin can tell apart wait, and are rechecked, together."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from kubesched.framework.hints import ClusterEvent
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
    woken_by: str = ""
    """The event that woke the group, until a recheck finds no room."""
    representative: QueuedPod | None = None
    """While woken: the member that is queued for the recheck."""

    @property
    def head(self) -> QueuedPod:
        head = self.members.first()
        assert head is not None
        return head


class UnschedulablePool:
    def __init__(self) -> None:
        self._groups: dict[_Wakers, dict[tuple[Rejected, Hashable], WaitingGroup]] = {}
        self.group_of: dict[QueuedPod, WaitingGroup] = {}

    def add(self, queued: QueuedPod, sharing_key: Hashable) -> WaitingGroup:
        wakers_key, key = (queued.framework, queued.rejected.wakers), (queued.rejected, sharing_key)
        groups = self._groups.setdefault(wakers_key, {})
        if key not in groups:
            groups[key] = WaitingGroup(wakers_key, key)
        group = self.group_of[queued] = groups[key]
        group.namespaces.add(queued.pod.namespace)
        group.members.push(queued, queued.sort_key)
        return group

    def remove(self, queued: QueuedPod) -> WaitingGroup | None:
        group = self.group_of.pop(queued, None)
        if group is not None:
            group.members.discard(queued)
            if not group.members:
                groups = self._groups[group.wakers_key]
                del groups[group.key]
                if not groups:
                    del self._groups[group.wakers_key]
        return group

    def listening(self, event: ClusterEvent) -> list[WaitingGroup]:
        """The groups that are not woken yet, and whose wakers registered this event."""
        found: list[WaitingGroup] = []
        namespace = event.subject.namespace
        for (framework, wakers), groups in self._groups.items():
            if framework.requeueing.listens(wakers, event.type, same_namespace=False):
                found += groups.values()
            elif framework.requeueing.listens(wakers, event.type, same_namespace=True):
                found += [each for each in groups.values() if namespace in each.namespaces]
        return [each for each in found if not each.woken_by]

    def __iter__(self) -> Iterator[WaitingGroup]:
        return iter([group for groups in self._groups.values() for group in groups.values()])
