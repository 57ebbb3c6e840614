"""Signs that a dump lacks something, which would make the cluster look emptier or simpler."""

from collections import Counter
from collections.abc import Iterator, Sequence

from kubesched.objects import Node, Object, Pod

_FIX = "`kubesched snapshot` saves all that is needed."
# A kind that is needed, and the text by which an object of another kind refers to one.
_REFERENCES = (
    ("PersistentVolumeClaim", "Pod", b'"persistentVolumeClaim":{'),
    ("PersistentVolume", "PersistentVolumeClaim", b'"volumeName":"'),
    ("ResourceSlice", "ResourceClaim", b'"allocation":{'),
)


def partial_dump_warnings(objects: Sequence[Object], dumped: Sequence[Object]) -> Iterator[str]:
    for sign in _signs(objects, dumped):
        yield f"The dump looks partial: {sign}. {_FIX}"


def hidden_pods(dumped: Sequence[Object]) -> str:
    """The sign that the nodes run pods which the dump lacks; empty if there is none."""
    # A node with a kubelet all but always runs pods in kube-system.
    if any(isinstance(obj, Node) and b'"kubeletVersion":"v' in obj.to_json() for obj in dumped):
        namespaces = {obj.namespace for obj in dumped if isinstance(obj, Pod)}
        if not namespaces:
            return "it has nodes but no pods, so the nodes count as empty"
        if len(namespaces) == 1 and namespaces != {"kube-system"}:
            return f"all its pods are in the namespace {min(namespaces)}; was `-A` left out?"
    return ""


def _signs(objects: Sequence[Object], dumped: Sequence[Object]) -> Iterator[str]:
    kinds = Counter(obj.KIND.name for obj in objects)
    nodes = {obj.name for obj in objects if isinstance(obj, Node)}
    pods = [obj for obj in dumped if isinstance(obj, Pod)]
    absent = {pod.spec.node_name for pod in pods if not pod.finished} - nodes - {""}
    if nodes and absent:
        yield f"pods run on {len(absent)} node(s) that it lacks, such as {min(absent)}"
    if sign := hidden_pods(dumped):
        yield sign
    owners = {owner.kind for pod in pods if (owner := pod.controller)}
    for kind in ("ReplicaSet", "StatefulSet"):
        if kind in owners and not kinds[kind]:
            yield f"it has no {kind}s, so their pods are not spread by default"
    if not kinds["ResourceClaim"] and any(pod.spec.resource_claims for pod in pods):
        yield "it has no ResourceClaims, though its pods use some"
    if not kinds["Namespace"] and any(map(_selects_namespaces, pods)):
        yield "it has no Namespaces, though pods select them by label"
    for needed, user, text in _REFERENCES:
        if not kinds[needed] and kinds[user]:
            users = (obj for obj in dumped if obj.KIND.name == user and text in obj.to_json())
            if found := next(users, None):
                yield f"it has no {needed}s, though {user} {found.key} needs one"


def _selects_namespaces(pod: Pod) -> bool:
    affinity = pod.spec.affinity
    for term in affinity.pod_affinity.required + affinity.pod_anti_affinity.required:
        selector = term.namespace_selector
        if selector and (selector.match_labels or selector.match_expressions):
            return True
    return False
