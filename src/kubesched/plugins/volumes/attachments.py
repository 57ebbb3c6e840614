"""How many volumes of each CSI driver each node has attached, or will have for its pods."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kubesched import ClusterView, Pod
from kubesched.plugins.volumes.claims import claim_keys, claim_name, ownership_fault
from kubesched.plugins.volumes.inventory import remove_entry
from kubesched.plugins.volumes.layout import NumbersByKey
from kubesched.plugins.volumes.migration import (
    NEVER_COUNTED,
    PLUGINS,
    InTreePlugin,
    TranslationError,
    is_migrated_on,
    plugin_of,
    volume_handle,
)
from kubesched.storage import (
    CSINode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    Volume,
    VolumeAttachment,
)


class Disk(NamedTuple):
    driver: str
    handle: str
    planned: bool = False
    """The volume is not known yet, so `handle` is the key of its claim."""


class VolumeNeed(NamedTuple):
    """What one volume of a pod asks of a node: a disk, or else a fault that ends the attempt."""

    disk: Disk | None
    plugin: InTreePlugin | None = None
    """If set, it applies only to nodes on which this plugin is migrated."""
    fault: str = ""

    def applies_on(self, csi_node: CSINode | None) -> bool:
        return self.plugin is None or is_migrated_on(self.plugin, csi_node)


class AttachedDisks(NamedTuple):
    """Of one node."""

    by_pods: set[Disk]
    counts: Counter[str]
    """By driver, with the volumes that are still attached for pods that have gone."""
    fault: str


def attachable_volumes(pod: Pod) -> list[Volume]:
    return [
        each
        for each in pod.spec.volumes
        if each.persistent_volume_claim
        or each.ephemeral
        or plugin_of(each)
        or each.azure_file
        or each.vsphere_volume
    ]


def volume_need(volume: PersistentVolume) -> VolumeNeed | None:
    if csi := volume.spec.csi:
        return VolumeNeed(Disk(csi.driver, csi.volume_handle))
    if (plugin := plugin_of(volume.spec)) is None:
        return None
    try:
        return VolumeNeed(Disk(plugin.driver, volume_handle(volume.spec, volume.labels)), plugin)
    except TranslationError:
        return None


class Attachments:
    """A change only marks its nodes as stale; `refresh` counts them again."""

    def __init__(self, cluster: ClusterView) -> None:
        self.claims = cluster.objects(PersistentVolumeClaim)
        self._volumes = cluster.objects(PersistentVolume)
        self._classes = cluster.objects(StorageClass)
        self.csi_nodes = cluster.objects(CSINode)
        self.counts = NumbersByKey(cluster)
        self.users = cluster.tally(lambda pod: [True] if attachable_volumes(pod) else [])
        self.nodes_with: dict[Disk, dict[str, None]] = {}
        self.faults: dict[str, str] = {}
        self._usage: dict[str, AttachedDisks] = {}
        self._stale: set[str] = set()
        self._pods_on: dict[str, dict[str, Pod]] = {}
        self._pods_of_claim: dict[str, dict[str, Pod]] = {}
        self._claims_of_volume: dict[str, dict[str, None]] = {}
        self._attached_to: dict[str, dict[str, VolumeAttachment]] = {}
        self._attachments_of: dict[str, dict[str, VolumeAttachment]] = {}
        self.claims.subscribe(self._claim_changed)
        self._volumes.subscribe(self._volume_changed)
        self._classes.subscribe(self._class_changed)
        self.csi_nodes.subscribe(self._csi_node_changed)
        cluster.objects(VolumeAttachment).subscribe(self._attachment_changed)
        cluster.subscribe_to_placements(self._pod_changed)

    def needs(self, pod: Pod) -> Iterator[VolumeNeed]:
        """A claim that does not exist needs nothing."""
        for volume in attachable_volumes(pod):
            name = claim_name(pod, volume)
            if name is None:
                need = _inline_need(volume)
            elif (claim := self.claims.get(name, pod.namespace)) is None:
                continue
            elif fault := ownership_fault(pod, volume, claim):
                need = VolumeNeed(None, fault=fault.summary)
            else:
                need = self._claim_need(claim)
            if need is not None:
                yield need

    def usage(self, node_name: str, pods: Iterable[Pod]) -> AttachedDisks:
        """If these were the pods on the node."""
        csi_node = self.csi_nodes.get(node_name)
        needs = [need for pod in pods for need in self.needs(pod) if need.applies_on(csi_node)]
        by_pods = {need.disk for need in needs if need.disk}
        counts = Counter(disk.driver for disk in by_pods.union(self._attached(node_name)))
        return AttachedDisks(
            by_pods, counts, next((need.fault for need in needs if need.fault), "")
        )

    def refresh(self) -> None:
        while self._stale:
            self._count(self._stale.pop())

    def _claim_need(self, claim: PersistentVolumeClaim) -> VolumeNeed | None:
        if volume := self._volumes.get(claim.spec.volume_name):
            return volume_need(volume)
        storage_class = self._classes.get(claim.storage_class)
        if storage_class is None or storage_class.provisioner in NEVER_COUNTED:
            return None
        plugin = PLUGINS.get(storage_class.provisioner)
        driver = plugin.driver if plugin else storage_class.provisioner
        return VolumeNeed(Disk(driver, claim.key, planned=True), plugin)

    def _attached(self, node_name: str) -> Iterator[Disk]:
        for attachment in self._attached_to.get(node_name, {}).values():
            volume = self._volumes.get(attachment.spec.source.persistent_volume_name)
            if volume is not None and volume.spec.csi:
                yield Disk(attachment.spec.attacher, volume.spec.csi.volume_handle)

    def _count(self, name: str) -> None:
        if old := self._usage.pop(name, None):
            self.faults.pop(name, None)
            for disk in old.by_pods:
                remove_entry(self.nodes_with, disk, name)
            for driver in old.counts:
                self.counts[driver].set(name, 0)
        new = self.usage(name, self._pods_on.get(name, {}).values())
        if new.counts or new.fault:
            self._usage[name] = new
        if new.fault:
            self.faults[name] = new.fault
        for disk in new.by_pods:
            self.nodes_with.setdefault(disk, {})[name] = None
        for driver, count in new.counts.items():
            self.counts[driver].set(name, count)

    def _mark_stale(self, name: str) -> None:
        if name in self._pods_on or name in self._attached_to:
            self._stale.add(name)
        else:
            # `refresh` may never be called, and the names of removed nodes must not pile up.
            self._stale.discard(name)
            self._count(name)

    def _mark_claim_stale(self, key: str) -> None:
        for pod in self._pods_of_claim.get(key, {}).values():
            self._mark_stale(pod.spec.node_name)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if (
            old
            and new
            and (old.spec.node_name, old.spec.volumes) == (new.spec.node_name, new.spec.volumes)
        ):
            return
        if old is not None and old.uid in self._pods_on.get(old.spec.node_name, ()):
            remove_entry(self._pods_on, old.spec.node_name, old.uid)
            for key in set(claim_keys(old)):
                remove_entry(self._pods_of_claim, key, old.uid)
            self._mark_stale(old.spec.node_name)
        if new is not None and attachable_volumes(new):
            self._pods_on.setdefault(new.spec.node_name, {})[new.uid] = new
            for key in claim_keys(new):
                self._pods_of_claim.setdefault(key, {})[new.uid] = new
            self._mark_stale(new.spec.node_name)

    def _claim_changed(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        if old is not None:
            remove_entry(self._claims_of_volume, old.spec.volume_name, old.key)
            self._mark_claim_stale(old.key)
        if new is not None:
            self._claims_of_volume.setdefault(new.spec.volume_name, {})[new.key] = None
            self._mark_claim_stale(new.key)

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if volume := new or old:
            for key in self._claims_of_volume.get(volume.name, ()):
                self._mark_claim_stale(key)
            for attachment in self._attachments_of.get(volume.name, {}).values():
                self._mark_stale(attachment.spec.node_name)

    def _class_changed(self, old: StorageClass | None, new: StorageClass | None) -> None:
        if old is None or new is None or old.provisioner != new.provisioner:
            self._stale.update(self._pods_on)

    def _csi_node_changed(self, old: CSINode | None, new: CSINode | None) -> None:
        if csi_node := new or old:
            self._mark_stale(csi_node.name)

    def _attachment_changed(
        self, old: VolumeAttachment | None, new: VolumeAttachment | None
    ) -> None:
        if old is not None:
            remove_entry(self._attached_to, old.spec.node_name, old.name)
            remove_entry(self._attachments_of, old.spec.source.persistent_volume_name, old.name)
            self._mark_stale(old.spec.node_name)
        if new is not None:
            volume_name = new.spec.source.persistent_volume_name
            self._attached_to.setdefault(new.spec.node_name, {})[new.name] = new
            self._attachments_of.setdefault(volume_name, {})[new.name] = new
            self._mark_stale(new.spec.node_name)


def _inline_need(volume: Volume) -> VolumeNeed | None:
    if (plugin := plugin_of(volume)) is None:
        return None
    try:
        return VolumeNeed(Disk(plugin.driver, volume_handle(volume, {})), plugin)
    except TranslationError as error:
        return VolumeNeed(
            None, plugin, f"converting volume({volume.name}) from inline to csi: {error}"
        )
