"""The nodes on which storage can be used, and how CSI drivers see the in-tree volumes that they
have taken over."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from kubesched import (
    BETA_REGION_LABEL,
    BETA_ZONE_LABEL,
    REGION_LABEL,
    ZONE_LABEL,
    NodeInfo,
    NodeSelector,
    NodeSelectorTerm,
    Requirement,
    compile_selector,
)
from kubesched.storage import CSIStorageCapacity, InTreeSources, PersistentVolume, StorageClass

VolumeAffinity = NodeSelector | None
"""None stands for every node."""

ZONE_SEPARATOR = "__"
"""Between the zones in the label of a volume that spans several."""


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
PORTWORX = InTreePlugin("kubernetes.io/portworx-volume", "pxd.portworx.com")

PLUGINS = {each.name: each for each in (_EBS, _GCE, _AZURE, _CINDER, PORTWORX)}
NEVER_COUNTED = ("kubernetes.io/azure-file", "kubernetes.io/vsphere-volume")
"""Migrated too, but kube-scheduler does not translate their volumes."""

_EBS_URL = re.compile(r"aws://[^/]*/+(vol-[^/?#]*)/*(?:[?#].*)?")


class TranslationError(Exception):
    """The driver could not use this volume."""


def label_affinity(required: NodeSelector | None) -> VolumeAffinity:
    """Volumes are matched against labels alone, so `matchFields` restrict nothing."""
    if required is None:
        return None
    terms = [NodeSelectorTerm(term.match_expressions) for term in required.usable_terms]
    return None if any(term.empty for term in terms) else NodeSelector(tuple(terms))


def volume_affinity(volume: PersistentVolume) -> VolumeAffinity:
    return label_affinity(volume.spec.node_affinity.required)


def class_affinity(storage_class: StorageClass) -> VolumeAffinity:
    if not storage_class.allowed_topologies:
        return None
    return _any_of(
        tuple(Requirement(each.key, "In", each.values) for each in term.match_label_expressions)
        for term in storage_class.allowed_topologies
    )


def capacity_affinity(capacity: CSIStorageCapacity) -> VolumeAffinity:
    requirements = compile_selector(capacity.node_topology).requirements
    return _any_of([requirements]) if requirements else None


def describe_affinity(affinity: VolumeAffinity) -> str:
    if affinity is None:
        return "any node"
    terms = [
        " and ".join(map(_describe, term.match_expressions))
        for term in affinity.node_selector_terms
    ]
    return " or ".join(terms) or "no node"


def label_keys(affinity: VolumeAffinity) -> list[str]:
    terms = () if affinity is None else affinity.node_selector_terms
    return sorted({each.key for term in terms for each in term.match_expressions})


def node_labels(node: NodeInfo, keys: Iterable[str]) -> list[str]:
    labels = node.labels
    return [f"{key}={labels[key]}" if key in labels else f"no label {key}" for key in keys]


def _any_of(terms: Iterable[tuple[Requirement, ...]]) -> NodeSelector:
    return NodeSelector(tuple(NodeSelector(tuple(map(NodeSelectorTerm, terms))).usable_terms))


def _describe(requirement: Requirement) -> str:
    key, operator, values = requirement.key, requirement.operator, requirement.values
    if operator == "In" and len(values) == 1:
        return f"{key}={values[0]}"
    return f"{key} {operator} ({', '.join(values)})" if values else f"{key} {operator}"


def plugin_of(source: InTreeSources) -> InTreePlugin | None:
    if source.aws_elastic_block_store:
        return _EBS
    if source.gce_persistent_disk:
        return _GCE
    if source.azure_disk:
        return _AZURE
    if source.cinder:
        return _CINDER
    return PORTWORX if source.portworx_volume else None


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
