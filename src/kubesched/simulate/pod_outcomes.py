"""What became of each pod in a simulation, and whether anything new can still happen."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from kubesched.framework.status import PROCEEDING, Code, Status
from kubesched.objects import Pod
from kubesched.queue import Place, QueuedPod
from kubesched.scheduler import Decision, Observer
from kubesched.simulate.readiness import is_active

# An error may pass by itself, so it gets as many tries as it takes to reach the longest backoff.
_SAME_REJECTIONS = 2
_SAME_ERRORS = 6


class PodOutcome(Struct):
    pod: Pod
    arrived_at: float
    node: str | None = None
    bound_at: float | None = None
    attempts: int = 0
    message: str | None = None
    deleted: bool = False
    preempted: bool = False
    unknown: bool = False
    """It got no node, but only for want of objects that the input could not show."""

    @property
    def pending(self) -> bool:
        return self.bound_at is None and not (self.deleted or self.unknown)

    @property
    def placed(self) -> bool:
        """It got a node and was not preempted, though it may have ended since."""
        return self.node is not None and not self.preempted

    @property
    def waited(self) -> float:
        """From its arrival to its binding; 0 if it was never bound."""
        return 0 if self.bound_at is None else self.bound_at - self.arrived_at

    def to_json(self) -> dict[str, Any]:
        entry = {
            "pod": self.pod.key,
            "node": None if self.preempted else self.node,
            "attempts": self.attempts,
            "message": self.message,
        }
        if self.unknown:
            return entry | {"unknown": True}
        return entry | {"deleted": True} if self.deleted else entry


@dataclass(frozen=True, slots=True)
class Eviction:
    pod: Pod
    by: Pod | None
    """None if a plugin evicted it for no pod in particular."""
    at: float

    @property
    def message(self) -> str:
        return "evicted by a plugin" if self.by is None else f"preempted by {self.by.key}"

    def was_for(self, uids: Container[str]) -> bool:
        return self.by is not None and self.by.uid in uids

    def to_json(self) -> dict[str, Any]:
        return {"pod": self.pod.key, "by": self.by and self.by.key, "node": self.pod.spec.node_name}


@dataclass(slots=True)
class _RepeatedFailure:
    """The same failure, in a row, with no pod coming or going in between."""

    progress: int
    failure: object
    tries_left: int


class PodOutcomes(Observer):
    needs_every_attempt = False

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self.by_uid: dict[str, PodOutcome] = {}
        """Every pod that needed a node."""
        self.evictions: dict[str, Eviction] = {}
        """By the victim's UID."""
        self._progress = 0
        self._repeats: dict[str, _RepeatedFailure] = {}

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is None or new is None or old.spec.node_name != new.spec.node_name:
            self._progress += 1
        uid = None if new is None else new.metadata.uid
        if old is not None and old.metadata.uid != uid and old.uid in self.by_uid:
            self.by_uid[old.uid].deleted = True
        if new is None:
            return
        outcome, node = self.by_uid.get(new.metadata.uid), new.spec.node_name
        if outcome is None:
            if not node and is_active(new):
                self.by_uid[new.metadata.uid] = PodOutcome(new, self._now())
        elif node and outcome.bound_at is None:
            outcome.node, outcome.bound_at, outcome.message = node, self._now(), None

    def evicted(self, victim: Pod, preemptor: Pod | None) -> None:
        eviction = self.evictions.setdefault(victim.uid, Eviction(victim, preemptor, self._now()))
        if (outcome := self.by_uid.get(victim.uid)) is not None:
            outcome.preempted, outcome.message = True, eviction.message

    def decided(self, queued: QueuedPod, decision: Decision) -> None:
        if decision.status.code not in PROCEEDING:
            self._failed(queued, decision.status)

    def binding_ended(self, queued: QueuedPod, node_name: str, status: Status) -> None:
        if status.code is not Code.SUCCESS:
            self._failed(queued, status)

    def moved(self, queued: QueuedPod, before: Place, cause: str) -> None:
        if (outcome := self.by_uid.get(queued.pod.metadata.uid)) is not None:
            outcome.attempts = queued.attempts
            if outcome.bound_at is None and queued.message:
                outcome.message = queued.message
        if self._repeats and queued.place is Place.GONE:
            self._repeats.pop(queued.pod.metadata.uid, None)

    def is_settled(self, queued: QueuedPod) -> bool:
        """Whether all that is left for this pod is to fail in the same way again."""
        if queued.place is Place.GATED:
            return True
        repeat = self._repeats.get(queued.pod.metadata.uid)
        return repeat is not None and repeat.tries_left <= 0 and repeat.progress == self._progress

    def _failed(self, queued: QueuedPod, status: Status) -> None:
        uid, failure = queued.pod.uid, (status.code, status.plugin)
        repeat = self._repeats.get(uid)
        if repeat is None or repeat.failure != failure:
            rejected = status.rejected and queued.place is not Place.BINDING
            tries_left = _SAME_REJECTIONS if rejected else _SAME_ERRORS
            # A pod that alternates between failures must come to an end too.
            if repeat is not None and repeat.progress == self._progress:
                extra = queued.attempts < 4 * _SAME_ERRORS
                tries_left = min(tries_left, repeat.tries_left + extra)
            repeat = self._repeats[uid] = _RepeatedFailure(self._progress, failure, tries_left)
        repeat.progress = self._progress
        repeat.tries_left -= 1
