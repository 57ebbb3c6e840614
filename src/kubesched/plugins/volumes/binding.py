"""Keeps a pod where its volumes are, and gets volumes for the claims that waited for it."""

import asyncio
import math
from collections.abc import Awaitable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kubesched import (
    Action,
    ApiError,
    Cause,
    ClusterView,
    Code,
    CycleState,
    Hint,
    IntArray,
    Node,
    NodeInfo,
    Nodes,
    Object,
    Plugin,
    PluginArgs,
    Pod,
    Rejection,
    StateKey,
    Status,
)
from kubesched.plugins.index import Index, remove_entry
from kubesched.plugins.noderesources import ShapePoint, shape_faults, tabulate
from kubesched.plugins.volumes import claims
from kubesched.plugins.volumes.inventory import NONE, VolumeInventory
from kubesched.plugins.volumes.matching import WRONG_NODE, Choice, Matching, affinity_obstacles
from kubesched.storage import (
    BOUND_BY_CONTROLLER_ANNOTATION,
    SELECTED_NODE_ANNOTATION,
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    Volume,
)

T = TypeVar("T", bound=Object)

_SKIP = Status.skip()
_UNBOUND = Cause("pod has unbound immediate PersistentVolumeClaims", kind="unbound-claim")
_UNBOUND_IMMEDIATE = Status.unresolvable(_UNBOUND.summary).because(_UNBOUND)
_OLD_WRONG_NODE = Status.unresolvable("node(s) had volume node affinity conflict")
_MOST_FREE_WINS = (ShapePoint(0, 10), ShapePoint(100, 0))
_NO_STATE = Status.error("not found")


class BindingError(Exception):
    """A claim will not be bound as planned."""


class Reservation(NamedTuple):
    claim: PersistentVolumeClaim
    change: PersistentVolume | PersistentVolumeClaim
    """The volume with its reference to the claim, or the claim with its selected node."""


_MATCHING: StateKey[Matching] = StateKey("VolumeBinding", clone=None)
_RESERVED: StateKey[list[Reservation]] = StateKey("VolumeBindingReserved", clone=None)


class VolumeBinding(Plugin):
    class Args(PluginArgs, frozen=True):
        bind_timeout_seconds: int = 600
        shape: tuple[ShapePoint, ...] = ()

        def faults(self) -> Iterator[str]:
            if self.bind_timeout_seconds < 0:
                yield "bindTimeoutSeconds: must not be negative"
            if self.shape:
                yield from shape_faults(self.shape, "shape")

    args: Args
    many_worlds = True
    timeout = math.inf  # bindTimeoutSeconds is the limit, and may be above the framework's.

    def setup(self) -> None:
        features = self.handle.features
        if self.args.shape and not features.storage_capacity_score:
            raise ValueError(
                "shape: needs the gate StorageCapacityScoring, which is off; remove it"
            )
        self._shape = tabulate(self.args.shape or _MOST_FREE_WINS)
        self._wrong_node = _OLD_WRONG_NODE if features.old_volume_affinity_reason else WRONG_NODE
        self._inventory = self.handle.cluster.shared(VolumeInventory)
        self._reservations = self.handle.cluster.shared(Reservations)
        self._errors = self.handle.metrics.counter(
            "volume_scheduling_stage_error_total", "Volume errors, by stage.", ("operation",)
        )
        # kube-scheduler declares this one and never counts anything in it.
        self.handle.metrics.counter(
            "volume_binder_cache_requests_total", "Requests to the binder's cache.", ("operation",)
        )

    def events_to_register(self) -> list[Hint]:
        written = Action.ADD | Action.UPDATE
        return [
            Hint(Node, Action.ADD | Action.UPDATE_NODE_LABEL),
            claims.OWN_CLAIM_WRITTEN,
            Hint(PersistentVolume, Action.ALL, self._volume_matters),
            Hint(StorageClass, written, self._is_own_class),
            Hint(CSINode, Action.ALL, _migration_changed),
            Hint(CSIDriver, Action.UPDATE | Action.DELETE, _stopped_tracking_capacity),
            Hint(CSIStorageCapacity, written, self._has_capacity),
        ]

    def sharing_key(self, pod: Pod) -> object:
        return claims.claims_key(pod, claims.claim_volumes(pod))

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        if not (pod.spec.volumes and (volumes := claims.claim_volumes(pod))):
            return _SKIP
        usable = []
        for volume in volumes:
            claim = self._usable_claim(pod, volume)
            if isinstance(claim, Cause):
                return Status.unresolvable(claim.summary).because(claim)
            usable.append(claim)
        if not all(map(self._is_ready, usable)):
            return _UNBOUND_IMMEDIATE
        state[_MATCHING] = Matching(self._inventory, usable, nodes.all)
        return None

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> list[Rejection] | Status:
        if (matching := state.get(_MATCHING)) is None:
            return _NO_STATE
        rejections = [
            (self._wrong_node if status is WRONG_NODE else status).where(nodes.take(mask))
            for status, mask in matching.rejections
        ]
        if any(status.code is Code.ERROR and mask.any() for status, mask in rejections):
            self._errors["predicate"].inc()
        return rejections

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        if (matching := state.get(_MATCHING)) is not None:
            yield from matching.causes_on(node)
            return
        for volume in claims.claim_volumes(pod):
            claim = self._usable_claim(pod, volume)
            if isinstance(claim, Cause):
                yield claim
            elif not self._is_ready(claim):
                yield claims.unbound_claim(self.handle.cluster, claim)

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        return None if self.handle.features.storage_capacity_score else _SKIP

    def score(self, state: CycleState, pod: Pod, nodes: Nodes) -> IntArray | int:
        """The rounded mean over the storage classes that have a utilization on the node."""
        matching = state.get(_MATCHING) if self.handle.features.storage_capacity_score else None
        if matching is None or not (by_class := matching.utilizations()):
            return 0
        utilizations = np.array([nodes.take(each) for each in by_class])
        counted = utilizations != NONE
        total, count = (self._shape[utilizations] * counted).sum(0), np.maximum(counted.sum(0), 1)
        mean: IntArray = (2 * total + count) // (2 * count)
        return mean

    def reserve(self, state: CycleState, pod: Pod, node_name: str) -> None:
        if (matching := state.get(_MATCHING)) and (node := self.handle.cluster.node(node_name)):
            state[_RESERVED] = self._reservations.reserve(pod, node_name, matching.choices_on(node))

    def unreserve(self, state: CycleState, pod: Pod, node_name: str) -> None:
        self._reservations.release(pod, state.get(_RESERVED) or [])

    def pre_bind_pre_flight(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        return None if state.get(_RESERVED) else _SKIP

    def pre_bind(
        self, state: CycleState, pod: Pod, node_name: str
    ) -> Awaitable[Status | None] | None:
        return self._bind_volumes(state, pod, node_name) if state.get(_RESERVED) else None

    async def _bind_volumes(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        try:
            written = [await self._write(each) for each in state[_RESERVED]]
            async with asyncio.timeout(self.args.bind_timeout_seconds):
                await self._reservations.wait_until_bound(pod, node_name, written)
        except ApiError as error:
            message = str(error)
        except BindingError as error:
            message = f"binding volumes: {error}"
        except TimeoutError:
            message = "binding volumes: context deadline exceeded"
        else:
            return None
        self._errors["bind"].inc()
        return Status.error(message)

    async def _write(self, reservation: Reservation) -> Reservation:
        """Returns it as the server has it. Raises `ApiError`."""
        claim, change = reservation
        try:
            return Reservation(claim, await self.handle.api.update(change))
        except ApiError as error:
            if error.code != 409:
                raise
            # Another pod that uses the claim may have written the very same.
            latest = await self.handle.api.get(type(change), change.name, change.namespace)
            if latest.uid != change.uid or _decision(latest) != _decision(change):
                raise
            return Reservation(claim, latest)

    def _usable_claim(self, pod: Pod, volume: Volume) -> PersistentVolumeClaim | Cause:
        """The claim, or why the pod cannot have it."""
        name = claims.claim_name(pod, volume)
        claim = self._inventory.claims.get(name, pod.namespace)
        named = 'persistentvolumeclaim "{claim}"'
        if claim is None:
            if volume.ephemeral:
                summary = "waiting for ephemeral volume controller to create the " + named
                return Cause(summary, kind="missing-claim", claim=name)
            return claims.missing_claim(name)
        if claim.status.phase == "Lost":
            summary = named + ' bound to non-existent persistentvolume "{volume}"'
            return Cause(summary, kind="missing-volume", claim=name, volume=claim.spec.volume_name)
        if claim.terminating:
            return Cause(named + " is being deleted", kind="deleted-claim", claim=name)
        return claims.ownership_fault(pod, volume, claim) or claim

    def _is_ready(self, claim: PersistentVolumeClaim) -> bool:
        """Whether it is bound, or waits for the scheduler rather than for the controller."""
        if claim.spec.volume_name:
            return claim.bound
        storage_class = self._inventory.classes.get(claim.storage_class)
        return storage_class is not None and storage_class.waits_for_consumer

    def _claims_of(self, pod: Pod) -> list[PersistentVolumeClaim]:
        names, store = claims.claim_names(pod), self._inventory.claims
        return [claim for name in names if (claim := store.get(name, pod.namespace))]

    def _volume_matters(
        self, pod: Pod, old: PersistentVolume | None, new: PersistentVolume | None
    ) -> bool:
        # A volume that was set aside for a claim keeps it from all others, so its going helps.
        references = (each.spec.claim_ref for each in (old, new) if each)
        if any(each and each.key in claims.claim_keys(pod) for each in references):
            return True
        return new is not None and any(
            claim.spec.volume_name == new.name
            or (new.free and not claim.bound and claim.storage_class == new.storage_class)
            for claim in self._claims_of(pod)
        )

    def _is_own_class(self, pod: Pod, old: StorageClass | None, new: StorageClass) -> bool:
        return any(claim.storage_class == new.name for claim in self._claims_of(pod))

    def _has_capacity(
        self, pod: Pod, old: CSIStorageCapacity | None, new: CSIStorageCapacity
    ) -> bool:
        largest = new.largest_volume
        return largest is not None and any(
            not claim.bound
            and claim.storage_class == new.storage_class_name
            and claim.size <= largest
            for claim in self._claims_of(pod)
        )


def _migration_changed(pod: Pod, old: CSINode | None, new: CSINode | None) -> bool:
    return (old.migrated_plugins if old else []) != (new.migrated_plugins if new else [])


def _stopped_tracking_capacity(pod: Pod, old: CSIDriver, new: CSIDriver | None) -> bool:
    return old.spec.storage_capacity and not (new and new.spec.storage_capacity)


class Reservations:
    """From choosing a claim's volume to seeing it bound. All profiles share one."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self._inventory = cluster.shared(VolumeInventory)
        # By object key: the pods that share its assumption, which stays until the last releases it.
        self._holders: dict[str, dict[str, None]] = {}
        self._waiters: Index[str, asyncio.Event] = Index()
        self._inventory.volumes.subscribe(self._storage_changed)
        self._inventory.claims.subscribe(self._storage_changed)
        cluster.objects(Node).subscribe(self._wake)

    def reserve(self, pod: Pod, node_name: str, choices: list[Choice]) -> list[Reservation]:
        by_key: dict[str, Reservation] = {}
        for claim, volume in choices:
            after = _bound_to(volume, claim) if volume else _selecting(claim, node_name)
            by_key[after.key] = Reservation(claim, after)
            if after is not (volume or claim):
                self._cluster.objects(type(after)).assume(after)
            if self._is_assumed(after) and pod.uid not in self._holders.get(after.key, ()):
                self._add_holders(after.key, {pod.uid: None})
                self._cluster.on_undo(partial(remove_entry, self._holders, after.key, pod.uid))
        # Volumes first: if one is gone, the attempt fails before anything is provisioned.
        return sorted(by_key.values(), key=lambda each: each.change.KIND.namespaced)

    def release(self, pod: Pod, reservations: list[Reservation]) -> None:
        for _, change in reservations:
            if pod.uid in self._holders.get(change.key, ()):
                remove_entry(self._holders, change.key, pod.uid)
                self._cluster.on_undo(partial(self._add_holders, change.key, {pod.uid: None}))
                if change.key not in self._holders:
                    self._cluster.objects(type(change)).restore(change)

    async def wait_until_bound(self, pod: Pod, node_name: str, written: list[Reservation]) -> None:
        """Raises `BindingError`."""
        while node := self._cluster.node(node_name):
            # One claim's failure must not wait for another claim's success.
            bound = [self._is_bound(node, each) for each in written]
            if all(bound):
                return
            changed, keys = asyncio.Event(), [node_name]
            for claim, change in written:
                keys += claim.key, change.key, self._observed(claim).spec.volume_name
            self._waiters.put(pod.uid, dict.fromkeys(keys, changed))
            try:
                await changed.wait()
            finally:
                self._waiters.put(pod.uid, {})
        raise BindingError(f'failed to get node "{node_name}": node "{node_name}" not found')

    def _add_holders(self, key: str, uids: dict[str, None]) -> None:
        self._holders.setdefault(key, {}).update(uids)

    def _is_bound(self, node: NodeInfo, written: Reservation) -> bool:
        latest, claim = self._observed(written.change), self._observed(written.claim)
        if latest.metadata.revision < written.change.metadata.revision:
            return False
        if isinstance(latest, PersistentVolume):
            self._check_affinity(node, claim, latest)
            if latest.spec.claim_ref is None or not latest.spec.claim_ref.uid:
                raise BindingError(f'ClaimRef got reset for pv "{latest.name}"')
        elif not claim.annotations:
            raise BindingError(f'selectedNode annotation reset for PVC "{claim.name}"')
        elif claim.selected_node != node.name:
            # This is how a provisioner asks for another node.
            raise BindingError(f'provisioning failed for PVC "{claim.name}"')
        volume = self._inventory.volumes.observed(claim.spec.volume_name)
        if volume is None:
            return False
        self._check_affinity(node, claim, volume)
        return claim.bound

    def _check_affinity(
        self, node: NodeInfo, claim: PersistentVolumeClaim, volume: PersistentVolume
    ) -> None:
        for (status, mask), _ in affinity_obstacles(self._inventory, claim, volume, node.alone):
            if mask[0]:
                mismatch = f'pv "{volume.name}" node affinity doesn\'t match node "{node.name}"'
                text = f"{mismatch}: no matching NodeSelectorTerms"
                raise BindingError(status.message if status.code is Code.ERROR else text)

    def _observed(self, target: T) -> T:
        latest = self._cluster.objects(type(target)).observed(target.name, target.namespace)
        if latest is None or latest.uid != target.uid:
            kind = target.KIND.name
            raise BindingError(f'failed to check binding: could not find v1.{kind} "{target.key}"')
        return latest

    def _is_assumed(self, target: Object) -> bool:
        store, name, namespace = self._cluster.objects(type(target)), target.name, target.namespace
        return store.get(name, namespace) is not store.observed(name, namespace)

    def _storage_changed(self, old: Object | None, new: Object | None) -> None:
        if old is not None and old.key in self._holders and not self._is_assumed(old):
            self._cluster.on_undo(partial(self._add_holders, old.key, self._holders.pop(old.key)))
        self._wake(old, new)

    def _wake(self, old: Object | None, new: Object | None) -> None:
        if self._waiters.by_key and (subject := new or old):
            for changed in self._waiters[subject.key].values():
                self._cluster.on_keep(changed.set)


def _decision(target: PersistentVolume | PersistentVolumeClaim) -> object:
    return target.spec.claim_ref if isinstance(target, PersistentVolume) else target.selected_node


def _selecting(claim: PersistentVolumeClaim, node_name: str) -> PersistentVolumeClaim:
    if claim.selected_node == node_name:
        return claim
    return claim.patched({"metadata": {"annotations": {SELECTED_NODE_ANNOTATION: node_name}}})


def _bound_to(volume: PersistentVolume, claim: PersistentVolumeClaim) -> PersistentVolume:
    if volume.spec.claim_ref is not None and volume.spec.claim_ref.uid:
        return volume
    reference = claim.reference | {"resourceVersion": claim.metadata.resource_version}
    patch: dict[str, Any] = {"spec": {"claimRef": reference}}
    # The controller may undo a binding with this annotation, but not one that a person made.
    if volume.spec.claim_ref is None:
        patch["metadata"] = {"annotations": {BOUND_BY_CONTROLLER_ANNOTATION: "yes"}}
    return volume.patched(patch)
