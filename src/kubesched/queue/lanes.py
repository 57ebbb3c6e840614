"""The active queue under a plugin that ranks lanes, since a heap cannot follow a changing order."""

from collections.abc import Hashable
from typing import Any

from kubesched.queue.entry import QueuedPod
from kubesched.queue.heap import Heap


class Lanes:
    """As a `Heap`. The highest priority goes first, and within it the lane of the lowest rank."""

    def __init__(self) -> None:
        self._lanes: dict[Hashable, Heap[QueuedPod]] = {}
        self._lane_of: dict[QueuedPod, Hashable] = {}

    def push(self, queued: QueuedPod, key: Any) -> None:
        self.discard(queued)
        self._lane_of[queued] = queued.lane
        self._lanes.setdefault(queued.lane, Heap()).push(queued, key)

    def discard(self, queued: QueuedPod) -> None:
        if queued in self._lane_of:
            lane = self._lane_of.pop(queued)
            self._lanes[lane].discard(queued)
            if not self._lanes[lane]:
                del self._lanes[lane]

    def first(self) -> QueuedPod | None:
        heads = filter(None, (heap.first() for heap in self._lanes.values()))
        return min(heads, key=_turn, default=None)

    def __len__(self) -> int:
        return len(self._lane_of)


def _turn(head: QueuedPod) -> tuple[object, ...]:
    return -head.pod.priority, head.framework.requeueing.lane_rank(head.lane), head.sort_key
