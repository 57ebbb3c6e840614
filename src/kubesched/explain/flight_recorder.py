"""The flight recorder: the latest decisions as they were made, in bounded memory.

The scheduler's thread writes, and keeps only plain values. Any thread may read: it takes copies
of the containers, each in one step, and does all the formatting.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from datetime import timedelta
from heapq import nlargest, nsmallest
from itertools import chain, count
from sys import getsizeof
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, to_builtins

from kubesched.cluster import IntArray
from kubesched.explain.score_summary import ScoreSummary, summarize_once
from kubesched.framework.filtering import Diagnosis
from kubesched.framework.status import PROCEEDING, Code, Status
from kubesched.manifests.revisions import owner_name
from kubesched.objects import Pod
from kubesched.queue import Place, QueuedPod
from kubesched.scheduler import Decision, Observer, Scheduler
from kubesched.scheduler.metrics import pending_by_queue

_MAX_BYTES = 10_000_000
_MAX_MESSAGE = 4000
_MAX_REASON = 300
_MAX_REASONS = 10
_MAX_REJECTIONS = 10
_NODES_NAMED = 3
_MAX_VICTIMS = 250
# What the containers and numbers of each part take, rounded up. Texts are measured.
_RECORD_BYTES = 680
_SUMMARY_BYTES = 900
_PLUGIN_BYTES = 80
_REJECTION_BYTES = 350
_INTERNAL = ("number", "at", "wokenBy", "waited", "places", "size")

_READY_OR_BACKING_OFF = frozenset([Place.ACTIVE, Place.BACKOFF, Place.ERROR_BACKOFF])
_WAITING_OR_GONE = frozenset([Place.POOL, Place.GATED, Place.GONE])


class Role(NamedTuple):
    """Where a replica stands in the election."""

    leading_since: float | None = 0
    """None for a standby."""
    leader: str = ""
    unready: str | None = None


class RecordQuery(NamedTuple):
    """What is empty matches all. Names are spelled as `owner_name` does."""

    pod: str = ""
    workload: str = ""
    namespace: str = ""
    victim: str = ""
    node: str = ""
    limit: int = 100

    def covers(self, pod: str, workload: str) -> bool:
        in_namespace = not self.namespace or pod.startswith(f"{self.namespace}/")
        return in_namespace and self.pod in ("", pod) and self.workload in ("", workload)


class _RecordedRejection(Struct):
    plugin: str
    reasons: list[str]
    count: int
    nodes: list[str]


class _Record(Struct, rename="camel"):
    """Served field by field, but for those in `_INTERNAL`."""

    number: int
    at: float
    pod: str
    uid: str
    workload: str
    priority: int
    profile: str
    attempt: int
    woken_by: str
    waited: float
    places: tuple[int, ...]
    node: str | None
    nodes: int
    feasible: int
    scores: ScoreSummary | None
    outcome: str = "binding"
    message: str | None = None
    failed_plugin: str | None = None
    rejections: tuple[_RecordedRejection, ...] = ()
    nominated_node: str | None = None
    victims: dict[str, int] | None = None
    """With their priorities."""
    obstacles: tuple[str, ...] = ()
    binding_seconds: float | None = None
    size: int = 0

    def fail(self, status: Status) -> None:
        self.message = _truncated(status.message, _MAX_MESSAGE) or None
        self.failed_plugin = status.plugin or None
        rejected = "preempts" if self.victims else "unschedulable"
        self.outcome = rejected if status.rejected else "error"

    def measure(self) -> int:
        size = _RECORD_BYTES + len(self.pod) + len(self.workload) + len(self.node or "")
        if self.scores is not None:
            size += _SUMMARY_BYTES + _PLUGIN_BYTES * len(self.scores.plugins)
        if self.outcome != "bound":
            texts = [self.message, *(self.victims or ()), *self.obstacles]
            for each in self.rejections:
                texts += each.reasons + each.nodes
            size += _REJECTION_BYTES * len(self.rejections) + getsizeof(self.victims)
            size += 8 * len(texts) + sum(map(getsizeof, texts))
        return size


class _Ring:
    def __init__(self, max_bytes: int) -> None:
        self.records: deque[_Record] = deque()
        self.dropped_until = 0.0
        self._bytes_left = max_bytes

    def add(self, record: _Record) -> None:
        record.size = record.measure()
        self.records.append(record)
        self._bytes_left -= record.size
        while self._bytes_left < 0:
            dropped = self.records.popleft()
            self._bytes_left += dropped.size
            self.dropped_until = max(self.dropped_until, dropped.at)


class Recorder(Observer):
    """Add it to the scheduler's observers. Pods are named "namespace/name"."""

    def __init__(
        self, scheduler: Scheduler, role: Callable[[], Role] = Role, max_bytes: int = _MAX_BYTES
    ) -> None:
        self._scheduler, self._role, self._now = scheduler, role, scheduler.clock.now
        self._started = self._now()
        self._numbers = count()
        # Two rings, so that a burst of pods that fit cannot push out why another one does not.
        self._bound = _Ring(max_bytes // 2)
        self._failed = _Ring(max_bytes // 2)
        self._binding: dict[QueuedPod, _Record] = {}
        self._woken_by: dict[QueuedPod, str] = {}
        self._places = dict.fromkeys(Place, 0) | Counter(each.place for each in scheduler.queue)

    def moved(self, queued: QueuedPod, before: Place, cause: str) -> None:
        place, places = queued.place, self._places
        places[before] -= 1
        places[place] += 1
        if place in _READY_OR_BACKING_OFF:
            if cause != "BackoffComplete":
                self._woken_by[queued] = cause
        elif place in _WAITING_OR_GONE:
            self._woken_by.pop(queued, None)
        elif queued in self._binding:
            self._binding[queued].outcome = "binding"

    def decided(self, queued: QueuedPod, decision: Decision) -> None:
        search, now = decision.search, self._now()
        record = _Record(
            next(self._numbers),
            now,
            queued.pod.key,
            queued.pod.metadata.uid,
            owner_name(queued.pod),
            queued.pod.priority,
            queued.framework.name,
            queued.attempts,
            self._woken_by.pop(queued, ""),
            now - queued.timestamp,
            tuple(self._places.values()),
            decision.node or None,
            len(self._scheduler.cluster.nodes if search is None else search.diagnosis.nodes),
            0 if search is None else len(search.feasible),
            None if decision.scores is None else summarize_once(decision.scores, decision.winner),
        )
        if decision.status.code in PROCEEDING:
            if decision.status.code is Code.WAIT:
                record.outcome = "waiting"
            self._binding[queued] = record
            return
        if search is not None and not search.feasible:
            record.rejections = _largest_rejections(search.diagnosis)
        record.nominated_node = decision.nominated_node or None
        if decision.victims:
            record.victims = {each.key: each.priority for each in decision.victims[:_MAX_VICTIMS]}
            record.obstacles = _brief(decision.obstacles)
        record.fail(decision.status)
        self._failed.add(record)

    def binding_ended(self, queued: QueuedPod, node_name: str, status: Status) -> None:
        if (record := self._binding.get(queued)) is None:
            return
        record.binding_seconds = self._now() - record.at
        if status.code is Code.SUCCESS:
            record.outcome = "bound"
            self._bound.add(record)
        else:
            record.fail(status)
            self._failed.add(record)
        del self._binding[queued]

    def decisions(self, query: RecordQuery) -> dict[str, Any]:
        """The newest first."""
        # In this order, a record that moves to a ring meanwhile is seen at least once.
        rings = (ring.records.copy() for ring in (self._bound, self._failed))
        records = {
            record.number: record
            for record in chain(self._binding.copy().values(), *rings)
            if query.covers(record.pod, record.workload)
            if query.node in ("", record.node, record.nominated_node)
            if not query.victim or query.victim in (record.victims or ())
        }
        newest = [self._decision(records[number]) for number in nlargest(query.limit, records)]
        return {"decisions": newest, "total": len(records), "replica": self._replica()}

    def queue(self, query: RecordQuery) -> dict[str, Any]:
        """The pods that are not bound yet, by priority and then by how long they have waited."""
        in_queue = list(self._scheduler.queue)
        matching = [each for each in in_queue if query.covers(each.pod.key, owner_name(each.pod))]
        first = nsmallest(query.limit, matching, key=lambda e: (-e.pod.priority, e.timestamp))
        return {
            "pending": pending_by_queue(Counter(queued.place for queued in in_queue)),
            "total": len(matching),
            "pods": [self._queued(each) for each in first],
            "causes": self._by_cause(matching, query),
            "replica": self._replica(),
        }

    def _replica(self) -> dict[str, Any]:
        role, since = self._role(), None
        if role.leading_since is not None:
            dropped = self._bound.dropped_until, self._failed.dropped_until
            since = self._time(max(self._started, role.leading_since, *dropped))
        return {
            "standby": since is None,
            "leader": role.leader or None,
            "unready": role.unready,
            "profiles": list(self._scheduler.frameworks),
            "recordedSince": since,
        }

    def _by_cause(self, in_queue: list[QueuedPod], query: RecordQuery) -> list[dict[str, Any]]:
        """The largest first. Pods that no scheduler has tried count too, whichever they name."""
        groups: dict[tuple[str, tuple[str, ...], frozenset[str]], list[Pod]] = defaultdict(list)
        for queued in in_queue:
            outcome, reasons = self._cause(queued)
            plugins = queued.rejected.plugins if reasons else frozenset()
            groups[outcome, _brief(reasons), plugins].append(queued.pod)
        for pod in self._scheduler.cluster.objects(Pod).copy():
            if pod.spec.node_name or pod.condition("PodScheduled"):
                continue
            if not self._scheduler.framework_for(pod) and query.covers(pod.key, owner_name(pod)):
                groups["unserved", (pod.spec.scheduler_name,), frozenset()].append(pod)
        largest = nlargest(query.limit, groups.items(), key=lambda group: len(group[1]))
        return [
            {
                "outcome": outcome,
                "reasons": list(reasons),
                "rejectedBy": sorted(plugins),
                "workloads": Counter(map(owner_name, pods)),
                "example": pods[0].key,
            }
            for (outcome, reasons, plugins), pods in largest
        ]

    def _cause(self, queued: QueuedPod) -> tuple[str, list[str]]:
        if queued.place is Place.GATED:
            return "gated", [queued.message]
        if queued in self._binding or not queued.message:
            return "under-way", []
        if self._scheduler.cluster.nominated_node(queued.pod):
            return "nominated", []
        outcome = "error" if queued.errors and self._scheduler.cluster.nodes else "unschedulable"
        return outcome, sorted(queued.rejected.reasons) or [queued.message]

    def _time(self, at: float) -> str:
        time = self._scheduler.clock.wall() - timedelta(seconds=self._now() - at)
        return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def _decision(self, record: _Record) -> dict[str, Any]:
        return {key: each for key, each in to_builtins(record).items() if key not in _INTERNAL} | {
            "time": self._time(record.at),
            "scores": record.scores and record.scores.to_json(),
            "victims": list(record.victims or ()),
            "victimPriorities": record.victims or {},
            "bindingSeconds": record.binding_seconds and round(record.binding_seconds, 3),
            "queue": {
                "wokenBy": record.woken_by,
                "waitedSeconds": round(record.waited, 3),
                "pending": pending_by_queue(dict(zip(Place, record.places, strict=True))),
            },
        }

    def _queued(self, queued: QueuedPod) -> dict[str, Any]:
        now, pod = self._now(), queued.pod
        return {
            "pod": pod.key,
            "uid": pod.uid,
            "profile": queued.framework.name,
            "place": queued.place.value,
            "priority": pod.priority,
            "attempts": queued.attempts,
            "waitedSeconds": round(now - queued.timestamp, 3),
            "backoffSeconds": round(max(0, queued.backoff_ends - now), 3),
            "rejectedBy": sorted(queued.rejected.plugins),
            "message": _truncated(queued.message, _MAX_MESSAGE) or None,
        }


def _largest_rejections(diagnosis: Diagnosis) -> tuple[_RecordedRejection, ...]:
    """A reason can name its node, and then there are as many verdicts as nodes."""
    merged: dict[tuple[str, tuple[str, ...]], IntArray] = {}
    for plugin, status, positions in diagnosis.first_verdicts:
        # One reason can come twice: where evicting might help, and where it would not.
        if (earlier := merged.get((plugin, status.reasons))) is not None:
            positions = np.flatnonzero(np.bincount(np.concatenate((earlier, positions))) > 0)
        merged[plugin, status.reasons] = positions
    largest = nlargest(_MAX_REJECTIONS, merged.items(), key=lambda item: len(item[1]))
    select = diagnosis.nodes.select
    return tuple(
        _RecordedRejection(plugin, [*_brief(why)], len(rows), [*select(rows[:_NODES_NAMED]).names])
        for (plugin, why), rows in largest
    )


def _brief(reasons: Sequence[str]) -> tuple[str, ...]:
    return tuple(_truncated(reason, _MAX_REASON) for reason in reasons[:_MAX_REASONS])


def _truncated(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
