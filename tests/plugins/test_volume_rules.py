"""VolumeZone, VolumeRestrictions and NodeVolumeLimits, on real nodes and in what-if worlds."""

import pytest

from kubesched.objects.node import BETA_ZONE_LABEL, REGION_LABEL, ZONE_LABEL
from kubesched.testing import Cluster, node
from tests.support.volumes import (
    DRIVER,
    attachment,
    bound,
    claim,
    csi_node,
    feasible,
    storage_class,
    user,
    volume,
)

EXCLUSIVE = {"accessModes": ["ReadWriteOncePod"]}


@pytest.mark.parametrize(
    ("labels", "nodes"),
    [
        ({ZONE_LABEL: "east"}, ["bare", "east"]),
        ({BETA_ZONE_LABEL: "east"}, ["bare", "beta-east", "east"]),
        ({ZONE_LABEL: "east__west"}, ["bare", "east", "west"]),
        ({ZONE_LABEL: "east____west"}, ["bare", "beta-east", "east", "west"]),
        ({REGION_LABEL: "north"}, ["bare"]),
    ],
)
def test_zone_labels_of_a_volume(labels, nodes):
    cluster = Cluster(node("east", zone="east"), node("west", zone="west"), node("bare"))
    cluster.add(node("beta-east", labels={BETA_ZONE_LABEL: "east"}), *bound("data", labels=labels))
    assert feasible(cluster, user("db", "data")) == nodes


def gce(read_only=False):
    return {"gcePersistentDisk": {"pdName": "disk", "readOnly": read_only}}


def ebs(volume_id="vol-1"):
    return {"awsElasticBlockStore": {"volumeID": volume_id, "readOnly": True}}


def rbd(*monitors):
    return {"rbd": {"monitors": monitors, "image": "image"}}


@pytest.mark.parametrize(
    ("held", "wanted", "clash"),
    [
        (gce(), gce(), True),
        (gce(), gce(read_only=True), True),
        (gce(read_only=True), gce(), True),
        (gce(read_only=True), gce(read_only=True), False),
        (ebs(), ebs(), True),
        (ebs(), ebs("vol-2"), False),
        (rbd("x", "y"), rbd("y", "z"), True),
        (rbd("x"), rbd("z"), False),
        ({"iscsi": {"iqn": "iqn.a"}}, {"iscsi": {"iqn": "iqn.a"}}, True),
    ],
)
def test_disks_that_two_pods_of_a_node_cannot_share(held, wanted, clash):
    cluster = Cluster(node("a"), node("b"), user("holder", held, on="a", namespace="other"))
    assert feasible(cluster, user("db", wanted)) == (["b"] if clash else ["a", "b"])


def test_the_holder_of_a_read_write_once_pod_claim_is_the_victim():
    cluster = Cluster(node("a"), node("b"), *bound("data", **EXCLUSIVE))
    cluster.add(user("holder", "data", on="b"), user("bystander", on="b"), user("far", on="a"))
    assert feasible(cluster, user("db", "data")) == []
    assert cluster.explain(user("db", "data", priority=9))["victims"] == ["default/holder"]


@pytest.mark.parametrize(
    ("others", "wanted", "fits"),
    [
        pytest.param([user("p", "x", on="a")], ["y"], True, id="at the limit"),
        pytest.param([user("p", "x", on="a")], ["y", "z"], False, id="over it"),
        pytest.param([user("p", "x", "y", "z", on="a")], ["y"], True, id="nothing new"),
        pytest.param([user(n, "x", on="a") for n in "pq"], ["y"], True, id="shared counts once"),
        pytest.param([user("p", "x", "unbound", on="a")], ["y"], False, id="unbound counts"),
        pytest.param([user("p", "x", "missing", on="a")], ["y"], True, id="missing does not"),
        pytest.param([attachment("pv-x", "a")], ["y", "z"], False, id="still attached"),
        pytest.param([attachment("pv-x", "a"), user("p", "x", on="a")], ["y"], True, id="once"),
    ],
)
def test_attach_limit_of_two(others, wanted, fits):
    cluster = Cluster(node("a"), csi_node("a", 2), *bound("x"), *bound("y"), *bound("z"), *others)
    cluster.add(storage_class("fast", DRIVER), claim("unbound", storageClassName="fast"))
    assert feasible(cluster, user("db", *wanted)) == (["a"] if fits else [])


def test_in_tree_volumes_count_against_their_driver_however_they_are_spelled():
    csi = {"csi": {"driver": "ebs.csi.aws.com", "volumeHandle": "vol-1"}}
    cluster = Cluster(
        node("a"), csi_node("a", 1, driver="ebs.csi.aws.com"), *bound("x", source=csi)
    )
    cluster.add(*bound("y", source=ebs("vol-2")), user("holder", "x", on="a"))
    assert feasible(cluster, user("db", ebs("aws://east/vol-1"))) == ["a"]
    assert feasible(cluster, user("db", "y")) == []


def test_preemption_evicts_all_users_of_one_volume_and_no_more():
    cluster = Cluster(node("a"), csi_node("a", 2), *bound("x"), *bound("y"), *bound("z"))
    cluster.add(*(user(name, "x", on="a") for name in "pq"), user("r", "y", on="a", priority=1))
    assert cluster.explain(user("db", "z", priority=9))["victims"] == ["default/p", "default/q"]


def test_a_nominee_holds_its_attachment_even_when_a_victim_leaves():
    cluster = Cluster(node("a", cpu=2), csi_node("a", 1), *bound("x"), *bound("y"), *bound("z"))
    cluster.add(user("victim", "x", on="a", cpu=2), user("urgent", "y", priority=9, cpu=1))
    assert cluster.run().node_of("urgent") is None
    assert cluster.explain(user("db", "z", priority=5))["outcome"] == "unschedulable"


def test_a_claim_that_is_bound_elsewhere_than_planned_stops_counting():
    local = volume("pv", on="a", source={"local": {"path": "/mnt"}})
    cluster = Cluster(
        node("a"), csi_node("a", 1), storage_class("fast", DRIVER), *bound("y"), local
    )
    cluster.add(claim("x", storageClassName="fast"), user("holder", "x", on="a"), user("db", "y"))
    assert "exceed max volume count" in cluster.run().message("db")
    cluster.add(claim("x", storageClassName="fast", bound_to="pv"))
    assert cluster.run_for(20).node_of("db") == "a"
