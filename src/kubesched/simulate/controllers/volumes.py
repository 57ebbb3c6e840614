"""The PersistentVolume controller.

It finishes what the scheduler starts when it sets a volume's `claimRef` or selects a claim's node.
"""

from kubesched.manifests import limit_ranges
from kubesched.manifests.kinds import LimitRange
from kubesched.objects import Node, Object
from kubesched.objects.storage import (
    BIND_COMPLETED_ANNOTATION,
    BOUND_BY_CONTROLLER_ANNOTATION,
    SELECTED_NODE_ANNOTATION,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from kubesched.simulate.controllers.attachments import AttachDetachController
from kubesched.simulate.controllers.context import ControllerContext
from kubesched.simulate.controllers.provisioner import Provisioner

# A claim gets this once its class has been found, and its driver asked.
_PROVISIONER_ANNOTATION = "volume.kubernetes.io/storage-provisioner"


class Volumes:
    def __init__(self, context: ControllerContext) -> None:
        self._context, self._api = context, context.api
        self.provisioner = Provisioner(context)
        self.attachments = AttachDetachController(context)
        self._without_room: dict[str, None] = {}
        """Claims for which no topology had a node and capacity."""
        index = self._api.index
        self._unbound = index(PersistentVolumeClaim, lambda claim: [claim.bound])[False]
        self._free = index(PersistentVolume, lambda each: [each.storage_class] * each.free)
        self._by_claim = index(
            PersistentVolume, lambda each: [each.spec.claim_ref.key] if each.spec.claim_ref else []
        )
        self._pending_in_dump: set[str] = set()
        """Claims that a dump shows as pending. Whatever kept them so is not known here."""
        for key, claim in self._unbound.items():
            was_pending = context.is_dumped(claim) and claim.status.phase != "Bound"
            if was_pending and not self._is_helped(claim):
                self._pending_in_dump.add(key)
            else:
                context.soon(self._sync, key)
        for volume in self._api.objects(PersistentVolume):
            self.provisioner.learn_from(volume)
            if not context.is_dumped(volume):
                self._volume_changed(None, volume)
        self._api.subscribe(PersistentVolumeClaim, self._claim_changed)
        self._api.subscribe(PersistentVolume, self._volume_changed)
        self._api.subscribe(StorageClass, lambda old, new: context.soon(self._sync_all))
        self._api.subscribe(LimitRange, lambda old, new: context.soon(self._sync_all))
        self._api.subscribe(CSIStorageCapacity, self._room_changed)
        self._api.subscribe(Node, self._room_changed)

    def _is_helped(self, claim: PersistentVolumeClaim) -> bool:
        """Whether a manifest brings the class that a dumped claim waits for."""
        if _PROVISIONER_ANNOTATION in claim.annotations:
            return False
        name = self._context.admission.default_storage_class(claim.raw) or claim.storage_class
        storage_class = self._api.find(StorageClass, name)
        if storage_class is None or self._context.is_dumped(storage_class):
            return False
        return not (claim.storage_class and storage_class.uid in self._context.manifests.replaced)

    def _room_changed(self, old: Object | None, new: Object | None) -> None:
        while self._without_room:
            self._context.soon(self._sync, self._without_room.popitem()[0])

    def _claim_changed(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        claim = new or old
        assert claim is not None
        self._pending_in_dump.discard(claim.key)
        if new is None:
            self._context.soon(self._reclaim, claim)
        elif not new.bound:
            self._context.soon(self._sync, claim.key)

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if new is None:
            return
        self.provisioner.learn_from(new)
        if new.spec.claim_ref:
            self._context.soon(self._sync, new.spec.claim_ref.key)
        else:
            self._context.soon(self._sync_all, new.storage_class)

    def _sync_all(self, storage_class: str | None = None) -> None:
        for claim in list(self._unbound.values()):
            if storage_class in (None, claim.storage_class):
                self._sync(claim.key)

    def _sync(self, key: str) -> None:
        claim = self._unbound.get(key)
        if claim is None or claim.terminating:
            return
        # The server checks every update of a claim, so one past a later limit never binds.
        ranges = self._context.admission.all_in("LimitRange", claim.namespace)
        if any(limit_ranges.violations(ranges, claim)):
            return
        if volume := self._existing_volume(claim):
            self._bind(claim, volume)
        elif claim.spec.volume_name:
            return
        elif default := self._context.admission.default_storage_class(claim.raw):
            self._api.change(claim, {"spec": {"storageClassName": default}})
        elif key not in self._pending_in_dump:
            # The work that is due first makes the pods that will use the claim.
            self._context.soon(self._provision, key)

    def _existing_volume(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """A volume's `claimRef` overrides its class; with the claim's `volumeName`, everything."""
        if claim.spec.volume_name:
            named = self._api.find(PersistentVolume, claim.spec.volume_name)
            if named is None or named.spec.claim_ref:
                return named if named and named.is_for(claim) else None
            suits = named.storage_class == claim.storage_class and _suits(named, claim)
            return named if suits else None
        for each in self._by_claim[claim.key].values():
            if each.status.phase != "Released" and each.is_for(claim) and _suits(each, claim):
                return each
        storage_class = self._api.find(StorageClass, claim.storage_class)
        if storage_class is not None and storage_class.waits_for_consumer:
            return None
        selector, free = claim.selector, self._free[claim.storage_class].values()
        suitable = (each for each in free if _suits(each, claim) and selector.matches(each.labels))
        # The volume with the fewest access modes that will do, and of those the smallest.
        return min(suitable, key=lambda v: (len(v.spec.access_modes), v.size, v.name), default=None)

    def _provision(self, key: str) -> None:
        claim = self._unbound.get(key)
        storage_class = self._api.find(StorageClass, claim.storage_class) if claim else None
        if claim is None or storage_class is None or storage_class.is_static:
            return
        if not storage_class.waits_for_consumer:
            pods = [p for p in self.attachments.pods_waiting_for(key) if not p.spec.node_name]
            if volume := self.provisioner.provision_anywhere(claim, storage_class, pods):
                self._bind(claim, volume)
            else:
                self._without_room[key] = None
        elif node := self._api.find(Node, claim.selected_node or ""):
            if volume := self.provisioner.provision_on(node, claim, storage_class):
                self._bind(claim, volume)
            else:
                # This is how a provisioner asks the scheduler for another node.
                unselected = {"annotations": {SELECTED_NODE_ANNOTATION: None}}
                self._api.change(claim, {"metadata": unselected})

    def _bind(self, claim: PersistentVolumeClaim, volume: PersistentVolume) -> None:
        bound = {"phase": "Bound"}
        self._api.change(volume, {"spec": {"claimRef": claim.reference}, "status": bound})
        annotations = {BIND_COMPLETED_ANNOTATION: "yes"}
        if not claim.spec.volume_name:
            annotations[BOUND_BY_CONTROLLER_ANNOTATION] = "yes"
        given = {"accessModes": list(volume.spec.access_modes), "capacity": volume.spec.capacity}
        fields = {"metadata": {"annotations": annotations}, "spec": {"volumeName": volume.name}}
        self._api.change(claim, fields | {"status": given | bound})

    def _reclaim(self, claim: PersistentVolumeClaim) -> None:
        volume = self._api.find(PersistentVolume, claim.spec.volume_name)
        if volume is None or not volume.is_for(claim):
            return
        if volume.raw["spec"].get("persistentVolumeReclaimPolicy") == "Delete":
            self.provisioner.delete(volume)
        else:
            self._api.change(volume, {"status": {"phase": "Released"}})


def _suits(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    given, wanted = volume.spec, claim.spec
    return (
        not volume.terminating
        and volume.size >= claim.size
        and set(given.access_modes).issuperset(wanted.access_modes)
        and given.volume_mode == wanted.volume_mode
        and given.volume_attributes_class_name == wanted.volume_attributes_class_name
    )
