"""The nodes that advice never sends a pod to, and the caveats of tolerating a taint."""

from kubesched.objects import Node, Pod, Taint
from kubesched.objects.quantity import is_extended_resource

_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_OS = "kubernetes.io/os"
_ARCH = "kubernetes.io/arch"


def runs_control_plane(node: Node) -> bool:
    return any(role in node.labels for role in _CONTROL_PLANE)


def is_off_limits(node: Node, pod: Pod, *, intruding: bool) -> bool:
    """Judged by the node's labels. `intruding`: the advice tolerates or uncordons it."""
    labels = node.labels
    # A Fargate node is made for one pod.
    if node.terminating or labels.get("eks.amazonaws.com/compute-type") == "fargate":
        return True
    if named := (pod.raw["spec"].get("os") or {}).get("name"):
        return bool(labels.get(_OS, named) != named)
    chosen = _selects_by(pod, _OS) or _selects_by(pod, "node.kubernetes.io/windows-build")
    return intruding and not chosen and labels.get(_OS, "linux") != "linux"


def toleration_caveat(taint: Taint, pod: Pod) -> str:
    """What to check before tolerating the taint, beyond who owns the nodes; often nothing."""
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
