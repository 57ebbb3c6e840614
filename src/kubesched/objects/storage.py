"""Volumes, claims and the storage.k8s.io kinds."""

from msgspec import field

from kubesched.objects.base import Kind, Object, ObjectMeta, Struct
from kubesched.objects.quantity import NANO, Quantity, parse_quantity
from kubesched.objects.selectors import LabelSelector, NodeSelector, Selector, compile_selector

BETA_CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"
BIND_COMPLETED_ANNOTATION = "pv.kubernetes.io/bind-completed"
BOUND_BY_CONTROLLER_ANNOTATION = "pv.kubernetes.io/bound-by-controller"
SELECTED_NODE_ANNOTATION = "volume.kubernetes.io/selected-node"
MIGRATED_PLUGINS_ANNOTATION = "storage.alpha.kubernetes.io/migrated-plugins"
NO_PROVISIONER = "kubernetes.io/no-provisioner"

_STORAGE = "storage.k8s.io/v1"


def _bytes(quantity: Quantity) -> int:
    return max(0, min(-(-parse_quantity(quantity) // NANO), 2**63 - 1))


class DiskSource(Struct, frozen=True):
    """An EBS, Cinder or Portworx volume."""

    volume_id: str = field(default="", name="volumeID")


class GcePersistentDiskSource(Struct, frozen=True):
    pd_name: str = ""
    read_only: bool = False


class AzureDiskSource(Struct, frozen=True):
    disk_uri: str = field(default="", name="diskURI")
    kind: str = "Shared"


class IscsiSource(Struct, frozen=True):
    iqn: str = ""
    read_only: bool = False


class RbdSource(Struct, frozen=True):
    monitors: tuple[str, ...] = ()
    pool: str = "rbd"
    image: str = ""
    read_only: bool = False


class OpaqueSource(Struct, frozen=True):
    """A source of which scheduling needs to know only that it is there."""


class InTreeSources(Struct, frozen=True):
    """The sources that CSI drivers have taken over, as pods and PersistentVolumes write them."""

    aws_elastic_block_store: DiskSource | None = None
    gce_persistent_disk: GcePersistentDiskSource | None = None
    azure_disk: AzureDiskSource | None = None
    cinder: DiskSource | None = None
    portworx_volume: DiskSource | None = None
    azure_file: OpaqueSource | None = None
    vsphere_volume: OpaqueSource | None = None


class ClaimSource(Struct, frozen=True):
    claim_name: str = ""


class ImageSource(Struct, frozen=True):
    reference: str = ""


class ClaimResources(Struct, frozen=True):
    requests: dict[str, Quantity] = {}


class PersistentVolumeClaimSpec(Struct, frozen=True):
    access_modes: tuple[str, ...] = ()
    selector: LabelSelector | None = None
    resources: ClaimResources = ClaimResources()
    volume_name: str = ""
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""


class VolumeClaimTemplate(Struct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: PersistentVolumeClaimSpec = PersistentVolumeClaimSpec()


class EphemeralSource(Struct, frozen=True):
    volume_claim_template: VolumeClaimTemplate | None = None


class Volume(InTreeSources, frozen=True):
    """An entry of a pod's `spec.volumes`."""

    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    iscsi: IscsiSource | None = None
    rbd: RbdSource | None = None
    image: ImageSource | None = None


class VolumeStatus(Struct, frozen=True):
    phase: str = ""


class PersistentVolumeClaim(Object, frozen=True):
    KIND = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")

    spec: PersistentVolumeClaimSpec = PersistentVolumeClaimSpec()
    status: VolumeStatus = VolumeStatus()

    @property
    def storage_class(self) -> str:
        return self.annotations.get(BETA_CLASS_ANNOTATION, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        """In bytes."""
        return _bytes(self.spec.resources.requests.get("storage", 0))

    @property
    def bound(self) -> bool:
        """Naming a volume is not enough: the volume controller must have agreed."""
        return bool(self.spec.volume_name) and BIND_COMPLETED_ANNOTATION in self.annotations

    @property
    def selector(self) -> Selector:
        """For a volume's labels. A claim that has none takes any."""
        return Selector() if self.spec.selector is None else compile_selector(self.spec.selector)

    @property
    def selected_node(self) -> str | None:
        return self.annotations.get(SELECTED_NODE_ANNOTATION)

    @property
    def reference(self) -> dict[str, str]:
        """For a volume's `claimRef`."""
        identity = {"namespace": self.namespace, "name": self.name, "uid": self.uid}
        return {"apiVersion": self.KIND.api_version, "kind": self.KIND.name, **identity}


class ClaimReference(Struct, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class CsiSource(Struct, frozen=True):
    driver: str = ""
    volume_handle: str = ""


class VolumeNodeAffinity(Struct, frozen=True):
    required: NodeSelector | None = None


class PersistentVolumeSpec(InTreeSources, frozen=True):
    capacity: dict[str, Quantity] = {}
    access_modes: tuple[str, ...] = ()
    claim_ref: ClaimReference | None = None
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()
    csi: CsiSource | None = None


class PersistentVolume(Object, frozen=True):
    KIND = Kind("v1", "PersistentVolume", "persistentvolumes", namespaced=False)

    spec: PersistentVolumeSpec = PersistentVolumeSpec()
    status: VolumeStatus = VolumeStatus()

    @property
    def storage_class(self) -> str:
        return self.annotations.get(BETA_CLASS_ANNOTATION, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        """In bytes."""
        return _bytes(self.spec.capacity.get("storage", 0))

    @property
    def free(self) -> bool:
        """Whether any claim may have it."""
        return self.status.phase == "Available" and not (self.spec.claim_ref or self.terminating)

    def is_for(self, claim: PersistentVolumeClaim) -> bool:
        """A reference with no UID sets the volume aside for any claim of that name."""
        named = self.spec.claim_ref
        return named is not None and named.key == claim.key and named.uid in ("", claim.uid)


class TopologyRequirement(Struct, frozen=True):
    key: str = ""
    values: tuple[str, ...] = ()


class TopologyTerm(Struct, frozen=True):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(Object, frozen=True):
    KIND = Kind(_STORAGE, "StorageClass", "storageclasses", namespaced=False)

    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()

    @property
    def waits_for_consumer(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"

    @property
    def is_static(self) -> bool:
        """Whether its volumes are made by hand."""
        return self.provisioner == NO_PROVISIONER


class CSIDriverSpec(Struct, frozen=True):
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class CSIDriver(Object, frozen=True):
    KIND = Kind(_STORAGE, "CSIDriver", "csidrivers", namespaced=False)

    spec: CSIDriverSpec = CSIDriverSpec()


class AttachLimit(Struct, frozen=True):
    count: int | None = None


class CSINodeDriver(Struct, frozen=True):
    name: str = ""
    allocatable: AttachLimit = AttachLimit()


class CSINodeSpec(Struct, frozen=True):
    drivers: tuple[CSINodeDriver, ...] = ()


class CSINode(Object, frozen=True):
    KIND = Kind(_STORAGE, "CSINode", "csinodes", namespaced=False)

    spec: CSINodeSpec = CSINodeSpec()

    @property
    def limits(self) -> dict[str, int]:
        """How many volumes the node can attach, for each driver that says."""
        counts = ((driver.name, driver.allocatable.count) for driver in self.spec.drivers)
        return {name: count for name, count in counts if count is not None}

    @property
    def migrated_plugins(self) -> list[str]:
        listed = self.annotations.get(MIGRATED_PLUGINS_ANNOTATION)
        return listed.split(",") if listed else []


class CSIStorageCapacity(Object, frozen=True):
    KIND = Kind(_STORAGE, "CSIStorageCapacity", "csistoragecapacities")

    node_topology: LabelSelector | None = None
    storage_class_name: str = ""
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None

    @property
    def size(self) -> int:
        """In bytes, for all volumes together."""
        return _bytes(self.capacity or 0)

    @property
    def largest_volume(self) -> int | None:
        """In bytes; None if the driver does not know."""
        limit = self.capacity if self.maximum_volume_size is None else self.maximum_volume_size
        return None if limit is None else _bytes(limit)


class AttachmentSource(Struct, frozen=True):
    persistent_volume_name: str = ""


class VolumeAttachmentSpec(Struct, frozen=True):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(Object, frozen=True):
    KIND = Kind(_STORAGE, "VolumeAttachment", "volumeattachments", namespaced=False)

    spec: VolumeAttachmentSpec = VolumeAttachmentSpec()
