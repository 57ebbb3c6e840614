"""The PersistentVolume controller, and a provisioner that never fails.

They finish what the scheduler starts when it sets a volume's `claimRef` or selects a claim's node.
"""

from collections import defaultdict
from typing import Any

import msgspec

from kubesched.manifests.kinds import Json, known_classes
from kubesched.manifests.quota import BETA_CLASS_ANNOTATION
from kubesched.objects import LabelSelector, Node, Object, compile_selector, parse_quantity
from kubesched.objects.node import ZONE_LABEL
from kubesched.objects.patch import without_nulls
from kubesched.simulate.controllers.context import Context

_CLAIM, _VOLUME = "PersistentVolumeClaim", "PersistentVolume"
_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


class Volumes:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._unbound: dict[tuple[str, str], None] = {}
        self._available: defaultdict[str, dict[str, Json]] = defaultdict(dict)
        """By class and name."""
        self._set_aside: dict[tuple[str, str], str] = {}
        """The volume whose `claimRef` names each claim."""
        self._topology_keys: dict[str, list[str]] = {}
        """The labels to which the volumes of each class are tied."""
        self._untouched: set[tuple[str, str]] = set()
        """Claims that a dump shows as pending. Whatever kept them so is not known here."""
        for claim in context.objects(_CLAIM):
            if _BIND_COMPLETED not in claim.annotations:
                key = (claim.namespace, claim.name)
                self._unbound[key] = None
                if context.is_dumped(claim) and _field(claim.raw, "status", "phase") != "Bound":
                    self._untouched.add(key)
                else:
                    context.soon(self._sync, *key)
        for volume in context.objects(_VOLUME):
            self._index(without_nulls(volume.raw))
            if not context.is_dumped(volume):
                self._sync_all_soon()
        context.subscribe(_CLAIM, self._claim_changed)
        context.subscribe(_VOLUME, self._volume_changed)
        context.subscribe("StorageClass", lambda old, new: self._sync_all_soon())

    def _claim_changed(self, old: Object | None, new: Object | None) -> None:
        claim = new or old
        assert claim is not None
        key = (claim.namespace, claim.name)
        self._untouched.discard(key)
        if new is not None and _BIND_COMPLETED not in new.annotations:
            self._unbound[key] = None
            self._context.soon(self._sync, *key)
            return
        self._unbound.pop(key, None)
        if new is None and (name := self._set_aside.get(key)):
            self._context.soon(self._reclaim, name, claim.uid)

    def _volume_changed(self, old: Object | None, new: Object | None) -> None:
        if old is not None:
            raw = old.raw
            self._available[_class_of(raw)].pop(old.name, None)
            if self._set_aside.get(_claim_key(raw)) == old.name:
                del self._set_aside[_claim_key(raw)]
        if new is not None:
            raw = without_nulls(new.raw)
            self._index(raw)
            if (key := _claim_key(raw)) in self._unbound:
                self._untouched.discard(key)
                self._context.soon(self._sync, *key)
            elif key == ("", ""):
                self._sync_all_soon()

    def _index(self, volume: Json) -> None:
        name, storage_class = volume["metadata"]["name"], _class_of(volume)
        if _field(volume, "spec", "claimRef"):
            self._set_aside[_claim_key(volume)] = name
        elif "deletionTimestamp" not in volume["metadata"]:
            self._available[storage_class][name] = volume
        for term in _field(volume, "spec", "nodeAffinity", "required", "nodeSelectorTerms") or ():
            keys = [each.get("key") for each in term.get("matchExpressions", ())]
            self._topology_keys.setdefault(storage_class, keys)

    def _sync_all_soon(self) -> None:
        self._context.soon(self._sync_all)

    def _sync_all(self) -> None:
        for key in list(self._unbound):
            self._sync(*key)

    def _find(self, kind: str, name: str, namespace: str = "") -> Any:
        return self._context.api.find(known_classes()[kind], name, namespace)

    def _sync(self, namespace: str, name: str) -> None:
        claim = self._find(_CLAIM, name, namespace)
        if claim is None or claim.terminating or _BIND_COMPLETED in claim.annotations:
            return
        raw = without_nulls(claim.raw)
        spec = raw.setdefault("spec", {})
        chosen = self._find(
            _VOLUME, spec.get("volumeName") or self._set_aside.get((namespace, name), "")
        )
        if chosen is not None and _is_free_for(chosen.raw, claim):
            self._bind(claim, chosen)
            return
        if spec.get("volumeName"):
            return
        found = self._find("StorageClass", _class_of(raw))
        storage_class = without_nulls(found.raw) if found else {}
        delayed = storage_class.get("volumeBindingMode") == "WaitForFirstConsumer"
        node = self._context.api.find(Node, claim.annotations.get(_SELECTED_NODE, ""))
        if not delayed and (best := self._best_match(raw)):
            self._bind(claim, self._find(_VOLUME, best))
        elif (
            storage_class.get("provisioner", _NO_PROVISIONER) != _NO_PROVISIONER
            and (node is not None or not delayed)
            and (namespace, name) not in self._untouched
        ):
            self._bind(claim, self._provision(claim, spec, storage_class, node))

    def _best_match(self, claim: Json) -> str | None:
        """The volume with the fewest access modes that will do, and of those the smallest."""
        spec = claim["spec"]
        size = parse_quantity(_field(spec, "resources", "requests", "storage") or 0)
        selector = compile_selector(msgspec.convert(spec.get("selector", {}), LabelSelector))
        candidates = []
        for name, volume in self._available[_class_of(claim)].items():
            offered = volume.get("spec", {})
            capacity = parse_quantity(_field(offered, "capacity", "storage") or 0)
            modes = offered.get("accessModes", ())
            if (
                capacity >= size
                and set(modes).issuperset(spec.get("accessModes", ()))
                and _traits(offered) == _traits(spec)
                and selector.matches(volume["metadata"].get("labels", {}))
            ):
                candidates.append((len(modes), capacity, name))
        return min(candidates)[2] if candidates else None

    def _provision(
        self, claim: Object, spec: Json, storage_class: Json, node: Node | None
    ) -> Object:
        name, driver = f"pvc-{claim.uid}", storage_class["provisioner"]
        copied = ("accessModes", "volumeMode", "volumeAttributesClassName")
        volume = {key: spec[key] for key in copied if key in spec} | {
            "capacity": {"storage": _field(spec, "resources", "requests", "storage") or 0},
            "storageClassName": storage_class["metadata"]["name"],
            "persistentVolumeReclaimPolicy": storage_class.get("reclaimPolicy", "Delete"),
            "claimRef": _reference_to(claim),
            "csi": {"driver": driver, "volumeHandle": name},
        }
        if terms := self._topology(storage_class, node):
            volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
        annotations = {"pv.kubernetes.io/provisioned-by": driver}
        raw = {"metadata": {"name": name, "annotations": annotations}, "spec": volume}
        return self._context.create(known_classes()[_VOLUME], raw)

    def _topology(self, storage_class: Json, node: Node | None) -> list[Json]:
        allowed = [
            {
                each.get("key"): each.get("values", [])
                for each in term.get("matchLabelExpressions", ())
            }
            for term in storage_class.get("allowedTopologies", ())
        ]
        if node is not None:
            keys = self._driver_keys(node, storage_class["provisioner"])
            if keys is None:
                known = self._topology_keys.get(storage_class["metadata"]["name"])
                keys = known or [key for term in allowed for key in term] or [ZONE_LABEL]
            allowed = [{key: [node.labels[key]] for key in keys if key in node.labels}]
        return [
            {
                "matchExpressions": [
                    {"key": key, "operator": "In", "values": term[key]} for key in term
                ]
            }
            for term in allowed
            if term
        ]

    def _driver_keys(self, node: Node, name: str) -> list[str] | None:
        csi_node = self._find("CSINode", node.name)
        for driver in (_field(csi_node.raw, "spec", "drivers") or ()) if csi_node else ():
            if driver.get("name") == name:
                return driver.get("topologyKeys") or []
        return None

    def _bind(self, claim: Object, volume: Object) -> None:
        api, offered = self._context.api, volume.raw.get("spec") or {}
        api.put(
            volume.patched(
                {"spec": {"claimRef": _reference_to(claim)}, "status": {"phase": "Bound"}}
            )
        )
        annotations = {_BIND_COMPLETED: "yes"}
        if not _field(claim.raw, "spec", "volumeName"):
            annotations[_BOUND_BY_CONTROLLER] = "yes"
        status = {key: offered.get(key) for key in ("accessModes", "capacity")}
        bound = {
            "metadata": {"annotations": annotations},
            "spec": {"volumeName": volume.name},
            "status": status | {"phase": "Bound"},
        }
        api.put(claim.patched(bound))

    def _reclaim(self, name: str, claim_uid: str) -> None:
        volume = self._find(_VOLUME, name)
        if volume is None or _field(volume.raw, "spec", "claimRef", "uid") != claim_uid:
            return
        if _field(volume.raw, "spec", "persistentVolumeReclaimPolicy") == "Delete":
            self._context.api.remove(volume)
        else:
            self._context.api.put(volume.patched({"status": {"phase": "Released"}}))


def _field(raw: Any, *path: str) -> Any:
    for key in path:
        raw = (raw or {}).get(key)
    return raw


def _class_of(raw: Json) -> str:
    beta = _field(raw, "metadata", "annotations", BETA_CLASS_ANNOTATION)
    return str((_field(raw, "spec", "storageClassName") or "") if beta is None else beta)


def _claim_key(volume: Json) -> tuple[str, str]:
    reference = _field(volume, "spec", "claimRef") or {}
    return reference.get("namespace", ""), reference.get("name", "")


def _is_free_for(volume: Json, claim: Object) -> bool:
    reference = _field(volume, "spec", "claimRef")
    return not reference or (
        _claim_key(volume) == (claim.namespace, claim.name)
        and (reference.get("uid") or claim.uid) == claim.uid
    )


def _traits(spec: Json) -> tuple[str, str]:
    return spec.get("volumeMode", "Filesystem"), spec.get("volumeAttributesClassName", "")


def _reference_to(claim: Object) -> Json:
    return {
        "apiVersion": "v1",
        "kind": _CLAIM,
        "namespace": claim.namespace,
        "name": claim.name,
        "uid": claim.uid,
    }
