"""Finds the events that hints wrongly skip: after each change, tries every pod that still waits."""

from msgspec import Struct

from kubesched.framework.hints import ClusterEvent
from kubesched.framework.status import Code
from kubesched.queue import Place, QueuedPod
from kubesched.scheduler import Decision, Observer, Scheduler
from kubesched.scheduler.unit_plan import decide_with_unit

Opening = tuple[str, list[str], bool]
"""Where a waiting pod could go now: the last three fields of a `MissedEvent`."""


class MissedEvent(Struct, rename={"subject": "object"}):
    time: float
    pod: str
    event: str
    subject: str
    node: str
    plugins: list[str]
    """Those that had been keeping the pod off the node, and did not wake it."""
    preempts: bool

    def __str__(self) -> str:
        could = "could preempt on" if self.preempts else "fits"
        skipped = f"{', '.join(self.plugins)} skipped {self.event} of {self.subject}"
        return f"{skipped} at {self.time:g} s, after which {self.pod} {could} {self.node}"


class HintAudit(Observer):
    """It runs every plugin's Filter far more often than the scheduler would."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._event: ClusterEvent | None = None
        # For each pod that fits nowhere, who rejected each node when it was last tried.
        self._rejectors: dict[QueuedPod, dict[str, str]] = {}
        # The pods of `missed` that have had no attempt since, with the event and the node.
        self._overdue: dict[QueuedPod, tuple[ClusterEvent, str]] = {}
        self.missed: list[MissedEvent] = []
        scheduler.auditor = self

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
                now, label, subject = self._scheduler.clock.now(), event.type.label, event.subject
                self._overdue[queued] = event, opening[0]
                self.missed.append(MissedEvent(now, queued.pod.key, label, subject.key, *opening))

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
            return decision.node, [rejector] if rejector in wakers else sorted(wakers), False
        outcome = decision.post_filter
        if outcome is not None and outcome.status.code is Code.SUCCESS and decision.nominated_node:
            return decision.nominated_node, sorted(wakers), True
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
