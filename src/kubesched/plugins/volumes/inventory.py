"""The storage that claims can still get, indexed as it changes. All profiles share one."""

from typing import Any, NamedTuple, TypeVar

from kubesched import ClusterView, Selector, compile_selector
from kubesched.plugins.volumes.available import AvailableStorage, StorageEntry
from kubesched.plugins.volumes.layout import NodeRowsCache
from kubesched.plugins.volumes.migration import CsiNodes
from kubesched.plugins.volumes.topology import capacity_affinity, volume_affinity
from kubesched.storage import (
    CSIDriver,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)

T = TypeVar("T")


class VolumeDemand(NamedTuple):
    """What a claim asks of a volume, apart from size and class."""

    volume_mode: str
    attributes_class: str
    access_modes: frozenset[str]
    selector: Selector

    @classmethod
    def of(cls, claim: PersistentVolumeClaim) -> "VolumeDemand":
        spec = claim.spec
        selector = Selector() if spec.selector is None else compile_selector(spec.selector)
        modes = frozenset(spec.access_modes)
        return cls(spec.volume_mode, spec.volume_attributes_class_name, modes, selector)

    def same_mode_and_attributes(self, volume: PersistentVolume) -> bool:
        return (
            volume.spec.volume_mode == self.volume_mode
            and volume.spec.volume_attributes_class_name == self.attributes_class
        )

    def admits(self, volume: PersistentVolume) -> bool:
        return (
            self.selector.matches(volume.metadata.labels)
            and self.same_mode_and_attributes(volume)
            and self.access_modes.issubset(volume.spec.access_modes)
        )


class VolumeInventory:
    def __init__(self, cluster: ClusterView) -> None:
        self.claims = cluster.objects(PersistentVolumeClaim)
        self.volumes = cluster.objects(PersistentVolume)
        self.classes = cluster.objects(StorageClass)
        self.drivers = cluster.objects(CSIDriver)
        self.csi_nodes = cluster.shared(CsiNodes)
        self._layout = cluster.shared(NodeRowsCache)
        # Both by storage class, for the classes that have any.
        self.free: dict[str, AvailableStorage[PersistentVolume]] = {}
        self.capacities: dict[str, AvailableStorage[CSIStorageCapacity]] = {}
        self._by_claim: dict[str, dict[str, PersistentVolume]] = {}
        self.volumes.subscribe(self._volume_changed)
        cluster.objects(CSIStorageCapacity).subscribe(self._capacity_changed)

    def prebound_to(self, claim: PersistentVolumeClaim) -> list[PersistentVolume]:
        """The volumes that name the claim and can hold it; selector and access modes aside."""
        return [
            volume
            for _, volume in sorted(self._by_claim.get(claim.key, {}).items())
            if volume.is_for(claim)
            and not volume.terminating
            and volume.storage_class == claim.storage_class
            and volume.size >= claim.size
            and VolumeDemand.of(claim).same_mode_and_attributes(volume)
        ]

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if old is not None and old.free:
            remove_entry(self.free, old.storage_class, old.name)
        elif old is not None and (reference := old.spec.claim_ref):
            remove_entry(self._by_claim, reference.key, old.name)
        if new is not None and new.free:
            entry = StorageEntry(new, new.size, volume_affinity(new))
            self._of_class(self.free, new.storage_class)[new.name] = entry
        elif new is not None and (reference := new.spec.claim_ref):
            self._by_claim.setdefault(reference.key, {})[new.name] = new

    def _capacity_changed(
        self, old: CSIStorageCapacity | None, new: CSIStorageCapacity | None
    ) -> None:
        if old is not None and old.largest_volume is not None:
            remove_entry(self.capacities, old.storage_class_name, old.key)
        if new is not None and (size := new.largest_volume) is not None:
            entry = StorageEntry(new, size, capacity_affinity(new))
            self._of_class(self.capacities, new.storage_class_name)[new.key] = entry

    def _of_class(self, by_class: dict[str, AvailableStorage[T]], name: str) -> AvailableStorage[T]:
        if name not in by_class:
            by_class[name] = AvailableStorage(self._layout)
        return by_class[name]


def remove_entry(index: dict[Any, Any], key: object, entry: str) -> None:
    """Take an entry out of a two-level index, and leave no empty level behind."""
    del index[key][entry]
    if not index[key]:
        del index[key]
