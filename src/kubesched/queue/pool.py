"""The unschedulable pool. Pods that no plugin can tell apart wait, and are judged, together."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from kubesched.framework.hints import EventType
from kubesched.framework.runtime import Framework
from kubesched.queue.entry import QueuedPod, Rejected
from kubesched.queue.heap import Heap

_Audience = tuple[Framework, frozenset[str]]


@dataclass(eq=False, slots=True)
class WaitingGroup:
    audience: _Audience
    key: tuple[Rejected, Hashable]
    members: Heap[QueuedPod] = field(default_factory=Heap)
    woken_by: str = ""
    """The event that a hint thought worth a look, until a look finds no room."""
    representative: QueuedPod | None = None
    """While stirred: the member that stands in line for the look."""

    @property
    def head(self) -> QueuedPod:
        head = self.members.first()
        assert head is not None
        return head


class UnschedulablePool:
    def __init__(self) -> None:
        self._groups: dict[_Audience, dict[tuple[Rejected, Hashable], WaitingGroup]] = {}
        self.group_of: dict[QueuedPod, WaitingGroup] = {}

    def add(self, queued: QueuedPod, kind: Hashable) -> WaitingGroup:
        audience, key = (queued.framework, queued.rejected.wakers), (queued.rejected, kind)
        groups = self._groups.setdefault(audience, {})
        if key not in groups:
            groups[key] = WaitingGroup(audience, key)
        group = self.group_of[queued] = groups[key]
        group.members.push(queued, queued.sort_key)
        return group

    def remove(self, queued: QueuedPod) -> WaitingGroup | None:
        group = self.group_of.pop(queued, None)
        if group is not None:
            group.members.discard(queued)
            if not group.members:
                groups = self._groups[group.audience]
                del groups[group.key]
                if not groups:
                    del self._groups[group.audience]
        return group

    def listening(self, event: EventType) -> list[WaitingGroup]:
        """The groups that are at rest, and whose wakers registered this event."""
        return [
            group
            for (framework, wakers), groups in self._groups.items()
            if framework.requeueing.listens(wakers, event)
            for group in groups.values()
            if not group.woken_by
        ]

    def __iter__(self) -> Iterator[WaitingGroup]:
        return iter([group for groups in self._groups.values() for group in groups.values()])
