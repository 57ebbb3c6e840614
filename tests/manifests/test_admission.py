"""Defaulting and admission, and their agreement with the real API server."""

import pytest

from kubesched.sandbox import ApiError, wait_until
from kubesched.simulate.expansion import expand
from tests.support.manifests import (
    dumped,
    load_objects,
    manifest,
    node,
    of_kind,
    pod,
    pod_spec,
    workload,
)


def limit_range(scope, **bounds):
    return manifest("LimitRange", "bounds", spec={"limits": [{"type": scope, **bounds}]})


def quota(hard, **spec):
    return manifest("ResourceQuota", "share", spec={"hard": hard, **spec})


def sized(name="a", request=None, limit=None, **spec):
    sides = {"requests": request, "limits": limit}
    return pod(name, resources={k: {"cpu": v} for k, v in sides.items() if v}, **spec)


def claim(name, size):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return manifest("PersistentVolumeClaim", name, spec=spec | {"storageClassName": "ssd"})


def devices(name, count):
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count}}
    return manifest("ResourceClaim", name, spec={"devices": {"requests": [request]}})


SIDECAR = {
    "name": "side",
    "image": "s",
    "restartPolicy": "Always",
    "resources": {"limits": {"cpu": 1}},
}
RUNTIME = manifest(
    "RuntimeClass",
    "vm",
    handler="vm",
    overhead={"podFixed": {"cpu": "500m"}},
    scheduling={"nodeSelector": {"vm": "yes"}},
)
# The policies, the objects in the order of their creation, and why the last one is refused.
CASES = {
    "above max": (
        [limit_range("Container", max={"cpu": 2})],
        [sized("ok"), sized(limit=3)],
        "maximum cpu",
    ),
    "below min": (
        [limit_range("Container", min={"cpu": 2})],
        [sized("ok"), sized(request=1)],
        "minimum cpu",
    ),
    "ratio": (
        [limit_range("Container", maxLimitRequestRatio={"cpu": 2})],
        [sized("ok", 1, 2), sized("a", 1, "2001m")],
        "ratio",
    ),
    "a sidecar counts for the pod": (
        [limit_range("Pod", max={"cpu": 2})],
        [sized("ok", limit=2), sized(limit=2, initContainers=[SIDECAR])],
        "maximum cpu usage per Pod",
    ),
    "a default limit below the request": (
        [limit_range("Container", default={"cpu": 1})],
        [sized(request=2)],
        "less than or equal",
    ),
    "a claim too large": (
        [limit_range("PersistentVolumeClaim", max={"storage": "1Gi"})],
        [claim("ok", "1Gi"), claim("a", "2Gi")],
        "maximum storage",
    ),
    "quota on requests": (
        [quota({"requests.cpu": 3})],
        [sized("ok", 2), sized("full", 1), sized("a", "1m")],
        "exceeded quota: share, requested: requests.cpu=1m, used: requests.cpu=3, "
        "limited: requests.cpu=3",
    ),
    "quota counts overhead": (
        [RUNTIME, quota({"limits.cpu": 2})],
        [sized(limit=2, runtimeClassName="vm")],
        "requested: limits.cpu=2500m",
    ),
    "quota needs a request": ([quota({"cpu": 3})], [sized()], "must specify cpu for: app"),
    "quota by scope": (
        [quota({"pods": 1}, scopes=["BestEffort"])],
        [sized("ok"), sized("burstable", 1), sized()],
        "exceeded quota",
    ),
    "quota on deadlines": (
        [quota({"pods": 0}, scopes=["Terminating"])],
        [sized("ok"), sized(activeDeadlineSeconds=5)],
        "exceeded quota",
    ),
    "quota by storage class": (
        [quota({"ssd.storageclass.storage.k8s.io/requests.storage": "3Gi"})],
        [claim("ok", "2Gi"), claim("a", "2Gi")],
        "requests.storage=2Gi",
    ),
    "quota on devices": (
        [quota({"gpu.deviceclass.resource.k8s.io/devices": 3})],
        [devices("ok", 2), devices("a", 2)],
        "requested: gpu.deviceclass.resource.k8s.io/devices=2",
    ),
    "no such priority": ([], [sized(priorityClassName="gold")], "no PriorityClass with name gold"),
    "no such runtime": ([], [sized(runtimeClassName="kata")], 'RuntimeClass "kata" not found'),
    "a runtime's selector": (
        [RUNTIME],
        [sized(runtimeClassName="vm", nodeSelector={"vm": "no"})],
        "conflict",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_refusal_is_reported(case, tmp_path):
    policies, objects, reason = CASES[case]
    manifests = load_objects(tmp_path, *objects, *policies)
    (refusal,) = manifests.refused
    assert refusal.name == "default/a"
    assert reason in str(refusal)
    assert "default/a" not in [obj.key for obj in manifests.objects]


def test_the_real_server_refuses_the_same(plane):
    client = plane.client
    client.create(RUNTIME)
    for index, (policies, objects, reason) in enumerate(CASES.values()):
        namespace = f"case-{index}"
        client.create(manifest("Namespace", namespace))

        def create(obj, namespace=namespace):
            return client.create(obj | {"metadata": obj["metadata"] | {"namespace": namespace}})

        def refusal(obj=objects[-1], namespace=namespace):
            path = client.path(obj["kind"], namespace=namespace)
            try:
                client.request("POST", f"{path}?dryRun=All", obj)
            except ApiError as error:
                return str(error)

        for policy in policies:
            if policy is not RUNTIME:
                create(policy)
            if hard := policy.get("spec", {}).get("hard"):
                # Until admission has seen the status, it charges nothing. With no `used`, it
                # refuses everything instead, so no object can slip in before the second patch.
                client.patch_status("ResourceQuota", "share", {"hard": hard}, namespace)
                wait_until(lambda: "quota" in (refusal() or ""), "the quota to be seen")
                used = {"used": dict.fromkeys(hard, 0)}
                client.patch_status("ResourceQuota", "share", used, namespace)

        for obj in objects[:-1]:
            wait_until(lambda obj=obj: _created(create, obj), "the quota to be known")
        wait_until(lambda reason=reason: reason in (refusal() or ""), f"the refusal: {reason}")


def _created(create, obj):
    try:
        return create(obj)
    except ApiError as error:
        if "status unknown" not in str(error):
            raise


def test_dumped_pods_use_up_a_quota_and_are_never_refused(tmp_path):
    finished = dumped(sized("done", 9)) | {"status": {"phase": "Succeeded"}}
    objects = [quota({"cpu": 3}), sized("ok", 1), sized("a", 1), dumped(sized("old", 2)), finished]
    assert [each.name for each in load_objects(tmp_path, *objects).refused] == ["default/a"]


def test_a_class_that_the_dump_lacks_is_learned_from_its_pods(tmp_path):
    names = {"priorityClassName": "gold", "runtimeClassName": "vm"}
    old = dumped(pod("old", priority=900, overhead={"cpu": "1"}, **names))
    new = load_objects(tmp_path, pod("new", cpu=1, **names), old).objects[0]
    assert (new.priority, new.requests["cpu"]) == (900, 2000)


@pytest.mark.parametrize("switch", [False, True])
def test_extended_resources_are_tolerated_by_a_switch(switch, tmp_path):
    gpu = pod("a", resources={"limits": {"example.com/gpu": 1, "hugepages-2Mi": "2Mi", "cpu": 1}})
    made = load_objects(tmp_path, gpu, extended_resource_toleration=switch).objects[0]
    assert [each.key for each in made.spec.tolerations[2:]] == ["example.com/gpu"] * switch


def test_a_pod_written_by_hand_with_a_status_still_gets_its_defaults(tmp_path):
    written = sized(limit=2, priorityClassName="system-node-critical", nodeName="n")
    made = load_objects(tmp_path, written | {"status": {"phase": "Running"}}).objects[0]
    assert (made.requests["cpu"], made.priority) == (2000, 2_000_001_000)


def test_expanding_stops_at_the_quota_and_changes_nothing(tmp_path):
    web = workload("Deployment", "web", pod_spec(cpu=1), replicas=5)
    given = load_objects(tmp_path, web, quota({"cpu": 3}))
    for _ in range(2):
        made = expand(given.objects[0], given)
        assert len(made.pods) == 3
        assert made.refusal.startswith("exceeded quota")
        assert {each.controller.uid for each in made.pods} == {made.others[0].uid}


def test_more_pods_of_a_stateful_set_take_the_next_ordinals_and_claims(tmp_path):
    db = workload("StatefulSet", "db", volumeClaimTemplates=[claim("data", "1Gi")])
    given = load_objects(tmp_path, db, dumped(pod("db-0")), claim("data-db-1", "1Gi"))
    made = expand(given.objects[0], given, count=2)
    assert [each.name for each in made.pods + made.others] == ["db-1", "db-2", "data-db-2"]


def test_a_daemon_set_expands_to_the_nodes_that_it_fits(tmp_path):
    tainted = node("b", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    given = load_objects(tmp_path, workload("DaemonSet", "agent"), node("a"), tainted)
    (made,) = expand(given.objects[0], given).pods
    assert [
        name for name, each in of_kind(given.objects, "Node").items() if made.selects(each)
    ] == ["a"]
