"""What could be seen of a cluster, and what could not. A partial view must never look roomy."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kubesched.explain.events import ClusterEvent
from kubesched.manifests import Manifests
from kubesched.manifests.partial import hidden_pods
from kubesched.objects import Object, Pod
from kubesched.objects.storage import PersistentVolumeClaim
from kubesched.plugins.volumes.claims import claim_name

_VOLUME_KINDS = ("PersistentVolumeClaim", "PersistentVolume", "StorageClass")
_DRIVER_KINDS = ("CSINode", "CSIDriver", "CSIStorageCapacity", "VolumeAttachment")
_DEVICE_KINDS = ("ResourceClaim", "ResourceSlice", "DeviceClass")
SPREADING_KINDS = ("Service", "ReplicaSet", "ReplicationController", "StatefulSet")
_BUDGETS = "PodDisruptionBudget"


@dataclass
class View:
    objects: list[Object]
    live: bool = False
    hidden: dict[str, str] = field(default_factory=dict)
    """By the name of a kind of which some objects cannot be seen: why, as a clause."""
    seen_in: dict[str, list[str]] = field(default_factory=dict)
    """By the name of a kind that may not be listed everywhere: the namespaces where it was."""
    new_uids: frozenset[str] = frozenset()
    """Of the objects that no server has seen in this form."""
    events: list[ClusterEvent] = field(default_factory=list)
    extended_resource_toleration: bool = False

    @classmethod
    def of_files(cls, manifests: Manifests) -> "View":
        sign = hidden_pods([obj for obj in manifests.objects if not manifests.is_new(obj)])
        return cls(
            manifests.objects,
            hidden={"Pod": f"the dump lacks pods ({sign})"} if sign else {},
            new_uids=manifests.new_uids,
            events=[obj for obj in manifests.objects if isinstance(obj, ClusterEvent)],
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

    def gaps(self, pod: Pod) -> list[str]:
        """Why it cannot be known whether the pod fits."""
        if "Node" in self.hidden:
            return [self.hidden["Node"]]
        gaps = [why for kind, why in self.hidden.items() if self._needs(pod, kind)]
        return gaps if self.live else gaps + list(self._absent_from_files(pod))

    def blurs(self, outcome: str) -> list[str]:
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
            return _selects_namespaces(pod) or self._any_selects_namespaces
        return kind not in (*SPREADING_KINDS, _BUDGETS)

    @cached_property
    def _any_selects_namespaces(self) -> bool:
        return any(_selects_namespaces(each) for each in self.all("Pod") if each.spec.node_name)

    def _absent_from_files(self, pod: Pod) -> Iterator[str]:
        claims = self.claims_of(pod)
        if claims and not any(self._by_kind[kind] for kind in _VOLUME_KINDS):
            yield f"it uses the claim {next(iter(claims))}, and the files hold no volume objects"
        elif not self._by_kind["PersistentVolume"]:
            for claim in filter(None, claims.values()):
                if claim.status.phase == "Bound":
                    yield f"its claim {claim.name} is bound, and the files hold no volumes"
        if pod.spec.resource_claims and not any(self._by_kind[kind] for kind in _DEVICE_KINDS[1:]):
            yield "it claims devices, and the files hold no ResourceSlices or DeviceClasses"


def claim_names(pod: Pod) -> list[str]:
    return [name for volume in pod.spec.volumes if (name := claim_name(pod, volume))]


def _selects_namespaces(pod: Pod) -> bool:
    affinity = pod.spec.affinity
    terms = affinity.pod_affinity.required + affinity.pod_anti_affinity.required
    return any(term.namespace_selector is not None for term in terms)
