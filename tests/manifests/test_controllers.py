"""The controllers, with the real scheduler, on virtual time."""

import random

import pytest

from tests.support.manifests import (
    HOSTNAME,
    ZONE,
    dumped,
    manifest,
    node,
    one_per_node,
    pod,
    pod_spec,
    workload,
)

NODES = [node(name, labels={ZONE: f"zone-{name}"}) for name in "abc"]
KINDS = ["Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job"]


def three(kind, template=None, **spec):
    size = {"Job": {"parallelism": 3}, "DaemonSet": {}}.get(kind, {"replicas": 3})
    return workload(kind, "web", template, **size | spec)


def rolling(surge, unavailable):
    return {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}


def without(kinds, objects):
    return [each for each in objects if each["kind"] not in kinds]


@pytest.mark.parametrize("kind", KINDS)
def test_a_workload_makes_its_pods_and_replaces_an_evicted_one(kind, world):
    cluster = world(*NODES, three(kind))
    assert cluster.running() == {"app:1": 3}
    victim = next(iter(cluster.pods.values()))
    cluster.evict(victim)
    assert cluster.running() == {"app:1": 3}
    assert victim.uid not in {each.uid for each in cluster.pods.values()}
    assert len(cluster.created) == 4


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("lacking", [(), KINDS], ids=["whole", "only pods"])
def test_a_dump_is_left_alone_and_so_is_its_own_release(kind, lacking, world):
    dump = without(lacking, world(*NODES, three(kind)).dump())
    for cluster in (world(*dump), world(*dump, three(kind))):
        assert (cluster.created, cluster.findings.retired) == ([], [])
        cluster.evict(next(iter(cluster.pods.values())))
        assert cluster.running() == {"app:1": 3}
        assert len(cluster.created) == 1


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
@pytest.mark.parametrize(
    "lacking", [(), ["ReplicaSet"], KINDS], ids=["whole", "no sets", "only pods"]
)
def test_a_changed_template_rolls_out_over_a_dump(kind, lacking, world):
    dump = without(lacking, world(*NODES, three(kind)).dump())
    cluster = world(*dump, three(kind, pod_spec(image="app:2")))
    assert cluster.running() == {"app:2": 3}
    assert (len(cluster.created), len(cluster.findings.retired)) == (3, 3)
    assert cluster.findings.stalled == []


@pytest.mark.parametrize("kind", KINDS[:-1])
@pytest.mark.parametrize("lacking", [(), ["ReplicaSet"]], ids=["whole", "no sets"])
def test_pods_whose_owners_were_scrubbed_are_not_doubled(kind, lacking, world):
    dump = without(lacking, world(*NODES, three(kind)).dump())
    for each in dump:
        kept = ("name", "namespace", "labels")
        each["metadata"] = {key: each["metadata"].get(key) for key in kept}
        if each["kind"] != "Node":
            each.pop("status", None)
    cluster = world(*dump, three(kind))
    assert (cluster.running(), cluster.created) == ({"app:1": 3}, [])


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
def test_a_rollout_does_not_wait_for_ever_for_a_pod_that_was_terminating(kind, world):
    spec = {"strategy": {"type": "Recreate"}} if kind == "Deployment" else {}
    dump = world(*NODES, three(kind)).dump()
    leaving = next(each for each in dump if each["kind"] == "Pod")
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert world(*dump, three(kind, pod_spec(image="app:2"), **spec)).running() == {"app:2": 3}


@pytest.mark.parametrize("kind", KINDS)
def test_a_deleted_workload_takes_its_pods_along(kind, world):
    cluster = world(*NODES, three(kind))
    cluster.remove(cluster.find(kind, "web"))
    assert cluster.pods == {}


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet"])
def test_scaling(kind, world):
    cluster = world(*NODES, three(kind))
    for replicas in (7, 2, 0, 1):
        cluster.apply(three(kind, replicas=replicas))
        assert len(cluster.pods) == replicas


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet"])
def test_replicas_edited_in_a_dump_count(kind, world):
    dump = world(*NODES, three(kind)).dump()
    next(each for each in dump if each["kind"] == kind)["spec"]["replicas"] = 5
    assert world(*dump).running() == {"app:1": 5}


def test_pending_and_cheap_pods_are_removed_first(world):
    cluster = world(*NODES, three("ReplicaSet", pod_spec(cpu=3), replicas=4))
    cheap = next(each for each in cluster.pods.values() if each.spec.node_name == "b")
    cost = {"controller.kubernetes.io/pod-deletion-cost": "-5"}
    cluster.put(cheap.patched({"metadata": {"annotations": cost}}))
    cluster.apply(three("ReplicaSet", pod_spec(cpu=3), replicas=2))
    assert sorted(each.spec.node_name for each in cluster.pods.values()) == ["a", "c"]


@pytest.mark.parametrize(
    ("strategy", "most", "fewest_ready"),
    [
        pytest.param({}, 13, 8, id="25% rounds up for surge and down for unavailable"),
        pytest.param(rolling(1, 0), 11, 10, id="surge only"),
        pytest.param(rolling(0, 3), 10, 7, id="unavailable only"),
        pytest.param(rolling(0, "1%"), 10, 9, id="never both zero"),
        pytest.param({"type": "Recreate"}, 10, 0, id="recreate"),
    ],
)
def test_a_rollout_keeps_within_its_bounds(strategy, most, fewest_ready, world):
    def web(image):
        return workload("Deployment", "web", pod_spec(image=image), replicas=10, strategy=strategy)

    cluster = world(*NODES, web("app:1"))
    cluster.counts.clear()
    cluster.apply(web("app:2"))
    assert cluster.running() == {"app:2": 10}
    assert max(active for active, _ in cluster.counts) == most
    assert min(ready for _, ready in cluster.counts) == fewest_ready


def spread_out(image, unavailable=0):
    template = pod_spec(image=image, affinity=one_per_node("web"))
    return three("Deployment", template, strategy=rolling(1, unavailable))


def test_a_stalled_rollout_is_reported_and_goes_on_when_a_node_comes(world):
    cluster = world(*world(*NODES, spread_out("app:1")).dump(), spread_out("app:2"))
    (stall,) = cluster.findings.stalled
    assert str(stall) == (
        "Deployment default/web is stalled: 0 of 3 replicas are updated and 3 old remain "
        f"(maxSurge 1, maxUnavailable 0); waiting for {cluster.created[0].key}"
    )
    cluster.apply(node("d"))
    assert (cluster.running(), cluster.findings.stalled) == ({"app:2": 3}, [])


def test_a_dump_in_the_middle_of_a_rollout_is_left_alone(world):
    dump = world(*world(*NODES, spread_out("app:1")).dump(), spread_out("app:2")).dump()
    cluster = world(*dump)
    assert (cluster.created, [each.new for each in cluster.findings.stalled]) == ([], [False])
    assert world(*dump, node("d")).running() == {"app:2": 3}
    assert world(*dump, spread_out("app:2", unavailable=1)).running() == {"app:2": 3}
    rolled_back = world(*dump, spread_out("app:1"))
    assert (len(rolled_back.pods), rolled_back.created) == (3, [])


def test_a_paused_deployment_does_not_roll(world):
    cluster = world(*NODES, three("Deployment"))
    cluster.apply(three("Deployment", pod_spec(image="app:2"), paused=True, replicas=4))
    assert cluster.running() == {"app:1": 4}
    assert "paused" in cluster.findings.stalled[0].reason


def test_a_quota_holds_pods_back_until_it_has_room(world):
    quota = manifest("ResourceQuota", "share", spec={"hard": {"pods": 3}})
    cluster = world(*NODES, quota, pod("a"), pod("b"), three("Deployment"))
    (refusal,) = cluster.findings.refused
    assert str(refusal).startswith("Deployment default/web: 2 of its pods cannot be created")
    cluster.evict(cluster.pods["a"])
    assert cluster.findings.refused[0].count == 1
    cluster.apply(quota | {"spec": {"hard": {"pods": 4}}})
    assert (len(cluster.pods), cluster.findings.refused) == (4, [])
    cluster.apply(pod("late"))
    assert [each.name for each in cluster.findings.refused] == ["default/late"]


@pytest.mark.parametrize(("policy", "made", "stalls"), [("OrderedReady", 4, 1), ("Parallel", 6, 0)])
def test_an_ordered_stateful_set_waits_for_a_pending_pod(policy, made, stalls, world):
    db = workload("StatefulSet", "db", pod_spec(cpu=3), replicas=6, podManagementPolicy=policy)
    cluster = world(*NODES, db)
    assert list(cluster.pods) == [f"db-{n}" for n in range(made)]
    assert [each.waiting for each in cluster.findings.stalled] == [("default/db-3",)] * stalls


@pytest.mark.parametrize(
    ("strategy", "replaced"),
    [
        ({}, ["web-2", "web-1", "web-0"]),
        ({"rollingUpdate": {"partition": 1}}, ["web-2", "web-1"]),
        ({"type": "OnDelete"}, []),
    ],
)
def test_a_stateful_set_updates_from_the_top(strategy, replaced, world):
    cluster = world(*NODES, three("StatefulSet"))
    cluster.counts.clear()
    cluster.apply(three("StatefulSet", pod_spec(image="app:2"), updateStrategy=strategy))
    assert [each.name for each in cluster.findings.retired] == replaced
    assert all(ready >= 2 for _, ready in cluster.counts)


def test_a_pod_below_the_partition_comes_back_as_it_was(world):
    cluster = world(*NODES, three("StatefulSet"))
    strategy = {"rollingUpdate": {"partition": 2}}
    cluster.apply(three("StatefulSet", pod_spec(image="app:2"), updateStrategy=strategy))
    cluster.evict(cluster.pods["web-0"])
    assert cluster.running() == {"app:1": 2, "app:2": 1}


@pytest.mark.parametrize("kind", ["StatefulSet", "DaemonSet"])
def test_an_update_that_does_not_fit_stops_after_one_pod(kind, world):
    cluster = world(*NODES, three(kind))
    cluster.apply(three(kind, pod_spec(image="app:2", cpu=99)))
    assert cluster.running() == {"app:1": 2}
    assert [len(each.waiting) for each in cluster.findings.stalled] == [1]


def test_a_daemon_set_surges(world):
    cluster = world(*NODES, three("DaemonSet"))
    cluster.counts.clear()
    cluster.apply(three("DaemonSet", pod_spec(image="app:2"), updateStrategy=rolling(1, 0)))
    assert cluster.running() == {"app:2": 3}
    assert (max(cluster.counts)[0], min(ready for _, ready in cluster.counts)) == (4, 3)


def test_a_dumped_daemon_set_follows_the_nodes(world):
    def nodes():
        return sorted(each.spec.node_name for each in cluster.pods.values())

    cluster = world(*world(*NODES, three("DaemonSet")).dump())
    cluster.apply(node("d"))
    cluster.apply(node("tainted", taints=[{"key": "k", "effect": "NoSchedule"}]))
    cluster.apply(node("a", unschedulable=True, taints=[{"key": "k", "effect": "NoSchedule"}]))
    assert nodes() == ["a", "b", "c", "d"]
    cluster.apply(node("b", taints=[{"key": "k", "effect": "NoExecute"}]))
    cluster.remove(cluster.find("Node", "c"))
    assert nodes() == ["a", "d"]


def test_the_pods_of_a_removed_node_come_back_elsewhere(world):
    cluster = world(*NODES, three("Deployment"))
    cluster.remove(cluster.find("Node", "a"))
    assert {each.spec.node_name for each in cluster.pods.values()} == {"b", "c"}
    assert cluster.running() == {"app:1": 3}


def test_a_job_runs_until_its_completions(world):
    job = workload("Job", "j", parallelism=2, completions=5, completionMode="Indexed")
    cluster = world(*NODES, job)
    while active := [each for each in cluster.pods.values() if not each.finished]:
        assert len(active) <= 2
        cluster.put(active[-1].patched({"status": {"phase": "Succeeded"}}))
    assert sorted(each.name[:3] for each in cluster.created) == [f"j-{n}" for n in range(5)]


def forced(job):
    job["metadata"]["annotations"] = {"argocd.argoproj.io/sync-options": "Force=true,Replace=true"}
    return job


def test_a_complete_job_runs_again_only_with_another_template(world):
    done = dumped(three("Job")) | {
        "status": {"conditions": [{"type": "Complete", "status": "True"}]}
    }
    assert world(*NODES, done, forced(three("Job"))).pods == {}
    assert world(*NODES, done, forced(three("Job", pod_spec(image="app:2")))).running() == {
        "app:2": 3
    }


def test_a_job_with_another_template_replaces_the_running_one(world):
    dump = world(*NODES, three("Job")).dump()
    assert world(*dump, forced(three("Job", pod_spec(image="app:2")))).running() == {"app:2": 3}


def test_losing_more_pods_than_the_backoff_limit_is_reported(world):
    cluster = world(*NODES, workload("Job", "j", backoffLimit=0))
    cluster.evict(cluster.created[0])
    assert "backoffLimit of 0" in cluster.findings.stalled[0].reason


@pytest.mark.parametrize(
    ("actions", "stalls"), [(["Ignore"], 0), (["Count"], 1), (["FailJob", "Ignore"], 1)]
)
def test_the_first_failure_rule_for_disruptions_decides(actions, stalls, world):
    rules = [{"action": "Ignore", "onExitCodes": {"operator": "In", "values": [3]}}]
    rules += [
        {"action": each, "onPodConditions": [{"type": "DisruptionTarget"}]} for each in actions
    ]
    cluster = world(*NODES, workload("Job", "j", backoffLimit=0, podFailurePolicy={"rules": rules}))
    cluster.evict(cluster.created[0])
    assert len(cluster.findings.stalled) == stalls


@pytest.mark.parametrize(("owner", "back"), [("Rollout", 1), ("Node", 0), (None, 0)])
def test_only_a_pod_with_an_owner_comes_back(owner, back, world):
    owners = [{"apiVersion": "example.com/v1", "kind": owner, "name": "x", "controller": True}]
    meta = {"ownerReferences": owners if owner else []}
    cluster = world(*NODES, dumped(pod("a", nodeName="a", meta=meta)))
    cluster.evict(cluster.pods["a"])
    assert len(cluster.pods) == back


def test_a_preempted_replica_comes_back_and_waits(world):
    cluster = world(node("a"), workload("Deployment", "web", pod_spec(cpu=3)))
    cluster.apply(pod("urgent", cpu=3, priorityClassName="system-node-critical"))
    assert [bool(each.spec.node_name) for each in cluster.created] == [False] * 3
    assert {each.name[:3]: each.spec.node_name for each in cluster.pods.values()} == {
        "urg": "a",
        "web": "",
    }


@pytest.mark.parametrize("seed", range(24))
def test_any_changes_at_any_time_end_in_what_was_last_asked_for(seed, world):
    generator = random.Random(seed)
    kind = ["Deployment", "StatefulSet", "DaemonSet"][seed % 3]
    policy = generator.choice(["OrderedReady", "Parallel"])

    def version():
        image, replicas = f"app:{generator.randint(1, 3)}", generator.randint(0, 6)
        bounds = rolling(*generator.choice([(1, 0), (0, 1), (0, "50%"), ("50%", 0)]))
        spec = {
            "Deployment": {"strategy": generator.choice([bounds, {}, {"type": "Recreate"}])},
            "StatefulSet": {"podManagementPolicy": policy},
            "DaemonSet": {"updateStrategy": bounds},
        }[kind]
        wanted = {"replicas": replicas} if kind != "DaemonSet" else {}
        return (
            three(kind, pod_spec(image=image), **spec, **wanted),
            image,
            wanted.get("replicas", 3),
        )

    manifest, image, replicas = version()
    cluster = world(*world(*NODES, manifest).dump())
    for _ in range(8):
        cluster.pause_after = generator.choice([0, 1, 31, 65])
        if cluster.pods and generator.random() < 0.4:
            cluster.evict(generator.choice(list(cluster.pods.values())))
        else:
            manifest, image, replicas = version()
            cluster.apply(manifest)
    cluster.pause_after = None
    cluster.apply(manifest)
    assert (cluster.running()[image], len(cluster.pods)) == (replicas, replicas)
    assert cluster.findings.stalled == []


def budget(**spec):
    selector = {"matchLabels": {"app": "web"}}
    return manifest("PodDisruptionBudget", "web", spec={"selector": selector, **spec})


@pytest.mark.parametrize(
    ("spec", "allowed"),
    [
        ({"minAvailable": 1}, 2),
        ({"minAvailable": "30%"}, 1),
        ({"maxUnavailable": 1}, 0),
        ({"maxUnavailable": "51%"}, 2),
        ({}, 0),
    ],
)
def test_a_new_budget_gets_a_status(spec, allowed, world):
    cluster = world(*NODES, three("Deployment", pod_spec(cpu=3), replicas=4), budget(**spec))
    assert cluster.find("PodDisruptionBudget", "web").status.disruptions_allowed == allowed


def test_a_dumped_status_stands_until_a_pod_of_the_budget_changes(world):
    status = {"disruptionsAllowed": 5, "currentHealthy": 6, "desiredHealthy": 1}
    member = dumped(pod("a", nodeName="a", meta={"labels": {"app": "web"}}))
    cluster = world(*NODES, member, dumped(budget(minAvailable=1)) | {"status": status})
    assert cluster.find("PodDisruptionBudget", "web").status.disruptions_allowed == 5
    cluster.evict(cluster.pods["a"])
    assert cluster.find("PodDisruptionBudget", "web").status.disruptions_allowed == 0


def storage_class(mode, provisioner="disk.example.com"):
    return manifest("StorageClass", "ssd", provisioner=provisioner, volumeBindingMode=mode)


CLAIM_SPEC = {
    "storageClassName": "ssd",
    "accessModes": ["ReadWriteOnce"],
    "resources": {"requests": {"storage": "2Gi"}},
}
CLAIM = manifest("PersistentVolumeClaim", "data", spec=CLAIM_SPEC)
USER = pod("user", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])


def volume(name, size):
    spec = {"storageClassName": "ssd", "accessModes": ["ReadWriteOnce"], "nfs": {"path": "/"}}
    return manifest("PersistentVolume", name, spec=spec | {"capacity": {"storage": size}})


@pytest.mark.parametrize("mode", ["Immediate", "WaitForFirstConsumer"])
def test_a_claim_binds_to_the_smallest_volume_that_will_do(mode, world):
    volumes = [volume("small", "1Gi"), volume("large", "9Gi"), volume("right", "3Gi")]
    cluster = world(*NODES, storage_class(mode), *volumes, CLAIM, USER)
    assert cluster.find("PersistentVolumeClaim", "data").raw["spec"]["volumeName"] == "right"
    assert cluster.running() == {"app:1": 1}


def test_a_claim_with_no_provisioner_waits_for_a_volume(world):
    cluster = world(*NODES, storage_class("Immediate", "kubernetes.io/no-provisioner"), CLAIM, USER)
    assert cluster.running() == {}
    cluster.apply(volume("late", "2Gi"))
    assert cluster.running() == {"app:1": 1}


@pytest.mark.parametrize(("claim", "running"), [(CLAIM, 1), (dumped(CLAIM), 0)])
def test_a_claim_that_a_dump_has_pending_is_not_provisioned(claim, running, world):
    known = dumped(storage_class("Immediate"))
    assert world(*NODES, known, claim, USER).running().total() == running


def test_a_provisioned_volume_ties_its_pod_to_a_zone(world):
    db = workload("StatefulSet", "db", volumeClaimTemplates=[CLAIM])
    cluster = world(*NODES, storage_class("WaitForFirstConsumer"), db)
    first = cluster.pods["db-0"]
    cluster.put(
        cluster.find("Node", first.spec.node_name).patched({"spec": {"unschedulable": True}})
    )
    cluster.evict(first)
    assert (
        "PersistentVolume's node affinity" in cluster.pods["db-0"].condition("PodScheduled").message
    )


@pytest.mark.parametrize(("keys", "tied_to"), [([HOSTNAME], [HOSTNAME]), ([], [])])
def test_a_driver_says_what_its_volumes_are_tied_to(keys, tied_to, world):
    driver = {"name": "ebs.csi.aws.com", "topologyKeys": keys}
    in_tree = storage_class("WaitForFirstConsumer", "kubernetes.io/aws-ebs")
    cluster = world(
        NODES[0], manifest("CSINode", "a", spec={"drivers": [driver]}), in_tree, CLAIM, USER
    )
    claim = cluster.find("PersistentVolumeClaim", "data")
    made = cluster.find("PersistentVolume", claim.spec.volume_name).spec
    terms = made.node_affinity.required.node_selector_terms if made.node_affinity.required else ()
    assert [each.key for term in terms for each in term.match_expressions] == tied_to
    assert made.csi.driver == driver["name"]


def test_an_ephemeral_volume_comes_and_goes_with_its_pod(world):
    scratch = {"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM_SPEC}}}
    cluster = world(*NODES, storage_class("WaitForFirstConsumer"), pod("a", volumes=[scratch]))
    assert cluster.running() == {"app:1": 1}
    name = cluster.find("PersistentVolumeClaim", "a-tmp").raw["spec"]["volumeName"]
    cluster.evict(cluster.pods["a"])
    assert cluster.find("PersistentVolumeClaim", "a-tmp") is None
    assert cluster.find("PersistentVolume", name) is None


DEVICES = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}
ONE_GPU = [
    manifest("DeviceClass", "gpu"),
    manifest(
        "ResourceSlice",
        "a",
        spec={
            "driver": "gpu.example.com",
            "nodeName": "a",
            "pool": {"name": "a", "generation": 1, "resourceSliceCount": 1},
            "devices": [{"name": "gpu-0"}],
        },
    ),
    manifest("ResourceClaimTemplate", "gpu", spec={"spec": DEVICES}),
    manifest("ResourceClaim", "shared", spec=DEVICES),
]


@pytest.mark.parametrize(
    "source", [{"resourceClaimTemplateName": "gpu"}, {"resourceClaimName": "shared"}]
)
def test_a_device_is_released_when_its_pod_goes(source, world):
    cluster = world(*NODES, *ONE_GPU, pod("first", resourceClaims=[{"name": "gpu", **source}]))
    cluster.apply(pod("next", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpu"}]))
    assert [each.spec.node_name for each in cluster.pods.values()] == ["a", ""]
    cluster.evict(cluster.pods["first"])
    assert cluster.pods["next"].spec.node_name == "a"


def test_a_missing_claim_template_is_reported(world):
    cluster = world(
        *NODES, pod("a", resourceClaims=[{"name": "g", "resourceClaimTemplateName": "x"}])
    )
    assert 'ResourceClaimTemplate "x"' in str(cluster.findings.refused[0])
