"""`Nodes` as a plugin's author uses it, and as one might misuse it."""

import numpy as np
import pytest

from kubesched import Plugin, Pod, Selector
from kubesched.cluster import ClusterState
from kubesched.cluster.podtable import MAX_TOTAL
from kubesched.testing import Cluster, node, pod


def with_uid(obj):
    return obj.patched({"metadata": {"uid": obj.name}})


@pytest.fixture
def cluster():
    cluster = ClusterState()
    for each in (
        node("a", labels={"disk": "ssd"}),
        node("b"),
        pod("web", cpu=1, on="a", labels={"app": "web"}),
        pod("db", cpu=2, on="a", priority=5),
        pod("batch", cpu=3, on="b"),
        pod("nominee", cpu=1, labels={"app": "web"}, status={"nominatedNodeName": "b"}),
    ):
        cluster.apply(with_uid(each))
    return cluster


def web(cluster):
    return cluster.select(Selector.from_labels({"app": "web"}))


@pytest.mark.parametrize(
    ("which", "left"),
    [
        pytest.param(lambda c: c.node("a").pods, [0, 3000], id="a node's pods"),
        pytest.param(lambda c: c.node("a").pods[0], [2000, 3000], id="one pod"),
        pytest.param(lambda c: iter(c.node("b").pods * 2), [3000, 0], id="a pod twice"),
        pytest.param(lambda c: [], [3000, 3000], id="none"),
        pytest.param(lambda c: with_uid(pod("new")), [3000, 3000], id="a pending pod"),
        pytest.param(lambda c: c.nominees("b"), [3000, 3000], id="a nominee"),
        pytest.param(web, [2000, 3000], id="a pod set"),
        pytest.param(lambda c: c.nodes.pods_below(1), [2000, 0], id="placed pods"),
        pytest.param(lambda c: c.nodes.pods_below(2**70).ids, [0, 0], id="ids"),
        pytest.param(lambda c: c.nodes.pods_below(1).ids.tolist(), [2000, 0], id="a list of ids"),
        pytest.param(lambda c: c.nodes.pods_below(1).ids[0], [2000, 3000], id="one id"),
    ],
)
def test_a_view_without_pods(cluster, which, left):
    emptied = cluster.nodes.without(which(cluster))
    assert emptied.requested("cpu").tolist() == left
    assert emptied.without(which(cluster)).requested("cpu").tolist() == left


def test_a_node_without_the_pod_that_is_assumed_on_it(cluster):
    new = with_uid(pod("new", cpu=1))
    cluster.apply(new)
    cluster.assume(new, "b")
    before = cluster.node("b").without(new)
    assert ([each.name for each in before.pods], before.free("cpu")) == (["batch"], 1000)
    assert cluster.node("b").free("cpu") == 0


def test_placed_pods_can_be_narrowed(cluster):
    nodes = cluster.nodes

    def names(placed):
        return [nodes.pod(id).name for id in placed.ids]

    placed = nodes.placed_pods()
    assert names(placed) == ["web", "db", "batch"]
    assert names(placed.select(placed.priorities > 0)) == ["db"]
    assert names(nodes.placed_pods(web(cluster))) == ["web"]


def test_a_sum_over_a_pod_set_saturates(cluster):
    for index in range(300):
        cluster.apply(with_uid(pod(f"p{index}", memory="50E", on="a", labels={"app": "web"})))
    assert cluster.nodes.requested_by(web(cluster), "memory").tolist() == [MAX_TOTAL, 0]


@pytest.mark.parametrize(
    ("which", "names"),
    [
        ([False, True], ["b"]),
        ([1, 0], ["b", "a"]),
        ([-1], ["b"]),
        (np.array([1], np.int32), ["b"]),
        (range(1), ["a"]),
        ({"b", "gone"}, ["b"]),
        ("b", ["b"]),
        ([], []),
        (np.array([]), []),
        (None, []),
    ],
)
def test_ways_to_select_nodes(cluster, which, names):
    assert cluster.nodes.select(which).names == names


def test_a_string_is_one_name_or_value(cluster):
    cluster.apply(node("ab"))
    assert cluster.nodes.named("ab").tolist() == [False, False, True]
    assert cluster.nodes.label("disk").isin("ssd").tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("misuse", "advice"),
    [
        (lambda nodes: nodes.select([True]), "an entry for each of these 2 nodes"),
        (lambda nodes: nodes.select([2]), "positions from 0 to 1"),
        (lambda nodes: nodes.select(nodes.free("cpu") / 2), "takes a mask"),
        (lambda nodes: nodes.select([nodes[0]]), "takes a mask"),
        (lambda nodes: nodes.select(nodes.label("disk")), "takes a mask"),
        (lambda nodes: nodes["a"], r"cluster.node\(name\)"),
        (lambda nodes: nodes[:1], "nodes.select"),
        (lambda nodes: nodes.select([0, 1])[nodes.named("a")], "nodes.select"),
        (lambda nodes: nodes.without(["web"]), "takes pods"),
        (lambda nodes: nodes.without([99]), "takes pods"),
        (lambda nodes: nodes.without(nodes.placed_pods().priorities > 0), "placed.select"),
        (lambda nodes: nodes.placed_pods().select(nodes.named("a")), "each of these 3 pods"),
        (lambda nodes: nodes.pod(99), "placed_pods"),
        (lambda nodes: nodes.count(nodes[0].pods), "needs a PodSet"),
        (lambda nodes: nodes.requested_by(Selector(), "cpu"), "needs a PodSet"),
        (lambda nodes: nodes[0].pods_in(Selector()), "needs a PodSet"),
        (lambda nodes: nodes.matching({"disk": "ssd"}), "required_nodes"),
        (lambda nodes: nodes.label("disk") == "ssd", "isin"),
        (lambda nodes: nodes.label("disk") != "ssd", "isin"),
        (lambda nodes: nodes.select([1]).take(np.zeros(1)), "each of nodes.all"),
    ],
)
def test_misuse_says_what_to_write(cluster, misuse, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        misuse(cluster.nodes)


@pytest.mark.parametrize(
    ("patch", "computed"),
    [
        ({"metadata": {"deletionTimestamp": "2025-01-01T00:00:00Z"}}, 2),
        ({"metadata": {"finalizers": ["example.com/hold"]}}, 2),
        ({"metadata": {"ownerReferences": [{"kind": "NodeClaim", "name": "a"}]}}, 2),
        ({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, 2),
        ({"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": "later"}]}}, 1),
    ],
)
@pytest.mark.parametrize("method", ["derive", "memo"])
def test_any_change_of_a_node_but_a_heartbeat_has_arrays_computed_again(method, patch, computed):
    cluster, calls = ClusterState(), []
    ready = node("a", status={"conditions": [{"type": "Ready", "status": "True"}]})

    def compute(nodes):
        calls.append(nodes)
        return np.full(len(nodes), len(calls))

    def ask():
        # A memo is kept from its second use on.
        return [getattr(cluster.nodes, method)("key", compute).item() for _ in range(2)][-1]

    cluster.apply(ready)
    first = ask()
    cluster.apply(ready.patched(patch).patched({"metadata": {"resourceVersion": "2"}}))
    assert len({first, ask()}) == computed


def test_nodes_that_hold_different_amounts_are_told_apart(cluster):
    cluster.apply(with_uid(pod("more", cpu=1, on="b")))
    tables = cluster._tables
    assert tables.latest_amounts(1) != tables.latest_amounts(0)


def test_a_tally_of_an_outside_plugin_follows_a_change_of_status():
    class Phases(Plugin):
        def setup(self):
            Phases.tally = self.handle.cluster.tally(lambda each: [each.status.phase])

        def pre_filter(self, state, pod, nodes):
            return None

    with Cluster(node("n"), pod("p", on="n"), plugins=[Phases]).run() as cluster:
        cluster.patch(Pod, "p", {"status": {"phase": "Unknown"}})
        cluster.run()
        assert list(Phases.tally.keys()) == ["Unknown"]
