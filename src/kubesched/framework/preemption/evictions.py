"""Evicts victims in the background, and wakes the preemptor when they have gone."""

import asyncio
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from kubesched.cluster import ClusterView
from kubesched.framework import log
from kubesched.framework.api import ApiError
from kubesched.framework.handle import Handle
from kubesched.objects import Pod

# How long a preemptor stays gated after its evictions. Victims with no grace period are
# gone by then, so it needs no attempt in between; and a failed eviction is not retried at once.
_SETTLING_SECONDS = 1


@dataclass
class _Round:
    """The evictions for one preemptor."""

    victims_gone: asyncio.Event = field(default_factory=asyncio.Event)
    woken_while_gated: bool = False


class Evictions:
    """Shared by all profiles. It changes only through `on_keep`, so a trial leaves no trace."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self._rounds: dict[str, _Round] = {}
        # From victim to preemptor, by UID. The watch may not show a victim as terminating yet,
        # and a preemptor must not evict twice.
        self._issued: dict[str, str] = {}
        self.handle: Handle | None = None
        cluster.subscribe_to_placements(self._placement_changed)

    def gates(self, pod: Pod) -> bool:
        if (under_way := self._rounds.get(pod.metadata.uid)) is not None:
            self._cluster.on_keep(lambda: setattr(under_way, "woken_while_gated", True))
        return under_way is not None

    def making_room(self, pod: Pod, node_name: str) -> bool:
        """Whether a victim of its own, or one of lower priority, is still leaving the node."""
        node = self._cluster.node(node_name)
        return node is not None and any(
            other.priority < pod.priority or self._issued.get(other.uid) == pod.uid
            for other in filter(self.is_leaving, node.pods)
        )

    def leaving(self, node_names: Iterable[str], preemptors: Container[str] = ()) -> list[Pod]:
        """The victims that are still on these nodes, and anywhere those of these preemptors."""
        nodes = filter(None, map(self._cluster.node, dict.fromkeys(node_names)))
        pods = [pod for node in nodes for pod in node.pods if self.is_leaving(pod)]
        pods += (pod for pod in self.under_way() if self._issued[pod.uid] in preemptors)
        return list(dict.fromkeys(pods))

    def under_way(self) -> list[Pod]:
        return list(filter(None, map(self._cluster._placed.get, self._issued)))

    def start(self, handle: Handle, pod: Pod, node_name: str, victims: Sequence[Pod]) -> None:
        def begin() -> None:
            self._rounds[pod.uid] = _Round()
            self._issued.update((victim.uid, pod.uid) for victim in victims)
            handle.spawn(self._evict_all(handle, self._rounds[pod.uid], pod, victims))

        self._displace_nominees(handle, pod, node_name)
        self._cluster.on_keep(begin)

    async def run(self, handle: Handle, pod: Pod, node_name: str, victims: Sequence[Pod]) -> str:
        """In place of `start`, within the scheduling cycle. Returns the first error, if any."""
        self._cluster.on_keep(lambda: self._issued.update((each.uid, pod.uid) for each in victims))
        if not (error := await self._evict_each(handle, pod, victims)):
            self._displace_nominees(handle, pod, node_name)
        return error

    def _displace_nominees(self, handle: Handle, pod: Pod, node_name: str) -> None:
        for nominee in self._cluster.nominees(node_name):
            if nominee.priority < pod.priority:
                handle.clear_nomination(nominee)

    async def _evict_all(
        self, handle: Handle, under_way: _Round, pod: Pod, victims: Sequence[Pod]
    ) -> None:
        started, succeeded = handle.clock.now(), False
        try:
            succeeded = not await self._evict_each(handle, pod, victims)
            _observe(handle, succeeded, handle.clock.now() - started)
            with suppress(TimeoutError):
                async with asyncio.timeout(_SETTLING_SECONDS):
                    await (under_way.victims_gone if succeeded else asyncio.Event()).wait()
        finally:
            self._rounds.pop(pod.uid, None)
            # The flush never reaches a gated pod.
            if under_way.woken_while_gated or under_way.victims_gone.is_set() or not succeeded:
                handle.activate(pod)

    async def _evict_each(self, handle: Handle, pod: Pod, victims: Sequence[Pod]) -> str:
        errors = await asyncio.gather(*(self._evict(handle, victim, pod) for victim in victims))
        return next(filter(None, errors), "")

    async def _evict(self, handle: Handle, victim: Pod, pod: Pod) -> str:
        try:
            await handle.evict(victim, pod)
        except ApiError as error:
            self._issued.pop(victim.uid, None)
            log.error("Could not evict a pod", pod=victim.key, preemptor=pod.key, err=str(error))
            return str(error)
        return ""

    def is_leaving(self, pod: Pod) -> bool:
        return pod.metadata.uid in self._issued or pod.being_preempted

    def _placement_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and new is None and self.is_leaving(old):
            self._cluster.on_keep(lambda: self._victim_left(old))

    def _victim_left(self, victim: Pod) -> None:
        self._issued.pop(victim.uid, None)
        node_name = victim.spec.node_name
        for nominee in self._cluster.nominees(node_name):
            if self.making_room(nominee, node_name):
                continue
            if (under_way := self._rounds.get(nominee.uid)) is not None:
                under_way.victims_gone.set()
            elif self.handle is not None:
                self.handle.activate(nominee)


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
