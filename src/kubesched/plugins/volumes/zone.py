"""Keeps a pod in the zones and regions that its volumes are labelled with."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from kubesched import (
    BETA_REGION_LABEL,
    BETA_ZONE_LABEL,
    REGION_LABEL,
    ZONE_LABEL,
    Action,
    BoolArray,
    Cause,
    CycleState,
    Hint,
    Node,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    Rejection,
    Status,
)
from kubesched.plugins.volumes import claims
from kubesched.plugins.volumes.topology import ZONE_SEPARATOR, node_labels
from kubesched.storage import PersistentVolume, PersistentVolumeClaim, StorageClass

_SKIP = Status.skip()
_WRONG_ZONE = Status.unresolvable("node(s) had no available volume zone")

# Each label of a volume, with the one to read instead on a node that lacks it.
_LABELS = {
    BETA_ZONE_LABEL: ZONE_LABEL,
    BETA_REGION_LABEL: REGION_LABEL,
    ZONE_LABEL: ZONE_LABEL,
    REGION_LABEL: REGION_LABEL,
}

_Labels = list[tuple[str, tuple[str, ...]]]


class VolumeZone(Plugin):
    many_worlds = True

    def setup(self) -> None:
        self._claims = self.handle.cluster.objects(PersistentVolumeClaim)
        self._volumes = self.handle.cluster.objects(PersistentVolume)
        self._classes = self.handle.cluster.objects(StorageClass)

    def events_to_register(self) -> list[Hint]:
        written = Action.ADD | Action.UPDATE
        return [
            Hint(Node, Action.ADD | Action.UPDATE_NODE_LABEL),
            claims.OWN_CLAIM_WRITTEN,
            Hint(PersistentVolume, written, self._is_own_volume),
            Hint(StorageClass, Action.ADD, lambda pod, old, new: new.waits_for_consumer),
        ]

    def sharing_key(self, pod: Pod) -> object:
        names = claims.named_claims(pod)
        return (pod.namespace, names) if names else None

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        if not pod.spec.volumes or not (labels := self._labels(pod)):
            return _SKIP
        return labels if isinstance(labels, Status) else None

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejection | Status:
        if isinstance(labels := self._labels(pod), Status):
            return labels
        outside = np.zeros(len(nodes), np.bool_)
        for key, values in labels:
            outside |= _outside(key, values, nodes)
        return _WRONG_ZONE.where(outside)

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        # A fault gets the same cause as from VolumeBinding, so that it is shown only once.
        for name in claims.named_claims(pod):
            if (claim := self._claims.get(name, pod.namespace)) is None:
                yield claims.missing_claim(name)
            elif not isinstance(labels := self._labels_of(claim), Status):
                yield from _causes(claim, labels, node)
            elif claim.bound:
                yield claims.missing_volume(claim)
            else:
                yield claims.unbound_claim(self.handle.cluster, claim)

    def _labels(self, pod: Pod) -> _Labels | Status:
        labels = []
        for name in claims.named_claims(pod):
            if not name:
                return Status.unresolvable("PersistentVolumeClaim had no name")
            if (claim := self._claims.get(name, pod.namespace)) is None:
                return Status.unresolvable(claims.missing_claim(name).summary)
            if isinstance(found := self._labels_of(claim), Status):
                return found
            labels += found
        return labels

    def _labels_of(self, claim: PersistentVolumeClaim) -> _Labels | Status:
        if name := claim.spec.volume_name:
            volume = self._volumes.get(name)
            missing = f'persistentvolume "{name}" not found'
            return _zone_labels(volume) if volume else Status.unresolvable(missing)
        if not (name := claim.storage_class):
            return Status.unresolvable("PersistentVolumeClaim had no pv name and storageClass name")
        if (storage_class := self._classes.get(name)) is None:
            return Status.unresolvable(f'storageclass.storage.k8s.io "{name}" not found')
        if not storage_class.waits_for_consumer:
            return Status.unresolvable("PersistentVolume had no name")
        return []

    def _is_own_volume(self, pod: Pod, old: PersistentVolume | None, new: PersistentVolume) -> bool:
        own = (self._claims.get(name, pod.namespace) for name in claims.named_claims(pod))
        return (old is None or old.labels != new.labels) and any(
            claim is not None and claim.spec.volume_name == new.name for claim in own
        )


def _zone_labels(volume: PersistentVolume) -> _Labels:
    texts = ((key, text) for key in _LABELS if (text := volume.labels.get(key)))
    labels = [(key, tuple(map(str.strip, text.split(ZONE_SEPARATOR)))) for key, text in texts]
    # A label with an empty zone in it is ignored as a whole.
    return [(key, values) for key, values in labels if all(values)]


def _causes(claim: PersistentVolumeClaim, labels: _Labels, node: NodeInfo) -> Iterator[Cause]:
    for key, values in labels:
        if _outside(key, values, node.alone)[0]:
            level = "zone" if _LABELS[key] == ZONE_LABEL else "region"
            has = node_labels(node, [key if key in node.labels else _LABELS[key]])
            cause = partial(claims.volume_fault, claim, "volume-zone", "is in {level} {where}")
            yield cause("node has {labels}", level=level, where=" or ".join(values), labels=has)


def _outside(key: str, values: tuple[str, ...], nodes: Nodes) -> BoolArray:
    def compute(nodes: Nodes) -> BoolArray:
        own, fallback = nodes.label(key), nodes.label(_LABELS[key])
        inside = np.where(own.present, own.isin(values), fallback.isin(values))
        # A node with none of the labels belongs to a cluster that has no zones.
        zoned: BoolArray = np.logical_or.reduce([nodes.label(each).present for each in _LABELS])
        return zoned & ~inside

    return nodes.derive((VolumeZone, key, values), compute)
