"""What all profiles of a scheduler share, and what they may ask of their host and extenders."""

from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from kubesched.cluster import ClusterState, IntArray, Nodes
from kubesched.framework.api import Api
from kubesched.framework.chance import Chance
from kubesched.framework.clock import Clock
from kubesched.framework.filtering import Diagnosis
from kubesched.framework.hooks import Activity
from kubesched.framework.metrics import Metrics
from kubesched.framework.unit_hooks import Units
from kubesched.framework.waiting import WaitingPod
from kubesched.objects import Features, Pod

EXTENDER = "Extender"
"""The name under which extenders count as a pod's rejector."""

Candidates = dict[str, tuple[list[Pod], int]]
"""For preemption, by node name: the victims, and how many of them break a budget."""


class Extender(Protocol):
    """Each method raises `PluginError` on a failure that the attempt must not survive."""

    name: str

    def is_interested(self, pod: Pod) -> bool: ...

    async def filter(self, pod: Pod, diagnosis: Diagnosis) -> None:
        """Rejects some of the nodes that are still feasible; none if it failed and is ignorable."""

    async def prioritize(self, pod: Pod, nodes: Nodes) -> IntArray | None:
        """Weighted and on the plugins' scale; None if it does not prioritize, or failed."""

    async def process_preemption(self, pod: Pod, candidates: Candidates) -> Candidates:
        """The candidates that it accepts."""

    async def bind(self, pod: Pod, node_name: str) -> bool:
        """False if it does not bind."""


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
    extenders: Sequence[Extender] = ()
    units: list[Units] = field(default_factory=list)
    """Those of each profile that has any, since a victim may be another profile's pod."""
    priority_rules: bool = True
    """False with a rule of its own for victims, under which any pod may yield to a nominee."""
    activity: Activity = field(default_factory=Activity)
    metrics: Metrics = field(default_factory=Metrics)
    waiting: dict[str, WaitingPod] = field(default_factory=dict)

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
