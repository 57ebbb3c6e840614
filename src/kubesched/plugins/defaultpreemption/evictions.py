"""Evicts victims in the background, and wakes the preemptor when they have gone."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from kubesched import ApiError, ClusterView, Handle, Pod, log

# How long a preemptor stays gated after its evictions. Victims with no grace period are
# gone by then, so it needs no attempt in between; and a failed eviction is not retried hotly.
_SETTLING_SECONDS = 1


@dataclass
class _Run:
    victims_gone: asyncio.Event = field(default_factory=asyncio.Event)
    turned_away: bool = False
    """Whether something woke the preemptor while it was gated."""


class Evictions:
    """Shared by all profiles."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self._runs: dict[str, _Run] = {}
        # The watch may not show these as terminating yet, and a preemptor must not evict twice.
        self._issued: set[str] = set()
        self._handle: Handle | None = None
        cluster.subscribe_to_placements(self._placement_changed)

    def attach(self, handle: Handle) -> None:
        self._handle = handle

    def gates(self, pod: Pod) -> bool:
        if (run := self._runs.get(pod.metadata.uid)) is not None:
            run.turned_away = True
        return run is not None

    def making_room(self, pod: Pod, node_name: str) -> bool:
        """Whether a pod of lower priority is still leaving the node because it was preempted."""
        node = self._cluster.node(node_name)
        return node is not None and any(
            other.priority < pod.priority and self._is_leaving(other) for other in node.pods
        )

    def start(self, handle: Handle, pod: Pod, node_name: str, victims: Sequence[Pod]) -> None:
        run = self._runs[pod.uid] = _Run()
        self._issued.update(victim.uid for victim in victims)
        for nominee in self._cluster.nominees(node_name):
            if nominee.priority < pod.priority:
                handle.clear_nomination(nominee)
        handle.spawn(self._evict_all(handle, run, pod, node_name, victims))

    async def _evict_all(
        self, handle: Handle, run: _Run, pod: Pod, node_name: str, victims: Sequence[Pod]
    ) -> None:
        started, succeeded = handle.clock.now(), False
        try:
            evictions = (self._evict(handle, victim, pod, node_name) for victim in victims)
            succeeded = all(await asyncio.gather(*evictions))
            _observe(handle, succeeded, handle.clock.now() - started)
            with suppress(TimeoutError):
                async with asyncio.timeout(_SETTLING_SECONDS):
                    await (run.victims_gone if succeeded else asyncio.Event()).wait()
        finally:
            del self._runs[pod.uid]
            # The flush never reaches a gated pod.
            if run.turned_away or run.victims_gone.is_set() or not succeeded:
                handle.activate(pod)

    async def _evict(self, handle: Handle, victim: Pod, pod: Pod, node_name: str) -> bool:
        waiting = handle.waiting_pod(victim)
        try:
            if waiting is None or not waiting.reject("DefaultPreemption", "preempted"):
                await _mark(handle, victim, pod)
                await handle.api.delete(victim)
        except ApiError as error:
            if error.code == 404:
                return True
            self._issued.discard(victim.uid)
            log.error("Could not evict a pod", pod=victim.key, preemptor=pod.key, err=str(error))
            return False
        note = f"Preempted by pod {pod.uid} on node {node_name}"
        handle.record_event(victim, "Normal", "Preempted", "Preempting", note, related=pod)
        log.info("Preempted a pod", v=2, pod=victim.key, preemptor=pod.key, node=node_name)
        return True

    def _is_leaving(self, pod: Pod) -> bool:
        return pod.metadata.uid in self._issued or pod.being_preempted

    def _placement_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is None or new is not None or not self._is_leaving(old):
            return
        self._issued.discard(old.uid)
        node_name = old.spec.node_name
        for nominee in self._cluster.nominees(node_name):
            if self.making_room(nominee, node_name):
                continue
            if (run := self._runs.get(nominee.uid)) is not None:
                run.victims_gone.set()
            elif self._handle is not None:
                self._handle.activate(nominee)


async def _mark(handle: Handle, victim: Pod, pod: Pod) -> None:
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": f"{pod.spec.scheduler_name}: preempting to accommodate a higher priority pod",
        "observedGeneration": victim.metadata.generation or None,
        "lastTransitionTime": handle.clock.timestamp(),
    }
    await handle.api.patch_status(victim, {"conditions": [condition]})


def _observe(handle: Handle, succeeded: bool, seconds: float) -> None:
    result = "success" if succeeded else "error"
    handle.metrics.counter(
        "preemption_goroutines_execution_total", "Rounds of evictions.", ("result",)
    )[result].inc()
    handle.metrics.histogram(
        "preemption_goroutines_duration_seconds",
        "Time that a round of evictions took.",
        ("result",),
        buckets=(0.01, 2, 20),
    )[result].observe(seconds)
