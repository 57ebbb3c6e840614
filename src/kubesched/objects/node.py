"""Nodes and their taints, some of which tell of a node's state or role, not of its workloads."""

from kubesched.objects.base import Condition, Kind, Object, Struct
from kubesched.objects.quantity import MAX_AMOUNT, Quantity, parse_amount

HOSTNAME_LABEL = "kubernetes.io/hostname"
ZONE_LABEL = "topology.kubernetes.io/zone"
REGION_LABEL = "topology.kubernetes.io/region"
BETA_ZONE_LABEL = "failure-domain.beta.kubernetes.io/zone"
BETA_REGION_LABEL = "failure-domain.beta.kubernetes.io/region"


class Taint(Struct, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""

    def __str__(self) -> str:
        value = f"={self.value}" if self.value else ""
        return f"{self.key}{value}:{self.effect}"


class NodeSpec(Struct, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class ContainerImage(Struct, frozen=True):
    names: tuple[str, ...] = ()
    size_bytes: int = 0


class NodeSystemInfo(Struct, frozen=True):
    kubelet_version: str = ""


class NodeStatus(Struct, frozen=True):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()
    images: tuple[ContainerImage, ...] = ()
    node_info: NodeSystemInfo = NodeSystemInfo()
    declared_features: tuple[str, ...] = ()


class Node(Object, frozen=True):
    KIND = Kind("v1", "Node", "nodes", namespaced=False)

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def allocatable(self) -> dict[str, int]:
        """Amounts by resource: millicores for cpu, else whole units."""
        # One short of the limit, so that a request which saturated fits nowhere.
        return {
            resource: min(parse_amount(resource, quantity), MAX_AMOUNT - 1)
            for resource, quantity in self.status.allocatable.items()
        }


# Pools have taints of their own under these domains too, such as node.kubernetes.io/lifecycle.
_TRANSIENT_KEYS = {
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/network-unavailable",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/out-of-disk",
    "node.kubernetes.io/out-of-service",
    "node.kubernetes.io/pid-pressure",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/unschedulable",
    "node.alpha.kubernetes.io/notReady",
    "node.alpha.kubernetes.io/unreachable",
    "node.cloudprovider.kubernetes.io/shutdown",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/outdated-revision",
    "node.cluster.x-k8s.io/uninitialized",
    "node.gardener.cloud/critical-components-not-ready",
    "cloud.google.com/impending-node-termination",
    "cni.istio.io/not-ready",
    "k8s.ovn.org/network-unavailable",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "karpenter.sh/unregistered",
    "DeletionCandidateOfClusterAutoscaler",
    "NodeWithImpairedVolumes",
    "ToBeDeletedByClusterAutoscaler",
}
_TRANSIENT_PREFIXES = (
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "readiness.k8s.io/",
    "aws-node-termination-handler/",
    "nidhogg.uswitch.com/",
)
# Cilium and the CSI drivers of AWS and Azure each put this after their own domain.
_NOT_READY = "/agent-not-ready"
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
    key = taint.key
    return key in _TRANSIENT_KEYS or key.startswith(_TRANSIENT_PREFIXES) or key.endswith(_NOT_READY)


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
