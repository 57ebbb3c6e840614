"""VolumeBinding: where claims let a pod run, which volumes they get, and how that can fail."""

import pytest

from kubesched import Node, Plugin, Pod, Status
from kubesched.objects import InputError
from kubesched.objects.node import ZONE_LABEL
from kubesched.objects.storage import (
    BOUND_BY_CONTROLLER_ANNOTATION,
    SELECTED_NODE_ANNOTATION,
    PersistentVolume,
    PersistentVolumeClaim,
)
from kubesched.simulate.controllers.volumes import Volumes
from kubesched.testing import Cluster, node, pod
from tests.support.volumes import (
    DRIVER,
    bound,
    capacity,
    claim,
    csi_driver,
    csi_node,
    feasible,
    reference,
    storage_class,
    user,
    volume,
    volumes,
)

NODES = node("a", zone="east"), node("b", zone="west")
FAST = storage_class("fast", DRIVER)
EAST = {ZONE_LABEL: ["east"]}
EBS = {"awsElasticBlockStore": {"volumeID": "vol-1"}}
EPHEMERAL = {"ephemeral": {"volumeClaimTemplate": {"spec": claim("")["spec"]}}}


@pytest.fixture
def no_controller(monkeypatch):
    """Claims stay as the scheduler leaves them, as if the volume controller were slow."""
    monkeypatch.setattr(Volumes, "_sync", lambda *arguments: None)


def volume_of(cluster, name):
    return cluster.get(PersistentVolumeClaim, name).spec.volume_name


def fast_claim(name="data", size="5Gi", **options):
    return claim(name, size, storageClassName="fast", **options)


@pytest.mark.parametrize(
    ("offered", "wishes", "fits"),
    [
        pytest.param({}, {}, True, id="plain"),
        pytest.param({"size": "5Gi"}, {}, True, id="exact size"),
        pytest.param({"size": "5G"}, {}, False, id="too small"),
        pytest.param({"size": "100Pi"}, {"size": "200Pi"}, False, id="huge"),
        pytest.param({"volumeMode": "Block"}, {}, False, id="volume mode"),
        pytest.param({}, {"accessModes": ["ReadWriteMany"]}, False, id="access mode"),
        pytest.param({"storageClassName": "other"}, {}, False, id="class"),
        pytest.param({}, {"volumeAttributesClassName": "gold"}, False, id="attributes class"),
        pytest.param({}, {"selector": {"matchLabels": {"t": "x"}}}, False, id="selector misses"),
        pytest.param({"labels": {"t": "x"}}, {"selector": {"matchLabels": {"t": "x"}}}, True),
        pytest.param({"claimRef": reference("other")}, {}, False, id="set aside for another"),
        pytest.param(
            {"claimRef": reference("data")},
            {"accessModes": ["ReadWriteMany"]},
            True,
            id="set aside",
        ),
        pytest.param(
            {"claimRef": reference("data") | {"uid": "earlier"}}, {}, False, id="for a namesake"
        ),
    ],
)
def test_which_volumes_suit_a_claim(no_controller, offered, wishes, fits):
    cluster = Cluster(*NODES, storage_class(), volume("pv", on="b", **offered))
    cluster.add(claim("data", **wishes))
    assert feasible(cluster, user("db", "data")) == (["b"] if fits else [])


def test_a_claim_gets_the_smallest_volume_that_will_do():
    sizes = {"small": "1Gi", "large": "20Gi", "right": "6Gi"}
    cluster = Cluster(*NODES, storage_class(), claim("data"), user("db", "data"))
    cluster.add(*(volume(name, size, on="b") for name, size in sizes.items()))
    cluster.run_for(20)
    assert (cluster.node_of("db"), volume_of(cluster, "data")) == ("b", "right")
    assert (
        cluster.get(PersistentVolume, "right").annotations[BOUND_BY_CONTROLLER_ANNOTATION] == "yes"
    )


def test_claims_of_one_pod_get_different_volumes_and_the_small_one_chooses_first():
    cluster = Cluster(*NODES, storage_class(), claim("big", "8Gi"), claim("little", "1Gi"))
    cluster.add(
        volume("anywhere", "8Gi"), volume("on-b", "2Gi", on="b"), user("db", "big", "little")
    )
    cluster.run()
    assert cluster.node_of("db") == "b"
    assert (volume_of(cluster, "big"), volume_of(cluster, "little")) == ("anywhere", "on-b")


def test_a_volume_that_is_set_aside_keeps_the_claim_from_others_until_it_goes(no_controller):
    cluster = Cluster(*NODES, storage_class(), claim("data"), volume("free", on="a"))
    cluster.add(volume("mine", on="gone", claimRef=reference("data")), user("db", "data"))
    assert "2 node(s) didn't find available persistent volumes" in cluster.run().message("db")
    cluster.delete(PersistentVolume, "mine")
    assert cluster.run_for(20).get(PersistentVolume, "free").spec.claim_ref.name == "data"


@pytest.mark.parametrize(
    ("objects", "nodes"),
    [
        pytest.param([FAST], ["a", "b"], id="anywhere"),
        pytest.param([storage_class("fast", DRIVER, allowed=EAST)], ["a"], id="topology"),
        pytest.param([FAST, csi_driver()], [], id="no capacity reported"),
        pytest.param([FAST, csi_driver(tracks_capacity=False)], ["a", "b"], id="not tracked"),
        pytest.param([FAST, csi_driver(), capacity("c", "5Gi", {ZONE_LABEL: "west"})], ["b"]),
        pytest.param([FAST, csi_driver(), capacity("c", "4Gi", {})], [], id="too little"),
        pytest.param([FAST, csi_driver(), capacity("c", "9Gi", {})], ["a", "b"], id="everywhere"),
        pytest.param([FAST, csi_driver(), capacity("c", "9Gi", None)], [], id="nowhere"),
        pytest.param(
            [FAST, csi_driver(), capacity("c", "9Gi", {}, maximumVolumeSize="1Gi")],
            [],
            id="maximum",
        ),
    ],
)
def test_where_a_volume_can_be_provisioned(objects, nodes):
    assert feasible(Cluster(*NODES, *objects, fast_claim()), user("db", "data")) == nodes


def test_a_dynamic_claim_is_provisioned_for_the_node_and_later_pods_follow_it():
    cluster = Cluster(
        *NODES, FAST, fast_claim(), *(user(f"db-{i}", "data") for i in range(4))
    ).run()
    selected = cluster.get(PersistentVolumeClaim, "data").selected_node
    assert len(cluster.pods_on(selected)) == 4
    assert [cluster.attempts(f"db-{i}") for i in range(4)] == [1] * 4


def test_a_generic_ephemeral_volume_is_created_and_bound():
    cluster = Cluster(*NODES, storage_class(), volume("pv", on="b"), user("db", EPHEMERAL))
    assert (cluster.run_for(20).node_of("db"), volume_of(cluster, "db-v0")) == ("b", "pv")


@pytest.mark.parametrize(
    ("source", "objects", "reason"),
    [
        ("data", [], 'persistentvolumeclaim "data" not found'),
        ("data", [claim("data")], "pod has unbound immediate PersistentVolumeClaims"),
        (
            "data",
            [claim("data", bound_to="pv") | {"status": {"phase": "Lost"}}],
            'persistentvolumeclaim "data" bound to non-existent persistentvolume "pv"',
        ),
        (
            "data",
            [claim("data", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})],
            'persistentvolumeclaim "data" is being deleted',
        ),
        (EPHEMERAL, [claim("db-v0")], "PVC default/db-v0 was not created for pod default/db"),
        (EPHEMERAL, [claim("db-v0", bound_to="pv")], "(pod is not owner)"),
    ],
)
def test_claims_that_no_node_can_help(source, objects, reason):
    assert reason in Cluster(*NODES, *objects, user("db", source)).run().message("db")


@pytest.mark.parametrize(
    ("migrated", "nodes"), [(None, ["old-label"]), ("kubernetes.io/aws-ebs", ["driver-label"])]
)
def test_an_in_tree_volume_follows_the_drivers_zone_label_where_it_is_migrated(migrated, nodes):
    cluster = Cluster(*bound("data", source=EBS, where=EAST), node("old-label", zone="east"))
    cluster.add(node("driver-label", labels={"topology.ebs.csi.aws.com/zone": "east"}))
    cluster.add(*(csi_node(name, migrated=migrated) for name in ("old-label", "driver-label")))
    assert feasible(cluster, user("db", "data")) == nodes


def test_two_profiles_never_hand_out_one_volume(no_controller):
    config = {"profiles": [{"schedulerName": "one"}, {"schedulerName": "two"}]}
    cluster = Cluster(
        *NODES, storage_class(), volume("pv"), claim("one"), claim("two"), config=config
    )
    cluster.add(*(pod(n, spec={"schedulerName": n, "volumes": volumes(n)}) for n in ("one", "two")))
    assert "didn't find available persistent volumes" in cluster.run().message("two")
    assert cluster.get(PersistentVolume, "pv").spec.claim_ref.name == "one"


class Hold(Plugin):
    """Holds a pod at Permit for as many seconds as its label says, and then rejects it."""

    def permit(self, state, pod, node_name):
        return Status.wait(int(pod.labels["hold"])) if "hold" in pod.labels else None


def test_a_reserved_volume_goes_to_the_next_pod_when_its_holder_is_deleted():
    cluster = Cluster(*NODES, storage_class(), volume("pv"), claim("x"), claim("y"), plugins=[Hold])
    cluster.add(user("first", "x", labels={"hold": "100"}), user("second", "y"))
    assert cluster.run_for(20).pending() == ["first", "second"]
    cluster.delete(Pod, "first")
    assert (cluster.run_for(20).pending(), volume_of(cluster, "y")) == ([], "pv")


def test_a_shared_reservation_outlasts_all_but_its_last_holder():
    cluster = Cluster(*NODES, storage_class(), volume("pv"), claim("x"), claim("y"), plugins=[Hold])
    cluster.add(*(user(name, "x", labels={"hold": "200"}) for name in ("first", "twin")))
    cluster.add(user("other", "y"))
    cluster.run().delete(Pod, "first")
    assert cluster.run_for(20).node_of("other") is None
    cluster.delete(Pod, "twin")
    assert cluster.run_for(20).node_of("other") is not None


def failure(cluster):
    return [each.note for each in cluster.events if each.reason == "FailedScheduling"]


def test_the_wait_for_a_volume_ends_after_the_bind_timeout(no_controller):
    args = {"VolumeBinding": {"bindTimeoutSeconds": 2000}}
    cluster = Cluster(*NODES, FAST, fast_claim(), user("db", "data"), args=args)
    assert (failure(cluster.run_for(1999)), cluster.pending()) == ([], ["db"])
    assert failure(cluster.run_for(2)) == [
        'running PreBind plugin "VolumeBinding": binding volumes: context deadline exceeded'
    ]
    assert cluster.metric("scheduler_volume_scheduling_stage_error_total", operation="bind") == 1


@pytest.mark.parametrize(
    ("upset", "reason"),
    [
        (
            lambda cluster: cluster.patch(
                PersistentVolumeClaim,
                "data",
                {"metadata": {"annotations": {SELECTED_NODE_ANNOTATION: None, "other": "x"}}},
            ),
            'provisioning failed for PVC "data"',
        ),
        (lambda cluster: cluster.delete(PersistentVolumeClaim, "data"), "could not find"),
        (lambda cluster: cluster.delete(PersistentVolume, "pv"), "could not find"),
        (lambda cluster: cluster.delete(Node, "a"), 'failed to get node "a"'),
        (
            lambda cluster: cluster.patch(PersistentVolume, "pv", {"spec": {"claimRef": None}}),
            'ClaimRef got reset for pv "pv"',
        ),
        (
            lambda cluster: cluster.add(volume("far", on="b"), claim("logs", bound_to="far")),
            'pv "far" node affinity doesn\'t match node "a"',
        ),
    ],
)
def test_the_wait_ends_at_once_when_the_plan_fails(no_controller, upset, reason):
    cluster = Cluster(
        *NODES, FAST, storage_class(), fast_claim(), claim("logs"), volume("pv", on="a")
    )
    cluster.add(user("db", "data", "logs"))
    assert failure(cluster.run_for(5)) == []
    upset(cluster)
    assert reason in failure(cluster.run())[0]
    assert cluster.pending() == ["db"]


def test_deleting_a_pod_that_waits_for_its_volume_frees_its_room(no_controller):
    cluster = Cluster(
        node("a", cpu=1), FAST, fast_claim(), user("db", "data", cpu=1), pod("web", cpu=1)
    )
    assert cluster.run_for(20).pending() == ["db", "web"]
    cluster.delete(Pod, "db")
    assert cluster.run_for(20).pending() == []


@pytest.mark.parametrize(
    ("args", "fault"),
    [
        ({"bindTimeoutSeconds": -1}, "bindTimeoutSeconds: must not be negative"),
        ({"shape": [{"utilization": 0, "score": 0}]}, "shape: needs the gate"),
    ],
)
def test_bad_arguments_are_refused(args, fault):
    with pytest.raises(InputError, match=fault):
        Cluster(args={"VolumeBinding": args})
