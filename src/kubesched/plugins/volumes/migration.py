"""In-tree volumes, as the CSI drivers that have taken them over see them."""

import re
from typing import NamedTuple

from kubesched import (
    BETA_REGION_LABEL,
    BETA_ZONE_LABEL,
    REGION_LABEL,
    ZONE_LABEL,
    ClusterView,
    NodeSelector,
    NodeSelectorTerm,
    Requirement,
)
from kubesched.plugins.volumes.topology import (
    ZONE_SEPARATOR,
    NodeNumbers,
    VolumeAffinity,
    label_affinity,
)
from kubesched.storage import CSINode, InTreeSources, PersistentVolume


class InTreePlugin(NamedTuple):
    name: str
    driver: str
    zone_label: str = ""
    """The driver's own label for zones, if volumes are moved to it."""


_EBS = InTreePlugin("kubernetes.io/aws-ebs", "ebs.csi.aws.com", "topology.ebs.csi.aws.com/zone")
_GCE = InTreePlugin("kubernetes.io/gce-pd", "pd.csi.storage.gke.io", "topology.gke.io/zone")
_AZURE = InTreePlugin("kubernetes.io/azure-disk", "disk.csi.azure.com")
_CINDER = InTreePlugin(
    "kubernetes.io/cinder", "cinder.csi.openstack.org", "topology.cinder.csi.openstack.org/zone"
)
_PORTWORX = InTreePlugin("kubernetes.io/portworx-volume", "pxd.portworx.com")

NO_LIMIT = 2**62
PLUGINS = {each.name: each for each in (_EBS, _GCE, _AZURE, _CINDER, _PORTWORX)}
NEVER_COUNTED = ("kubernetes.io/azure-file", "kubernetes.io/vsphere-volume")
"""Migrated too, but kube-scheduler does not translate their volumes."""

_EBS_URL = re.compile(r"aws://[^/]*/+(vol-[^/?#]*)/*(?:[?#].*)?")


class TranslationError(Exception):
    """The driver could not use this volume."""


def plugin_of(source: InTreeSources) -> InTreePlugin | None:
    if source.aws_elastic_block_store:
        return _EBS
    if source.gce_persistent_disk:
        return _GCE
    if source.azure_disk:
        return _AZURE
    if source.cinder:
        return _CINDER
    return _PORTWORX if source.portworx_volume else None


def volume_handle(source: InTreeSources, labels: dict[str, str]) -> str:
    """The driver's name for the volume. `labels` are those of its PersistentVolume."""
    if ebs := source.aws_elastic_block_store:
        if not ebs.volume_id.startswith("aws://"):
            return ebs.volume_id
        if match := _EBS_URL.fullmatch(ebs.volume_id):
            return match[1]
        raise TranslationError(
            "failed to translate Kubernetes ID to EBS Volume ID "
            f"Invalid format for AWS volume ({ebs.volume_id})"
        )
    if gce := source.gce_persistent_disk:
        return f"projects/UNSPECIFIED/{_gce_location(labels)}/disks/{gce.pd_name}"
    if azure := source.azure_disk:
        if azure.kind.lower() != "managed":
            raise TranslationError(f"kind({azure.kind}) is not supported in csi migration")
        return azure.disk_uri
    disk = source.cinder or source.portworx_volume
    return disk.volume_id if disk else ""


def translated_affinity(volume: PersistentVolume, plugin: InTreePlugin) -> VolumeAffinity:
    """The volume's node affinity, with its zones under the driver's label."""
    volume_handle(volume.spec, volume.labels)
    required = volume.spec.node_affinity.required
    if not plugin.zone_label:
        return label_affinity(required)
    terms = required.node_selector_terms if required else ()
    in_affinity = [each for term in terms for each in term.match_expressions]
    keys = {each.key for each in in_affinity}
    source = keys if keys & {ZONE_LABEL, BETA_ZONE_LABEL} else volume.labels.keys()
    zone = BETA_ZONE_LABEL if BETA_ZONE_LABEL in source and ZONE_LABEL not in source else ZONE_LABEL
    with_values = {each.key for each in in_affinity if each.values}
    renamed, added = {}, []
    if zone in with_values:
        renamed[zone] = plugin.zone_label
    elif zones := {*map(str.strip, volume.labels.get(zone, "").split(ZONE_SEPARATOR))} - {""}:
        added.append(Requirement(plugin.zone_label, "In", tuple(sorted(zones))))
    if zone == BETA_ZONE_LABEL and BETA_REGION_LABEL in with_values:
        renamed[BETA_REGION_LABEL] = REGION_LABEL
    if not (renamed or added):
        return label_affinity(required)

    def translated(term: NodeSelectorTerm) -> NodeSelectorTerm:
        kept = [
            Requirement(renamed.get(each.key, each.key), each.operator, each.values)
            for each in term.match_expressions
        ]
        return NodeSelectorTerm((*kept, *added), term.match_fields)

    return label_affinity(NodeSelector(tuple(map(translated, terms or [NodeSelectorTerm()]))))


def _gce_location(labels: dict[str, str]) -> str:
    zones = (labels.get(BETA_ZONE_LABEL) or labels.get(ZONE_LABEL, "")).split(ZONE_SEPARATOR)
    if len(zones) == 1:
        return f"zones/{zones[0] or 'UNSPECIFIED'}"
    failed = "failed to get region from zones"
    for zone in zones:
        if zone.count("-") != 2:
            expected = "expected: {locale}-{region}-{zone}"
            raise TranslationError(f"{failed}: zone in unexpected format, {expected}, got: {zone}")
    regions = sorted({zone.rpartition("-")[0] for zone in zones})
    if len(regions) > 1:
        got = f"map[{' '.join(region + ':{}' for region in regions)}]"
        raise TranslationError(f"{failed}: multiple or no regions gotten from zones, got: {got}")
    return f"regions/{regions[0]}"


class CsiNodes:
    """What the CSINodes say, as numbers for all nodes."""

    def __init__(self, cluster: ClusterView) -> None:
        self.limits = NodeNumbers(cluster, NO_LIMIT)
        """By driver."""
        self.installed = NodeNumbers(cluster)
        """By driver."""
        self.declared = NodeNumbers(cluster)
        """By in-tree plugin: where it is said to be migrated, which node affinity goes by."""
        self.counted = NodeNumbers(cluster)
        """By in-tree plugin: where its volumes count against the driver's limit."""
        store = cluster.objects(CSINode)
        self.limits.follow(store, lambda node: node.limits)
        self.installed.follow(store, lambda node: {each.name: 1 for each in node.spec.drivers})
        self.declared.follow(store, lambda node: dict.fromkeys(node.migrated_plugins, 1))
        self.counted.follow(store, _counted_plugins)


def _counted_plugins(csi_node: CSINode) -> dict[str, int]:
    """Only Portworx still depends on what the node says."""
    return {
        name: 1 for name in PLUGINS if name != _PORTWORX.name or name in csi_node.migrated_plugins
    }
