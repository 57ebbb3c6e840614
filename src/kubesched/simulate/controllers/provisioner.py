"""Stands in for every storage driver. It never fails."""

from kubesched.manifests.kinds import Json
from kubesched.objects import Node
from kubesched.objects.node import ZONE_LABEL
from kubesched.objects.storage import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass
from kubesched.plugins.volumes.migration import PLUGINS
from kubesched.simulate.controllers.context import ControllerContext


class Provisioner:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._keys_of_class: dict[str, list[str]] = {}

    def learn_from(self, volume: PersistentVolume) -> None:
        """New volumes of a class are tied to the same labels as those that it has."""
        required = volume.spec.node_affinity.required
        for term in required.node_selector_terms if required else ():
            keys = [each.key for each in term.match_expressions]
            self._keys_of_class.setdefault(volume.storage_class, keys)

    def provision(
        self, claim: PersistentVolumeClaim, storage_class: StorageClass, node: Node | None
    ) -> PersistentVolume:
        name, provisioner = f"pvc-{claim.uid}", storage_class.provisioner
        driver = PLUGINS[provisioner].driver if provisioner in PLUGINS else provisioner
        spec = {
            "accessModes": claim.spec.access_modes,
            "capacity": {"storage": claim.spec.resources.requests.get("storage", 0)},
            "claimRef": reference_to(claim),
            "csi": {"driver": driver, "volumeHandle": name},
            "persistentVolumeReclaimPolicy": storage_class.raw.get("reclaimPolicy") or "Delete",
            "storageClassName": storage_class.name,
            "volumeAttributesClassName": claim.spec.volume_attributes_class_name,
            "volumeMode": claim.spec.volume_mode,
        }
        terms = [
            _as_term(topology)
            for topology in self._topologies(storage_class, driver, node)
            if topology
        ]
        if terms:
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
        meta = {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": provisioner}}
        return self._context.create(PersistentVolume, {"metadata": meta, "spec": spec})

    def _topologies(
        self, storage_class: StorageClass, driver: str, node: Node | None
    ) -> list[dict[str, tuple[str, ...]]]:
        allowed = [
            {each.key: each.values for each in term.match_label_expressions}
            for term in storage_class.allowed_topologies
        ]
        if node is None:
            return allowed
        keys = self._driver_keys(node, driver)
        if keys is None:
            known = self._keys_of_class.get(storage_class.name)
            keys = known or [key for topology in allowed for key in topology] or [ZONE_LABEL]
        return [{key: (node.labels[key],) for key in keys if key in node.labels}]

    def _driver_keys(self, node: Node, name: str) -> list[str] | None:
        csi_node = self._context.api.find(CSINode, node.name)
        if csi_node is None or not csi_node.spec.drivers:
            return None
        for driver in filter(None, csi_node.raw["spec"]["drivers"]):
            if driver.get("name") == name:
                keys = driver.get("topologyKeys")
                return list(map(str, keys)) if isinstance(keys, list) else []
        return None


def _as_term(topology: dict[str, tuple[str, ...]]) -> Json:
    return {
        "matchExpressions": [
            {"key": key, "operator": "In", "values": topology[key]} for key in topology
        ]
    }


def reference_to(claim: PersistentVolumeClaim) -> Json:
    return {
        "apiVersion": "v1",
        "kind": claim.KIND.name,
        "namespace": claim.namespace,
        "name": claim.name,
        "uid": claim.uid,
    }
