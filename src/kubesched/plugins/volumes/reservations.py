"""From choosing a claim's volume to seeing it bound. All profiles share one ledger."""

import asyncio
from functools import partial
from typing import Any, NamedTuple, TypeVar

from kubesched import ApiError, ClusterView, Code, Handle, Node, NodeInfo, Object, Pod
from kubesched.plugins.index import Index, remove_entry
from kubesched.plugins.volumes.inventory import VolumeInventory
from kubesched.plugins.volumes.matching import Choice, affinity_obstacles
from kubesched.storage import (
    BOUND_BY_CONTROLLER_ANNOTATION,
    SELECTED_NODE_ANNOTATION,
    PersistentVolume,
    PersistentVolumeClaim,
)

T = TypeVar("T", bound=Object)


class BindingError(Exception):
    """A claim will not be bound as planned."""


class Reservation(NamedTuple):
    claim: PersistentVolumeClaim
    change: PersistentVolume | PersistentVolumeClaim
    """The volume with its reference to the claim, or the claim with its selected node."""


class Reservations:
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
                raise BindingError(
                    status.message
                    if status.code is Code.ERROR
                    else f'pv "{volume.name}" node affinity doesn\'t match node "{node.name}": '
                    "no matching NodeSelectorTerms"
                )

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


async def write(handle: Handle, reservation: Reservation) -> Reservation:
    """Returns it as the server has it. Raises `ApiError`."""
    claim, change = reservation
    try:
        return Reservation(claim, await handle.api.update(change))
    except ApiError as error:
        if error.code != 409:
            raise
        # Another pod that uses the claim may have written the very same.
        latest = await handle.api.get(type(change), change.name, change.namespace)
        if latest.uid != change.uid or _decision(latest) != _decision(change):
            raise
        return Reservation(claim, latest)


def _decision(target: PersistentVolume | PersistentVolumeClaim) -> object:
    return target.spec.claim_ref if isinstance(target, PersistentVolume) else target.selected_node


def _selecting(claim: PersistentVolumeClaim, node_name: str) -> PersistentVolumeClaim:
    if claim.selected_node == node_name:
        return claim
    return claim.patched({"metadata": {"annotations": {SELECTED_NODE_ANNOTATION: node_name}}})


def _bound_to(volume: PersistentVolume, claim: PersistentVolumeClaim) -> PersistentVolume:
    if volume.spec.claim_ref is not None and volume.spec.claim_ref.uid:
        return volume
    reference = {
        "apiVersion": claim.KIND.api_version,
        "kind": claim.KIND.name,
        "namespace": claim.namespace,
        "name": claim.name,
        "uid": claim.uid,
        "resourceVersion": claim.metadata.resource_version,
    }
    patch: dict[str, Any] = {"spec": {"claimRef": reference}}
    # The controller may undo a binding with this annotation, but not one that a person made.
    if volume.spec.claim_ref is None:
        patch["metadata"] = {"annotations": {BOUND_BY_CONTROLLER_ANNOTATION: "yes"}}
    return volume.patched(patch)
