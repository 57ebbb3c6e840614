"""A hint that hears only of its pod's namespace."""

import pytest

from kubesched import Action, Hint, Pod, Status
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
