"""What a new node takes from the node that it is like."""

import pytest

from kubesched.objects import Node
from kubesched.simulate.shapes import Shape
from tests.support.manifests import dumped, node


def added(*nodes):
    nodes = [Node.from_dict(each) for each in nodes]
    return next(Shape(nodes[0], nodes).named("new"))


@pytest.mark.parametrize(
    ("key", "value", "on_other_node", "own"),
    [
        ("openebs.io/nodeid", "gpu", None, True),
        ("topology.topolvm.io/node", "gpu", None, True),
        ("example.com/instance-id", "i-1", "i-2", True),
        ("example.com/server", "i-123", None, True),
        ("example.com/disk", "gpu", "other", True),
        ("zone", "gpu", "other", False),
        ("pool", "gpu", None, False),
        ("pool", "gpu", "batch", False),
        ("example.com/nodegroup-name", "gpu", None, False),
        ("example.com/name", "gpu", "gpu", False),
    ],
)
def test_a_label_that_names_the_node_gets_its_own_value(key, value, on_other_node, own):
    like = node("gpu", labels={key: value}, providerID="cloud:///zone/i-123")
    other = node("other", labels={key: on_other_node} if on_other_node else {})
    assert added(dumped(like), other).labels[key] == ("new" if own else value)


def test_a_pool_keeps_its_taints_and_loses_those_of_a_start_or_an_end():
    kept = ["node.kubernetes.io/lifecycle", "nvidia.com/gpu", "example.com/not-ready-for-prod"]
    dropped = [
        "node.kubernetes.io/unreachable",
        "node.cilium.io/agent-not-ready",
        "ebs.csi.aws.com/agent-not-ready",
        "status-taint.cluster-autoscaler.kubernetes.io/a",
        "NodeWithImpairedVolumes",
        "karpenter.sh/unregistered",
    ]
    like = node("a", taints=[{"key": key, "effect": "NoSchedule"} for key in kept + dropped])
    assert [taint.key for taint in added(like).spec.taints] == kept
