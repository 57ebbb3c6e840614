"""What could be seen of a cluster, and what could not. Unseen pods are not free capacity.

A snapshot and a live cluster say which kinds they hold whole. For other dumps, signs stand in. A
cluster may have no objects of a kind, so a kind counts as missing only on other evidence.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

from kubesched.manifests import Manifests
from kubesched.manifests.defaults import NAMESPACE_LABEL
from kubesched.manifests.kinds import WORKLOAD_KINDS, known_classes
from kubesched.manifests.limit_ranges import LIMIT_RANGER_ANNOTATION
from kubesched.manifests.loaded import Listing
from kubesched.manifests.parser import Undecoded
from kubesched.objects import Object, Pod, compile_selector
from kubesched.objects.node import HOSTNAME_LABEL
from kubesched.objects.storage import PersistentVolumeClaim
from kubesched.plugins.volumes.claims import claim_names

BUDGETS = "PodDisruptionBudget"
_CLAIMS, _VOLUMES, _CLASSES = "PersistentVolumeClaim", "PersistentVolume", "StorageClass"
_DRIVER_KINDS = ("CSINode", "CSIDriver", "CSIStorageCapacity", "VolumeAttachment")
STORAGE_KINDS = (_CLAIMS, _VOLUMES, _CLASSES, *_DRIVER_KINDS)
DEVICE_KINDS = ("ResourceClaim", "ResourceSlice", "DeviceClass", "DeviceTaintRule")
SPREADING_KINDS = ("Service", "ReplicaSet", "ReplicationController", "StatefulSet")
POLICY_KINDS = ("LimitRange", "ResourceQuota")
ADMISSION_KINDS = (*POLICY_KINDS, "PriorityClass", "RuntimeClass", "ResourceClaimTemplate")
"""What the API server consults when a workload makes a pod."""
_NOT_FOR_FILTERS = (*SPREADING_KINDS, *ADMISSION_KINDS, *WORKLOAD_KINDS, BUDGETS)

_PROVISIONING_MARKS = {
    "pv.kubernetes.io/provisioned-by",
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
}


class Unseen(NamedTuple):
    kind: str
    reason: str
    """A clause that holds for any pod."""
    reason_for_pod: str = ""
    """One that names this pod's claim, say."""
    forbidden: bool = False

    def __str__(self) -> str:
        return self.reason_for_pod or self.reason


@dataclass
class Coverage:
    objects: list[Object]
    live: bool = False
    hidden: dict[str, str] = field(default_factory=dict)
    """By the name of a kind of which some objects cannot be seen: why, as a clause."""
    new_uids: frozenset[str] = frozenset()
    """The UIDs of objects that no API server has seen in this form."""
    listing: Listing = field(default_factory=Listing)
    unseen_claims: frozenset[tuple[str, str]] = frozenset()
    undecoded: list[Undecoded] = field(default_factory=list)
    namespace: str | None = None
    """The one that the user gave for objects that name none."""

    @classmethod
    def of(cls, manifests: Manifests) -> Self:
        coverage = cls(
            manifests.objects,
            new_uids=manifests.new_uids,
            listing=manifests.listing,
            unseen_claims=manifests.unseen_claims,
            undecoded=list(manifests.undecoded),
            namespace=manifests.namespace if manifests.namespace_chosen else None,
        )
        pods, hidden = coverage.dumped_pods, coverage.hidden
        for kind in sorted(manifests.listing.forbidden):
            known = known_classes().get(kind)
            hidden[kind] = f"you may not list {known.KIND.plural if known else f'the kind {kind}'}"
        may_lack_pods = not coverage.listing.has("Pod") and coverage._has_kubelets
        if may_lack_pods and (sign := _too_few(pods, manifests.pending_uids)):
            hidden.setdefault("Pod", f"the dump is partial ({sign})")
        if coverage.lacks_namespaces and any(
            _namespace_labels(p) - {NAMESPACE_LABEL} for p in pods
        ):
            sign = "it has no Namespaces, though pods select them by label"
            hidden.setdefault("Namespace", f"the dump is partial ({sign})")
        return coverage

    def all(self, kind: str) -> list[Any]:
        return list(self._by_kind[kind].values())

    def find(self, kind: str, name: str, namespace: str = "") -> Any:
        return self._by_kind[kind].get((namespace, name))

    def claims_of(self, pod: Pod) -> dict[str, PersistentVolumeClaim | None]:
        """The pod's volume claims by name, with None for those that are not in the view."""
        return {name: self.find(_CLAIMS, name, pod.namespace) for name in claim_names(pod)}

    def exists(self, pod: Pod) -> bool:
        """Whether the pod is in a real cluster, so that admission is behind it."""
        found = self.find("Pod", pod.name, pod.namespace)
        return found is not None and found.uid == pod.uid and pod.uid not in self.new_uids

    @cached_property
    def dumped_pods(self) -> list[Pod]:
        return [pod for pod in self.all("Pod") if pod.uid not in self.new_uids]

    @cached_property
    def is_dump(self) -> bool:
        """If not, the input was written by hand, and is all there is to its cluster."""
        return not self.listing.everything and (bool(self.dumped_pods) or self._has_kubelets)

    @cached_property
    def is_real(self) -> bool:
        """Whether a real server is behind it. Running pods alone may be written by hand."""
        is_snapshot = "PriorityClass" in self.listing.listed
        return self.live or (not self.listing.everything and (is_snapshot or self._has_kubelets))

    def lacks(self, kind: str) -> bool:
        """Whether files hold no object of a kind, and do not say that there are none."""
        return not (self.live or self.listing.has(kind) or self._by_kind[kind])

    @cached_property
    def device_resources(self) -> set[str]:
        """The extended resources that DeviceClasses serve."""
        return {name for each in self.all("DeviceClass") for name in each.extended_resources}

    def needs_devices(self, pod: Pod) -> bool:
        return bool(pod.spec.resource_claims) or not self.device_resources.isdisjoint(pod.requests)

    def unseen_for_fit(self, pod: Pod, made: Mapping[str, Any]) -> list[Unseen]:
        """Why it cannot be known whether the pod fits. `made`: its new claims, by name."""
        if "Node" in self.hidden:
            return self._hidden("Node")
        unseen = self._hidden(*(kind for kind in self.hidden if self._needs(pod, kind)))
        absent = () if self.live else self._absent_from_files(pod, made)
        return unseen + [each for each in absent if each.kind not in self.hidden]

    @property
    def unseen_pods(self) -> list[Unseen]:
        return self._hidden("Pod")

    def unseen_for_choice(self, outcome: str) -> list[Unseen]:
        """Why the choice of a node or of victims may be off, though the outcome is known."""
        if outcome == "fits":
            return self._hidden(*SPREADING_KINDS)
        return self.unseen_budgets if outcome == "preempts" else []

    @cached_property
    def unseen_budgets(self) -> list[Unseen]:
        if self.live or BUDGETS in self.hidden:
            return self._hidden(BUDGETS)
        if self.listing.has(BUDGETS) or not self.is_dump:
            return []
        return [Unseen(BUDGETS, f"the dump has no {BUDGETS}, and does not say that there is none")]

    def unseen_for_admission(self, pod: Pod) -> list[Unseen]:
        """Why the pod might be made otherwise, or not at all."""
        kinds = [*POLICY_KINDS]
        kinds += ["PriorityClass"] * bool(pod.spec.priority_class_name)
        kinds += ["ResourceClaimTemplate"] * bool(pod.spec.resource_claims)
        if "RuntimeClass" in self.hidden and pod.raw["spec"].get("runtimeClassName"):
            kinds.append("RuntimeClass")
        unseen = self._hidden(*kinds)
        if pod.namespace in self._limited_namespaces and "LimitRange" not in self.hidden:
            reason = "a LimitRange gave running pods their resources, and the dump has none"
            unseen.append(Unseen("LimitRange", reason))
        return unseen

    @cached_property
    def unseen_daemon_sets(self) -> list[Unseen]:
        """Their pods would take room on a node that is added."""
        kind = "DaemonSet"
        if kind in self.hidden or self.listing.has(kind):
            return self._hidden(kind)
        owners = ((pod.namespace, pod.controller) for pod in self.dumped_pods)
        if any(
            owner and owner.kind == kind and not self.find(kind, owner.name, namespace)
            for namespace, owner in owners
        ):
            return [Unseen(kind, "the dump lacks DaemonSets whose pods added nodes would run")]
        return []

    @cached_property
    def unseen_nodes(self) -> list[Unseen]:
        if not self._on_absent_nodes:
            return []
        name = self._on_absent_nodes[0].spec.node_name
        reason = f"pods run on nodes that the files lack, such as {name}"
        for_pod = f"pods on nodes that the files lack, such as {name}, may count for or against it"
        return [Unseen("Node", reason, for_pod)]

    @cached_property
    def _by_kind(self) -> dict[str, dict[tuple[str, str], Object]]:
        by_kind: dict[str, dict[tuple[str, str], Object]] = defaultdict(dict)
        for obj in self.objects:
            meta = obj.metadata
            by_kind[obj.KIND.name].setdefault((meta.namespace, meta.name), obj)
        return by_kind

    def _hidden(self, *kinds: str) -> list[Unseen]:
        return [
            Unseen(kind, self.hidden[kind], forbidden=self.live or kind in self.listing.forbidden)
            for kind in kinds
            if kind in self.hidden
        ]

    @cached_property
    def lacks_namespaces(self) -> bool:
        """The loader makes up those that objects only name, with no label but their name."""
        return not (self.live or self.listing.has("Namespace")) and not any(
            each.metadata.resource_version or each.uid in self.new_uids or len(each.labels) > 1
            for each in self.all("Namespace")
        )

    def _needs(self, pod: Pod, kind: str) -> bool:
        if kind in STORAGE_KINDS:
            return bool(claim_names(pod))
        if kind in DEVICE_KINDS:
            return self.needs_devices(pod)
        if kind == "Namespace":
            return bool(_namespace_labels(pod)) or self._any_selects_namespaces
        return kind not in _NOT_FOR_FILTERS

    def _absent_from_files(self, pod: Pod, made: Mapping[str, Any]) -> Iterator[Unseen]:
        claims = self.claims_of(pod)
        if claims and all(map(self.lacks, (_CLAIMS, _VOLUMES, _CLASSES))):
            reason = "the files hold no volume objects"
            yield Unseen(_CLAIMS, reason, f"it uses the claim {next(iter(claims))}, and {reason}")
        else:
            for name in claims:
                yield from self._unseen_for_claim(pod, name, made)
        if self._on_absent_nodes and (_counts_pods(pod) or self._repelled_from_absent_nodes):
            yield from self.unseen_nodes
        if self.needs_devices(pod):
            yield from self._unseen_for_devices(pod)

    def _unseen_for_claim(self, pod: Pod, name: str, made: Mapping[str, Any]) -> Iterator[Unseen]:
        given = self.find(_CLAIMS, name, pod.namespace)
        claim = given or made.get(name)
        # No scheduler has said that the claim is missing, and nothing here makes it.
        untried = self.is_dump and claim is None and pod.condition("PodScheduled") is None
        lacking = given is None and self.lacks(_CLAIMS)
        if lacking and (untried or self._has_bound or _got_past_claims(pod)):
            reason = "the files hold no claims"
            yield Unseen(_CLAIMS, reason, f"it uses the claim {name}, and {reason}")
        elif (pod.namespace, name) in self.unseen_claims:
            reason = "the dump lacks claims that its running pods use"
            yield Unseen(_CLAIMS, reason, f"it uses the claim {name}, which the dump lacks")
        elif given is not None and given.status.phase == "Bound":
            if not self.listing.has(_VOLUMES) and not self.find(_VOLUMES, given.spec.volume_name):
                lack = "hold no volumes" if self.lacks(_VOLUMES) else "lack its volume"
                for_pod = f"its claim {name} is bound, and the files {lack}"
                yield Unseen(_VOLUMES, "the files lack the volumes of bound claims", for_pod)
        elif claim is not None and self.lacks(_CLASSES):
            is_new = given is None or given.uid in self.new_uids
            gets_default = is_new and claim.raw["spec"].get("storageClassName") is None
            provisions = _got_past_claims(pod) or (given and given.selected_node)
            reason = "volumes are provisioned in this cluster, and the files hold no StorageClass"
            if claim.storage_class and (provisions or self._has_provisioned):
                for_pod = f"its claim {name} has a class, and the files hold none"
                yield Unseen(_CLASSES, reason, for_pod)
            elif self._has_provisioned and gets_default:
                yield Unseen(_CLASSES, reason)

    def _unseen_for_devices(self, pod: Pod) -> Iterator[Unseen]:
        claims, slices, classes, _ = DEVICE_KINDS
        if self.lacks(slices) and self.lacks(classes):
            reason = "the files hold no ResourceSlices or DeviceClasses"
            yield Unseen(slices, reason, f"it claims devices, and {reason}")
        elif self.lacks(slices) and any(each.status.allocation for each in self.all(claims)):
            yield Unseen(slices, "the files hold no ResourceSlices, though devices are allocated")
        elif self.lacks(claims) and self._runs_with_devices:
            yield Unseen(claims, "the files hold no ResourceClaims, though running pods use some")

    @cached_property
    def _has_kubelets(self) -> bool:
        for node in self.all("Node"):
            match node.uid not in self.new_uids and node.raw:
                case {"status": {"nodeInfo": {"kubeletVersion": str(text)}}} if text[:1] == "v":
                    return True
        return False

    @cached_property
    def _any_selects_namespaces(self) -> bool:
        return any(_namespace_labels(each) for each in self.all("Pod") if each.spec.node_name)

    @cached_property
    def _runs_with_devices(self) -> bool:
        running = (pod for pod in self.dumped_pods if pod.spec.node_name and not pod.finished)
        return any(pod.spec.resource_claims for pod in running)

    @cached_property
    def _has_bound(self) -> bool:
        return any(each.status.phase == "Bound" for each in self.all(_VOLUMES))

    @cached_property
    def _has_provisioned(self) -> bool:
        both = (*self.all(_VOLUMES), *self.all(_CLAIMS))
        return any(not _PROVISIONING_MARKS.isdisjoint(each.annotations) for each in both)

    @cached_property
    def _limited_namespaces(self) -> set[str]:
        pods = self.dumped_pods if self.lacks("LimitRange") else ()
        return {pod.namespace for pod in pods if LIMIT_RANGER_ANNOTATION in pod.annotations}

    @cached_property
    def _on_absent_nodes(self) -> list[Pod]:
        if self.live or self.listing.has("Node") or not self._has_kubelets:
            return []
        running = (p for p in self.all("Pod") if p.status.phase == "Running" and not p.terminating)
        return [pod for pod in running if not self.find("Node", pod.spec.node_name)]

    @cached_property
    def _repelled_from_absent_nodes(self) -> bool:
        return any(_reaches_other_nodes(each) for each in self._on_absent_nodes)


def _namespace_labels(pod: Pod) -> set[str]:
    """The keys of the labels of namespaces that decide where the pod, or another, may go."""
    affinity = pod.spec.affinity
    return {
        requirement.key
        for term in affinity.pod_affinity.required + affinity.pod_anti_affinity.required
        if term.namespace_selector is not None
        for requirement in compile_selector(term.namespace_selector).requirements
    }


def _too_few(pods: list[Pod], pending_uids: frozenset[str]) -> str:
    """Real nodes nearly always run pods in kube-system, and in a new cluster only those."""
    namespaces = {pod.namespace for pod in pods}
    if not namespaces:
        return "it has nodes but no pods, so the nodes count as empty"
    if len(namespaces) == 1 and namespaces != {"kube-system"}:
        return f"all its pods are in the namespace {min(namespaces)}; was `-A` left out?"
    if all(pod.uid in pending_uids for pod in pods):
        return "none of its pods has a node, so the nodes count as empty"
    return ""


def _got_past_claims(pod: Pod) -> bool:
    """Whether the cluster's scheduler found the pod's claims and their classes."""
    condition = pod.condition("PodScheduled")
    if condition is None or condition.status == "True":
        return condition is not None
    filtered = " nodes are available: " in condition.message
    return filtered and "persistentvolumeclaim" not in condition.message.lower()


def _reaches_other_nodes(pod: Pod) -> bool:
    terms = pod.spec.affinity.pod_anti_affinity.required
    return any(each.topology_key != HOSTNAME_LABEL for each in terms)


def _counts_pods(pod: Pod) -> bool:
    spreads = (each.when_unsatisfiable for each in pod.spec.topology_spread_constraints)
    attracted = bool(pod.spec.affinity.pod_affinity.required)
    return attracted or "DoNotSchedule" in spreads or _reaches_other_nodes(pod)
