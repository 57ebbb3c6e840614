"""InterPodAffinity: where a pod may go, where it would rather go, and what wakes it."""

import pytest

from kubesched import Namespace, Node, Pod
from kubesched.objects import InputError
from kubesched.testing import Cluster, node
from tests.support.topology import ZONE, feasible, member, namespace, scores, term

NAME = "InterPodAffinity"
TEAM_X = {"namespaceSelector": {"matchLabels": {"team": "x"}}}
NOT_TEAM_X = {
    "namespaceSelector": {"matchExpressions": [{"key": "team", "operator": "DoesNotExist"}]}
}
CORDONED = {"unschedulable": True}


def town(*objects, **options):
    nodes = node("a", zone="east"), node("b", zone="east"), node("c", zone="west"), node("d")
    return Cluster(*nodes, namespace("shop", team="x"), *objects, **options)


@pytest.mark.parametrize(
    ("rules", "nodes"),
    [
        pytest.param({"near": [term("db")]}, "a", id="same host"),
        pytest.param({"near": [term("db", ZONE)]}, "ab", id="same zone"),
        pytest.param({"near": [term("db", ZONE), term("cache", ZONE)]}, "", id="one peer for all"),
        pytest.param({"near": [term("web", ZONE)]}, "abc", id="first of its group"),
        pytest.param({"apart": [term("db", ZONE)]}, "cd", id="another zone, or none"),
        pytest.param({"apart": [term("db"), term("cache")]}, "cd", id="each term on its own"),
        pytest.param({"near": [term("db", namespaces=["shop"])]}, "c", id="listed namespace"),
        pytest.param({"near": [term("db", **TEAM_X)]}, "c", id="selected namespace"),
        pytest.param({"near": [term("db", namespaceSelector={})]}, "ac", id="all namespaces"),
        pytest.param({"near": [term("db", **NOT_TEAM_X)]}, "ac", id="as upstream, lets in all"),
    ],
)
def test_required_terms(rules, nodes):
    cluster = town(
        member("db", "db", on="a"),
        member("cache", "cache", on="b"),
        member("db", "db", on="c", namespace="shop"),
    )
    assert feasible(cluster, member("new", "web", **rules)) == list(nodes)


@pytest.mark.parametrize(
    ("scope", "nodes"),
    [({}, "abcd"), ({"namespaces": ["shop"]}, "cd"), (TEAM_X, "cd"), (NOT_TEAM_X, "abcd")],
)
def test_a_placed_pod_repels_those_in_the_namespaces_of_its_term(scope, nodes):
    cluster = town(member("loner", "db", on="a", apart=[term("web", ZONE, **scope)]))
    assert feasible(cluster, member("new", "web", namespace="shop")) == list(nodes)


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({}, [200, 6, 0, 0]),
        ({"hardPodAffinityWeight": 0}, [200, 0, 0, 0]),
        ({"hardPodAffinityWeight": 60}, [100, 200, 0, 0]),
        ({"ignorePreferredTermsOfExistingPods": True}, [None] * 4),
    ],
)
def test_the_terms_of_placed_pods_score(args, expected):
    cluster = town(
        member("twice", "db", on="a", likes=[(15, term("web"))] * 2),
        member("needs", "db", on="b", near=[term("web")]),
        args={NAME: args},
    )
    assert list(scores(cluster, member("new", "web"), NAME).values()) == expected


def test_scores_are_divided_in_floats_as_upstream_does():
    cluster = town(member("db", "db", on="a"), member("cache", "cache", on="b"))
    probe = member("new", "web", likes=[(100, term("db")), (29, term("cache"))])
    assert scores(cluster, probe, NAME) == {"a": 200, "b": 2 * 28, "c": 0, "d": 0}


def test_a_peer_in_no_domain_gives_no_scores():
    cluster = town(member("db", "db", on="d"))
    probe = member("new", "web", dislikes=[(5, term("db", ZONE))])
    assert set(scores(cluster, probe, NAME).values()) == {None}


def labels(**changed):
    return {"metadata": {"labels": changed}}


CHANGES = {
    "other deleted": lambda c: c.delete(Pod, "other"),
    "other relabelled": lambda c: c.patch(Pod, "other", labels(app="db")),
    "itself relabelled": lambda c: c.patch(Pod, "new", labels(app="db")),
    "its node deleted": lambda c: c.delete(Node, "closed"),
    "its node moved": lambda c: c.patch(Node, "closed", labels(**{ZONE: "west"})),
    "its node unlabelled": lambda c: c.patch(Node, "closed", labels(**{ZONE: None})),
    "node added": lambda c: c.add(node("fresh", zone="west")),
    "namespace relabelled": lambda c: c.patch(Namespace, "default", labels(team="y")),
}


def assert_bound_after(change, other, new, closed_zone="east"):
    cluster = Cluster(
        namespace("default", team="x"),
        node("open", zone="east"),
        node("closed", zone=closed_zone, spec=CORDONED),
        member("other", "web", on="closed", **other),
        member("new", "web", **new),
    )
    assert cluster.run().pending() == ["new"]
    change(cluster)
    assert cluster.run_for(seconds=15).pending() == []


@pytest.mark.parametrize("change", [each for each in CHANGES if each != "other relabelled"])
def test_a_repelled_pod_is_bound_after(change):
    assert_bound_after(CHANGES[change], {"apart": [term("web", ZONE, **TEAM_X)]}, {})


@pytest.mark.parametrize("change", [each for each in CHANGES if each != "itself relabelled"])
def test_a_pod_that_avoids_another_by_one_of_two_terms_is_bound_after(change):
    terms = [term("cache", ZONE), term("web", ZONE, **TEAM_X)]
    assert_bound_after(CHANGES[change], {}, {"apart": terms})


@pytest.mark.parametrize(
    "change",
    ["other deleted", "other relabelled", "its node deleted", "its node unlabelled", "node added"],
)
def test_a_pod_whose_only_peer_is_out_of_reach_is_bound_after(change):
    assert_bound_after(CHANGES[change], {}, {"near": [term("web", ZONE)]}, closed_zone="west")


def test_a_pod_is_bound_once_its_peer_is():
    cluster = town(member("new", "web", near=[term("db")]))
    assert cluster.run().pending() == ["new"]
    cluster.add(member("db", "db"))
    assert cluster.run_for(seconds=15).pending() == []
    assert cluster.node_of("new") == cluster.node_of("db")


@pytest.mark.parametrize("weight", [-1, 101])
def test_a_weight_out_of_range_is_refused(weight):
    with pytest.raises(InputError, match="hardPodAffinityWeight: must be from 0 to 100"):
        Cluster(args={NAME: {"hardPodAffinityWeight": weight}})
