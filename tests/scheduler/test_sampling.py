from collections import Counter

import pytest

from kubesched import Status
from kubesched.testing import Cluster, node, pod
from tests.support.scripted import scripted

NODES = [node(f"n{i}", zone=f"z{i // 200}", cpu=4 if i % 2 else 1) for i in range(600)]


def scored(pods, percentage=0, per_node=False):
    """The nodes that were scored for each pod."""
    seen = []
    spy = {"pre_score": lambda self, state, pod, nodes: seen.append(nodes.names)}
    plugin = scripted("Spy", **spy, **({"filter_node": None} if per_node else {}))
    config = {
        "percentageOfNodesToScore": percentage,
        "profiles": [{"plugins": {"multiPoint": {"enabled": [{"name": "Spy"}]}}}],
    }
    Cluster(*NODES, *pods, plugins=[plugin], config=config).run()
    return seen


@pytest.mark.parametrize(
    ("percentage", "per_node", "count"),
    [
        pytest.param(0, False, 600, id="on columns, every node"),
        pytest.param(30, False, 180, id="an explicit share"),
        pytest.param(1, False, 100, id="never under a hundred"),
        pytest.param(0, True, 276, id="a per-node plugin brings upstream's adaptive share"),
        pytest.param(100, True, 600, id="unless all are asked for"),
    ],
)
def test_how_many_nodes_are_scored(percentage, per_node, count):
    assert len(scored([pod("p")], percentage, per_node)[0]) == count


def test_samples_take_the_zones_in_turn_and_go_on_where_the_last_stopped():
    first, second = scored([pod("a", cpu=2), pod("b", cpu=2)], percentage=25)
    assert Counter(int(name[1:]) // 200 for name in first) == {0: 50, 1: 50, 2: 50}
    assert sorted(first + second) == sorted(each.name for each in NODES[1::2])


def test_a_sampled_search_that_fails_has_tried_every_node():
    plugin = scripted("X", filter_node=Status.unresolvable("no"))
    message = Cluster(*NODES, pod("p", cpu=2), plugins=[plugin]).run().message("p")
    assert message.startswith("0/600 nodes are available: 300 Insufficient cpu, 300 no. ")
