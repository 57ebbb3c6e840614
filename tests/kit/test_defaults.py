"""The kit fills in what the API server would."""

import copy

import pytest

from kubesched import Node, Pod
from kubesched.testing import Cluster, node, pod
from tests.support import plane

LIMITS = {"cpu": "3", "memory": "1Gi"}
SPECS = {
    "container": {"containers": [{"name": "a", "resources": {"limits": LIMITS}}]},
    "init container": {
        "containers": [{"name": "a"}],
        "initContainers": [{"name": "b", "resources": {"limits": LIMITS}}],
    },
    "pod level": {"containers": [{"name": "a"}], "resources": {"limits": LIMITS}},
}


def as_dict(name, spec):
    return plane.pod(name) | {"spec": spec}


@pytest.mark.parametrize("make", [pod, as_dict])
@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_limits_stand_in_for_missing_requests(make, spec):
    given = copy.deepcopy(spec)
    cluster = Cluster(node("n", cpu=4), make("a", spec=spec), make("b", spec=spec)).run()
    requests = cluster.get(Pod, "a").requests
    assert (requests["cpu"], requests["memory"]) == (3000, 2**30)
    assert cluster.pending() == ["b"]
    assert spec == given


def test_a_request_that_is_given_stays():
    resources = {"limits": LIMITS, "requests": {"cpu": "1"}}
    requests = pod("a", spec={"containers": [{"name": "a", "resources": resources}]}).requests
    assert (requests["cpu"], requests["memory"]) == (1000, 2**30)


@pytest.mark.parametrize(
    ("given", "millicores"),
    [
        (plane.node("n") | {"status": {"capacity": {"cpu": "9", "pods": "5"}}}, 9000),
        (node("n", status={"capacity": {"cpu": "9"}}), 9000),
        (node("n", cpu=9, status={"allocatable": None}), 9000),
        (node("n", status={"capacity": {"cpu": "9"}, "allocatable": {"cpu": "8"}}), 8000),
    ],
)
def test_capacity_stands_in_for_a_missing_allocatable(given, millicores):
    cluster = Cluster(given, pod("p", cpu=8)).run()
    assert cluster.get(Node, "n").allocatable["cpu"] == millicores
    assert cluster.node_of("p") == "n"
