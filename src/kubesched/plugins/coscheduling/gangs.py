"""Who is in which gang, and whether anything has changed since a gang last failed.

A gang is placed in a *round*: its members take nodes one by one and wait at Permit. A round that
fails gives its room back, which looks like good news to the gang itself and to every other gang
that failed. So its failure is remembered, and it is not retried until something else has changed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, TypeVar

from kubesched import ClusterView, Kind, Node, Object, Pod, Quantity, Struct, devices, storage

K = TypeVar("K")
V = TypeVar("V")

LABEL = "scheduling.x-k8s.io/pod-group"

CLAIM_KINDS: tuple[type[Object], ...] = (
    storage.PersistentVolume,
    storage.PersistentVolumeClaim,
    storage.StorageClass,
    storage.CSINode,
    storage.CSIStorageCapacity,
    devices.DeviceClass,
    devices.ResourceClaim,
    devices.ResourceSlice,
)
"""The kinds that decide whether a member's claims for volumes and devices can be met."""


class PodGroupSpec(Struct, frozen=True):
    min_member: int = 0
    min_resources: dict[str, Quantity] = {}
    schedule_timeout_seconds: int = 0


class PodGroup(Object, frozen=True):
    KIND = Kind("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups")

    spec: PodGroupSpec = PodGroupSpec()


@dataclass
class GangFailure:
    reason: str
    until: float
    """A change that is not watched here may have helped, so every failure expires."""
    blocked_by: set[str]
    """Members of other gangs that were holding room. The gang is retried if one gives it up."""
    depends_on_pods: bool
    depends_on_claims: bool
    min_priority: float
    """Changes to pods of lower priority are ignored, since evicting them has been tried."""


@dataclass(eq=False)
class Gang:
    """Change it only through `Gangs`, so that a transaction can undo the change."""

    namespace: str
    name: str
    members: dict[str, Pod] = field(default_factory=dict)
    """By UID: those that are neither terminating nor behind scheduling gates."""
    joined: dict[str, int] = field(default_factory=dict)
    """By UID: numbers that give the order in which the members came."""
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
    """Every change here has an undo step. So when a listener is told of an undoing, the ledger
    is already as it was, and what the listener then does is undone in turn."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self._groups = cluster.objects(PodGroup)
        self._gangs: dict[tuple[str, str], Gang] = {}
        self._failures: dict[Gang, GangFailure] = {}
        self._joins = count()
        self.holding: set[str] = set()
        """Members whose room is provisional: they wait, or are about to be un-reserved."""
        cluster.objects(Pod).subscribe(self._pod_changed)
        cluster.subscribe_to_placements(self._placement_changed)
        cluster.objects(Node).subscribe(self._node_changed)
        self._groups.subscribe(self._group_changed)
        for kind in CLAIM_KINDS:
            cluster.objects(kind).subscribe(self._claim_kind_changed)

    def of(self, pod: Pod) -> Gang | None:
        if not (name := pod.labels.get(LABEL)):
            return None
        return self.named(pod.namespace, name)

    def named(self, namespace: str, name: str) -> Gang:
        return self._gangs.get((namespace, name)) or Gang(namespace, name)

    def spec(self, gang: Gang) -> PodGroupSpec | None:
        group = self._groups.get(gang.name, gang.namespace)
        return None if group is None else group.spec

    def unplaced(self, gang: Gang) -> list[Pod]:
        pods = (gang.members[uid] for uid in sorted(gang.joined, key=gang.joined.__getitem__))
        return [pod for pod in pods if self._cluster.placed(pod) is None]

    def permitted(self, gang: Gang) -> list[Pod]:
        """The members that are bound, or on their way to it."""
        placed = self._cluster.placed
        return [pod for uid, pod in gang.members.items() if uid not in self.holding and placed(pod)]

    def update(self, gang: Gang, **fields: object) -> None:
        for name, value in fields.items():
            self._cluster.on_undo(partial(setattr, gang, name, getattr(gang, name)))
            setattr(gang, name, value)

    def add(self, uids: set[str], uid: str) -> None:
        if uid not in uids:
            uids.add(uid)
            self._cluster.on_undo(partial(uids.remove, uid))

    def discard(self, uids: set[str], uid: str) -> None:
        if uid in uids:
            uids.remove(uid)
            self._cluster.on_undo(partial(uids.add, uid))

    def record_failure(self, gang: Gang, reason: str, until: float, *, preempted: bool) -> None:
        """`preempted` says that it evicted pods and failed all the same."""
        pods = gang.members.values()
        specs = [pod.spec for pod in pods]
        failure = GangFailure(
            reason,
            until,
            blocked_by=self.holding - gang.members.keys(),
            depends_on_pods=any(
                spec.topology_spread_constraints
                or spec.affinity.pod_affinity.required
                or spec.affinity.pod_anti_affinity.required
                for spec in specs
            ),
            depends_on_claims=any(spec.volumes or spec.resource_claims for spec in specs),
            min_priority=min(map(_evicts_below, pods)) if preempted and pods else -math.inf,
        )
        self._set(self._failures, gang, failure)

    def failure(self, gang: Gang, now: float) -> GangFailure | None:
        """Why the gang last failed, unless something has changed since that may help."""
        failure = self._failures.get(gang)
        return failure if failure is not None and now < failure.until else None

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        was, is_now = self._membership(old), self._membership(new)
        if old is not None and was is not None and was != is_now:
            gang = self.named(*was)
            self._set(gang.members, old.uid, None)
            self._set(gang.joined, old.uid, None)
            self._set(self._failures, gang, None)
            if not gang.members:
                self._set(self._gangs, was, None)
        if new is not None and is_now is not None:
            gang = self.named(*is_now)
            self._set(self._gangs, is_now, gang)
            self._set(gang.members, new.uid, new)
            if was != is_now:
                self._set(gang.joined, new.uid, next(self._joins))
            if was != is_now or _without_status(old) != _without_status(new):
                self._set(self._failures, gang, None)
        if not self._failures:
            return
        if old is not None and old.status.nominated_node_name and new is None:
            self._forget_failures(lambda each: True)
        elif new and new.spec.node_name and _without_status(old) != _without_status(new):
            self._forget_failures(
                lambda each: each.depends_on_pods and new.priority >= each.min_priority
            )

    def _placement_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is None:
            return
        if new is None and old.uid in self.holding:
            self.discard(self.holding, old.uid)
            self._forget_failures(lambda each: old.uid in each.blocked_by)
        elif self._failures and (new is None or old.totals.held != new.totals.held):
            self._forget_failures(lambda each: old.priority >= each.min_priority)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if self._failures and _without_heartbeats(old) != _without_heartbeats(new):
            self._forget_failures(lambda each: True)

    def _group_changed(self, old: PodGroup | None, new: PodGroup | None) -> None:
        group = new or old
        if group is not None and (old and old.spec) != (new and new.spec):
            self._set(self._failures, self.named(group.namespace, group.name), None)

    def _claim_kind_changed(self, old: Object | None, new: Object | None) -> None:
        # What a round assumes and takes back keeps its resourceVersion, and is no real change.
        if old and new and old.metadata.resource_version == new.metadata.resource_version:
            return
        self._forget_failures(lambda each: each.depends_on_claims)

    def _forget_failures(self, affected: Callable[[GangFailure], bool]) -> None:
        for gang in [gang for gang, failure in self._failures.items() if affected(failure)]:
            self._set(self._failures, gang, None)

    def _set(self, entries: dict[K, V], key: K, value: V | None) -> None:
        if (before := entries.get(key)) is not value:
            self._cluster.on_undo(partial(_set_or_delete, entries, key, before))
            _set_or_delete(entries, key, value)

    @staticmethod
    def _membership(pod: Pod | None) -> tuple[str, str] | None:
        if pod is None or not (name := pod.labels.get(LABEL)):
            return None
        return None if pod.terminating or pod.spec.scheduling_gates else (pod.namespace, name)


def _set_or_delete(entries: dict[K, V], key: K, value: V | None) -> None:
    if value is None:
        del entries[key]
    else:
        entries[key] = value


def _evicts_below(pod: Pod) -> float:
    return -math.inf if pod.spec.preemption_policy == "Never" else pod.priority


def _without_status(pod: Pod | None) -> Any:
    """The scheduler and the kubelet keep writing the status."""
    return pod and (pod.labels, pod.annotations, pod.spec, pod.terminating)


def _without_heartbeats(node: Node | None) -> Any:
    return node and (node.labels, node.annotations, node.spec, node.status.allocatable)
