"""Each move of a pod between the queue's places."""

from typing import Any, NamedTuple

from kubesched.framework.clock import Clock
from kubesched.queue import Place, QueuedPod
from kubesched.scheduler import Observer


class Move(NamedTuple):
    time: float
    pod: str
    before: Place
    after: Place
    cause: str
    rejected_by: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "time": self.time,
            "pod": self.pod,
            "from": self.before.value,
            "to": self.after.value,
            "cause": self.cause,
            "rejectedBy": list(self.rejected_by),
        }


class Trace(Observer):
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.moves: list[Move] = []

    def moved(self, queued: QueuedPod, before: Place, cause: str) -> None:
        waits = queued.place in (Place.POOL, Place.GATED)
        rejectors = tuple(sorted(queued.rejected.plugins)) if waits else ()
        self.moves.append(
            Move(self._clock.now(), queued.pod.key, before, queued.place, cause, rejectors)
        )
