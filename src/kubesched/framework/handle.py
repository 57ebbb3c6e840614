"""What a plugin can reach: `self.handle`."""

import inspect
import random
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from kubesched.cluster import ClusterView, Nodes
from kubesched.framework.api import Api, Event
from kubesched.framework.clock import Clock
from kubesched.framework.cyclestate import CycleState
from kubesched.framework.diagnosis import Diagnosis
from kubesched.framework.extender import Extender
from kubesched.framework.hooks import Activity
from kubesched.framework.metrics import Metrics
from kubesched.framework.waiting import WaitingPod
from kubesched.objects import Object, Pod

if TYPE_CHECKING:
    from kubesched.framework.runtime import Framework

_NOTE_LIMIT = 1024


class Host(Protocol):
    """What only the owner of the queue and the inbox can do."""

    def defer(self, change: Callable[[], object]) -> None: ...

    def spawn(self, work: Coroutine[Any, Any, object]) -> None: ...

    def activate(self, pod: Pod) -> None: ...

    def clear_nomination(self, pod: Pod) -> None: ...


@dataclass
class Services:
    """What all profiles of a scheduler share."""

    cluster: ClusterView
    api: Api
    host: Host
    clock: Clock
    random: random.Random
    extenders: Sequence[Extender] = ()
    metrics: Metrics = field(default_factory=Metrics)
    timing: bool = True
    """Whether to time events, extension points and plugins, which takes a tenth of a cycle."""
    activity: Activity = field(default_factory=Activity)
    waiting: dict[str, WaitingPod] = field(default_factory=dict)


class Handle:
    def __init__(self, framework: "Framework", services: Services) -> None:
        self._framework = framework
        self._services = services
        self.profile = framework.name
        self.cluster = services.cluster
        self.api = services.api
        self.clock = services.clock
        self.random = services.random
        """Seeded, so that a simulation can be repeated."""
        self.metrics = services.metrics
        self.extenders = services.extenders

    async def run_filters(self, state: CycleState, pod: Pod, nodes: Nodes) -> Diagnosis:
        """From PostFilter: run the profile's Filter plugins on a view, such as a what-if one.

        A node on which a plugin answers Error is infeasible, with that status as its verdict.
        """
        diagnosis = Diagnosis(nodes, tolerates_errors=True)
        await self._framework.filtering.filter(state, pod, nodes, so_far=diagnosis)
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
            self._services.host.activate(_a_pod(pod))

    def clear_nomination(self, pod: Pod) -> None:
        self._services.host.clear_nomination(_a_pod(pod))

    def defer(self, change: Callable[[], object]) -> None:
        """Run a function between scheduling cycles. A binding cycle or a background task
        must change what Filter reads this way, or a cycle could see half of the change."""
        if not callable(change) or inspect.iscoroutinefunction(change):
            raise TypeError("defer takes a plain function; for a coroutine, use spawn")
        self._services.host.defer(change)

    def spawn(self, work: Coroutine[Any, Any, object]) -> None:
        """Run a coroutine in the background, until it ends or the scheduler does."""
        if not inspect.iscoroutine(work):
            raise TypeError("spawn takes a coroutine: call the async function, as in spawn(f())")
        self._services.host.spawn(work)

    def record_event(
        self,
        regarding: Object,
        type: Literal["Normal", "Warning"],
        reason: str,
        action: str,
        note: str,
        related: Object | None = None,
    ) -> None:
        encoded = note.encode(errors="replace")
        if len(encoded) > _NOTE_LIMIT:
            note = encoded[: _NOTE_LIMIT - 4].decode(errors="ignore") + " ..."
        self.api.record_event(Event(regarding, type, reason, action, note, self.profile, related))


def _a_pod(pod: Pod) -> Pod:
    """Checked here, where the mistake is the plugin's, and not later inside the queue."""
    if not isinstance(pod, Pod):
        raise TypeError(f"this needs a Pod, not {pod!r:.60}")
    return pod
