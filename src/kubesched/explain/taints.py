"""The taints and nodes that a workload must keep away from, whatever it would gain there."""

from kubesched.objects import Node, Pod, Taint
from kubesched.objects.quantity import is_extended_resource

# They mark a node that is starting, failing, being drained, or runs the control plane.
_LIFECYCLE_PREFIXES = (
    "node.kubernetes.io/",
    "node.alpha.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/",
    "node-role.kubernetes.io/control",
    "node-role.kubernetes.io/etcd",
    "node-role.kubernetes.io/master",
    "readiness.k8s.io/",
    "karpenter.sh/",
    "aws-node-termination-handler/",
    "CriticalAddonsOnly",
)
_LIFECYCLE_WORDS = (
    "clusterautoscaler",
    "cluster-autoscaler",
    "not-ready",
    "notready",
    "uninitialized",
    "unschedulable",
    "inprogress",
    "startup",
    "drain",
    "disrupt",
    "terminat",
    "shutdown",
    "reboot",
)
_LIFECYCLE_VALUES = ("drain", "terminating", "shutdown", "reboot")
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_OS = "kubernetes.io/os"
_ARCH = "kubernetes.io/arch"


def is_lifecycle(taint: Taint) -> bool:
    key, value = taint.key.lower(), taint.value.lower()
    by_word = any(word in key for word in _LIFECYCLE_WORDS) or value.startswith(_LIFECYCLE_VALUES)
    return by_word or taint.key.startswith(_LIFECYCLE_PREFIXES)


def runs_control_plane(node: Node) -> bool:
    return any(role in node.labels for role in _CONTROL_PLANE)


def is_off_limits(node: Node, pod: Pod, *, intruding: bool) -> bool:
    """By what the node says of itself. `intruding` is for one that was closed to the pod."""
    labels = node.labels
    # A Fargate node is made for one pod.
    if node.terminating or labels.get("eks.amazonaws.com/compute-type") == "fargate":
        return True
    if named := (pod.raw["spec"].get("os") or {}).get("name"):
        return bool(labels.get(_OS, named) != named)
    chosen = _selects_by(pod, _OS) or _selects_by(pod, "node.kubernetes.io/windows-build")
    return intruding and not chosen and labels.get(_OS, "linux") != "linux"


def doubt_about(taint: Taint, pod: Pod) -> str:
    """What to check before tolerating it, if that is more than whose nodes they are."""
    text = f"{taint.key}={taint.value}".lower()
    if taint.key == _ARCH and not _selects_by(pod, _ARCH):
        return f"Check that its images run on {taint.value}."
    if "gpu" in text and not (
        any(map(is_extended_resource, pod.requests)) or pod.spec.resource_claims
    ):
        return "It would take room on a GPU node, and uses no GPU."
    if "maintenance" in text or "upgrad" in text:
        return "Check that the node is not about to go down."
    return ""


def _selects_by(pod: Pod, key: str) -> bool:
    terms = required.usable_terms if (required := pod.required_nodes) else ()
    return any(each.key == key for term in terms for each in term.match_expressions)
