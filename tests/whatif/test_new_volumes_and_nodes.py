"""What a new volume or an added node is like, and what is said where the input does not show."""

import pytest

import kubesched
from tests.support.manifests import HOSTNAME, ZONE, dumped, manifest, node, pod, pod_spec, workload
from tests.support.whatif import NO_BUDGETS, running

DRIVER = "disk.example.com"
CLAIM = {
    "storageClassName": "disk",
    "accessModes": ["ReadWriteOnce"],
    "resources": {"requests": {"storage": "4Gi"}},
}
CLAIMS = [{"metadata": {"name": "data"}, "spec": CLAIM}]
DB = workload("StatefulSet", "db", pod_spec(cpu=1), volumeClaimTemplates=CLAIMS)
ONE_ZONE = [node(name, labels={ZONE: "z"}) for name in "ab"]
DUMP = [*map(dumped, ONE_ZONE), running("dns", "b", cpu=1), NO_BUDGETS]


def disk(mode="WaitForFirstConsumer", **more):
    return manifest("StorageClass", "disk", provisioner=DRIVER, volumeBindingMode=mode, **more)


def drivers(key, names):
    spec = {"drivers": [{"name": DRIVER, "topologyKeys": [key]}]}
    return [manifest("CSINode", name, spec=spec) for name in names]


def volume(size="1Gi", **labels):
    rules = [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]
    tied = {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": rules}]}}}
    spec = {"storageClassName": "disk", "capacity": {"storage": size}, **(tied if labels else {})}
    spec["claimRef"] = {"namespace": "default", "name": "other"}
    return dumped(manifest("PersistentVolume", "v", spec=spec, status={"phase": "Bound"}))


def entries(result):
    return [f"{each['what']}:{each['kind']}" for each in result.unchecked]


@pytest.mark.parametrize(
    ("evidence", "expected", "pending"),
    [
        pytest.param([], ["volumes:CSINode"], [], id="none"),
        pytest.param(drivers(HOSTNAME, "ab"), [], ["default/db-0"], id="a local driver"),
        pytest.param(drivers(ZONE, "ab"), [], [], id="a zonal driver"),
        pytest.param([volume(**{HOSTNAME: "b"})], [], ["default/db-0"], id="a local volume"),
        pytest.param([volume()], [], [], id="a volume that is tied to nothing"),
    ],
)
def test_a_guessed_topology_is_unchecked_once_a_pod_moves(evidence, expected, pending):
    claim = dumped(manifest("PersistentVolumeClaim", "other", spec=CLAIM))
    cluster = kubesched.load(DUMP, evidence, claim, disk(), DB)
    first = cluster.simulate()
    assert (first.ok, first.pods[0]["node"]) == (True, "a")
    for moved in (cluster.simulate(settle=True, drain="a"), first.cluster.simulate(drain="a")):
        assert (entries(moved), moved.pending) == (expected, pending)


def test_the_topology_of_an_immediate_volume_bears_on_its_first_pod():
    assert entries(kubesched.load(DUMP, disk("Immediate"), DB).simulate()) == ["volumes:CSINode"]
    assert kubesched.load(DUMP, drivers(ZONE, "ab"), disk("Immediate"), DB).simulate().ok


def user(name, mode="ReadWriteOnce", **spec):
    claim = manifest("PersistentVolumeClaim", name, spec=CLAIM | {"accessModes": [mode]})
    mounts = [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]
    return [claim, pod(name, volumes=mounts, **spec)]


TWO_ZONES = [node(name, labels={ZONE: name}) for name in "ab"]


def test_a_volume_with_only_a_zone_label_shows_that_its_class_is_zonal():
    old = volume()
    old["metadata"]["labels"] = {ZONE: "a"}
    cluster = kubesched.load(TWO_ZONES, old, disk(), DB).simulate()
    assert cluster.cluster.simulate(drain=cluster.pods[0]["node"]).pending == ["default/db-0"]


@pytest.mark.parametrize("zone", "ab")
@pytest.mark.parametrize(("mode", "fits"), [("ReadWriteOnce", False), ("ReadWriteMany", True)])
def test_on_hand_written_nodes_a_disk_is_zonal_and_a_share_is_not(zone, mode, fits):
    given = user("p", mode, nodeSelector={ZONE: zone})
    assert kubesched.load(TWO_ZONES, disk("Immediate"), given).simulate().ok == fits


@pytest.mark.parametrize("other", "bcdefg")
@pytest.mark.parametrize(("second_at", "passes"), [("10s", False), ("10m", True)])
def test_luck_counts_for_pods_that_have_ended_while_they_ran_together(other, second_at, passes):
    events = []
    for at, (claim, task) in (("0s", user("a", cpu=3)), (second_at, user(other, cpu=3))):
        events += [{"at": at, "apply": claim}, {"at": at, "apply": task, "runFor": "5m"}]
    cluster = kubesched.load(TWO_ZONES, drivers(ZONE, "ab"), disk("Immediate"))
    result = cluster.simulate(scenario={"events": events})
    had_to_wait = any(row["waited"] > 60 for row in result.pods)
    assert (result.ok and not had_to_wait) == passes


@pytest.mark.parametrize(
    "marks",
    [{"owner": "Node/a"}, {"meta": {"annotations": {"kubernetes.io/config.mirror": "x"}}}],
)
def test_an_added_node_runs_the_static_pods_of_its_shape(marks):
    static = running("proxy-a", "a", cpu=1, **marks)
    others = [running("proxy-b", "b", cpu=4, owner="Node/b"), running("full", "a", cpu=3)]
    web = workload("Deployment", "web", pod_spec(cpu=1), replicas=7)
    cluster = kubesched.load(ONE_ZONE, static, others, web)
    assert len(cluster.simulate(add_nodes={"a": 2}).pending) == 1
    assert cluster.capacity(nodes="a").count == 3


def test_the_storage_capacity_of_added_nodes_is_unchecked_if_a_pod_with_a_claim_waits():
    def room(name, key, value):
        where = {"storageClassName": "disk", "nodeTopology": {"matchLabels": {key: value}}}
        return manifest(
            "CSIStorageCapacity", name, capacity="1Gi", maximumVolumeSize="1Gi", **where
        )

    tracked = manifest("CSIDriver", DRIVER, spec={"storageCapacity": True})
    storage = [disk(), tracked, *drivers(HOSTNAME, "ab"), volume("8Gi", **{HOSTNAME: "a"})]
    reports = [room("a", HOSTNAME, "a"), room("b", HOSTNAME, "b"), room("z", ZONE, "z")]
    db = workload("StatefulSet", "db", replicas=5, volumeClaimTemplates=CLAIMS)
    cluster = kubesched.load(ONE_ZONE, storage, reports, db)
    without, added = cluster.simulate(), cluster.simulate(add_nodes={"a": 2})
    assert (without.pending, entries(without)) == (["default/db-0"], [])
    assert entries(added) == ["volumes:CSIStorageCapacity"]
