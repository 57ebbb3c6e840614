"""Binding, provisioning and attaching volumes."""

import pytest

from kubesched.objects.patch import merge_patch
from tests.support.manifests import (
    ZONE,
    dumped,
    manifest,
    node,
    one_per_node,
    pod,
    pod_spec,
    workload,
)

DRIVER = "disk.example.com"
NODES = [node(name, labels={ZONE: name}) for name in "abc"]
DRIVERS = [
    manifest("CSINode", name, spec={"drivers": [{"name": DRIVER, "topologyKeys": [ZONE]}]})
    for name in "abc"
]
DEFAULT = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}


@pytest.fixture
def world(world):
    return lambda *objects: world(*NODES, *objects)


def storage_class(mode="Immediate", **more):
    return manifest("StorageClass", "ssd", provisioner=DRIVER, volumeBindingMode=mode, **more)


def claim(name="data", **changes):
    spec = {"storageClassName": "ssd", "accessModes": ["ReadWriteOnce"]}
    spec["resources"] = {"requests": {"storage": "2Gi"}}
    return manifest("PersistentVolumeClaim", name, spec=merge_patch(spec, changes))


def volume(**changes):
    spec = {"storageClassName": "ssd", "accessModes": ["ReadWriteOnce"]}
    spec |= {"capacity": {"storage": "2Gi"}, "csi": {"driver": DRIVER, "volumeHandle": "v"}}
    return manifest("PersistentVolume", "v", spec=merge_patch(spec, changes))


def mounts(name="data"):
    return [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]


def is_bound(cluster):
    return cluster.find("PersistentVolumeClaim", "data").bound


@pytest.mark.parametrize(
    ("changes", "if_named", "if_set_aside"),
    [
        ({}, True, True),
        ({"storageClassName": "other"}, False, True),
        ({"capacity": {"storage": "1Gi"}}, False, False),
        ({"accessModes": ["ReadOnlyMany"]}, False, False),
        ({"volumeMode": "Block"}, False, False),
        ({"volumeAttributesClassName": "fast"}, False, False),
    ],
)
def test_a_volume_must_suit_unless_each_names_the_other(changes, if_named, if_set_aside, world):
    set_aside = volume(**changes, claimRef={"namespace": "default", "name": "data"})
    assert is_bound(world(volume(**changes), claim(volumeName="v"))) == if_named
    assert is_bound(world(set_aside, claim())) == if_set_aside
    assert is_bound(world(set_aside, claim(volumeName="v")))


def test_a_volume_set_aside_for_another_claim_is_not_bound(world):
    taken = volume(claimRef={"namespace": "default", "name": "other"})
    assert not is_bound(world(taken, claim(volumeName="v")))


@pytest.mark.parametrize(("named", "bound"), [(None, True), ("ssd", True), ("", False)])
def test_a_new_default_class_reaches_older_claims(named, bound, world):
    older = dumped(claim(storageClassName=named))
    assert is_bound(world(older, storage_class(meta=DEFAULT))) == bound
    cluster = world(claim(storageClassName=named))
    cluster.apply(storage_class(meta=DEFAULT))
    assert is_bound(cluster) == bound


def test_a_claim_that_its_driver_left_pending_stays_so_with_a_class_from_a_file(world):
    asked = dumped(claim())
    asked["metadata"]["annotations"] = {"volume.kubernetes.io/storage-provisioner": DRIVER}
    assert not is_bound(world(asked, storage_class()))


@pytest.mark.parametrize("zone", "abc")
def test_an_immediate_volume_never_suits_its_pod_by_luck(zone, world):
    web = workload("Deployment", "web", pod_spec(volumes=mounts(), nodeSelector={ZONE: zone}))
    assert not world(*DRIVERS, storage_class(), claim(), web).running()
    only_there = [{"matchLabelExpressions": [{"key": ZONE, "values": [zone]}]}]
    assert world(*DRIVERS, storage_class(allowedTopologies=only_there), claim(), web).running()
    full = dumped(pod("full", cpu=4, nodeName=zone))
    cluster = world(*DRIVERS, storage_class(), claim(), full, pod("p", cpu=1, volumes=mounts()))
    assert not cluster.pods["p"].spec.node_name


def test_the_members_of_a_stateful_set_get_the_zones_in_turn(world):
    db = workload("StatefulSet", "db", replicas=3, volumeClaimTemplates=[claim(), claim("log")])
    cluster = world(*DRIVERS, storage_class(), db)
    assert sorted(each.spec.node_name for each in cluster.pods.values()) == ["a", "b", "c"]


@pytest.mark.parametrize("mode", ["Immediate", "WaitForFirstConsumer"])
@pytest.mark.parametrize("largest", [{}, {"maximumVolumeSize": "3Gi"}])
def test_provisioning_uses_up_capacity_and_deleting_gives_it_back(mode, largest, world):
    reports = [
        manifest(
            "CSIStorageCapacity",
            zone,
            storageClassName="ssd",
            capacity="5Gi",
            nodeTopology={"matchLabels": {ZONE: zone}},
            **largest,
        )
        for zone in "abc"
    ]
    tracked = manifest("CSIDriver", DRIVER, spec={"storageCapacity": True})
    scratch = [{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": claim()["spec"]}}}]
    pods = [pod(f"p{number}", volumes=scratch) for number in range(8)]
    cluster = world(*DRIVERS, tracked, *reports, storage_class(mode), *pods)
    assert cluster.running().total() == 6
    cluster.evict(next(each for each in cluster.pods.values() if each.spec.node_name))
    assert (cluster.running().total(), len(cluster.pods)) == (6, 7)


def wiki(image, **spec):
    template = pod_spec(image=image, volumes=mounts(), affinity=one_per_node("wiki"))
    return workload("Deployment", "wiki", template, **spec)


@pytest.mark.parametrize(
    ("storage", "stalls"),
    [
        ([volume()], True),
        ([volume(csi=None, iscsi={"iqn": "a"})], True),
        ([volume(accessModes=["ReadWriteOnce", "ReadWriteMany"])], False),
        ([volume(csi=None, nfs={"path": "/"})], False),
        ([volume(), manifest("CSIDriver", DRIVER, spec={"attachRequired": False})], False),
    ],
)
def test_a_rollout_stalls_on_a_disk_that_another_node_has(storage, stalls, world):
    cluster = world(*storage, claim(), wiki("app:1"))
    cluster.apply(wiki("app:2"))
    assert cluster.running() == {"app:1" if stalls else "app:2": 1}
    assert len(cluster.findings.stalled) == len(cluster.findings.unready) == stalls
    cluster.apply(wiki("app:2", strategy={"type": "Recreate"}))
    assert (cluster.running(), cluster.findings.unready) == ({"app:2": 1}, [])


def test_a_disk_moves_once_every_pod_on_its_node_has_gone(world):
    def user(name, zone):
        return pod(name, volumes=mounts(), nodeSelector={ZONE: zone})

    cluster = world(volume(), claim(), user("a1", "a"), user("a2", "a"))
    for name in ("b1", "c1", "b2"):
        cluster.apply(user(name, name[0]))
    for gone, unready in (("a1", ["b1", "b2", "c1"]), ("a2", ["c1"]), ("b1", ["c1"]), ("b2", [])):
        cluster.evict(cluster.pods[gone])
        assert sorted(each.pod.name for each in cluster.findings.unready) == unready


@pytest.mark.parametrize("mode", ["Immediate", "WaitForFirstConsumer"])
def test_a_claim_past_a_later_limit_binds_only_once_that_is_raised(mode, world):
    def limit(most):
        limits = [{"type": "PersistentVolumeClaim", "max": {"storage": most}}]
        return manifest("LimitRange", "limits", spec={"limits": limits})

    older = dumped(claim()) | {"status": {"phase": "Pending"}}
    named = volume(claimRef={"namespace": "default", "name": "data"})
    cluster = world(storage_class(mode), older, limit("1Gi"), named)
    assert not is_bound(cluster)
    cluster.apply(limit("2Gi"))
    assert is_bound(cluster)
