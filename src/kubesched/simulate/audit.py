"""Finds the events that hints wrongly skip: after each change, tries every pod that still waits."""

from typing import Any, NamedTuple

from kubesched.framework.hints import ClusterEvent, EventType
from kubesched.framework.status import Code
from kubesched.queue import Place, QueuedPod
from kubesched.scheduler import Decision, Observer, Scheduler
from kubesched.scheduler.unit_plan import decide_with_unit


class Opening(NamedTuple):
    """Where a waiting pod could go now."""

    node: str
    plugins: tuple[str, ...]
    """Those that had been keeping the pod off the node, and did not wake it."""
    by_preemption: bool = False


class MissedEvent(NamedTuple):
    time: float
    pod: str
    event: EventType
    subject: str
    opening: Opening

    def __str__(self) -> str:
        node, plugins, by_preemption = self.opening
        could = "could preempt on" if by_preemption else "fits"
        skipped = f"{', '.join(plugins)} skipped {self.event.label} of {self.subject}"
        return f"{skipped} at {self.time:g} s, after which {self.pod} {could} {node}"

    def to_json(self) -> dict[str, Any]:
        return {
            "time": self.time,
            "pod": self.pod,
            "plugins": list(self.opening.plugins),
            "event": self.event.label,
            "object": self.subject,
            "node": self.opening.node,
            "preempts": self.opening.by_preemption,
        }


class HintAudit(Observer):
    """It runs every plugin's Filter far more often than the scheduler would."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._event: ClusterEvent | None = None
        # For each pod that fits nowhere, who rejected each node when it was last tried.
        self._rejectors: dict[QueuedPod, dict[str, str]] = {}
        # The pods of `missed` that have had no attempt since.
        self._overdue: dict[QueuedPod, MissedEvent] = {}
        self.missed: list[MissedEvent] = []

    def saw(self, event: ClusterEvent) -> None:
        self._event = event

    def decided(self, queued: QueuedPod, decision: Decision) -> None:
        self._forget(queued)
        self._note_rejectors(queued, decision)

    def moved(self, queued: QueuedPod, before: Place, cause: str) -> None:
        if queued.place is Place.GONE:
            self._forget(queued)

    async def after_change(self) -> None:
        event, self._event = self._event, None
        if event is None:
            return
        for queued in self._waiting():
            if queued not in self._overdue and (opening := await self._find_opening(queued)):
                now = self._scheduler.clock.now()
                missed = MissedEvent(now, queued.pod.key, event.type, event.subject.key, opening)
                self._overdue[queued] = missed
                self.missed.append(missed)

    def _waiting(self) -> list[QueuedPod]:
        """One pod of each group that no hint has woken."""
        heads = (group.head for group in self._scheduler.queue.pool if not group.woken_by)
        return [head for head in heads if head.place is Place.POOL]

    async def _find_opening(self, queued: QueuedPod) -> Opening | None:
        # A pod that found a node and failed later is not waiting for one.
        if queued not in self._rejectors:
            return None
        framework, wakers = queued.framework, queued.rejected.wakers
        async with self._scheduler.cluster.transaction():
            decision = await decide_with_unit(
                framework, queued.pod, pick=False, preview=framework.can_preview
            )
        if decision.node:
            rejector = self._rejectors[queued].get(decision.node)
            return Opening(decision.node, (rejector,) if rejector in wakers else (*sorted(wakers),))
        outcome = decision.post_filter
        if outcome is not None and outcome.status.code is Code.SUCCESS and decision.nominated_node:
            return Opening(decision.nominated_node, (*sorted(wakers),), by_preemption=True)
        self._note_rejectors(queued, decision)
        return None

    def _forget(self, queued: QueuedPod) -> None:
        self._rejectors.pop(queued, None)
        self._overdue.pop(queued, None)

    def _note_rejectors(self, queued: QueuedPod, decision: Decision) -> None:
        if decision.fits_nowhere and (search := decision.search):
            names, verdicts = search.diagnosis.nodes.names, search.diagnosis.first_verdicts
            self._rejectors[queued] = {
                names[position]: each.plugin
                for each in verdicts
                for position in each.positions.tolist()
            }
