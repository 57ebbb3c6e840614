"""What all profiles of a scheduler share, and what they may ask of their host."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from kubesched.cluster import ClusterState
from kubesched.framework.api import Api
from kubesched.framework.chance import Chance
from kubesched.framework.clock import Clock
from kubesched.framework.extenders import Extender
from kubesched.framework.hooks import Activity, Units
from kubesched.framework.metrics import Metrics
from kubesched.framework.waiting import WaitingPod
from kubesched.objects import Features, Pod

# Each needs a connection, and opening one costs both sides more than several requests do.
MAX_EVICTIONS_UNDER_WAY = 32


@dataclass(eq=False, kw_only=True)
class Services:
    """The methods are what only the owner of the queue and the inbox can do."""

    cluster: ClusterState = field(init=False)
    api: Api = field(init=False)
    chance: Chance = field(init=False)
    features: Features = field(init=False)
    clock: Clock = field(default_factory=Clock)
    offline: bool = True
    timing: bool = False
    """Whether anyone reads the metrics of events, attempts and plugins, which are not free."""
    extenders: list[Extender] = field(default_factory=list)
    units: list[Units] = field(default_factory=list)
    """Those of each profile that has any, since a victim may be another profile's pod."""
    priority_rules: bool = True
    """False with a rule of its own for victims, under which any pod may yield to a nominee."""
    activity: Activity = field(default_factory=Activity)
    metrics: Metrics = field(default_factory=Metrics)
    waiting: dict[str, WaitingPod] = field(default_factory=dict)
    eviction_turns: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(MAX_EVICTIONS_UNDER_WAY)
    )

    def defer(self, change: Callable[[], object]) -> None:
        raise NotImplementedError

    def spawn(self, work: Coroutine[Any, Any, object]) -> None:
        raise NotImplementedError

    def evicted(self, victim: Pod, preemptor: Pod | None, *, counted: bool) -> None:
        """A plugin has deleted a pod that had a node. `counted` says that the metrics have it."""
        raise NotImplementedError

    def activate(self, pod: Pod) -> None:
        """Only a scheduler has a queue."""

    def clear_nomination(self, pod: Pod) -> None:
        """Only a scheduler changes nominations."""

    def cancel_pre_bind(self, pod: Pod, why: str) -> bool:
        """Fails the binding cycle of a pod whose bind has not been sent. False if there is none."""
        return False
