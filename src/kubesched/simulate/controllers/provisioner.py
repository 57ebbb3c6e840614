"""Stands in for every storage driver. It fails only where a driver reports too little room."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial

from kubesched.cluster.selectorindex import SelectorIndex
from kubesched.framework import log
from kubesched.manifests.identity import digest
from kubesched.manifests.kinds import values_at
from kubesched.manifests.node_admission import refusal_by_node
from kubesched.objects import Node, Pod, compile_selector, parse_quantity
from kubesched.objects.node import ZONE_LABEL
from kubesched.objects.quantity import NANO
from kubesched.objects.storage import (
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from kubesched.plugins.volumes.claims import claim_keys
from kubesched.plugins.volumes.topology import PLUGINS, class_affinity, label_keys, volume_affinity
from kubesched.simulate.controllers.attachments import SHARED_MODES
from kubesched.simulate.controllers.context import ControllerContext
from kubesched.simulate.memory import MemoryApi
from kubesched.simulate.readiness import is_active

_Topology = tuple[tuple[str, str], ...]
"""The labels of the nodes that can use a volume."""
_NodesByTopology = dict[_Topology, list[Node]]
_Round = tuple[str, int]
"""Names the claims that a driver gives a topology each: one round of a StatefulSet's members."""

_CLAIM_OF_A_SET = re.compile(r"(?:.*-)?([^-]*)-([0-9]{1,9})")
# On a volume whose topology the input did not show. It names the node that it was made for, if any.
_GUESSED = "kubesched.io/guessed-topology"


class Provisioner:
    def __init__(self, context: ControllerContext) -> None:
        self._context, self._api = context, context.api
        self._capacities = _StorageCapacities(context.api)
        self._keys_of_class: dict[str, list[str]] = {}
        self._guessed: dict[str, str] = {}
        """By claim, its volume's `_GUESSED`."""
        self._topologies = cache(self._allowed_topologies)
        self._by_luck: dict[str, tuple[_Round, _NodesByTopology]] = {}
        """By claim, the topologies that its volume might as well have been made in."""
        self._taken: dict[tuple[_Round, _Topology], str] = {}
        self._visitors: dict[tuple[_Round, _Topology], str] = {}
        """The claims that were made in a topology, and that might have been in one still free."""
        self._guests: defaultdict[str, list[tuple[Pod, float]]] = defaultdict(list)
        """By node, the pods that might have come to it instead, and when each would have left."""
        self._unsure: list[Pod] = []
        for kind in (Node, CSINode, StorageClass):
            context.api.subscribe(kind, lambda old, new: self._topologies.cache_clear())

    def learn_from(self, volume: PersistentVolume) -> None:
        """New volumes of a class are tied to the same labels as those that it has, or to none."""
        if _GUESSED in volume.annotations and volume.spec.claim_ref:
            self._guessed[volume.spec.claim_ref.key] = volume.annotations[_GUESSED]
        elif not self._keys_of_class.get(volume.storage_class):
            # Old in-tree volumes have their zone only as a label.
            zone = [key for key in volume.labels if key.endswith("kubernetes.io/zone")]
            keys = label_keys(volume_affinity(volume)) or [ZONE_LABEL] * bool(zone)
            self._keys_of_class[volume.storage_class] = keys

    def provision_on(
        self, node: Node, claim: PersistentVolumeClaim, storage_class: StorageClass
    ) -> PersistentVolume | None:
        """None if there is no room left there."""
        has_room = self._capacities.has_room(storage_class.name, node.labels, claim.size)
        return self._create(claim, storage_class, node, ZONE_LABEL) if has_room else None

    def provision_anywhere(
        self, claim: PersistentVolumeClaim, storage_class: StorageClass, pods: Sequence[Pod]
    ) -> PersistentVolume | None:
        """A driver picks a topology with no regard to the claim's `pods`. So that no answer
        rests on its luck, the one that suits the fewest of them is taken."""
        guess = "" if SHARED_MODES.intersection(claim.spec.access_modes) else ZONE_LABEL
        key, topologies = claim.key, self._topologies(storage_class, guess)
        has_room = partial(self._capacities.has_room, storage_class.name, size=claim.size)
        choices = [topology for topology, nodes in topologies.items() if has_room(nodes[0].labels)]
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
        if others := {each: topologies[each] for each in choices if each != worst}:
            self._by_luck[key] = its_round, others
            self._taken[its_round, worst] = key
            self._api.subscribe(Pod, self._pod_changed)
        return self._create(claim, storage_class, topologies[worst][0], guess)

    def rests_on_a_guess(self, pod: Pod, node_name: str | None) -> bool:
        """A volume serves the node that it was made for. Where else it does is not known."""
        claims = claim_keys(pod) if self._guessed else ()
        return any(self._guessed.get(key, node_name) != node_name for key in claims)

    def pods_placed_by_luck(self) -> list[Pod]:
        """Those that were not sure of a node, had their new volumes been made elsewhere.

        Ask once, when the simulation has ended. A pod that ended earlier was judged then.
        """
        pods = filter(is_active, self._api.objects(Pod) if self._by_luck else ())
        return self._unsure + [pod for pod in pods if not self._is_sure(pod, math.inf)]

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        ends = is_active(old) and not is_active(new)
        if old and ends and not self._is_sure(old, int(self._api.clock.wall().timestamp())):
            self._unsure.append(old)

    def _is_sure(self, pod: Pod, leaves_at: float) -> bool:
        """It must fit in every other topology, beside what runs there and what else may come."""
        lucky = [key for key in claim_keys(pod) if key in self._by_luck]
        if not (lucky and pod.spec.node_name):
            return True
        if _has_rules_beyond_one_node(pod) or not self._share_a_topology(pod, lucky):
            return False
        its_round, others = self._by_luck[lucky[0]]
        since = pod.status.start_time.timestamp() if pod.status.start_time else 0
        for topology, nodes in others.items():
            # Of one round, only one claim can come to a topology.
            place = its_round, topology
            if (self._taken.get(place) or self._visitors.setdefault(place, lucky[0])) == lucky[0]:
                host = next((node for node in nodes if self._fits(pod, node, since)), None)
                if host is None:
                    return False
                self._guests[host.name].append((pod, leaves_at))
        return True

    def _share_a_topology(self, pod: Pod, lucky: list[str]) -> bool:
        """Whether all the pod's volumes that are tied to nodes would be made in the same place."""
        turns = set()
        for key in claim_keys(pod):
            claim = self._api.find(PersistentVolumeClaim, key.partition("/")[2], pod.namespace)
            volume = self._api.find(PersistentVolume, claim.spec.volume_name) if claim else None
            if claim and volume and volume.spec.node_affinity.required:
                turns.add(_turn_of(claim) if key in lucky else None)
        return len(turns) < 2

    def delete(self, volume: PersistentVolume) -> None:
        self._api.remove(volume)
        required = volume.spec.node_affinity.required
        terms = required.node_selector_terms if required else ()
        rules = terms[0].match_expressions if terms else ()
        labels = {each.key: each.values[0] for each in rules if each.values}
        self._capacities.take(volume.storage_class, labels, -volume.size)

    def _create(
        self, claim: PersistentVolumeClaim, storage_class: StorageClass, node: Node, guess: str
    ) -> PersistentVolume:
        self._capacities.take(storage_class.name, node.labels, claim.size)
        name, provisioner = f"pvc-{claim.uid}", storage_class.provisioner
        spec = {
            "accessModes": claim.spec.access_modes,
            "capacity": {"storage": claim.spec.resources.requests.get("storage", 0)},
            "claimRef": claim.reference,
            "csi": {"driver": _driver_of(storage_class), "volumeHandle": name},
            "persistentVolumeReclaimPolicy": storage_class.raw.get("reclaimPolicy") or "Delete",
            "storageClassName": storage_class.name,
            "volumeAttributesClassName": claim.spec.volume_attributes_class_name,
            "volumeMode": claim.spec.volume_mode,
        }
        if topology := self._topology(storage_class, node, guess):
            rules = [{"key": key, "operator": "In", "values": [value]} for key, value in topology]
            term = {"matchExpressions": rules}
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        annotations = {"pv.kubernetes.io/provisioned-by": provisioner}
        if self._keys(storage_class, node) is None:
            annotations[_GUESSED] = claim.selected_node or ""
        meta = {"name": name, "annotations": annotations}
        return self._context.create(PersistentVolume, {"metadata": meta, "spec": spec})

    def _fits(self, pod: Pod, node: Node, since: float = 0) -> bool:
        """The kubelet lets pass what only the scheduler minds: taints, and unknown resources."""
        is_closed = node.spec.unschedulable or pod.untolerated(node.spec.taints)
        if is_closed or not pod.needs.keys() <= node.allocatable.keys():
            return False
        staying = [*filter(is_active, self._context.kubelet.pods_on(node.name))]
        staying += (guest for guest, leaves_at in self._guests[node.name] if leaves_at > since)
        return not refusal_by_node(pod, node, staying)

    def _allowed_topologies(self, storage_class: StorageClass, guess: str) -> _NodesByTopology:
        """Those that the class allows, with their nodes; where the driver runs, if that shows."""
        allowed, driver = class_affinity(storage_class), _driver_of(storage_class)
        nodes = self._api.objects(Node)
        with_driver = [node for node in nodes if self._driver_keys(node, driver) is not None]
        found: _NodesByTopology = {}
        for node in with_driver or nodes:
            if allowed is None or allowed.matches(node):
                found.setdefault(self._topology(storage_class, node, guess), []).append(node)
        return dict(sorted(found.items()))

    def _topology(self, storage_class: StorageClass, node: Node, guess: str) -> _Topology:
        keys = self._keys(storage_class, node)
        keys = [guess] if keys is None else keys
        return tuple((key, node.labels[key]) for key in dict.fromkeys(keys) if key in node.labels)

    def _keys(self, storage_class: StorageClass, node: Node) -> list[str] | None:
        """The labels that a volume of the class is tied to. None if the input does not show."""
        if (keys := self._driver_keys(node, _driver_of(storage_class))) is not None:
            return keys
        learned = self._keys_of_class.get(storage_class.name)
        return learned or label_keys(class_affinity(storage_class)) or learned

    def _driver_keys(self, node: Node, name: str) -> list[str] | None:
        csi_node = self._api.find(CSINode, node.name)
        for driver in values_at(csi_node.raw, "spec.drivers") if csi_node else ():
            if driver and driver.get("name") == name:
                return list(map(str, values_at(driver, "topologyKeys")))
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


def _has_rules_beyond_one_node(pod: Pod) -> bool:
    """Whether it can be kept off a node that its kubelet would admit it to."""
    spec = pod.spec
    spreads = (each.when_unsatisfiable for each in spec.topology_spread_constraints)
    terms = spec.affinity.pod_affinity.required + spec.affinity.pod_anti_affinity.required
    return bool(terms or spec.resource_claims) or "DoNotSchedule" in spreads


class _StorageCapacities:
    """Keeps CSIStorageCapacity objects current as volumes are made and deleted."""

    def __init__(self, api: MemoryApi) -> None:
        self._api = api
        self._by_class: dict[str, SelectorIndex[CSIStorageCapacity]] = defaultdict(SelectorIndex)
        self._largest: dict[str, int] = {}
        """By UID, the `maximumVolumeSize` before any volume was made here."""
        for each in api.objects(CSIStorageCapacity):
            self._changed(None, each)
        api.subscribe(CSIStorageCapacity, self._changed)

    def has_room(self, storage_class: str, labels: Mapping[str, str], size: int) -> bool:
        """Where the driver reports nothing, nothing is known against it."""
        found = self._by_class[storage_class].matching(labels)
        return not found or any(_holds(each, size) for each in found)

    def take(self, storage_class: str, labels: Mapping[str, str], size: int) -> None:
        """A negative size gives room back."""
        found = self._by_class[storage_class].matching(labels)
        report = next((each for each in found if size < 0 or _holds(each, size)), None)
        if report is None or report.capacity is None:
            return
        left = max(0, parse_quantity(report.capacity) // NANO - size)
        fields = {"capacity": str(left)}
        if report.maximum_volume_size is not None:
            largest = self._largest.setdefault(report.uid, report.largest_volume or 0)
            fields["maximumVolumeSize"] = str(min(largest, left))
        self._api.change(report, fields)

    def _changed(self, old: CSIStorageCapacity | None, new: CSIStorageCapacity | None) -> None:
        if old is not None:
            self._by_class[old.storage_class_name].remove(old)
        if new is not None:
            self._by_class[new.storage_class_name].add(new, compile_selector(new.node_topology))


def _holds(report: CSIStorageCapacity, size: int) -> bool:
    return report.largest_volume is not None and report.largest_volume >= size
