"""What could be seen of a cluster, and what could not. Unseen pods are not free capacity."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kubesched.manifests import Manifests
from kubesched.manifests.partial import has_kubelet, namespace_labels
from kubesched.objects import Object, Pod
from kubesched.objects.node import HOSTNAME_LABEL
from kubesched.objects.storage import PersistentVolumeClaim
from kubesched.plugins.volumes.claims import claim_name
from kubesched.questions.explain.event_kinds import CoreEvent

_VOLUME_KINDS = ("PersistentVolumeClaim", "PersistentVolume", "StorageClass")
_DRIVER_KINDS = ("CSINode", "CSIDriver", "CSIStorageCapacity", "VolumeAttachment")
_DEVICE_KINDS = ("ResourceClaim", "ResourceSlice", "DeviceClass")
SPREADING_KINDS = ("Service", "ReplicaSet", "ReplicationController", "StatefulSet")
_BUDGETS = "PodDisruptionBudget"
_PROVISIONED = "pv.kubernetes.io/provisioned-by"


@dataclass
class View:
    objects: list[Object]
    live: bool = False
    hidden: dict[str, str] = field(default_factory=dict)
    """By the name of a kind of which some objects cannot be seen: why, as a clause."""
    seen_in: dict[str, list[str]] = field(default_factory=dict)
    """By the name of a kind that may not be listed everywhere: the namespaces where it was."""
    new_uids: frozenset[str] = frozenset()
    """The UIDs of objects that no API server has seen in this form."""
    events: list[CoreEvent] = field(default_factory=list)
    extended_resource_toleration: bool = False

    @classmethod
    def of_files(cls, manifests: Manifests) -> "View":
        return cls(
            manifests.objects,
            hidden={
                kind: f"the dump is partial ({sign})"
                for kind, sign in manifests.lacks
                if kind in ("Pod", "Namespace")
            },
            new_uids=manifests.new_uids,
            events=[obj for obj in manifests.objects if isinstance(obj, CoreEvent)],
            extended_resource_toleration=manifests.extended_resource_toleration,
        )

    def all(self, kind: str) -> list[Any]:
        return list(self._by_kind[kind].values())

    def find(self, kind: str, name: str, namespace: str = "") -> Any:
        return self._by_kind[kind].get((namespace, name))

    def claims_of(self, pod: Pod) -> dict[str, PersistentVolumeClaim | None]:
        """The pod's volume claims by name, with None for those that are not in the view."""
        kind = "PersistentVolumeClaim"
        return {name: self.find(kind, name, pod.namespace) for name in claim_names(pod)}

    def missing_data(self, pod: Pod) -> list[str]:
        """Why it cannot be known whether the pod fits."""
        if "Node" in self.hidden:
            return [self.hidden["Node"]]
        missing_data = [why for kind, why in self.hidden.items() if self._needs(pod, kind)]
        return missing_data if self.live else missing_data + list(self._absent_from_files(pod))

    def missing_for_choice(self, outcome: str) -> list[str]:
        """Why the choice of a node or of victims may be off, though the outcome is known."""
        kinds = {"fits": SPREADING_KINDS, "preempts": (_BUDGETS,)}.get(outcome, ())
        return [self.hidden[kind] for kind in kinds if kind in self.hidden]

    @cached_property
    def _by_kind(self) -> dict[str, dict[tuple[str, str], Object]]:
        by_kind: dict[str, dict[tuple[str, str], Object]] = defaultdict(dict)
        for obj in self.objects:
            by_kind[obj.KIND.name].setdefault((obj.namespace, obj.name), obj)
        return by_kind

    def _needs(self, pod: Pod, kind: str) -> bool:
        if kind in _VOLUME_KINDS + _DRIVER_KINDS:
            return bool(claim_names(pod))
        if kind in _DEVICE_KINDS:
            return bool(pod.spec.resource_claims)
        if kind == "Namespace":
            return bool(namespace_labels(pod)) or self._any_selects_namespaces
        return kind not in (*SPREADING_KINDS, _BUDGETS)

    @cached_property
    def _any_selects_namespaces(self) -> bool:
        return any(namespace_labels(each) for each in self.all("Pod") if each.spec.node_name)

    def _absent_from_files(self, pod: Pod) -> Iterator[str]:
        claims = self.claims_of(pod)
        if claims and not any(self._by_kind[kind] for kind in _VOLUME_KINDS):
            yield f"it uses the claim {next(iter(claims))}, and the files hold no volume objects"
        else:
            yield from filter(
                None, (self._missing_for_claim(pod, *each) for each in claims.items())
            )
        if self._on_absent_nodes and (_counts_pods(pod) or self._repelled_from_absent_nodes):
            name = self._on_absent_nodes[0].spec.node_name
            yield f"pods on nodes that the files lack, such as {name}, may count for or against it"
        if pod.spec.resource_claims and not any(self._by_kind[kind] for kind in _DEVICE_KINDS[1:]):
            yield "it claims devices, and the files hold no ResourceSlices or DeviceClasses"

    def _missing_for_claim(self, pod: Pod, name: str, claim: PersistentVolumeClaim | None) -> str:
        """A cluster may have no objects of a kind, so a kind is missing only on other evidence."""
        if claim is None:
            if not self._by_kind["PersistentVolumeClaim"] and (
                _got_past_claims(pod) or self._has_bound
            ):
                return f"it uses the claim {name}, and the files hold no claims"
        elif claim.status.phase == "Bound":
            if not self._by_kind["PersistentVolume"]:
                return f"its claim {name} is bound, and the files hold no volumes"
        elif _got_past_claims(pod) or claim.selected_node or self._has_provisioned:
            lacking = claim.storage_class and not self._by_kind["StorageClass"]
            return f"its claim {name} has a class, and the files hold none" if lacking else ""
        return ""

    @cached_property
    def _has_bound(self) -> bool:
        return any(each.status.phase == "Bound" for each in self.all("PersistentVolume"))

    @cached_property
    def _has_provisioned(self) -> bool:
        return any(_PROVISIONED in each.annotations for each in self.all("PersistentVolume"))

    @cached_property
    def _on_absent_nodes(self) -> list[Pod]:
        nodes = self._by_kind["Node"]
        return [
            pod
            for pod in (self.all("Pod") if any(map(has_kubelet, nodes.values())) else ())
            if pod.status.phase == "Running" and not pod.terminating
            if ("", pod.spec.node_name) not in nodes
        ]

    @cached_property
    def _repelled_from_absent_nodes(self) -> bool:
        return any(_reaches_other_nodes(each) for each in self._on_absent_nodes)


def claim_names(pod: Pod) -> list[str]:
    return [name for volume in pod.spec.volumes if (name := claim_name(pod, volume))]


def _got_past_claims(pod: Pod) -> bool:
    """Whether the cluster's scheduler found the pod's claims and their classes."""
    condition = pod.condition("PodScheduled")
    if condition is None or condition.status == "True":
        return condition is not None
    filtered = " nodes are available: " in condition.message
    return filtered and "persistentvolumeclaim" not in condition.message.lower()


def _reaches_other_nodes(pod: Pod) -> bool:
    return any(
        each.topology_key != HOSTNAME_LABEL for each in pod.spec.affinity.pod_anti_affinity.required
    )


def _counts_pods(pod: Pod) -> bool:
    spreads = (each.when_unsatisfiable for each in pod.spec.topology_spread_constraints)
    attracted = bool(pod.spec.affinity.pod_affinity.required)
    return attracted or "DoNotSchedule" in spreads or _reaches_other_nodes(pod)
