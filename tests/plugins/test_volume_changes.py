"""As storage changes: waiting pods are woken, and the indexes equal ones built from scratch."""

import random

import pytest

from kubesched import Node, Pod
from kubesched.objects import builtin_classes
from kubesched.objects.node import ZONE_LABEL
from kubesched.objects.storage import PersistentVolume, PersistentVolumeClaim
from kubesched.scheduler.config import load_config
from kubesched.testing import Cluster, node
from tests.support.conformance import evaluate_pods
from tests.support.objects import parse_object
from tests.support.volumes import (
    DRIVER,
    attachment,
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
)

EAST, WEST = {ZONE_LABEL: ["east"]}, {ZONE_LABEL: ["west"]}
A = node("a", zone="east")
FAST = storage_class("fast", DRIVER)
NEW = claim("data", storageClassName="fast")
FAR = bound("data", where=WEST)
LABELLED = bound("data", labels={ZONE_LABEL: "west"})
EXCLUSIVE = bound("data", accessModes=["ReadWriteOncePod"])
EBS = {"awsElasticBlockStore": {"volumeID": "vol-1"}}
HOLDER = user("holder", "other", on="a")
LIMITED = [csi_node("a", 1), *bound("data")]
OTHER_CLAIM, OTHER_VOLUME = bound("other")
UNBOUND_OTHER = claim("other", storageClassName="fast")


def typed(obj):
    return parse_object(obj) if isinstance(obj, dict) else obj


def delete(cluster, obj):
    cluster.delete(type(typed(obj)), typed(obj).name)


# What is there, and what then arrives or changes (+) or goes (-). The pod uses the claim "data".
WAKE_UPS = {
    "a node within reach": (FAR, "+", node("b", zone="west")),
    "the claim is bound": ([claim("data"), volume("pv", "1Gi")], "+", claim("data", bound_to="pv")),
    "a free volume": ([storage_class(), claim("data")], "+", volume("pv")),
    "the class": ([NEW], "+", FAST),
    "allowed topologies": ([storage_class("fast", DRIVER, allowed=WEST), NEW], "+", FAST),
    "capacity moves": (
        [FAST, NEW, csi_driver(), capacity("c", "9Gi", {ZONE_LABEL: "west"})],
        "+",
        capacity("c", "9Gi", {ZONE_LABEL: "east"}),
    ),
    "capacity is not tracked": ([FAST, NEW, csi_driver()], "+", csi_driver(tracks_capacity=False)),
    "the driver goes": ([FAST, NEW, csi_driver()], "-", csi_driver()),
    "migration ends": (
        [*bound("data", source=EBS, where=EAST), csi_node("a", migrated="kubernetes.io/aws-ebs")],
        "-",
        csi_node("a"),
    ),
    "a node changes zone": (LABELLED, "+", node("a", zone="west")),
    "the volume changes zone": (LABELLED, "+", bound("data", labels={ZONE_LABEL: "east"})[1]),
    "the claim gets another volume": ([*LABELLED, volume("pv")], "+", claim("data", bound_to="pv")),
    "the claim arrives": ([volume("pv")], "+", claim("data", bound_to="pv")),
    "its only user goes": ([*EXCLUSIVE, user("holder", "data", on="a")], "-", HOLDER),
    "its only user's node goes": (
        [*EXCLUSIVE, node("b"), user("holder", "data", on="b")],
        "-",
        node("b"),
    ),
    "a node with no limit": ([*LIMITED, *bound("other"), HOLDER], "+", node("b")),
    "the limit rises": ([*LIMITED, *bound("other"), HOLDER], "+", csi_node("a", 2)),
    "the limit goes": ([*LIMITED, *bound("other"), HOLDER], "+", csi_node("a")),
    "a volume's user goes": ([*LIMITED, *bound("other"), HOLDER], "-", HOLDER),
    "a pod brings the volume": (
        [*LIMITED, *bound("other"), HOLDER],
        "+",
        user("twin", "data", on="a"),
    ),
    "another's claim goes": ([*LIMITED, *bound("other"), HOLDER], "-", OTHER_CLAIM),
    "another's volume goes": ([*LIMITED, *bound("other"), HOLDER], "-", OTHER_VOLUME),
    "another's class goes": ([*LIMITED, FAST, UNBOUND_OTHER, HOLDER], "-", FAST),
    "a volume is detached": (
        [*LIMITED, OTHER_VOLUME, attachment("pv-other", "a")],
        "-",
        attachment("pv-other", "a"),
    ),
}


@pytest.mark.parametrize(("objects", "sign", "subject"), WAKE_UPS.values(), ids=WAKE_UPS)
def test_a_change_that_helps_wakes_the_pod(objects, sign, subject):
    cluster = Cluster(A, *objects, user("db", "data"))
    assert cluster.run_for(20).pending() == ["db"]
    if sign == "+":
        cluster.add(subject)
    else:
        delete(cluster, subject)
    assert cluster.run_for(20).pending() == []


def test_a_new_node_wakes_a_pod_whose_disk_is_taken():
    cluster = Cluster(A, user("holder", EBS, on="a"), user("db", EBS))
    assert "had no available disk" in cluster.run_for(20).message("db")
    cluster.add(node("b"))
    assert cluster.run_for(20).node_of("db") == "b"


def test_volume_zone_alone_waits_for_the_class():
    config = {"profiles": [{"plugins": {"multiPoint": {"disabled": [{"name": "VolumeBinding"}]}}}]}
    cluster = Cluster(A, NEW, user("db", "data"), config=config)
    assert 'storageclass.storage.k8s.io "fast" not found' in cluster.run_for(20).message("db")
    cluster.add(FAST)
    assert cluster.run_for(20).pending() == []


NODES, CLAIMS, VOLUMES = "abc", ["c0", "c1", "c2", "c3"], ["p0", "p1", "p2", "p3", "p4"]


def random_object(rng):
    pick = rng.choice
    zone, class_name = pick(["east", "west"]), pick(["local", "fast"])
    if (kind := rng.randrange(12)) < 3:
        place = pick([{}, {"on": pick(NODES)}, {"where": {ZONE_LABEL: [zone]}}])
        set_aside = {"claimRef": reference(pick(CLAIMS))}
        extra = pick([{}, {}, {"source": EBS}, {"labels": {ZONE_LABEL: zone}}, set_aside])
        size = pick(["2Gi", "9Gi"])
        # One that is set aside for a claim of another mode would hold its pod in PreBind.
        extra |= {"accessModes": ["ReadWriteOnce", "ReadWriteOncePod"]}
        return volume(pick(VOLUMES), size, storageClassName=class_name, **place, **extra)
    if kind < 6:
        extra = pick([{}, {}, {"bound_to": pick(VOLUMES)}, {"accessModes": ["ReadWriteOncePod"]}])
        return claim(pick(CLAIMS), pick(["1Gi", "5Gi"]), storageClassName=class_name, **extra)
    if kind < 8:
        return node(pick(NODES), zone=zone)
    return pick(
        [
            csi_node(pick(NODES), pick([None, 0, 1, 2])),
            csi_node(pick(NODES), 1, driver="ebs.csi.aws.com", migrated="kubernetes.io/aws-ebs"),
            attachment(pick(VOLUMES), pick(NODES)),
            capacity(pick("xy"), pick(["2Gi", "9Gi"]), {ZONE_LABEL: zone}),
            csi_driver(tracks_capacity=pick([True, False])),
            storage_class("fast", DRIVER, allowed=pick([None, EAST])),
        ]
    )


def random_pod(rng, name):
    return user(name, *rng.sample([*CLAIMS, EBS], rng.choice([1, 1, 2])))


def everything(cluster):
    return [obj for cls in builtin_classes().values() for obj in cluster.all(cls)]


@pytest.mark.parametrize("seed", range(12))
def test_random_changes_strand_no_pod_and_leave_the_indexes_right(seed):
    rng = random.Random(seed)
    cluster = Cluster(A, FAST, storage_class(), *(random_object(rng) for _ in range(25)))
    config = load_config(None)
    for step in range(30):
        chance = rng.random()
        if chance < 0.3:
            cluster.add(random_pod(rng, f"pod-{step}"))
        elif chance < 0.5:
            delete(cluster, rng.choice([o for o in everything(cluster) if o.name != "default"]))
        else:
            cluster.add(random_object(rng))
        cluster.run_for(11)
        for waiting in (each for each in cluster.all(Pod) if not each.spec.node_name):
            if "nodes are available" in (cluster.message(waiting.name) or ""):
                assert cluster.explain(waiting)["outcome"] != "fits", (step, waiting)
        if step % 3 == 0 and cluster.all(Node):
            probe = random_pod(rng, "probe").patched({"metadata": {"uid": "probe"}})
            (fresh,) = evaluate_pods(everything(cluster), [probe], config)
            kept = cluster.explain(probe)["nodes"]
            assert {name: each["rejections"] for name, each in kept.items()} == {
                name: each["rejections"] for name, each in fresh.to_json()["nodes"].items()
            }
    assert cluster.metric("scheduler_schedule_attempts_total") > 0


@pytest.mark.parametrize("seed", range(10))
def test_claims_are_matched_as_a_search_of_each_node_would_match_them(seed):
    rng = random.Random(seed)
    # Enough nodes that a zone is too wide to be looked up node by node.
    nodes = [node(f"n{i}", zone="east" if i < 18 else "west") for i in range(22)]
    places = [{"where": EAST}, {"where": WEST}, {}, *({"on": each.name} for each in nodes)]
    offered = [
        volume(f"pv-{size}", f"{size}Gi", **rng.choice(rng.choice([places, places[3:]])))
        for size in rng.sample(range(1, 100), 60)
    ]
    cluster = Cluster(*nodes, storage_class(), *offered)

    def search(on, sizes):
        free = sorted((v for v in cluster.all(PersistentVolume) if v.free), key=lambda v: v.size)
        chosen = []
        for size in sizes:
            for each in free:
                required = each.spec.node_affinity.required
                reaches = required is None or required.matches(on)
                if reaches and each.size >= size * 2**30 and each.name not in chosen:
                    chosen.append(each.name)
                    break
        return chosen

    for turn in range(5):
        sizes = sorted(rng.sample(range(1, 70), rng.randint(1, 3)))
        names = [f"claim-{turn}-{size}" for size in sizes]
        cluster.add(*(claim(name, f"{size}Gi") for name, size in zip(names, sizes, strict=True)))
        found = {each.name: search(each, sizes) for each in nodes}
        probe = user(f"db-{turn}", *reversed(names))
        fitting = sorted(name for name, chosen in found.items() if len(chosen) == len(sizes))
        assert feasible(cluster, probe) == fitting
        if fitting:
            cluster.add(probe)
            where = cluster.run().node_of(probe.name)
            claims = [cluster.get(PersistentVolumeClaim, name) for name in names]
            assert [each.spec.volume_name for each in claims] == found[where]
