"""What a plugin can reach: `self.handle`."""

import inspect
import random
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Literal

from kubesched.cluster import ClusterView, Nodes
from kubesched.framework import log
from kubesched.framework.api import ApiError, Event
from kubesched.framework.cyclestate import CycleState
from kubesched.framework.filtering import Diagnosis, Filtering
from kubesched.framework.plugin_api import PluginApi
from kubesched.framework.services import Services
from kubesched.framework.waiting import WaitingPod
from kubesched.objects import Object, Pod

_NOTE_LIMIT = 1024


class Handle:
    """In a transaction, whatever would reach the server or the queue waits until it is kept."""

    _filtering: Filtering
    """The profile's, which exists only once its plugins do."""

    def __init__(self, profile: str, services: Services) -> None:
        self._services = services
        self.profile = profile
        self.cluster: ClusterView = services.cluster
        self.api = PluginApi(services)
        self.clock = services.clock
        self.random: random.Random = services.chance
        """Seeded, so that a simulation can be repeated."""
        self.metrics = services.metrics
        self.features = services.features
        self.offline = services.offline
        """True wherever no real pod gets bound: in all commands but `run`, and in a dry run."""

    async def run_filters(self, state: CycleState, pod: Pod, nodes: Nodes) -> Diagnosis:
        """From PostFilter: run the profile's Filter plugins on a view, such as a what-if one.

        A node on which a plugin answers Error is infeasible, with that status as its verdict.
        """
        diagnosis = await self._filtering.what_if(state, pod, nodes)
        state._attempt.rejectors |= diagnosis.rejectors
        return diagnosis

    def waiting_pods(self) -> list[WaitingPod]:
        """The pods that Permit holds, in all profiles."""
        return list(self._services.waiting.values())

    def waiting_pod(self, pod: Pod) -> WaitingPod | None:
        return self._services.waiting.get(pod.uid)

    def activate(self, *pods: Pod) -> None:
        """Have these pods tried next, whatever their backoff and hints say."""
        for pod in pods:
            self.cluster.on_keep(partial(self._services.activate, _a_pod(pod)))

    def clear_nomination(self, pod: Pod) -> None:
        self.cluster.on_keep(partial(self._services.clear_nomination, _a_pod(pod)))

    def defer(self, change: Callable[[], object]) -> None:
        """Run a function between scheduling cycles. A binding cycle or a background task
        must change what Filter reads this way, or a cycle could see half of the change."""
        if not callable(change) or inspect.iscoroutinefunction(change):
            raise TypeError("defer takes a plain function; for a coroutine, use spawn")
        self._services.defer(change)

    def spawn(self, work: Coroutine[Any, Any, object]) -> None:
        """Run a coroutine in the background, until it ends or the scheduler does."""
        if not inspect.iscoroutine(work):
            raise TypeError("spawn takes a coroutine: call the async function, as in spawn(f())")
        self._services.spawn(work)

    async def evict(self, victim: Pod, preemptor: Pod) -> None:
        """Evict a pod as preemption does, with its condition and its event. Raises `ApiError`.

        A victim that still waits at Permit, or from 1.36 in PreBind, only goes back to the queue.
        """
        waiting, caller = self.waiting_pod(_a_pod(victim)), self._services.activity.caller
        features, plugin = self.features, caller.name if caller else ""
        generation = victim.metadata.generation if features.conditions_observe_generation else 0
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": f"{_a_pod(preemptor).spec.scheduler_name}: preempting to accommodate a "
            "higher priority pod",
            "observedGeneration": generation or None,
            "lastTransitionTime": self.clock.timestamp(),
        }
        if waiting is not None and waiting.reject(plugin, "preempted"):
            self.activate(victim)
        elif not (
            features.preemption_cancels_pre_bind
            and self._services.cancel_pre_bind(victim, f"preempted by {plugin}")
        ):
            try:
                async with self._services.eviction_turns:
                    await self.api.patch_status(victim, {"conditions": [condition]})
                    await self.api._delete(victim, preemptor)
            except ApiError as error:
                # The victim is gone, also if another pod has taken its name.
                if error.code in (404, 409):
                    return
                raise
        node_name = victim.spec.node_name
        note = f"Preempted by pod {preemptor.uid} on node {node_name}"
        self.record_event(victim, "Normal", "Preempted", "Preempting", note, related=preemptor)
        fields = {"pod": victim.key, "preemptor": preemptor.key, "node": node_name}
        self.cluster.on_keep(lambda: log.info("Preempted a pod", v=2, **fields))

    def record_event(
        self,
        regarding: Object,
        type: Literal["Normal", "Warning"],
        reason: str,
        action: str,
        note: str,
        related: Object | None = None,
    ) -> None:
        if len(encoded := note.encode(errors="replace")) > _NOTE_LIMIT:
            note = encoded[: _NOTE_LIMIT - 4].decode(errors="ignore") + " ..."
        event = Event(regarding, type, reason, action, note, self.profile, related)
        self.cluster.transactions.on_keep(lambda: self._services.api.record_event(event))


def _a_pod(pod: Pod) -> Pod:
    """Checked here, where the mistake is the plugin's, and not later inside the queue."""
    if not isinstance(pod, Pod):
        raise TypeError(f"this needs a Pod, not {pod!r:.60}")
    return pod
