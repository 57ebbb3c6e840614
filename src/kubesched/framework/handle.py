"""What a plugin can reach: `self.handle`, and through its `api` the live or simulated server."""

import asyncio
import inspect
import random
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

from kubesched.cluster import ClusterView, Nodes
from kubesched.framework import log
from kubesched.framework.api import Api, ApiError, DryApi, Event, O
from kubesched.framework.cyclestate import CycleState
from kubesched.framework.filtering import Diagnosis, Filtering
from kubesched.framework.services import Services
from kubesched.framework.waiting import WaitingPod
from kubesched.objects import Object, Pod

T = TypeVar("T")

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
        diagnosis = Diagnosis(nodes, tolerates_errors=True)
        await self._filtering.filter(state, pod, nodes, so_far=diagnosis)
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


@dataclass
class Deletions:
    """The pods that PostFilter deletes for one pod, itself or in the tasks that it starts."""

    preemptor: Pod
    victims: dict[str, Pod]
    """By UID."""
    ended: bool = False
    """Whether PostFilter has returned, so that the metrics have counted the victims so far."""


_deletions: ContextVar[Deletions | None] = ContextVar("deletions", default=None)


@contextmanager
def deleting_for(preemptor: Pod, victims: Iterable[Pod] = ()) -> Iterator[Deletions]:
    deletions = Deletions(preemptor, {victim.uid: victim for victim in victims})
    token = _deletions.set(deletions)
    try:
        yield deletions
    finally:
        deletions.ended = True
        _deletions.reset(token)


class PluginApi:
    """Every method raises `ApiError` on failure. What a write changes comes back by the watch.

    In a transaction a write seems to succeed, and is sent only if the transaction is kept.
    """

    def __init__(self, services: Services) -> None:
        self._services = services
        self._api = services.api
        self._dry = DryApi(services.cluster)
        self._transactions = services.cluster.transactions
        self._in_order = asyncio.Lock()

    async def get(self, kind: type[O], name: str, namespace: str = "") -> O:
        """Read from the server, not from the cache."""
        return await self._api.get(kind, name, namespace)

    async def bind(self, pod: Pod, node_name: str) -> None:
        await self._write(lambda api: api.bind(pod, node_name))

    async def create(self, obj: O) -> O:
        return await self._write(lambda api: api.create(obj))

    async def patch(self, obj: O, merge_patch: dict[str, Any]) -> O:
        """A JSON merge patch, if the object still has its UID."""
        return await self._write(lambda api: api.patch(obj, merge_patch))

    async def patch_status(self, target: O, status: dict[str, Any]) -> O:
        """Merge fields into the status (conditions by type), if the object still has its UID."""
        return await self._write(lambda api: api.patch_status(target, status))

    async def update(self, changed: O, *, subresource: str = "") -> O:
        """Replace an object. Fails with 409 if its resourceVersion is out of date."""
        if isinstance(changed, Pod) and self._has_assumed_node(changed):
            changed = changed.patched({"spec": {"nodeName": None}})
        return await self._write(lambda api: api.update(changed, subresource=subresource))

    async def delete(self, target: Object) -> None:
        """With the default grace period. Deleting a pod that has a node counts as evicting it."""
        deletions = _deletions.get()
        await self._delete(target, None if deletions is None else deletions.preemptor)

    async def _delete(self, target: Object, preemptor: Pod | None) -> None:
        victim = self._services.cluster.placed(target) if target.KIND == Pod.KIND else None  # type: ignore[arg-type]
        deletions, counted = _deletions.get(), False
        if victim is not None and deletions is not None:
            counted = not deletions.ended or victim.uid in deletions.victims
            deletions.victims[victim.uid] = victim

        async def delete(api: Api) -> None:
            await api.delete(target)
            if victim is not None and api is self._api:
                self._services.evicted(victim, preemptor, counted=counted)

        await self._write(delete)

    def _has_assumed_node(self, pod: Pod) -> bool:
        """From Reserve on, a plugin's pod names its node. The server takes that only in a bind."""
        cluster = self._services.cluster
        known, placed = cluster.current(pod), cluster.placed(pod)
        if known is None or placed is None or known.spec.node_name:
            return False
        return placed.spec.node_name == pod.spec.node_name

    def _write(self, request: Callable[[Api], Awaitable[T]]) -> Awaitable[T]:
        if self._transactions.current is None:
            return request(self._api)
        self._transactions.on_keep(lambda: self._services.spawn(self._send_late(request)))
        return request(self._dry)

    async def _send_late(self, request: Callable[[Api], Awaitable[object]]) -> None:
        async with self._in_order:
            await request(self._api)
