"""Who is in which gang, and whether anything has changed since a gang last failed.

A gang is placed in a *round*: its members take nodes one by one and wait at Permit. A round that
fails gives its room back, which looks like good news to the gang itself and to every other gang
that failed. So the gang then *rests* until something else has changed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kubesched import ClusterView, Kind, Node, Object, Pod, Quantity, Struct, devices, storage

LABEL = "scheduling.x-k8s.io/pod-group"

SUPPLIES: tuple[type[Object], ...] = (
    storage.PersistentVolume,
    storage.PersistentVolumeClaim,
    storage.StorageClass,
    storage.CSINode,
    storage.CSIStorageCapacity,
    devices.DeviceClass,
    devices.ResourceClaim,
    devices.ResourceSlice,
)
"""What else a member with volumes or devices may have lacked."""


class PodGroupSpec(Struct, frozen=True):
    min_member: int = 0
    min_resources: dict[str, Quantity] = {}
    schedule_timeout_seconds: int = 0


class PodGroup(Object, frozen=True):
    KIND = Kind("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups")

    spec: PodGroupSpec = PodGroupSpec()


@dataclass
class Rest:
    reason: str
    until: float
    """A change that is not watched here may have helped, so no rest is for ever."""
    rivals: set[str]
    """Members of other gangs that were holding room. If they let go, that is news."""
    minds_pods: bool
    minds_supplies: bool
    floor: float
    """Pods of lower priority come and go unnoticed, since evicting them has been tried."""


@dataclass(eq=False)
class Gang:
    namespace: str
    name: str
    members: dict[str, Pod] = field(default_factory=dict)
    """By UID: those that are neither terminating nor behind scheduling gates."""
    queued_at: float | None = None
    waiting: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)
    """The members that found no node in this round."""
    preempted: bool = False
    """Whether a member has evicted pods since the last round ended."""
    not_before: float = 0

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Gangs:
    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self._groups = cluster.objects(PodGroup)
        self._gangs: dict[tuple[str, str], Gang] = {}
        self._rests: dict[Gang, Rest] = {}
        self.holding: set[str] = set()
        """Members that have room only on trial: they wait, or are about to be un-reserved."""
        cluster.objects(Pod).subscribe(self._pod_changed)
        cluster.subscribe_to_placements(self._placement_changed)
        cluster.objects(Node).subscribe(self._node_changed)
        self._groups.subscribe(self._group_changed)
        for kind in SUPPLIES:
            cluster.objects(kind).subscribe(self._supply_changed)

    def of(self, pod: Pod) -> Gang | None:
        if not (name := pod.labels.get(LABEL)):
            return None
        return self.named(name, pod.namespace)

    def named(self, name: str, namespace: str) -> Gang:
        return self._gangs.get((namespace, name)) or Gang(namespace, name)

    def spec(self, gang: Gang) -> PodGroupSpec | None:
        group = self._groups.get(gang.name, gang.namespace)
        return None if group is None else group.spec

    def unplaced(self, gang: Gang) -> list[Pod]:
        return [pod for pod in gang.members.values() if self._cluster.placed(pod) is None]

    def secured(self, gang: Gang) -> list[Pod]:
        """The members that are bound, or on their way to it."""
        placed = self._cluster.placed
        return [pod for uid, pod in gang.members.items() if uid not in self.holding and placed(pod)]

    def rest(self, gang: Gang, reason: str, until: float, *, in_vain: bool) -> None:
        """`in_vain` says that it evicted pods and failed all the same."""
        pods = gang.members.values()
        specs = [pod.spec for pod in pods]
        self._rests[gang] = Rest(
            reason,
            until,
            rivals=self.holding - gang.members.keys(),
            minds_pods=any(
                spec.topology_spread_constraints
                or spec.affinity.pod_affinity.required
                or spec.affinity.pod_anti_affinity.required
                for spec in specs
            ),
            minds_supplies=any(spec.volumes or spec.resource_claims for spec in specs),
            floor=min(map(_evicts_below, pods)) if in_vain and pods else -math.inf,
        )

    def resting(self, gang: Gang, now: float) -> Rest | None:
        rest = self._rests.get(gang)
        return rest if rest is not None and now < rest.until else None

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        was, is_now = self._membership(old), self._membership(new)
        if old is not None and was is not None and was != is_now:
            gang = self._gangs[was]
            del gang.members[old.uid]
            self._rests.pop(gang, None)
            if not gang.members:
                del self._gangs[was]
        if new is not None and is_now is not None:
            gang = self._gangs.setdefault(is_now, Gang(*is_now))
            gang.members[new.uid] = new
            if was != is_now or _outline(old) != _outline(new):
                self._rests.pop(gang, None)
        if not self._rests:
            return
        if old is not None and old.status.nominated_node_name and new is None:
            self._rests.clear()
        elif new is not None and new.spec.node_name and _outline(old) != _outline(new):
            self._wake(lambda rest: rest.minds_pods and new.priority >= rest.floor)

    def _placement_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is None:
            return
        if new is None and old.uid in self.holding:
            self.holding.remove(old.uid)
            self._wake(lambda rest: old.uid in rest.rivals)
        elif self._rests and (new is None or old.totals.held != new.totals.held):
            self._wake(lambda rest: old.priority >= rest.floor)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if self._rests and _offer(old) != _offer(new):
            self._rests.clear()

    def _group_changed(self, old: PodGroup | None, new: PodGroup | None) -> None:
        group = new or old
        if group is not None and (old and old.spec) != (new and new.spec):
            self._rests.pop(self.named(group.name, group.namespace), None)

    def _supply_changed(self, old: Object | None, new: Object | None) -> None:
        # What a round assumes and takes back keeps its version.
        if old and new and old.metadata.resource_version == new.metadata.resource_version:
            return
        self._wake(lambda rest: rest.minds_supplies)

    def _wake(self, concerned: Callable[[Rest], bool]) -> None:
        self._rests = {gang: rest for gang, rest in self._rests.items() if not concerned(rest)}

    @staticmethod
    def _membership(pod: Pod | None) -> tuple[str, str] | None:
        if pod is None or not (name := pod.labels.get(LABEL)):
            return None
        return None if pod.terminating or pod.spec.scheduling_gates else (pod.namespace, name)


def _evicts_below(pod: Pod) -> float:
    return -math.inf if pod.spec.preemption_policy == "Never" else pod.priority


def _outline(pod: Pod | None) -> Any:
    """All but the status that the scheduler and the kubelet keep writing."""
    return pod and (pod.labels, pod.annotations, pod.spec, pod.terminating)


def _offer(node: Node | None) -> Any:
    """All but heartbeats."""
    return node and (node.labels, node.annotations, node.spec, node.status.allocatable)
