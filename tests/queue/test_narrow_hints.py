"""Hints that hear only of their pod's namespace, or of the nodes that it could use."""

import pytest

from kubesched import Action, Hint, Node, Pod, Status
from kubesched.testing import Cluster, node, pod
from tests.support.scripted import scripted


@pytest.mark.parametrize(
    ("same_namespace", "namespace", "attempts"),
    [(True, "default", 2), (True, "other", 1), (False, "other", 2)],
)
def test_it_wakes_a_pod_for_its_own_namespace_alone(same_namespace, namespace, attempts):
    hints = [Hint(Pod, Action.ADD, same_namespace=same_namespace)]
    plugin = scripted("X", filter_node=Status.unresolvable("x"), events_to_register=hints)
    with Cluster(node("n"), pod("p"), plugins=[plugin]).run() as cluster:
        bound = pod("q", spec={"nodeName": "n"})
        cluster.add(bound.patched({"metadata": {"namespace": namespace}}))
        assert cluster.run_for(20).attempts("p") == attempts


def refuse(self, state, pod, node):
    return Status.unresolvable("x") if node.name == "never" else Status.unschedulable("x")


@pytest.mark.parametrize(
    ("same_node", "left", "attempts"), [(True, "full", 2), (True, "never", 1), (False, "never", 2)]
)
def test_a_pod_that_leaves_wakes_only_pods_that_could_use_its_node(same_node, left, attempts):
    hints = [Hint(Pod, Action.DELETE, same_node=same_node)]
    plugin = scripted("X", filter_node=refuse, events_to_register=hints)
    other = pod("q", on=left)
    with Cluster(node("never"), node("full"), other, pod("p"), plugins=[plugin]).run() as cluster:
        cluster.delete(Pod, "q")
        assert cluster.run_for(20).attempts("p") == attempts


def test_a_node_that_takes_the_row_of_a_useless_one_still_wakes_the_pod():
    useless, other = node("a", taints=["no:NoSchedule"]), pod("q", cpu=1, on="b")
    with Cluster(useless, node("b", cpu=1), other, pod("p", cpu=1)).run() as cluster:
        cluster.delete(Node, "a")
        cluster.delete(Pod, "q")
        assert cluster.run_for(20).pods_on("b") == ["p"]
