"""A change over a dump: the gate fails on all that the change does, and on nothing else."""

import pytest

from tests.support.manifests import dumped, manifest, node, one_per_node, pod, pod_spec, workload
from tests.support.whatif import NO_BUDGETS, budget, quota, running

SMALL = pod_spec(cpu=1)
RECREATE = {"type": "Recreate"}


def failures(cli, objects, *later, flags=()):
    release = ["-f", cli.file("release.json", later)] if later else []
    return cli.json("simulate", objects, *release, "--fail-on-pending", *flags)["failures"]


def warnings(cli, objects, *later):
    return cli.run("simulate", objects, "-f", cli.file("release.json", later)).stderr


def replica(name, on, owner="StatefulSet/db", app="db", **more):
    return dumped(running(name, on, owner=owner, app=app, cpu=1, **more))


DATABASE = [node("n"), dumped(workload("StatefulSet", "db", SMALL)), replica("db-0", "n")]
EDITED = dumped(workload("StatefulSet", "db", pod_spec(cpu=30)))


def test_an_exported_workload_that_was_edited_rolls_out(cli):
    assert failures(cli, DATABASE, DATABASE[1]) == {}
    assert failures(cli, DATABASE, EDITED) == {"pending": 1}


def test_absent_replicas_keep_the_pods_of_a_dump_that_lacks_the_workload(cli):
    pods = [replica(f"db-{index}", "n") for index in range(3)]
    release = workload("StatefulSet", "db", SMALL), pod("big", cpu=2)
    assert failures(cli, [node("n"), *pods], *release) == {"pending": 1}


def test_a_node_with_no_status_keeps_its_other_labels(cli):
    relabelled = manifest("Node", "n", meta={"labels": {"pool": "x"}})
    picky = pod("p", nodeSelector={"pool": "x", "zone": "a"})
    assert failures(cli, [dumped(node("n", labels={"zone": "a"}))], relabelled, picky) == {}


def test_a_drain_is_not_blamed_for_a_replica_that_was_already_refused(cli):
    failing = {"replicas": 1, "conditions": [{"type": "ReplicaFailure", "status": "True"}]}
    owner = dumped(workload("ReplicaSet", "web", SMALL, replicas=2)) | {"status": failing}
    only = replica("web-a", "a", "ReplicaSet/web", "web")
    objects = [node("a"), node("b"), dumped(quota(pods=1)), owner, only, NO_BUDGETS]
    assert failures(cli, objects, flags=["--drain=a"]) == {}
    assert failures(cli, objects, flags=["--drain=a", "--scale=web=3"]) == {"refused": 1}


@pytest.mark.parametrize("image", ["app:1", "app:2"])
def test_a_stall_that_the_dump_had_counts_only_if_the_release_names_its_workload(cli, image):
    def database(image):
        template = pod_spec(cpu=1, image=image, affinity=one_per_node("db"))
        return workload("StatefulSet", "db", template, replicas=3)

    pods = [replica(f"db-{i}", on, affinity=one_per_node("db")) for i, on in enumerate(["n", ""])]
    objects = [node("n"), dumped(database("app:1")), *pods]
    assert failures(cli, objects, pod("other")) == {}
    assert failures(cli, objects, database(image)) == {"pending": 1, "stalled": 1}
    again = cli.scenario({"at": "1s", "apply": database(image)})
    assert failures(cli, objects, flags=[again])["stalled"] == 1


def test_skipped_kinds_are_counted(cli):
    objects = [node("n"), {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}}]
    assert "skipped 1 object(s) of other kinds: 1 ConfigMap." in cli.run("simulate", objects).stderr


def test_a_workload_for_another_scheduler_gets_a_warning(cli):
    foreign = workload("Deployment", "web", pod_spec(schedulerName="volcano"))
    assert "1 workload(s) name the scheduler 'volcano'" in warnings(cli, [node("n")], foreign)


def test_relative_scalings_add_up(cli):
    data = cli.json("simulate", DATABASE, "--scale=db=+1", "--scale=db=+1")
    assert data["summary"]["scheduled"] == 2


@pytest.mark.parametrize("option", ["--report", "--metrics"])
def test_no_input_is_overwritten(cli, option):
    assert "would overwrite" in cli.error("simulate", DATABASE, option, cli.folder / "input.json")


def test_capacity_and_compare_tell_of_a_blocked_drain(cli):
    objects = [*DATABASE, budget("b", "db", maxUnavailable=0)]
    need = cli.json("capacity", objects, "--drain=n", "--nodes=n")
    assert (need["nodes"], need["otherFailures"]) == (0, {"blocked": 1})
    assert "1 eviction blocked" in cli.run("capacity", objects, "--drain=n", "--nodes=n").stdout
    packing = cli.run("compare", objects, "--drain=n", "--plugin=Coscheduling", "--seeds=1")
    assert "evictions blocked" in packing.stdout


def test_capacity_tells_of_the_pods_that_follow_the_pending_one(cli):
    objects = [node("n"), workload("StatefulSet", "db", pod_spec(cpu=4), replicas=4)]
    text = cli.run("capacity", objects, "--nodes=n").stdout
    assert "3 more nodes like n would place the 1 pending pod.\nThat counts 2 more pods" in text


def test_a_surge_pod_is_not_taken_for_a_replica(cli):
    def version(name, on, revision):
        labels = {"labels": {"app": "web", "pod-template-hash": revision}}
        return replica(name, on, f"ReplicaSet/web-{revision}", meta=labels)

    objects = [node("n"), version("a", "n", "1"), version("b", "n", "1"), version("c", "", "2")]
    data = cli.json("simulate", [*objects, workload("Deployment", "web", SMALL)])
    assert data["summary"]["scheduled"] == 0
    assert any("running pods are taken for them" in each["detail"] for each in data["unchecked"])


def test_a_later_dump_is_no_edit(cli):
    def at(generation, obj):
        metadata = obj["metadata"] | {"generation": generation}
        return obj | {"metadata": metadata, "status": {"observedGeneration": generation}}

    earlier = [node("n"), at(1, DATABASE[1]), DATABASE[2]]
    assert failures(cli, earlier, at(1, EDITED)) == {"pending": 1}
    assert failures(cli, earlier, at(2, EDITED)) == {}


def web(kind, image="app:1", **fields):
    return workload(kind, "web", pod_spec(image=image, hostPID=True), **fields)


def secured(level):
    labels = {"pod-security.kubernetes.io/enforce": level}
    return manifest("Namespace", "default", meta={"labels": labels})


def refused_dump(world, kind):
    """A workload with one pod, which is refused its second. The statuses are a cluster's."""
    fields = {"Job": {"parallelism": 2}, "DaemonSet": {}}.get(kind, {"replicas": 2})
    cluster = world(node("a"), node("b"), quota(pods=1), web(kind, **fields))
    statuses = {
        "ReplicaSet": {"conditions": [{"type": "ReplicaFailure", "status": "True"}]},
        "DaemonSet": {"desiredNumberScheduled": 2},
        "Job": {"failed": 1},
    }
    dump = cluster.dump()
    for obj in dump:
        obj["status"] = obj.get("status", {}) | statuses.get(obj["kind"], {})
    return dump, web(kind, **fields)


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job"])
def test_a_release_that_repeats_a_workload_is_not_blamed_for_its_refused_pod(cli, world, kind):
    dump, repeated = refused_dump(world, kind)
    assert failures(cli, dump) == failures(cli, dump, repeated) == {}


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job"])
def test_a_release_that_raises_a_quota_lets_the_refused_pod_in(cli, world, kind):
    dump, _ = refused_dump(world, kind)
    answer = cli.json("simulate", dump, "-f", cli.file("release.json", [quota(pods=2)]))
    assert (answer["summary"]["scheduled"], answer["refused"]) == (1, [])


def test_a_refused_release_fails_though_the_old_version_was_refused_too(cli, world):
    dump = world(node("a"), secured("baseline"), web("Deployment", strategy=RECREATE)).dump()
    assert failures(cli, dump, web("Deployment", "app:2", strategy=RECREATE)) == {"refused": 1}


def test_a_refused_new_version_does_not_excuse_a_drained_pod_of_the_old_one(cli, world):
    first = world(node("a"), web("Deployment")).dump()
    dump = world(*first, node("b"), secured("baseline"), web("Deployment", "app:2")).dump()
    assert failures(cli, dump) == {}
    assert failures(cli, dump, flags=["--fail=a"]) == {"refused": 1}


def test_a_deployment_whose_replica_set_is_refused_keeps_its_old_pods(world):
    strategy = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    limit = quota(**{"count/replicasets.apps": 1})
    dump = world(node("a"), limit, web("Deployment", replicas=2, strategy=strategy)).dump()
    cluster = world(*dump, web("Deployment", "app:2", replicas=2, strategy=strategy))
    assert cluster.running() == {"app:1": 2}
    assert [each.count for each in cluster.findings.refused] == [2]


def test_a_job_is_not_refused_the_pod_that_it_still_waits_to_replace(cli, world):
    job = workload("Job", "web", parallelism=2, podReplacementPolicy="Failed")
    dump = world(node("a"), quota(pods=1), job).dump()
    [stopping] = (obj for obj in dump if obj["kind"] == "Pod")
    stopping["metadata"] |= {"deletionTimestamp": "2024-01-01T00:00:00Z", "finalizers": ["a.io/b"]}
    answer = cli.json("simulate", dump, "-f", cli.file("release.json", [quota(pods=0)]))
    assert [each["count"] for each in answer["refused"]] == [1]


def test_an_ordered_set_that_is_refused_a_pod_is_not_said_to_wait_for_a_later_one(cli, world):
    nodes = [node(name, cpu=1) for name in "ab"]
    database = workload("StatefulSet", "db", pod_spec(cpu=1, hostPID=True), replicas=3)
    dump = world(*world(*nodes, database).dump(), secured("baseline")).dump()
    assert failures(cli, dump, flags=["--fail=a"]) == {"refused": 1}
