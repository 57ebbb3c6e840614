"""Keeps cluster events for the pods that cannot react to them yet."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from itertools import islice

from kubesched.framework.hints import ClusterEvent
from kubesched.queue.entry import QueuedPod


class EventLog:
    """Holds the events since the oldest reader joined, and none while there is no reader."""

    def __init__(self, limit: int) -> None:
        self._events: deque[ClusterEvent] = deque(maxlen=limit)
        self._end = 0
        self._readers: OrderedDict[QueuedPod, int] = OrderedDict()

    def join(self, reader: QueuedPod) -> None:
        self._readers[reader] = self._end

    def record(self, event: ClusterEvent) -> None:
        if self._readers:
            self._events.append(event)
            self._end += 1

    def since_joining(self, reader: QueuedPod) -> list[ClusterEvent] | None:
        """None if there have been more than the log holds."""
        missed = self._end - self._readers[reader]
        if missed > len(self._events):
            return None
        return list(islice(reversed(self._events), missed))[::-1] if missed else []

    def leave(self, reader: QueuedPod) -> None:
        if self._readers.pop(reader, None) is not None and self._events:
            needed = self._end - next(iter(self._readers.values()), self._end)
            while len(self._events) > needed:
                self._events.popleft()

    def __iter__(self) -> Iterator[ClusterEvent]:
        return iter(self._events.copy())
