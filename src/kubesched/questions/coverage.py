"""What could be seen of a cluster, and what could not. Unseen pods are not free capacity.

A snapshot and a live cluster say which kinds they hold whole. For other dumps, signs stand in. A
cluster may have no objects of a kind, so a kind counts as missing only on other evidence.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from kubesched.manifests import Manifests
from kubesched.manifests.defaults import NAMESPACE_LABEL
from kubesched.manifests.kinds import WORKLOAD_KINDS, known_classes, usual_class
from kubesched.manifests.limit_ranges import LIMIT_RANGER_ANNOTATION
from kubesched.manifests.revisions import owner_of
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
CUSTOM_KINDS_READ = ("VerticalPodAutoscaler", "LocalQueue", "ElasticQuota")
_NOT_FOR_FILTERS = (*SPREADING_KINDS, *ADMISSION_KINDS, *WORKLOAD_KINDS, BUDGETS)

_PROVISIONING_MARKS = {
    "pv.kubernetes.io/provisioned-by",
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
}

Unseen = dict[str, str]
"""By the name of a kind: why some of its objects cannot be seen, as a clause."""
OwnerId = tuple[str, str, str]
"""Kind, name and namespace."""


def owner_id(pod: Pod) -> OwnerId:
    return *(owner_of(pod) or ("Pod", pod.name)), pod.namespace


@dataclass
class Coverage:
    manifests: Manifests
    live: bool = False
    hidden: Unseen = field(default_factory=dict)
    """What is lacking whichever pod is asked about."""

    @classmethod
    def of(cls, manifests: Manifests) -> Self:
        coverage = cls(manifests)
        pods, hidden = coverage.dumped_pods, coverage.hidden
        for kind in sorted(manifests.listing.forbidden):
            known = known_classes().get(kind)
            hidden[kind] = f"you may not list {known.KIND.plural if known else f'the kind {kind}'}"
        may_lack_pods = not manifests.listing.has("Pod") and coverage._has_kubelets
        if may_lack_pods and (sign := _too_few(pods, manifests.pending_uids)):
            hidden.setdefault("Pod", f"the dump is partial ({sign})")
        labels = (key for pod in pods for key in _namespace_labels(pod))
        if coverage.lacks_namespaces and any(key != NAMESPACE_LABEL for key in labels):
            sign = "it has no Namespaces, though pods select them by label"
            hidden.setdefault("Namespace", f"the dump is partial ({sign})")
        return coverage

    def all(self, kind: str) -> list[Any]:
        return list(self._by_kind[kind].values())

    def find(self, kind: str, name: str, namespace: str = "") -> Any:
        return self._by_kind[kind].get((namespace, name))

    def workloads(self, namespace: str | None = None) -> list[Object]:
        every = (each for kind in WORKLOAD_KINDS for each in self.all(kind))
        return [each for each in every if namespace in (None, each.namespace)]

    def claims_of(self, pod: Pod) -> dict[str, PersistentVolumeClaim | None]:
        """The pod's volume claims by name, with None for those that are not in the view."""
        return {name: self.find(_CLAIMS, name, pod.namespace) for name in claim_names(pod)}

    def exists(self, pod: Pod) -> bool:
        """Whether the pod is in a real cluster, so that admission is behind it."""
        found = self.find("Pod", pod.name, pod.namespace)
        return found is not None and found.uid == pod.uid and not self.manifests.is_new(pod)

    @cached_property
    def dumped_pods(self) -> list[Pod]:
        return [pod for pod in self.all("Pod") if not self.manifests.is_new(pod)]

    @cached_property
    def sample_pods(self) -> dict[OwnerId, Pod]:
        """A dumped pod of each workload."""
        last = {(p.namespace, owner.name): p for p in self.dumped_pods if (owner := p.controller)}
        return {owner_id(pod): pod for pod in last.values()}

    @cached_property
    def is_dump(self) -> bool:
        """If not, the input was written by hand, and is all there is to its cluster."""
        has_signs = bool(self.dumped_pods) or self._has_kubelets
        return has_signs and not self.manifests.listing.everything

    @cached_property
    def is_real(self) -> bool:
        """Whether a real server is behind it. Running pods alone may be written by hand."""
        has_signs = self._is_listed("PriorityClass") or self._has_kubelets
        return self.live or (has_signs and not self.manifests.listing.everything)

    def lacks(self, kind: str) -> bool:
        """Whether files hold no object of a kind, and do not say that there are none."""
        return not (self.live or self._is_listed(kind) or self._by_kind[kind])

    @cached_property
    def device_resources(self) -> set[str]:
        """The extended resources that DeviceClasses serve."""
        return {name for each in self.all("DeviceClass") for name in each.extended_resources}

    def needs_devices(self, pod: Pod) -> bool:
        return bool(pod.spec.resource_claims) or not self.device_resources.isdisjoint(pod.requests)

    def unseen_for_fit(self, pod: Pod, made: Mapping[str, Any]) -> Unseen:
        """Why it cannot be known whether the pod fits. `made`: its new claims, by name."""
        if "Node" in self.hidden:
            return self.unseen("Node")
        unseen = self.unseen(*(kind for kind in self.hidden if self._needs(pod, kind)))
        absent = () if self.live else self._absent_from_files(pod, made)
        return unseen | {kind: reason for kind, reason in absent if kind not in self.hidden}

    def unseen_for_choice(self, outcome: str) -> Unseen:
        """Why the choice of a node or of victims may be off, though the outcome is known."""
        if outcome == "fits":
            return self.unseen(*SPREADING_KINDS)
        return self.unseen_budgets() if outcome == "preempts" else {}

    def unseen_budgets(self) -> Unseen:
        if self.live or BUDGETS in self.hidden or self._is_listed(BUDGETS) or not self.is_dump:
            return self.unseen(BUDGETS)
        return {BUDGETS: f"the dump has no {BUDGETS}, and does not say that there is none"}

    def unseen_for_admission(self, pod: Pod) -> Unseen:
        """Why the pod might be made otherwise, or not at all."""
        kinds = [*POLICY_KINDS]
        kinds += ["PriorityClass"] * bool(pod.spec.priority_class_name)
        kinds += ["ResourceClaimTemplate"] * bool(pod.spec.resource_claims)
        kinds += ["RuntimeClass"] * bool(pod.spec.runtime_class_name)
        unseen = self.unseen(*kinds)
        if pod.namespace in self._limited_namespaces:
            reason = "a LimitRange gave running pods their resources, and the dump has none"
            unseen.setdefault("LimitRange", reason)
        return unseen

    @cached_property
    def unseen_daemon_sets(self) -> Unseen:
        """Their pods would take room on a node that is added."""
        kind = "DaemonSet"
        for pod in () if kind in self.hidden or self._is_listed(kind) else self.dumped_pods:
            owner = pod.controller
            if owner and owner.kind == kind and not self.find(kind, owner.name, pod.namespace):
                return {kind: "the dump lacks DaemonSets whose pods added nodes would run"}
        return self.unseen(kind)

    def unseen_nodes(self) -> Unseen:
        if not (pods := self._on_absent_nodes):
            return {}
        return {"Node": f"pods run on nodes that the files lack, such as {pods[0].spec.node_name}"}

    def unseen(self, *kinds: str) -> Unseen:
        return {kind: self.hidden[kind] for kind in kinds if kind in self.hidden}

    def _is_listed(self, kind: str) -> bool:
        return self.manifests.listing.has(kind)

    @cached_property
    def _by_kind(self) -> dict[str, dict[tuple[str, str], Object]]:
        by_kind: dict[str, dict[tuple[str, str], Object]] = defaultdict(dict)
        for obj in self.manifests.objects:
            meta = obj.metadata
            by_kind[obj.KIND.name].setdefault((meta.namespace, meta.name), obj)
        for each in self.manifests.undecoded:
            if each.kind in CUSTOM_KINDS_READ and (found := each.read_as(usual_class(*each[:2]))):
                by_kind[each.kind][found.namespace or self.manifests.namespace, found.name] = found
        return by_kind

    @cached_property
    def lacks_namespaces(self) -> bool:
        """The loader makes up those that objects only name, with no label but their name."""
        return not (self.live or self._is_listed("Namespace")) and not any(
            each.metadata.resource_version or self.manifests.is_new(each) or len(each.labels) > 1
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

    def _absent_from_files(self, pod: Pod, made: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        if claim_names(pod) and all(map(self.lacks, (_CLAIMS, _VOLUMES, _CLASSES))):
            yield _CLAIMS, "the files hold no volume objects"
        else:
            for name in claim_names(pod):
                yield from self._absent_for_claim(pod, name, made)
        if self._on_absent_nodes and (_counts_pods(pod) or self._repelled_from_absent_nodes):
            yield from self.unseen_nodes().items()
        if self.needs_devices(pod):
            claims, slices, classes, _ = DEVICE_KINDS
            if self.lacks(slices) and self.lacks(classes):
                yield slices, "the files hold no ResourceSlices or DeviceClasses"
            elif self.lacks(slices) and any(each.status.allocation for each in self.all(claims)):
                yield slices, "the files hold no ResourceSlices, though devices are allocated"
            elif self.lacks(claims) and self._runs_with_devices:
                yield claims, "the files hold no ResourceClaims, though running pods use some"

    def _absent_for_claim(
        self, pod: Pod, name: str, made: Mapping[str, Any]
    ) -> Iterator[tuple[str, str]]:
        given = self.find(_CLAIMS, name, pod.namespace)
        claim = given or made.get(name)
        # No scheduler has said that the claim is missing, and nothing here makes it.
        untried = self.is_dump and claim is None and pod.condition("PodScheduled") is None
        if self.lacks(_CLAIMS) and (untried or self._has_bound or _got_past_claims(pod)):
            yield _CLAIMS, "the files hold no claims"
        elif (pod.namespace, name) in self.manifests.unseen_claims:
            yield _CLAIMS, "the dump lacks claims that its running pods use"
        elif given is not None and given.status.phase == "Bound":
            if not self._is_listed(_VOLUMES) and not self.find(_VOLUMES, given.spec.volume_name):
                yield _VOLUMES, "the files lack the volumes of bound claims"
        elif claim is not None and self.lacks(_CLASSES):
            is_new = given is None or self.manifests.is_new(given)
            gets_default = is_new and claim.raw["spec"].get("storageClassName") is None
            provisions = _got_past_claims(pod) or (given and given.selected_node)
            has_class = claim.storage_class and (provisions or self._has_provisioned)
            if has_class or (gets_default and self._has_provisioned):
                yield _CLASSES, f"this cluster provisions volumes, and the files hold no {_CLASSES}"

    @cached_property
    def _has_kubelets(self) -> bool:
        dumped = (node for node in self.all("Node") if not self.manifests.is_new(node))
        return any(node.status.node_info.kubelet_version.startswith("v") for node in dumped)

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
        if self.live or self._is_listed("Node") or not self._has_kubelets:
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
