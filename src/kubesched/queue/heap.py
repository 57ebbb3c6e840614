"""Priority queues from which any item can be taken out."""

import heapq
from collections.abc import Hashable, Iterator
from itertools import count
from typing import Any, Generic, TypeVar

from kubesched.queue.entry import QueuedPod

T = TypeVar("T", bound=Hashable)


class Heap(Generic[T]):
    """Equal keys keep arrival order."""

    def __init__(self) -> None:
        self._entries: list[tuple[Any, int, T]] = []
        # An entry whose ticket is not its item's is stale, and is dropped when it surfaces.
        self._tickets: dict[T, int] = {}
        self._counter = count()
        self._last_key: Any = None

    def push(self, item: T, key: Any) -> None:
        ticket = self._tickets[item] = next(self._counter)
        # Replicas come with equal keys, and one object compares with itself at no cost.
        if key != self._last_key:
            self._last_key = key
        heapq.heappush(self._entries, (self._last_key, ticket, item))

    def discard(self, item: T) -> None:
        tickets = self._tickets
        if tickets.pop(item, None) is not None and len(self._entries) > 2 * len(tickets):
            self._entries = [each for each in self._entries if tickets.get(each[2]) == each[1]]
            heapq.heapify(self._entries)

    def first(self) -> T | None:
        entries = self._entries
        while entries:
            _, ticket, item = entries[0]
            if self._tickets.get(item) == ticket:
                return item
            heapq.heappop(entries)
        return None

    def __iter__(self) -> Iterator[T]:
        return iter(self._tickets)

    def __len__(self) -> int:
        return len(self._tickets)


class Lanes:
    """The active queue under a plugin that ranks lanes, since a heap cannot follow a changing
    order. The highest priority goes first, and within it the lane of the lowest rank."""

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
