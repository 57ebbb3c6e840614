"""The flight recorder: the latest decisions as they were made, in bounded memory.

The scheduler's thread writes, and keeps only plain values. Any thread may read: it takes copies
of the containers, each in one step, and does all the formatting.
"""

from collections import Counter, deque
from datetime import timedelta
from heapq import nlargest, nsmallest
from itertools import count
from sys import getsizeof
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from kubesched.cluster import IntArray
from kubesched.explain.score_summary import ScoreSummary, summarize_once
from kubesched.framework.diagnosis import Diagnosis
from kubesched.framework.status import PROCEEDING, Code, Status
from kubesched.queue import Place, QueuedPod
from kubesched.scheduler import Decision, Observer, Scheduler
from kubesched.scheduler.metrics import pending_by_queue

MAX_BYTES = 10_000_000
DEFAULT_LIMIT = 100

_MAX_MESSAGE = 4000
_MAX_REASON = 300
_MAX_REASONS = 10
_MAX_REJECTIONS = 10
_NODES_NAMED = 3
_MAX_VICTIMS = 250
# What the containers and numbers of each part take, rounded up. Texts are measured.
_RECORD_BYTES = 600
_SUMMARY_BYTES = 900
_PLUGIN_BYTES = 80
_REJECTION_BYTES = 350

_READY_OR_BACKING_OFF = frozenset([Place.ACTIVE, Place.BACKOFF, Place.ERROR_BACKOFF])
_WAITING_OR_GONE = frozenset([Place.POOL, Place.GATED, Place.GONE])


class _RecordedRejection(NamedTuple):
    plugin: str
    reasons: tuple[str, ...]
    node_count: int
    nodes: tuple[str, ...]


class _Record(Struct):
    number: int
    at: float
    pod: str
    uid: str
    profile: str
    attempt: int
    woken_by: str
    waited: float
    places: tuple[int, ...]
    node: str
    nodes: int
    feasible: int
    scores: ScoreSummary | None
    outcome: str = "binding"
    message: str = ""
    failed_plugin: str = ""
    rejections: tuple[_RecordedRejection, ...] = ()
    nominated_node: str = ""
    victims: tuple[str, ...] = ()
    binding_seconds: float | None = None
    size: int = 0

    def fail(self, status: Status) -> None:
        self.message, self.failed_plugin = _truncated(status.message, _MAX_MESSAGE), status.plugin
        rejected = "preempts" if self.victims else "unschedulable"
        self.outcome = rejected if status.rejected else "error"

    def measure(self) -> int:
        size = _RECORD_BYTES + len(self.pod) + len(self.node)
        if self.scores is not None:
            size += _SUMMARY_BYTES + _PLUGIN_BYTES * len(self.scores.plugins)
        if self.outcome != "bound":
            texts = [self.message, *self.victims]
            for each in self.rejections:
                texts += each.reasons + each.nodes
            size += _REJECTION_BYTES * len(self.rejections) + 8 * len(texts)
            size += sum(map(getsizeof, texts))
        return size


class _Ring:
    def __init__(self, max_bytes: int) -> None:
        self.records: deque[_Record] = deque()
        self._bytes_left = max_bytes

    def add(self, record: _Record) -> None:
        record.size = record.measure()
        self.records.append(record)
        self._bytes_left -= record.size
        while self._bytes_left < 0:
            self._bytes_left += self.records.popleft().size


class Recorder(Observer):
    """Add it to the scheduler's observers. Pods are named "namespace/name"."""

    def __init__(self, scheduler: Scheduler, max_bytes: int = MAX_BYTES) -> None:
        self._scheduler = scheduler
        self._now = scheduler.clock.now
        self._numbers = count()
        # Two rings, so that a burst of pods that fit cannot push out why another one does not.
        self._bound = _Ring(max_bytes // 2)
        self._failed = _Ring(max_bytes // 2)
        self._binding: dict[QueuedPod, _Record] = {}
        self._woken_by: dict[QueuedPod, str] = {}
        self._places = dict.fromkeys(Place, 0)
        self._places.update(Counter(queued.place for queued in scheduler.queue))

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
            queued.framework.name,
            queued.attempts,
            self._woken_by.pop(queued, ""),
            now - queued.timestamp,
            tuple(self._places.values()),
            decision.node,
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
        record.nominated_node = decision.nominated_node
        record.victims = tuple(victim.key for victim in decision.victims[:_MAX_VICTIMS])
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

    def decisions(self, pod: str | None = None, limit: int = DEFAULT_LIMIT) -> dict[str, Any]:
        """The newest first."""
        # In this order, a record that moves to a ring meanwhile is seen at least once.
        parts = self._binding.copy().values(), self._bound.records.copy()
        records = {
            record.number: record
            for part in (*parts, self._failed.records.copy())
            for record in part
            if pod in (None, record.pod)
        }
        newest = [self._decision(records[number]) for number in nlargest(limit, records)]
        return {"decisions": newest, "total": len(records)}

    def queue(self, pod: str | None = None, limit: int = DEFAULT_LIMIT) -> dict[str, Any]:
        """The pods that are not bound yet, by priority and then by how long they have waited."""
        in_queue = list(self._scheduler.queue)
        matching = in_queue if pod is None else [each for each in in_queue if each.pod.key == pod]
        first = nsmallest(limit, matching, key=lambda each: (-each.pod.priority, each.timestamp))
        return {
            "pending": pending_by_queue(Counter(queued.place for queued in in_queue)),
            "total": len(matching),
            "pods": [self._queued(each) for each in first],
        }

    def _decision(self, record: _Record) -> dict[str, Any]:
        time = self._scheduler.clock.wall() - timedelta(seconds=self._now() - record.at)
        return {
            "pod": record.pod,
            "uid": record.uid,
            "profile": record.profile,
            "time": time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "attempt": record.attempt,
            "outcome": record.outcome,
            "node": record.node or None,
            "message": record.message or None,
            "failedPlugin": record.failed_plugin or None,
            "nodes": record.nodes,
            "feasible": record.feasible,
            "scores": record.scores and record.scores.to_json(),
            "rejections": [
                {"plugin": plugin, "reasons": list(reasons), "count": total, "nodes": list(nodes)}
                for plugin, reasons, total, nodes in record.rejections
            ],
            "nominatedNode": record.nominated_node or None,
            "victims": list(record.victims),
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
    return tuple(
        _RecordedRejection(
            plugin,
            tuple(_truncated(reason, _MAX_REASON) for reason in reasons[:_MAX_REASONS]),
            len(positions),
            tuple(diagnosis.nodes.select(positions[:_NODES_NAMED]).names),
        )
        for (plugin, reasons), positions in largest
    )


def _truncated(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
