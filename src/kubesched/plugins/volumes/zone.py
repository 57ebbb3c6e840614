"""Keeps a pod in the zones and regions that its volumes are labelled with."""

from collections.abc import Iterator
from typing import NamedTuple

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
    StateKey,
    Status,
)
from kubesched.plugins.volumes import causes
from kubesched.plugins.volumes.claims import is_own_claim, named_claims
from kubesched.plugins.volumes.topology import ZONE_SEPARATOR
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


class _VolumeLabel(NamedTuple):
    volume: str
    key: str
    values: tuple[str, ...]


_VOLUME_LABELS: StateKey[list[_VolumeLabel]] = StateKey("PreFilterVolumeZone", clone=None)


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
            Hint(PersistentVolumeClaim, written, is_own_claim),
            Hint(PersistentVolume, written, self._is_own_volume),
            Hint(StorageClass, Action.ADD, _waits_for_consumer),
        ]

    def sharing_key(self, pod: Pod) -> object:
        names = named_claims(pod)
        return (pod.namespace, names) if names else None

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        if not pod.spec.volumes or not (labels := self._labels(pod)):
            return _SKIP
        if isinstance(labels, Status):
            return labels
        state[_VOLUME_LABELS] = labels
        return None

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejection | Status:
        labels = state.get(_VOLUME_LABELS) or self._labels(pod)
        if isinstance(labels, Status):
            return labels
        outside = np.zeros(len(nodes), np.bool_)
        for label in labels:
            outside |= _outside(label, nodes)
        return _WRONG_ZONE.where(outside)

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        for name in named_claims(pod):
            labels = self._labels_of(name, pod.namespace)
            if isinstance(labels, Status):
                yield self._cause_of_fault(name, pod.namespace)
                continue
            for label in labels:
                if _outside(label, node.alone)[0]:
                    key = label.key if label.key in node.labels else _LABELS[label.key]
                    yield Cause(
                        "volume {volume} of claim {claim} is in {level} {where}",
                        "node has {labels}",
                        kind="volume-zone",
                        volume=label.volume,
                        claim=name,
                        level="zone" if _LABELS[label.key] == ZONE_LABEL else "region",
                        where=" or ".join(label.values),
                        labels=causes.node_labels(node, [key]),
                    )

    def _cause_of_fault(self, name: str, namespace: str) -> Cause:
        """The same cause as VolumeBinding gives, so that it is shown only once."""
        if (claim := self._claims.get(name, namespace)) is None:
            return causes.of_missing_claim(name)
        if claim.bound:
            return causes.of_missing_volume(claim)
        return causes.of_unbound(self.handle.cluster, claim)

    def _labels(self, pod: Pod) -> list[_VolumeLabel] | Status:
        labels = []
        for name in named_claims(pod):
            found = self._labels_of(name, pod.namespace)
            if isinstance(found, Status):
                return found
            labels += found
        return labels

    def _labels_of(self, name: str, namespace: str) -> list[_VolumeLabel] | Status:
        if not name:
            return Status.unresolvable("PersistentVolumeClaim had no name")
        claim = self._claims.get(name, namespace)
        if claim is None:
            return Status.unresolvable(causes.of_missing_claim(name).summary)
        if not claim.spec.volume_name:
            return self._unbound_fault(claim) or []
        volume = self._volumes.get(claim.spec.volume_name)
        if volume is None:
            return Status.unresolvable(f'persistentvolume "{claim.spec.volume_name}" not found')
        labels = [
            _VolumeLabel(volume.name, key, tuple(map(str.strip, text.split(ZONE_SEPARATOR))))
            for key in _LABELS
            if (text := volume.labels.get(key))
        ]
        # A label with an empty zone in it is ignored as a whole.
        return [label for label in labels if all(label.values)]

    def _unbound_fault(self, claim: PersistentVolumeClaim) -> Status | None:
        if not (name := claim.storage_class):
            return Status.unresolvable("PersistentVolumeClaim had no pv name and storageClass name")
        storage_class = self._classes.get(name)
        if storage_class is None:
            return Status.unresolvable(f'storageclass.storage.k8s.io "{name}" not found')
        if not storage_class.waits_for_consumer:
            return Status.unresolvable("PersistentVolume had no name")
        return None

    def _is_own_volume(self, pod: Pod, old: PersistentVolume | None, new: PersistentVolume) -> bool:
        claims = (self._claims.get(name, pod.namespace) for name in named_claims(pod))
        return (old is None or old.labels != new.labels) and any(
            claim is not None and claim.spec.volume_name == new.name for claim in claims
        )


def _outside(label: _VolumeLabel, nodes: Nodes) -> BoolArray:
    key, values = label.key, label.values

    def compute(nodes: Nodes) -> BoolArray:
        own, fallback = nodes.label(key), nodes.label(_LABELS[key])
        inside = np.where(own.present, own.isin(values), fallback.isin(values))
        # A node with none of the labels belongs to a cluster that has no zones.
        zoned: BoolArray = np.logical_or.reduce([nodes.label(each).present for each in _LABELS])
        return zoned & ~inside

    return nodes.derive((VolumeZone, key, values), compute)


def _waits_for_consumer(pod: Pod, old: None, new: StorageClass) -> bool:
    return new.waits_for_consumer
