"""Signs that a dump lacks something, which would make the cluster look emptier or simpler."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from kubesched.manifests.defaults import NAMESPACE_LABEL
from kubesched.objects import Node, Object, Pod, compile_selector
from kubesched.objects.devices import ResourceClaim
from kubesched.objects.storage import PersistentVolumeClaim

_CLAIM = attrgetter("persistent_volume_claim")
_PROVISIONER_ANNOTATIONS = (
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
)
# A kind that is needed, the class that refers to it, and whether one object of that class does.
_REFERENCES: tuple[tuple[str, type[Object], Callable[[Any], object]], ...] = (
    ("PersistentVolumeClaim", Pod, lambda pod: any(map(_CLAIM, pod.spec.volumes))),
    ("PersistentVolume", PersistentVolumeClaim, lambda claim: claim.spec.volume_name),
    (
        "StorageClass",
        PersistentVolumeClaim,
        lambda claim: claim.annotations.keys() & _PROVISIONER_ANNOTATIONS,
    ),
    ("ResourceSlice", ResourceClaim, lambda claim: claim.status.allocation is not None),
)
_OWNERS = {
    "ReplicaSet": "their pods are not spread by default",
    "StatefulSet": "their pods are not spread by default",
    "DaemonSet": "added nodes do not pay for their pods",
}


class Lack(NamedTuple):
    kind: str
    sign: str

    def __str__(self) -> str:
        return (
            f"The dump looks partial: {self.sign}. `kubesched snapshot` saves all that is needed."
        )


def find_lacks(objects: Sequence[Object], dumped: Sequence[Object]) -> Iterator[Lack]:
    kinds = Counter(obj.KIND.name for obj in objects)
    nodes = {obj.name for obj in objects if isinstance(obj, Node)}
    pods = [obj for obj in dumped if isinstance(obj, Pod)]
    absent = {pod.spec.node_name for pod in pods if not pod.finished} - nodes - {""}
    if nodes and absent:
        yield Lack(
            "Node", f"pods run on {len(absent)} node(s) that it lacks, such as {min(absent)}"
        )
    if any(map(has_kubelet, dumped)) and (sign := _too_few(pods)):
        yield Lack("Pod", sign)
    owners = {owner.kind for pod in pods if (owner := pod.controller)}
    for kind, effect in _OWNERS.items():
        if kind in owners and not kinds[kind]:
            yield Lack(kind, f"it has no {kind}s, so {effect}")
    if not kinds["ResourceClaim"] and any(pod.spec.resource_claims for pod in pods):
        yield Lack("ResourceClaim", "it has no ResourceClaims, though its pods use some")
    if not kinds["Namespace"] and any(namespace_labels(pod) - {NAMESPACE_LABEL} for pod in pods):
        yield Lack("Namespace", "it has no Namespaces, though pods select them by label")
    for needed, cls, refers in _REFERENCES:
        if not kinds[needed] and kinds[user := cls.KIND.name]:
            users = (obj for obj in dumped if isinstance(obj, cls) and refers(obj))
            if found := next(users, None):
                yield Lack(needed, f"it has no {needed}, though {user} {found.key} needs one")


def has_kubelet(obj: Object) -> bool:
    match obj.raw if isinstance(obj, Node) else None:
        case {"status": {"nodeInfo": {"kubeletVersion": str(version)}}}:
            return version.startswith("v")
    return False


def namespace_labels(pod: Pod) -> set[str]:
    """The keys of the labels of namespaces that decide where the pod, or another, may go."""
    affinity = pod.spec.affinity
    return {
        requirement.key
        for term in affinity.pod_affinity.required + affinity.pod_anti_affinity.required
        if term.namespace_selector is not None
        for requirement in compile_selector(term.namespace_selector).requirements
    }


def _too_few(pods: Sequence[Pod]) -> str:
    """Real nodes nearly always run pods in kube-system, and in a new cluster only those."""
    namespaces = {pod.namespace for pod in pods}
    if not namespaces:
        return "it has nodes but no pods, so the nodes count as empty"
    if len(namespaces) == 1 and namespaces != {"kube-system"}:
        return f"all its pods are in the namespace {min(namespaces)}; was `-A` left out?"
    if not any(pod.spec.node_name for pod in pods):
        return "none of its pods has a node, so the nodes count as empty"
    return ""
