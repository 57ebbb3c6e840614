"""Convicts a hint: after each change, tries every pod that the hints left asleep."""

from dataclasses import dataclass
from typing import Any

from kubesched.framework.diagnosis import Diagnosis
from kubesched.framework.hints import ClusterEvent
from kubesched.framework.status import Code
from kubesched.queue import Place, QueuedPod
from kubesched.scheduler import Decision, Observer, Scheduler
from kubesched.scheduler.decide import decide


@dataclass(frozen=True)
class MissedEvent:
    time: float
    pod: str
    plugins: tuple[str, ...]
    """Those that had been keeping the pod off the node, and did not wake it."""
    event: str
    subject: str
    node: str
    by_preemption: bool

    def __str__(self) -> str:
        could = "could preempt on" if self.by_preemption else "fits"
        return (
            f"{', '.join(self.plugins)} skipped {self.event} of {self.subject} at {self.time:g} s, "
            f"after which {self.pod} {could} {self.node}"
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "time": self.time,
            "pod": self.pod,
            "plugins": list(self.plugins),
            "event": self.event,
            "object": self.subject,
            "node": self.node,
            "preempts": self.by_preemption,
        }


class HintAudit(Observer):
    """It runs every plugin's Filter far more often than the scheduler would."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._events: list[ClusterEvent] = []
        # For each waiting pod, who rejected each node when it was last tried.
        self._blame: dict[QueuedPod, dict[str, str]] = {}
        self._convicted: set[QueuedPod] = set()
        self.missed: list[MissedEvent] = []

    def saw(self, event: ClusterEvent) -> None:
        self._events.append(event)

    def decided(self, queued: QueuedPod, decision: Decision) -> None:
        self._convicted.discard(queued)
        self._blame.pop(queued, None)
        # A pod that found a node and failed later is not waiting for one.
        if decision.search is not None and not decision.search.feasible:
            self._blame[queued] = _first_rejectors(decision.search.diagnosis)

    def moved(self, queued: QueuedPod, before: Place, cause: str) -> None:
        if queued.place is Place.GONE:
            self._blame.pop(queued, None)
            self._convicted.discard(queued)

    async def after_change(self) -> None:
        events, self._events = self._events, []
        if not events:
            return
        for group in self._scheduler.queue.pool:
            head = group.head
            asleep = head.place is Place.POOL and not group.woken_by
            if asleep and head in self._blame and head not in self._convicted:
                await self._try(head, events[-1])

    async def _try(self, queued: QueuedPod, event: ClusterEvent) -> None:
        framework, pod = queued.framework, queued.pod
        async with self._scheduler.cluster.transaction():
            decision = await decide(framework, pod, pick=False, preview=framework.can_preview)
        search, outcome, node = decision.search, decision.post_filter, decision.node
        if search is None:
            return
        if outcome is not None and outcome.status.code is Code.SUCCESS:
            node = decision.nominated_node
        if not node:
            self._blame[queued] = _first_rejectors(search.diagnosis)
            return
        blamed = self._blame[queued].get(node) if search.feasible else None
        self._convicted.add(queued)
        self.missed.append(
            MissedEvent(
                self._scheduler.clock.now(),
                pod.key,
                (blamed,)
                if blamed in queued.rejected.wakers
                else tuple(sorted(queued.rejected.wakers)),
                event.type.label,
                event.subject.key,
                node,
                not search.feasible,
            )
        )


def _first_rejectors(diagnosis: Diagnosis) -> dict[str, str]:
    names = diagnosis.nodes.names
    return {
        names[position]: verdict.plugin
        for verdict in diagnosis.first_verdicts
        for position in verdict.positions.tolist()
    }
