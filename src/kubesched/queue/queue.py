"""Moves pods between the places where they wait. docs/queue.md has the state machine.

Nothing here sleeps: the caller asks what is due, so any clock will do.

A hint that says Queue only marks a group of pods in the pool as woken. Its first pod, the
representative, is then queued like any other. When its turn comes, a recheck decides whether it
gets an attempt or the whole group goes on waiting. So room for one pod costs one attempt, and no
room costs none.
"""

import math
from collections.abc import Awaitable, Callable, Hashable, Iterator
from dataclasses import KW_ONLY, dataclass, replace

from kubesched.framework.clock import Clock
from kubesched.framework.hints import ClusterEvent, Whose
from kubesched.framework.requeueing import Wake
from kubesched.framework.runtime import Framework
from kubesched.framework.status import Code
from kubesched.objects import Features, Pod
from kubesched.queue.entry import NOBODY, Place, QueuedPod, Rejected
from kubesched.queue.eventlog import EventLog
from kubesched.queue.heap import Heap, Lanes
from kubesched.queue.pool import UnschedulablePool, WaitingGroup

FLUSH_INTERVAL = 30
_EVENT_LOG_LIMIT = 20_000
_IN_NO_QUEUE = (Place.NEW, Place.BINDING)


@dataclass(frozen=True)
class QueueSettings:
    initial_backoff: float = 1
    max_backoff: float = 10
    max_in_pool: float = 300
    precise: bool = True
    """False makes every hint that says Queue cost an attempt, as upstream's do."""
    pop_from_backoff: bool = True

    def for_release(self, features: Features) -> "QueueSettings":
        """A recheck would do the work of the hints that a release is told to go without."""
        precise = self.precise and features.queueing_hints
        return replace(self, precise=precise, pop_from_backoff=features.pop_from_backoff)


Recheck = Callable[[QueuedPod], Awaitable[tuple[Rejected, str] | None]]
"""None if the pod could now fit or preempt; else who rejects it now, and the message."""


@dataclass(eq=False, repr=False)
class SchedulingQueue:
    settings: QueueSettings
    clock: Clock
    _: KW_ONLY
    recheck: Recheck
    on_move: Callable[[QueuedPod, Place, str], None]
    """Gets the pod in its new place, the old place, and the cause."""
    on_new_reasons: Callable[[QueuedPod], None]
    lanes: bool = False

    def __post_init__(self) -> None:
        self._pods: dict[str, QueuedPod] = {}
        self._active: Heap[QueuedPod] | Lanes = Lanes() if self.lanes else Heap()
        self._backoff: Heap[QueuedPod] = Heap()
        self._error_backoff: Heap[QueuedPod] = Heap()
        self.pool = UnschedulablePool()
        self.in_flight_events = EventLog(_EVENT_LOG_LIMIT)
        self._flushed_events = EventLog(_EVENT_LOG_LIMIT)

    def __iter__(self) -> Iterator[QueuedPod]:
        return iter(list(self._pods.values()))

    def __len__(self) -> int:
        return len(self._pods)

    def get(self, pod: Pod) -> QueuedPod | None:
        return self._pods.get(pod.metadata.uid)

    # Pods come, change and go.

    def add(self, pod: Pod, framework: Framework) -> None:
        queued = self._pods[pod.uid] = QueuedPod(pod, framework, self.clock.now())
        _rank(queued)
        self._admit(queued, "UnschedulablePodAdd", at_once=True)

    def update(self, pod: Pod, events: list[ClusterEvent]) -> None:
        """`events` are the pod's own changes, which only it hears of."""
        queued = self._pods[pod.uid]
        queued.pod = pod
        if events:
            queued.forget_sharing_key()
        if not events or queued.place is Place.BINDING:
            return
        cause = events[0].type.label
        _rank(queued)
        for event in events:
            self.in_flight_events.record(event)
            self._flushed_events.record(event)
        if queued.place is Place.GATED or (queued.place is Place.POOL and pod.terminating):
            self._admit(queued, cause)
        elif queued.place is Place.POOL:
            old = self.pool.group_of[queued]
            woken_by = old.woken_by
            self._leave(queued)
            group = self._join_pool(queued)
            # What the plugins read of it has changed, so the old verdict says nothing.
            differs = group.key != old.key or queued.rejected.unit
            changed = Wake.AFTER_BACKOFF if differs or woken_by else Wake.NO
            self._wake(group, max(changed, self._hinted(queued, events)), woken_by or cause)
        elif queued.place is Place.ACTIVE:
            self._active.push(queued, queued.sort_key)

    def remove(self, pod: Pod, cause: str) -> None:
        if (queued := self._pods.pop(pod.metadata.uid, None)) is not None:
            self._leave(queued)
            self._flushed_events.leave(queued)
            self._move(queued, Place.GONE, cause)

    # Attempts.

    @property
    def has_work(self) -> bool:
        return bool(self._active or (self._backoff and self.settings.pop_from_backoff))

    async def pop(self) -> QueuedPod | None:
        """The next pod to try. None if the first one needed only a recheck, or is gated."""
        queued = self._active.first() or self._backoff.first()
        assert queued is not None, "ask has_work first"
        if queued.place is Place.POOL:
            cause = self.pool.group_of[queued].woken_by
            if not (await self._deserves_attempt(queued) and self._admit(queued, cause)):
                return None
        self.take(queued, "PopFromBackoffQ" if queued.place is Place.BACKOFF else "Pop")
        return queued

    def take(self, queued: QueuedPod, cause: str) -> None:
        """Starts an attempt. A unit's members are taken from wherever they wait."""
        self._leave(queued)
        if queued.flushed is not None:
            # An event since the flush would have woken the pod anyway, so no hint is to blame.
            if self._hinted(queued, self._flushed_events.since_joining(queued)):
                queued.flushed = None
            self._flushed_events.leave(queued)
        queued.attempts += 1
        queued.rejected, queued.activated_in_flight = NOBODY, False
        if queued.first_attempt_at is None:
            queued.first_attempt_at = self.clock.now()
        self.in_flight_events.join(queued)
        self._move(queued, Place.IN_FLIGHT, cause)

    def put_back(self, queued: QueuedPod) -> None:
        """Its attempt went to the other members of its unit."""
        queued.attempts -= 1
        self._admit(queued, "ForceActivate", at_once=True)

    def done(self, queued: QueuedPod) -> None:
        """Nothing can reject the pod any more, so events need not be kept for it."""
        if queued.place is Place.IN_FLIGHT:
            self.in_flight_events.leave(queued)
            self._move(queued, Place.BINDING, "Permitted")

    def fail(self, queued: QueuedPod, rejected: Rejected, message: str) -> None:
        if queued.place is Place.GONE:
            return
        if rejected.must_try or not self.settings.precise:
            rejected = rejected._replace(must_try=True, useless=NOBODY.useless)
        queued.rejected, queued.message, queued.flushed = rejected, message, None
        if rejected.plugins:
            queued.rejections, queued.errors = queued.rejections + 1, 0
        else:
            queued.errors += 1
        self._start_backoff(queued)
        wake = Wake.AFTER_BACKOFF
        if rejected.plugins:
            missed = self.in_flight_events.since_joining(queued)
            wake = self._hinted(queued, missed)
            wake = max(wake, Wake.AFTER_BACKOFF if queued.activated_in_flight else Wake.NO)
        if wake:
            self._admit(queued, "ScheduleAttemptFailure", at_once=wake is Wake.AT_ONCE)
        else:
            self._leave(queued)
            # Its failure holds for its group, whose pods would otherwise take turns for ever.
            self._clear_wake(self._join_pool(queued))
            self._move(queued, Place.POOL, "ScheduleAttemptFailure")

    # What ends a wait.

    def on_event(self, event: ClusterEvent, max_priority: float = math.inf) -> None:
        self.in_flight_events.record(event)
        self._flushed_events.record(event)
        if not self.pool.group_of:
            return
        for group in self.pool.listening(event):
            head = group.head
            for pod in group.distinct.values() or [head.pod]:
                if pod.priority <= max_priority and (wake := self._hinted(head, [event], pod)):
                    self._wake(group, wake, event.type.label)
                    break

    def activate(self, pod: Pod) -> None:
        queued = self.get(pod)
        if queued is None or queued.place in (Place.ACTIVE, Place.BINDING):
            return
        if queued.place is Place.IN_FLIGHT:
            queued.activated_in_flight = True
        else:
            self._admit(queued, "ForceActivate", at_once=True)

    def release_expired(self) -> None:
        for heap in (self._backoff, self._error_backoff):
            while (queued := heap.first()) is not None and not self._backing_off(queued):
                heap.discard(queued)
                self._active.push(queued, queued.sort_key)
                if queued.place is not Place.POOL:
                    self._move(queued, Place.ACTIVE, "BackoffComplete")

    @property
    def next_expiry(self) -> float:
        firsts = self._backoff.first(), self._error_backoff.first()
        return min((each.backoff_ends for each in firsts if each is not None), default=math.inf)

    def flush(self) -> None:
        """Retries pods that a wrong hint may have missed. Call every `FLUSH_INTERVAL` seconds."""
        oldest = self.clock.now() - self.settings.max_in_pool
        for queued, group in list(self.pool.group_of.items()):
            if queued.place is Place.POOL and queued.timestamp < oldest:
                if not group.woken_by:
                    queued.flushed = queued.rejected
                    self._flushed_events.leave(queued)
                    self._flushed_events.join(queued)
                self._admit(queued, "UnschedulableTimeout")
            elif queued.gate_failed:
                self._admit(queued, "UnschedulableTimeout")

    @property
    def flush_period(self) -> float | None:
        """How often the flush retries a pod. None if it never does, or if backoff has a say."""
        stay = self.settings.max_in_pool
        period = (stay // FLUSH_INTERVAL + 1) * FLUSH_INTERVAL
        return period if self.settings.max_backoff + 1 <= stay < math.inf else None

    def count_failures(self, rounds: int, period: float) -> None:
        """As if each pod in the pool will have failed that many more times, a period apart."""
        for group in self.pool:
            for queued in [each for each in group.members if each.place is Place.POOL]:
                queued.attempts += rounds
                queued.rejections += rounds
                queued.timestamp += rounds * period
                queued.backoff_ends += rounds * period
                _rank(queued)
                group.members.push(queued, queued.sort_key)

    def _hinted(
        self, queued: QueuedPod, events: list[ClusterEvent] | None, member: Pod | None = None
    ) -> Wake:
        if events is None:
            return Wake.AFTER_BACKOFF
        pod, rejected, wake = member or queued.pod, queued.rejected, Wake.NO
        wakes = queued.framework.requeueing.wakes
        for event in events:
            if event.type.whose is Whose.OWN and event.subject.uid != pod.uid:
                continue
            # The room that the pod itself gives back is of no use to it.
            if event.type.whose is Whose.ASSIGNED and event.subject.uid == pod.uid:
                continue
            wake = max(wake, wakes(pod, rejected.wakers, rejected.pending, event, rejected.useless))
            if wake is Wake.AT_ONCE or (wake and not rejected.pending):
                break
        return wake

    def _wake(self, group: WaitingGroup, wake: Wake, cause: str) -> None:
        if not wake:
            return
        if group.head.rejected.must_try:
            for queued in list(group.members):
                self._admit(queued, cause, at_once=wake is Wake.AT_ONCE)
        elif not group.woken_by:
            group.woken_by = cause
            self._queue_representative(group)

    def _queue_representative(self, group: WaitingGroup) -> None:
        queued = group.representative = group.head
        # With lanes, their rank must say who gets the room, and not whose backoff ends first.
        waits = self._backing_off(queued) and queued.lane is None
        self._push(queued, self._backoff if waits else self._active)

    async def _deserves_attempt(self, representative: QueuedPod) -> bool:
        group, key = self.pool.group_of[representative], self._sharing_key(representative)
        if key != group.key[1] and len(group.members) > 1:
            self._regroup(group)
            return False
        if (verdict := await self.recheck(representative)) is not None:
            self._keep_waiting(group, key, *verdict)
        return verdict is None

    def _regroup(self, group: WaitingGroup) -> None:
        """A plugin now reads more of the pods than when they were found alike."""
        cause, members = group.woken_by, list(group.members)
        self._clear_wake(group)
        for queued in members:
            self.pool.remove(queued)
        for each in dict.fromkeys(map(self._join_pool, members)):
            self._wake(each, Wake.AFTER_BACKOFF, cause)

    def _clear_wake(self, group: WaitingGroup) -> None:
        if group.representative is not None:
            self._active.discard(group.representative)
            self._backoff.discard(group.representative)
        group.woken_by, group.representative = "", None

    def _keep_waiting(
        self, group: WaitingGroup, key: Hashable, rejected: Rejected, message: str
    ) -> None:
        self._clear_wake(group)
        before, _ = group.key
        if (rejected, key) != group.key:
            for queued in list(group.members):
                self.pool.remove(queued)
                queued.rejected = rejected
                self.pool.add(queued, key)
                if rejected.reasons != before.reasons:
                    queued.message = message
                    self.on_new_reasons(queued)

    # Moving.

    def _admit(self, queued: QueuedPod, cause: str, *, at_once: bool = False) -> bool:
        """To the active or a backoff queue; False if PreEnqueue gates the pod instead."""
        self._leave(queued)
        # A terminating pod's turn removes it, and frees any room that is kept for it.
        gate = None if queued.pod.terminating else queued.framework.requeueing.gate(queued.pod)
        queued.gate_failed = gate is not None and gate.code is Code.ERROR
        if gate is not None:
            plugins = frozenset([gate.plugin])
            queued.rejected = Rejected(plugins, plugins, must_try=True)
            queued.message = gate.message
            queued.flushed = None
            self._flushed_events.leave(queued)
            self._join_pool(queued)
            if queued.place is not Place.GATED:
                self._move(queued, Place.GATED, cause)
            return False
        if at_once or not self._backing_off(queued):
            heap, place = self._active, Place.ACTIVE
        elif queued.errors or queued.rejected.pause:
            heap, place = self._error_backoff, Place.ERROR_BACKOFF
        else:
            heap, place = self._backoff, Place.BACKOFF
        self._push(queued, heap)
        self._move(queued, place, cause)
        return True

    def _push(self, queued: QueuedPod, heap: Heap[QueuedPod] | Lanes) -> None:
        key = queued.sort_key
        heap.push(queued, key if heap is self._active else (queued.backoff_ends, key))

    def _join_pool(self, queued: QueuedPod) -> WaitingGroup:
        group = self.pool.add(queued, self._sharing_key(queued))
        if queued.rejected.unit:
            key = queued.framework.requeueing.sharing_key(queued.pod, queued.rejected.wakers)
            group.distinct[key] = queued.pod
        return group

    def _sharing_key(self, queued: QueuedPod) -> Hashable:
        pod, rejected = queued.pod, queued.rejected
        if rejected.must_try or rejected.unit:
            return rejected.unit or pod.uid
        is_shared = queued.framework.requeueing.declared >= rejected.wakers
        return queued.lane, queued.sharing_key() if is_shared else pod.uid

    def _leave(self, queued: QueuedPod) -> None:
        if queued.place is Place.IN_FLIGHT:
            self.in_flight_events.leave(queued)
        elif queued.place is Place.ACTIVE:
            self._active.discard(queued)
        elif queued.place not in _IN_NO_QUEUE:
            for heap in (self._active, self._backoff, self._error_backoff):
                heap.discard(queued)
            group = self.pool.remove(queued)
            if group is not None and group.representative is queued and group.members:
                self._queue_representative(group)

    def _move(self, queued: QueuedPod, place: Place, cause: str) -> None:
        before, queued.place = queued.place, place
        self.on_move(queued, before, cause)

    def _start_backoff(self, queued: QueuedPod) -> None:
        settings = self.settings
        doublings = min((queued.errors or queued.rejections) - 1, 62)
        delay = min(settings.initial_backoff * 2**doublings, settings.max_backoff)
        delay = max(delay, queued.rejected.pause)
        queued.timestamp = self.clock.now()
        # Upstream compares whole seconds, and a pod still backs off in the second of its expiry.
        queued.backoff_ends = math.floor(queued.timestamp + delay) + 1
        _rank(queued)

    def _backing_off(self, queued: QueuedPod) -> bool:
        return queued.backoff_ends > self.clock.now()


def _rank(queued: QueuedPod) -> None:
    requeueing = queued.framework.requeueing
    queued.sort_key = requeueing.sort_key(queued.pod, queued.timestamp)
    if requeueing.lanes:
        queued.lane = requeueing.lane_of(queued.pod)
