"""Which taints tell of a node's state or role, rather than of the workloads that it is for."""

from kubesched.objects.node import Taint

_TRANSIENT_PREFIXES = (
    "node.kubernetes.io/",
    "node.alpha.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/",
    "readiness.k8s.io/",
    "karpenter.sh/disrupt",
    "karpenter.sh/unregistered",
    "aws-node-termination-handler/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
)
_RESERVED_PREFIXES = (
    "node-role.kubernetes.io/control",
    "node-role.kubernetes.io/etcd",
    "node-role.kubernetes.io/master",
    "karpenter.sh/",
    "CriticalAddonsOnly",
)
_LIKELY_WORDS = (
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
_LIKELY_VALUES = ("drain", "terminating", "shutdown", "reboot")


def is_transient(taint: Taint) -> bool:
    """It is known to mark a node that is starting, failing or leaving, so a new node lacks it."""
    return taint.key.startswith(_TRANSIENT_PREFIXES)


def is_lifecycle(taint: Taint) -> bool:
    """It is transient, sounds so, or reserves the node for the system: never advise tolerating it.

    A wrong guess here only withholds advice. In `is_transient` it would open a node to every pod.
    """
    key = taint.key.lower()
    return (
        is_transient(taint)
        or taint.key.startswith(_RESERVED_PREFIXES)
        or any(word in key for word in _LIKELY_WORDS)
        or taint.value.lower().startswith(_LIKELY_VALUES)
    )
