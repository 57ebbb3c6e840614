"""What state a pod counts as being in. Budgets, rollouts, scale-downs and drains all ask here."""

from datetime import datetime

from kubesched.objects import Pod

_MIRROR_ANNOTATION = "kubernetes.io/config.mirror"


def is_static(pod: Pod) -> bool:
    return _MIRROR_ANNOTATION in pod.annotations or _has_owner(pod, "Node")


def belongs_to_its_node(pod: Pod) -> bool:
    """It comes and goes with the node."""
    return _has_owner(pod, "DaemonSet") or is_static(pod)


def _has_owner(pod: Pod, kind: str) -> bool:
    return (owner := pod.controller) is not None and owner.kind == kind


def is_active(pod: Pod | None) -> bool:
    return pod is not None and pod.metadata.deletion_timestamp is None and not pod.finished


def is_ready(pod: Pod | None) -> bool:
    """By its Ready condition. A pod that was placed here or written by hand may have none, and
    is ready once it has a node, unless a server bound it and its kubelet has yet to report."""
    if pod is None or not pod.spec.node_name or not is_active(pod):
        return False
    for condition in pod.status.conditions:
        if condition.type == "Ready":
            return condition.status == "True"
    phase = pod.status.phase
    return pod.condition("PodScheduled") is None if phase == "Pending" else phase != "Unknown"


def ready_since(pod: Pod) -> datetime | None:
    """For a pod that is ready."""
    ready = pod.condition("Ready")
    return pod.status.start_time if ready is None else ready.last_transition_time


def phase_of(pod: Pod) -> str:
    """A new pod that names its own node runs, though nothing has written that down."""
    return "Running" if is_ready(pod) else pod.status.phase or "Pending"
