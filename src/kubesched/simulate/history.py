"""What happened to each pod, and how deep the queue was, for the report and the trace."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from kubesched.explain.score_summary import ScoreSummary, summarize_once
from kubesched.framework.clock import Clock
from kubesched.framework.status import Code, Status
from kubesched.objects import Pod
from kubesched.queue import Place, QueuedPod
from kubesched.scheduler import Decision, Observer
from kubesched.simulate.simulation import Simulation

_KEPT_ENTRIES, _FIRST = 20, 6


class HistoryEntry(NamedTuple):
    time: float
    what: str
    detail: str = ""


class Depth(NamedTuple):
    time: float
    attempts: int
    active: int
    backoff: int
    unschedulable: int
    gated: int


@dataclass(slots=True)
class PodHistory:
    entries: list[HistoryEntry] = field(default_factory=list)
    """The first and the last ones, and between them one that counts the others."""
    length: int = 0
    scores: ScoreSummary | None = None
    refusals: Counter[str] | None = None
    """If only one node was feasible: how many others each plugin refused, with its reasons."""


class History(Observer):
    def __init__(self, simulation: Simulation) -> None:
        self._now = simulation.clock.now
        self.by_uid: defaultdict[str, PodHistory] = defaultdict(PodHistory)
        self._depths: list[Depth] = []
        self._places: Counter[Place] = Counter()
        self._attempts = 0
        self._last_move = 0.0
        simulation.api.subscribe(Pod, self._pod_changed)

    @property
    def depths(self) -> list[Depth]:
        """At each attempt, at the end of each moment in which a pod moved, and now."""
        return [*self._depths, self._depth(self._last_move), self._depth(self._now())]

    def decided(self, queued: QueuedPod, decision: Decision) -> None:
        pod, status = queued.pod, decision.status
        if decision.node:
            pod_history, scores = self._record(pod, "chose", decision.node), decision.scores
            pod_history.scores = None if scores is None else summarize_once(scores, decision.winner)
            pod_history.refusals = _refusals(decision) if scores is None else None
        if status.code is Code.WAIT:
            self._record(pod, "waits at Permit")
        elif status.code is not Code.SUCCESS:
            self._record(pod, "rejected" if status.rejected else "failed", status.message)
        if decision.victims:
            victims = ", ".join(sorted(victim.key for victim in decision.victims))
            self._record(pod, "preempts", f"{victims} on {decision.nominated_node}")

    def binding_ended(self, queued: QueuedPod, node_name: str, status: Status) -> None:
        if status.code is not Code.SUCCESS:
            self._record(queued.pod, "failed", f"{status.plugin}: {status.message}")

    def moved(self, queued: QueuedPod, before: Place, cause: str) -> None:
        if self._now() > self._last_move:
            self._depths.append(self._depth(self._last_move))
            self._last_move = self._now()
        self._places[before] -= 1
        self._places[queued.place] += 1
        if queued.place is Place.IN_FLIGHT:
            self._depths.append(self._depth(self._now()))
            self._attempts += 1
        elif queued.place is Place.GATED:
            self._record(queued.pod, "gated", queued.message)
        elif before in (Place.POOL, Place.GATED) and queued.place not in (before, Place.GONE):
            self._record(queued.pod, "woken by", cause)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is None:
            return
        if new is None:
            self._record(old, "deleted")
        elif new.spec.node_name and not old.spec.node_name:
            self._record(new, "bound to", new.spec.node_name)
        elif new.finished and not old.finished:
            self._record(new, "ended")
        elif new.terminating and not old.terminating:
            self._record(new, "told to stop")

    def _record(self, pod: Pod, what: str, detail: str = "") -> PodHistory:
        pod_history = self.by_uid[pod.uid]
        entries = pod_history.entries
        entries.append(HistoryEntry(self._now(), what, detail))
        pod_history.length += 1
        if len(entries) > _KEPT_ENTRIES:
            gap = f"{pod_history.length - _KEPT_ENTRIES + 1:,} more entries left out"
            entries[_FIRST : _FIRST + 2] = [HistoryEntry(entries[_FIRST].time, "…", gap)]
        return pod_history

    def _depth(self, time: float) -> Depth:
        places = self._places
        active = places[Place.ACTIVE] + places[Place.IN_FLIGHT]
        backoff = places[Place.BACKOFF] + places[Place.ERROR_BACKOFF]
        return Depth(time, self._attempts, active, backoff, places[Place.POOL], places[Place.GATED])


def _refusals(decision: Decision) -> Counter[str] | None:
    """None for a nominated node, which is taken with no look at the others."""
    search = decision.search
    if search is None or decision.node == decision.pod.status.nominated_node_name:
        return None
    counts: Counter[str] = Counter()
    for plugin, status, positions in search.diagnosis.first_verdicts:
        counts[f"{plugin}: {', '.join(status.reasons)}"] += len(positions)
    if plugins := ", ".join(search.pre_filter.node_names):
        others = len(decision.framework.services.cluster.nodes) - 1 - counts.total()
        counts[f"{plugins}: left out at PreFilter"] += others
    return +counts


class Move(msgspec.Struct, rename={"before": "from", "after": "to", "rejected_by": "rejectedBy"}):
    time: float
    pod: str
    before: Place
    after: Place
    cause: str
    rejected_by: list[str]


class Trace(Observer):
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.moves: list[Move] = []

    def moved(self, queued: QueuedPod, before: Place, cause: str) -> None:
        waits = queued.place in (Place.POOL, Place.GATED)
        rejectors = sorted(queued.rejected.plugins) if waits else []
        now = self._clock.now()
        self.moves.append(Move(now, queued.pod.key, before, queued.place, cause, rejectors))
