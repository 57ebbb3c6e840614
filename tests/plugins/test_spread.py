"""PodTopologySpread: where a pod may go, where it would rather go, and what wakes it."""

import pytest

from kubesched import Node, Pod
from kubesched.objects import InputError, ReplicaSet, ReplicationController, Service, StatefulSet
from kubesched.testing import Cluster, node
from tests.support.topology import (
    HOST,
    RACK,
    TERMINATING,
    ZONE,
    feasible,
    member,
    scores,
    service,
    spread,
)

NAME = "PodTopologySpread"
HARD_BY_ZONE = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
HARD_DEFAULTS = {NAME: {"defaultingType": "List", "defaultConstraints": [HARD_BY_ZONE]}}
OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": True}
REPLICA_SET = ReplicaSet.from_dict(
    {"metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": {"app": "web"}}}}
)


def lopsided(**options):
    """The zone with no web pod takes none either."""
    return Cluster(
        node("a", zone="east"),
        node("b", zone="west", taints=["busy"], labels={"old": "yes"}),
        member("peer", "web", on="a", labels={"revision": "1"}),
        **options,
    )


def owned(pod, owner=OWNER):
    return pod.patched({"metadata": {"ownerReferences": [owner]}})


@pytest.mark.parametrize(
    ("change", "nodes"),
    [
        pytest.param({}, [], id="a tainted zone holds the minimum"),
        pytest.param({"maxSkew": 2}, ["a"], id="more skew"),
        pytest.param({"nodeTaintsPolicy": "Honor"}, ["a"], id="taints honored"),
        pytest.param({"nodeTaintsPolicy": "Honor", "minDomains": 2}, [], id="too few domains"),
        pytest.param({"matchLabelKeys": ["revision"]}, ["a"], id="another revision"),
        pytest.param({"matchLabelKeys": ["absent"]}, [], id="a key that the pod lacks"),
        pytest.param({"labelSelector": {"matchLabels": {}}}, ["a"], id="empty selector"),
        pytest.param({"topologyKey": RACK}, [], id="no such label"),
    ],
)
def test_hard_constraint(change, nodes):
    probe = member("new", "web", spreads=[spread("web") | change], labels={"revision": "2"})
    assert feasible(lopsided(), probe) == nodes


def test_a_node_gets_the_reason_of_the_first_constraint_that_it_fails():
    cluster = Cluster(
        node("a", zone="east", labels={RACK: "1"}),
        node("b", zone="west", labels={RACK: "2"}, taints=["busy"]),
        node("rackless", zone="east"),
        member("peer", "web", on="a"),
    )

    def reasons(*keys):
        probe = member("new", "web", spreads=[spread("web", key) for key in keys])
        return cluster.explain(probe)["nodes"]["rackless"]["rejections"][0]["reasons"]

    skewed = "node(s) didn't match pod topology spread constraints"
    assert reasons(ZONE, RACK) == [skewed]
    assert reasons(RACK, ZONE) == [f"{skewed} (missing required label)"]


def test_replicas_fill_the_zones_evenly():
    cluster = Cluster(*(node(f"n{i}", zone=f"z{min(i, 2)}") for i in range(8)))
    cluster.add(*(member(f"web-{i}", "web", spreads=[spread("web")]) for i in range(12)))
    cluster.run()
    assert (len(cluster.pods_on("n0")), len(cluster.pods_on("n1"))) == (4, 4)


def test_system_defaults_follow_the_services():
    cluster = Cluster(node("a", zone="east"), node("b", zone="east"), node("zoneless"))
    cluster.add(member("peer", "web", on="a"))
    probe = member("new", "web")
    assert set(scores(cluster, probe, NAME).values()) == {None}

    cluster.add(service("front", app="web"))
    # Raw: ln 5 + 2 + ln 4 + 4 = 9, 2 + ln 4 + 4 = 7, and 2.
    assert scores(cluster, probe, NAME) == {"a": 2 * 22, "b": 2 * 44, "zoneless": 2 * 100}

    cluster.patch(Service, "front", {"spec": {"selector": {"app": "other"}}})
    assert set(scores(cluster, probe, NAME).values()) == {None}


def test_a_node_without_the_label_of_a_soft_constraint_scores_nothing():
    cluster = Cluster(node("a", zone="east"), node("zoneless"))
    probe = member("new", "web", spreads=[spread("web", whenUnsatisfiable="ScheduleAnyway")])
    assert scores(cluster, probe, NAME) == {"a": 200, "zoneless": 0}


def labels(**changed):
    return {"metadata": {"labels": changed}}


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda c: c.delete(Pod, "peer"), id="peer deleted"),
        pytest.param(lambda c: c.patch(Pod, "peer", TERMINATING), id="peer terminating"),
        pytest.param(lambda c: c.patch(Pod, "peer", labels(app="db")), id="peer relabelled"),
        pytest.param(lambda c: c.add(member("other", "web", on="b")), id="minimum raised"),
        pytest.param(lambda c: c.patch(Pod, "new", labels(app="db")), id="itself relabelled"),
        pytest.param(lambda c: c.delete(Node, "b"), id="empty zone deleted"),
        pytest.param(lambda c: c.patch(Node, "b", labels(**{ZONE: "east"})), id="zone changed"),
        pytest.param(lambda c: c.add(node("c", zone="west")), id="node added"),
    ],
)
def test_a_change_that_evens_the_spread_binds_the_pod(change):
    cluster = lopsided()
    cluster.add(member("new", "web", spreads=[spread("web")]))
    assert cluster.run().pending() == ["new"]
    change(cluster)
    assert cluster.run_for(seconds=15).pending() == []


def test_a_zone_that_no_longer_matches_the_node_selector_stops_counting():
    cluster = lopsided()
    cluster.patch(Node, "a", labels(old="yes"))
    cluster.add(member("new", "web", spreads=[spread("web")], node_selector={"old": "yes"}))
    assert cluster.run().pending() == ["new"]
    cluster.patch(Node, "b", labels(old=None))
    assert cluster.run_for(seconds=15).node_of("new") == "a"


@pytest.mark.parametrize(
    ("source", "change"),
    [
        (service("front", app="web"), lambda c: c.delete(Service, "front")),
        (service("front", app="web"), lambda c: c.add(service("canary", revision="2"))),
        (REPLICA_SET, lambda c: c.patch(Pod, "new", {"metadata": {"ownerReferences": None}})),
    ],
    ids=["service deleted", "service narrows the selector", "pod orphaned"],
)
def test_a_change_of_the_default_selector_binds_the_pod(source, change):
    cluster = lopsided(args=HARD_DEFAULTS)
    cluster.add(source, owned(member("new", "web", labels={"revision": "2"})))
    assert "new" in cluster.run().pending()
    change(cluster)
    assert cluster.run_for(seconds=15).node_of("new") == "a"


@pytest.mark.parametrize("kind", [ReplicaSet, StatefulSet, ReplicationController])
def test_a_controller_that_arrives_late_narrows_the_selector_and_binds_the_pod(kind):
    owner = OWNER | {"apiVersion": kind.KIND.api_version, "kind": kind.KIND.name}
    revision = {"revision": "2"}
    cluster = lopsided(args=HARD_DEFAULTS)
    cluster.add(service("front", app="web"), owned(member("new", "web", labels=revision), owner))
    assert cluster.run().pending() == ["new"]
    selector = revision if kind is ReplicationController else {"matchLabels": revision}
    cluster.add(kind.from_dict({"metadata": {"name": "web"}, "spec": {"selector": selector}}))
    assert cluster.run_for(seconds=15).node_of("new") == "a"


@pytest.mark.parametrize(
    ("args", "field"),
    [
        ({"defaultingType": "Auto"}, "defaultingType"),
        ({"defaultingType": "System"}, "defaultingType: must be List"),
        ({"defaultConstraints": [HARD_BY_ZONE] * 2}, r"defaultConstraints\[1\]: repeats"),
        *(
            ({"defaultConstraints": [HARD_BY_ZONE | {field: value}]}, rf"\[0\]\.{field}")
            for field, value in [
                ("maxSkew", 0),
                ("topologyKey", ""),
                ("topologyKey", "a/b/c"),
                ("topologyKey", "Example.com/rack"),
                ("whenUnsatisfiable", "Never"),
                ("labelSelector", {}),
            ]
        ),
    ],
)
def test_bad_arguments_are_refused_by_field(args, field):
    with pytest.raises(InputError, match=field):
        Cluster(args={NAME: HARD_DEFAULTS[NAME] | args})


def test_hosts_that_share_a_name_are_one_domain():
    cluster = Cluster(node("a"), node("twin", labels={HOST: "a"}), node("b"))
    cluster.add(member("peer", "web", on="a"))
    assert feasible(cluster, member("new", "web", spreads=[spread("web", HOST)])) == ["b"]
