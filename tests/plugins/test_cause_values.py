"""Causes carry a kind and values, and a user's text is never read as a template."""

import pytest

from kubesched import CycleState, Taint
from kubesched.testing import node, pod
from tests.support.bench import Bench

GPU = "nvidia.com/gpu"


def test_a_shortage_names_its_resource():
    bench = Bench("NodeResourcesFit", [node("a", cpu=4, pods=1), pod("old", cpu=3, on="a")])
    probe = pod("new", cpu=2, resources={GPU: 1})
    (statuses,) = bench.verdicts(probe, bench.cluster.nodes)
    assert {(each.cause.kind, each.cause.values["resource"]) for each in statuses} == {
        ("resources", name) for name in ("pods", "cpu", GPU)
    }
    causes = bench.causes(probe)["a"]
    assert [(each.heading, each.summary, each.detail) for each in causes] == [
        ("too many pods", "too many pods", "1 of 1"),
        ("not enough cpu", "not enough cpu (wants 2)", "1 free of 4"),
        (f"no {GPU}", f"no {GPU} (wants 1)", ""),
    ]
    assert causes[1].values.items() >= {"wanted": 2000, "free": 1000, "allocatable": 4000}.items()


@pytest.mark.parametrize(
    ("plugin", "kind", "summary", "values"),
    [
        (
            "TaintToleration",
            "taint",
            "taint {a}:NoSchedule is not tolerated",
            {"taint": Taint("{a}", effect="NoSchedule")},
        ),
        ("NodeUnschedulable", "cordon", "cordoned", {}),
        ("NodeAffinity", "node-affinity", "the pod requires {b}=x", {"key": "{b}", "value": "{0}"}),
    ],
)
def test_kinds_and_values(plugin, kind, summary, values):
    refusing = node("a", labels={"{b}": "{0}"}, taints=["{a}"], spec={"unschedulable": True})
    bench, probe = Bench(plugin, [refusing]), pod("new", node_selector={"{b}": "x"})
    (cause,) = bench.plugin.explain_node(CycleState(), probe, bench.cluster.node("a"))
    assert (cause.kind, cause.summary) == (kind, summary)
    assert cause.values.items() >= values.items()
