"""Stands in for every storage driver. It fails only where a driver reports too little room."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kubesched.framework import log
from kubesched.manifests.identity import digest
from kubesched.manifests.kinds import Json
from kubesched.objects import Node, Object, Pod
from kubesched.objects.node import ZONE_LABEL
from kubesched.objects.pod import requested_by
from kubesched.objects.storage import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass
from kubesched.plugins.volumes.claims import claim_name
from kubesched.plugins.volumes.migration import PLUGINS
from kubesched.plugins.volumes.topology import class_affinity
from kubesched.simulate.controllers.context import ControllerContext
from kubesched.simulate.controllers.storage_capacity import StorageCapacities
from kubesched.simulate.readiness import is_active

_Topology = tuple[tuple[str, str], ...]
"""The labels of the nodes that can use a volume."""
_Round = tuple[str, int]
"""Names the claims that a driver gives a topology each: one round of a StatefulSet's members."""

_CLAIM_OF_A_SET = re.compile(r"(?:.*-)?([^-]*)-([0-9]{1,9})")


class Provisioner:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._capacities = StorageCapacities(context.api)
        self._keys_of_class: dict[str, list[str]] = {}
        self._topologies_of_class: dict[str, dict[_Topology, list[Node]]] = {}
        self._by_luck: dict[str, tuple[_Round, dict[_Topology, list[Node]]]] = {}
        """By claim, the topologies that its volume might as well have been made in."""
        self._taken: dict[tuple[_Round, _Topology], str] = {}
        for kind in (Node, CSINode, StorageClass):
            context.api.subscribe(kind, self._forget_topologies)

    def learn_from(self, volume: PersistentVolume) -> None:
        """New volumes of a class are tied to the same labels as those that it has."""
        required = volume.spec.node_affinity.required
        for term in required.node_selector_terms if required else ():
            keys = [each.key for each in term.match_expressions]
            self._keys_of_class.setdefault(volume.storage_class, keys)

    def provision_on(
        self, node: Node, claim: PersistentVolumeClaim, storage_class: StorageClass
    ) -> PersistentVolume | None:
        """None if there is no room left there."""
        if not self._capacities.has_room(storage_class.name, node.labels, claim.size):
            return None
        self._capacities.take(storage_class.name, node.labels, claim.size)
        return self._create(claim, storage_class, self._topology(storage_class, node, ZONE_LABEL))

    def provision_anywhere(
        self, claim: PersistentVolumeClaim, storage_class: StorageClass, pods: Sequence[Pod]
    ) -> PersistentVolume | None:
        """A driver picks a topology with no regard to the claim's `pods`. So that no answer
        rests on its luck, the one that suits the fewest of them is taken."""
        key, name, topologies = claim.key, storage_class.name, self._topologies(storage_class)
        choices = [
            topology
            for topology, nodes in topologies.items()
            if self._capacities.has_room(name, nodes[0].labels, claim.size)
        ]
        if not choices:
            return None
        turn = _turn_of(claim) % len(choices)
        in_turn, its_round = choices[turn:] + choices[:turn], _round_of(claim, len(choices))
        free = [each for each in in_turn if self._taken.get((its_round, each), key) == key]
        served = dict.fromkeys(free or in_turn, 0)
        for topology in served if len(served) > 1 else ():
            nodes = topologies[topology]
            served[topology] = sum(any(self._fits(pod, node) for node in nodes) for pod in pods)
        worst = min(served, key=served.__getitem__)
        if served[worst] < max(served.values()):
            log.warning(
                "Luck decides whether a new volume suits its pods, and the worst is assumed. "
                "Give its class volumeBindingMode: WaitForFirstConsumer",
                claim=claim.key,
                topology=",".join(map("=".join, worst)),
            )
        if len(choices) > 1:
            others = {each: topologies[each] for each in choices if each != worst}
            self._by_luck[key] = its_round, others
            self._taken[its_round, worst] = key
        self._capacities.take(name, topologies[worst][0].labels, claim.size)
        return self._create(claim, storage_class, worst)

    def pods_placed_by_luck(self) -> Iterator[Pod]:
        """Those that are not sure of a node, had their new volumes been made elsewhere.

        Each must fit in every other topology, beside what runs there and the others that may come.
        """
        guests: defaultdict[str, list[Pod]] = defaultdict(list)
        taken = dict(self._taken)
        for pod in self._context.api.objects(Pod) if self._by_luck else ():
            keys = [f"{pod.namespace}/{claim_name(pod, each)}" for each in pod.spec.volumes]
            lucky = [key for key in keys if key in self._by_luck]
            if not (lucky and pod.spec.node_name and is_active(pod)):
                continue
            its_round, others = self._by_luck[lucky[0]]
            is_sure = not _has_rules_beyond_room(pod) and self._share_a_topology(pod, lucky)
            for topology, nodes in others.items() if is_sure else ():
                # Of one round, only one claim can come to a topology.
                if taken.setdefault((its_round, topology), lucky[0]) == lucky[0]:
                    host = next((n for n in nodes if self._fits(pod, n, guests[n.name])), None)
                    if host is None:
                        is_sure = False
                        break
                    guests[host.name].append(pod)
            if not is_sure:
                yield pod

    def _share_a_topology(self, pod: Pod, lucky: list[str]) -> bool:
        """Whether all the pod's volumes that are tied to nodes would be made in the same place."""
        api, turns = self._context.api, set()
        for name in filter(None, (claim_name(pod, each) for each in pod.spec.volumes)):
            claim = api.find(PersistentVolumeClaim, name, pod.namespace)
            volume = api.find(PersistentVolume, claim.spec.volume_name) if claim else None
            if claim and volume and volume.spec.node_affinity.required:
                turns.add(_turn_of(claim) if claim.key in lucky else None)
        return len(turns) < 2

    def delete(self, volume: PersistentVolume) -> None:
        self._context.api.remove(volume)
        required = volume.spec.node_affinity.required
        terms = required.node_selector_terms if required else ()
        rules = terms[0].match_expressions if terms else ()
        labels = {each.key: each.values[0] for each in rules if each.values}
        self._capacities.take(volume.storage_class, labels, -volume.size)

    def _create(
        self, claim: PersistentVolumeClaim, storage_class: StorageClass, topology: _Topology
    ) -> PersistentVolume:
        name, provisioner = f"pvc-{claim.uid}", storage_class.provisioner
        spec = {
            "accessModes": claim.spec.access_modes,
            "capacity": {"storage": claim.spec.resources.requests.get("storage", 0)},
            "claimRef": reference_to(claim),
            "csi": {"driver": _driver_of(storage_class), "volumeHandle": name},
            "persistentVolumeReclaimPolicy": storage_class.raw.get("reclaimPolicy") or "Delete",
            "storageClassName": storage_class.name,
            "volumeAttributesClassName": claim.spec.volume_attributes_class_name,
            "volumeMode": claim.spec.volume_mode,
        }
        if topology:
            rules = [{"key": key, "operator": "In", "values": [value]} for key, value in topology]
            term = {"matchExpressions": rules}
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        meta = {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": provisioner}}
        return self._context.create(PersistentVolume, {"metadata": meta, "spec": spec})

    def _fits(self, pod: Pod, node: Node, guests: Sequence[Pod] = ()) -> bool:
        if not pod.selects(node) or pod.untolerated(node.spec.taints) or node.spec.unschedulable:
            return False
        staying = [each for each in self._context.kubelet.pods_on(node.name) if is_active(each)]
        staying += guests
        room = node.allocatable
        return len(staying) < room.get("pods", 0) and all(
            requested_by(staying, resource) + amount <= room.get(resource, 0)
            for resource, amount in pod.needs.items()
        )

    def _forget_topologies(self, old: Object | None, new: Object | None) -> None:
        self._topologies_of_class.clear()

    def _topologies(self, storage_class: StorageClass) -> dict[_Topology, list[Node]]:
        """Those that the class allows, with their nodes; where the driver runs, if that shows."""
        if storage_class.name not in self._topologies_of_class:
            allowed, driver = class_affinity(storage_class), _driver_of(storage_class)
            nodes = self._context.api.objects(Node)
            with_driver = [node for node in nodes if self._driver_keys(node, driver) is not None]
            found: dict[_Topology, list[Node]] = {}
            for node in with_driver or nodes:
                if allowed is None or allowed.matches(node):
                    found.setdefault(self._topology(storage_class, node), []).append(node)
            self._topologies_of_class[storage_class.name] = dict(sorted(found.items()))
        return self._topologies_of_class[storage_class.name]

    def _topology(self, storage_class: StorageClass, node: Node, *last_resort: str) -> _Topology:
        keys = self._driver_keys(node, _driver_of(storage_class))
        if keys is None:
            terms = storage_class.allowed_topologies
            allowed = [each.key for term in terms for each in term.match_label_expressions]
            keys = self._keys_of_class.get(storage_class.name) or allowed or [*last_resort]
        return tuple((key, node.labels[key]) for key in dict.fromkeys(keys) if key in node.labels)

    def _driver_keys(self, node: Node, name: str) -> list[str] | None:
        csi_node = self._context.api.find(CSINode, node.name)
        if csi_node is None or not csi_node.spec.drivers:
            return None
        for driver in filter(None, csi_node.raw["spec"]["drivers"]):
            if driver.get("name") == name:
                keys = driver.get("topologyKeys")
                return list(map(str, keys)) if isinstance(keys, list) else []
        return None


def _driver_of(storage_class: StorageClass) -> str:
    provisioner = storage_class.provisioner
    return PLUGINS[provisioner].driver if provisioner in PLUGINS else provisioner


def _turn_of(claim: PersistentVolumeClaim) -> int:
    """As the CSI provisioner has it, the members of a StatefulSet take the topologies in turn,
    and all claims of one member get the same."""
    member = _CLAIM_OF_A_SET.fullmatch(claim.name)
    return digest(member[1]) + int(member[2]) if member else digest(claim.name)


def _round_of(claim: PersistentVolumeClaim, topologies: int) -> _Round:
    if member := _CLAIM_OF_A_SET.fullmatch(claim.name):
        return claim.key.rpartition("-")[0], int(member[2]) // topologies
    return claim.key, -1


def _has_rules_beyond_room(pod: Pod) -> bool:
    """Whether other pods can keep it off a node that has room for it."""
    spec = pod.spec
    spreads = (each.when_unsatisfiable for each in spec.topology_spread_constraints)
    terms = spec.affinity.pod_affinity.required + spec.affinity.pod_anti_affinity.required
    ports = (port.host_port for each in spec.containers for port in each.ports)
    return bool(terms or spec.resource_claims) or "DoNotSchedule" in spreads or any(ports)


def reference_to(claim: PersistentVolumeClaim) -> Json:
    return {
        "apiVersion": "v1",
        "kind": claim.KIND.name,
        "namespace": claim.namespace,
        "name": claim.name,
        "uid": claim.uid,
    }
