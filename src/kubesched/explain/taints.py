"""The taints that a workload must respect, whatever tolerating them would gain."""

from kubesched.objects import Taint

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
    "startup",
    "drain",
    "disrupt",
    "terminat",
    "shutdown",
    "reboot",
)


def is_lifecycle(taint: Taint) -> bool:
    key = taint.key.lower()
    return taint.key.startswith(_LIFECYCLE_PREFIXES) or any(w in key for w in _LIFECYCLE_WORDS)
