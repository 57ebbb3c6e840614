"""Ends what a real cluster would repeat for ever, so that every simulation ends."""

from collections import Counter

from kubesched.framework import log
from kubesched.framework.status import Code, Status
from kubesched.queue import QueuedPod
from kubesched.scheduler import Decision, Observer, Scheduler
from kubesched.simulate.memory import MemoryApi

_MAX_PREEMPTIONS = 8


class TerminationGuard(Observer):
    needs_every_attempt = False

    def __init__(self, scheduler: Scheduler, api: MemoryApi) -> None:
        self._scheduler = scheduler
        self._api = api
        self._preemptions: Counter[QueuedPod] = Counter()
        self._late_failures: dict[QueuedPod, str] = {}

    def decided(self, queued: QueuedPod, decision: Decision) -> None:
        """A pod may evict, fail, and evict its victim's replacement, round after round."""
        if not decision.victims:
            if queued in self._preemptions and decision.status.message:
                self._late_failures[queued] = decision.status.message
            return
        self._preemptions[queued] += 1
        if self._preemptions[queued] == _MAX_PREEMPTIONS:
            self._scheduler.defer(lambda: self._give_up(queued))

    def binding_ended(self, queued: QueuedPod, node_name: str, status: Status) -> None:
        """A Bind plugin may hand the pod to an outside system, which is not here to bind it."""
        if status.code is not Code.SUCCESS:
            if queued in self._preemptions:
                self._late_failures[queued] = status.message
            return
        if (pod := self._api.current(queued.pod)) and not pod.spec.node_name:
            self._api.assign(pod, node_name)

    def _give_up(self, queued: QueuedPod) -> None:
        why = self._late_failures.get(queued, queued.message)
        rounds = f"{_MAX_PREEMPTIONS} rounds of evictions"
        queued.message = f"preempts in a loop: still not placed after {rounds}. {why}"
        log.warning("A pod preempts in a loop; the simulation stops trying it", pod=queued.pod.key)
        self._scheduler.clear_nomination(queued.pod)
        self._scheduler.queue.remove(queued.pod, "PreemptsInALoop")
