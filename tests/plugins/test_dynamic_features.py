"""Taints, partitions, shared capacity, binding conditions and extended resources, by release."""

import json

import pytest

import kubesched
from kubesched import ApiError, Node, Plugin, Pod, Status
from kubesched.devices import DeviceTaintRule, ResourceClaim
from kubesched.objects import InputError
from kubesched.plugins import Coscheduling
from kubesched.simulate.memory import MemoryApi
from kubesched.simulate.shapes import Shape
from kubesched.testing import Cluster, node, pod
from tests.support.devices import (
    DRIVER,
    GPU,
    allocation_on,
    asking,
    claim,
    counter_set,
    device,
    device_class,
    devices_in,
    gpus,
    partition,
    resource_slice,
    shared,
    taint_rule,
    using,
    wanted,
)
from tests.support.objects import parse_object

NO_FIT = "0/1 nodes are available: 1 cannot allocate all claims."
BROKEN = "example.com/broken"
RESOURCE = "example.com/gpu"
# Longer than any backoff here, and far shorter than the flush.
SOON = 15


def on(release, *objects, **options):
    return Cluster(node("n"), device_class(), *objects, emulated_version=release, **options).run()


def user(name, *requests, **devices):
    """A claim and a pod of the same name."""
    return claim(name, *requests, **devices), pod(name, spec=using(name))


def got(cluster, name="p"):
    return devices_in(cluster.get(ResourceClaim, name).raw)


def results(cluster, name="p"):
    return cluster.get(ResourceClaim, name).raw["status"]["allocation"]["devices"]["results"]


def causes(cluster, name="p", where="n"):
    found = cluster.explain(name)["nodes"][where]["causes"]
    return {each["kind"]: each for each in found}


# Taints.


def tainted(effect):
    taints = [{"key": BROKEN, "value": "fan", "effect": effect}]
    return resource_slice("n", [device("d") | {"taints": taints}])


@pytest.mark.parametrize(
    ("effect", "toleration", "fits"),
    [
        ("NoSchedule", None, False),
        ("NoExecute", None, False),
        ("None", None, True),
        ("Unheard", None, True),
        ("NoExecute", {"key": BROKEN, "value": "fan"}, True),
        ("NoExecute", {"key": BROKEN, "value": "other"}, False),
        ("NoExecute", {"operator": "Exists", "effect": "NoSchedule"}, False),
        ("NoExecute", {"operator": "Exists", "tolerationSeconds": 0}, True),
    ],
)
@pytest.mark.parametrize("release", ["1.34", "1.36"])
def test_a_tainted_device_needs_a_toleration(release, effect, toleration, fits):
    tolerations = [toleration] if toleration else []
    cluster = on(release, tainted(effect), *user("p", wanted(tolerations=tolerations)))

    assert bool(cluster.node_of("p")) == fits
    # The controller that evicts for NoExecute reads them there.
    assert not fits or results(cluster)[0].get("tolerations", []) == tolerations


def test_a_taint_is_named_and_its_removal_wakes_the_pod():
    cluster = on("1.36", tainted("NoExecute"), *user("p"))
    found = causes(cluster)
    assert found["devices"]["detail"] == "wants 1 of class gpu, 1 of 1 match, 0 free, 1 tainted"
    assert found["device-taint"]["values"] == {
        "taint": f"{BROKEN}=fan:NoExecute",
        "claim": "p",
        "request": "r0",
    }

    cluster.add(tainted("None"))
    assert cluster.run_for(seconds=SOON).node_of("p") == "n"


@pytest.mark.parametrize(
    ("selector", "picked"),
    [
        (None, ["r0 n/gpu-0"]),
        ({}, []),
        ({"device": "gpu-0"}, ["r0 n/gpu-1"]),
        ({"driver": DRIVER, "pool": "n"}, []),
        ({"driver": "other.io", "device": "gpu-0"}, ["r0 n/gpu-0"]),
        ({"pool": "other"}, ["r0 n/gpu-0"]),
    ],
)
@pytest.mark.parametrize(("release", "api"), [("1.37", "v1"), ("1.36", "v1beta2")])
def test_a_rule_taints_the_devices_that_it_selects(release, api, selector, picked):
    rule = taint_rule("rule", selector, api=f"resource.k8s.io/{api}")
    assert got(on(release, resource_slice("n", gpus(2)), rule, *user("p"))) == picked


FOR_EVER = {"operator": "Exists", "effect": "NoExecute"}


@pytest.mark.parametrize("by_rule", [False, True])
@pytest.mark.parametrize(
    ("effect", "tolerations", "evicted"),
    [
        ("NoExecute", [], True),
        ("NoSchedule", [], False),
        ("NoExecute", [FOR_EVER], False),
        ("NoExecute", [FOR_EVER | {"tolerationSeconds": 60}], True),
        ("NoExecute", [{"operator": "Exists"}], True),
    ],
)
def test_a_pod_that_a_device_taint_would_evict_fails_the_gate(
    by_rule, effect, tolerations, evicted
):
    status = allocation_on("n", "d", users=["p"])
    status["allocation"]["devices"]["results"][0]["tolerations"] = tolerations
    by_a_rule = [resource_slice("n", [device("d")]), taint_rule("rule", {"device": "d"}, effect)]
    offered = by_a_rule if by_rule else [tainted(effect)]
    pods = pod("p", on="n", spec=using("c")).raw, pod("plain", on="n").raw
    objects = node("n").raw, device_class(), *offered, claim("c", status=status), *pods

    result = kubesched.load(*objects).simulate()

    found = [(each["what"], each["kind"], each["objects"]) for each in result.unchecked]
    assert found == [("devices", "NoExecute", ["Pod default/p"])] * evicted
    assert bool(result.failures) == evicted


def test_deleting_a_rule_wakes_the_pod():
    cluster = on("1.37", resource_slice("n", gpus(1)), taint_rule("rule", {}), *user("p"))
    assert cluster.pending() == ["p"]
    cluster.delete(DeviceTaintRule, "rule")
    assert cluster.run_for(seconds=SOON).node_of("p") == "n"


# Partitions.

PARTS = [partition("whole", 4, size=4), *(partition(f"half-{i}", 2, size=2) for i in range(2))]
HALF, WHOLE = wanted(1, f"{GPU}.size == 2"), wanted(1, f"{GPU}.size == 4")


def partitioned(devices=PARTS, sets=(), **spec):
    sets = sets or counter_set(4)
    counters = resource_slice("n", [], name="counters", slices=2, sharedCounters=sets)
    return counters, resource_slice(**{"node": "n", "pool": "n"} | spec, devices=devices, slices=2)


@pytest.mark.parametrize(
    ("release", "slices"),
    [
        ("1.36", partitioned()),
        ("1.34", partitioned()),
        ("1.34", [resource_slice("n", PARTS, sharedCounters=counter_set(4))]),
    ],
)
def test_partitions_exclude_each_other_until_their_counters_are_free(release, slices):
    cluster = on(release, *slices, *user("a", HALF))
    cluster.add(*user("p", WHOLE), *user("b", HALF))
    assert cluster.run().pending() == ["p"]
    assert causes(cluster)["devices"]["detail"].endswith("0 free, 1 short of shared counters")

    cluster.delete(Pod, "a")
    assert cluster.run_for(seconds=60).pending() == ["p"]
    cluster.delete(Pod, "b")
    assert got(cluster.run_for(seconds=60)) == ["r0 n/whole"]


def test_the_search_takes_back_the_counters_of_a_pick():
    assert got(on("1.36", *partitioned(), *user("p", wanted(2)))) == ["r0 n/half-0", "r0 n/half-1"]


def test_devices_of_other_nodes_consume_the_same_counters():
    devices = [PARTS[0] | {"nodeName": "n"}, PARTS[1] | {"nodeName": "other"}]
    slices = partitioned(devices, node=None, perDeviceNodeSelection=True)
    cluster = on("1.36", node("other"), *slices, *user("a", HALF))
    cluster.add(*user("p", WHOLE))

    assert cluster.run().pending() == ["p"]
    written = cluster.get(ResourceClaim, "a").raw["status"]["allocation"]
    assert written["nodeSelector"] == allocation_on("other")["allocation"]["nodeSelector"]


def test_one_partition_too_few_is_seen_without_trying_every_subset():
    sets = [each for i in range(8) for each in counter_set(4, f"card-{i}")]
    devices = [partition(f"p-{i}", 1, f"card-{i % 8}") for i in range(31)]
    args = {"DynamicResources": {"filterTimeout": "0s"}}
    cluster = on("1.36", *partitioned(devices, sets), *user("p", wanted(32)), args=args)
    assert cluster.message("p").startswith(NO_FIT)


# Pools.


@pytest.mark.parametrize(("release", "fits"), [("1.34", True), ("1.35", False), ("1.37", False)])
def test_half_a_pool(release, fits):
    cluster = on(release, resource_slice("n", gpus(1), slices=2), *user("p"))
    if not fits:
        assert cluster.message("p").startswith(NO_FIT)
        assert causes(cluster)["device-pool"]["values"]["state"] == "incomplete"
        # The other half may be on any node.
        cluster.add(resource_slice("elsewhere", [device("far")], name="rest", pool="n", slices=2))
    assert got(cluster.run_for(seconds=SOON)) == ["r0 n/gpu-0"]


def test_all_devices_of_an_incomplete_pool_is_still_an_error():
    cluster = on("1.35", resource_slice("n", gpus(1), slices=2), *user("p", wanted("All")))
    assert cluster.message("p").endswith("is currently being updated")


@pytest.mark.parametrize(
    ("slices", "reason"),
    [
        ([resource_slice("n", gpus(1) * 2)], "duplicate device name gpu-0"),
        (partitioned(sets=counter_set(4) * 2), "duplicate counter set name card"),
        (partitioned(sets=counter_set(4, "other")), "counter set card not found"),
        (
            partitioned(sets=[{"name": "card", "counters": {"x": {"value": "1"}}}]),
            "counter cores not found in counter set card",
        ),
    ],
)
def test_an_invalid_pool_is_passed_over(slices, reason):
    assert on("1.34", *slices, *user("p")).message("p").endswith(f"pool n is invalid: {reason}")
    cluster = on("1.35", *slices, *user("p"))
    assert "1 invalid resource pools were encountered." in cluster.message("p")
    assert causes(cluster)["device-pool"]["detail"] == f"n: {reason}"

    cluster.add(resource_slice("n", gpus(1), pool="valid"))
    assert got(cluster.run_for(seconds=SOON)) == ["r0 valid/gpu-0"]


@pytest.mark.parametrize(("release", "order"), [("1.35", "c b d a"), ("1.36", "b c d a")])
def test_order_of_pools(release, order):
    slices = [
        resource_slice("n", [device("x") | {"bindingConditions": ["Attached"]}], pool="a"),
        resource_slice(None, [device("x")], pool="d", allNodes=True),
        resource_slice("n", [device("x")], pool="c"),
        resource_slice(None, [device("x")], pool="b", allNodes=True),
    ]
    cluster = on(release, *slices, *user("p", wanted(4)))
    assert [each["pool"] for each in results(cluster)] == order.split()


def test_nodes_whose_pools_come_in_another_order_do_not_share_a_verdict():
    # The remote device makes the selector fail, but only where the search gets that far.
    slices = [resource_slice(name, gpus(1), pool=pool) for name, pool in (("n", "z"), ("o", "a"))]
    slices.append(resource_slice(None, [device("blank")], pool="m", allNodes=True))
    cluster = on("1.36", node("o", labels={"is": "o"}), *slices)
    cluster.add(claim("p", wanted(1, f"{GPU}.index == 0")))
    cluster.add(pod("p", spec=using("p"), node_selector={"is": "o"}))
    assert got(cluster.run()) == ["r0 a/gpu-0"]


# Shared capacity.

VALUES = {"default": "2", "validValues": ["2", "4", "8"]}
STEPS = {"default": "3", "validRange": {"min": "3", "step": "3", "max": "10"}}


@pytest.mark.parametrize(
    ("policy", "request_", "consumed"),
    [
        (None, None, "16"),
        (None, "1500m", "1500m"),
        (None, "17", None),
        (VALUES, None, "2"),
        (VALUES, "3", "4"),
        (VALUES, "9", None),
        (STEPS, "1", "3"),
        (STEPS, "6", "6"),
        (STEPS, "6500m", "9"),
        (STEPS, "10", None),
        ({"default": "3", "validRange": {"min": "3"}}, "3500m", "3500m"),
    ],
)
def test_what_a_request_consumes(policy, request_, consumed):
    asked = wanted(capacity=asking(request_)) if request_ else wanted()
    cluster = on("1.36", resource_slice("n", [shared("d", "16", policy)]), *user("p", asked))
    if consumed:
        assert results(cluster)[0]["consumedCapacity"] == {"memory": consumed}
    else:
        assert causes(cluster)["devices"]["detail"].endswith("0 free, 1 short of capacity")


def test_a_device_is_shared_until_it_is_full_and_again_when_a_share_goes():
    cluster = on("1.36", resource_slice("n", [shared("d", "10")]))
    for name in "abcd":
        cluster.add(*user(name, wanted(capacity=asking("3"))))
    assert cluster.run().pending() == ["d"]
    assert len({results(cluster, name)[0]["shareID"] for name in "abc"}) == 3

    cluster.delete(Pod, "a")
    assert cluster.run_for(seconds=60).node_of("d") == "n"


FOUR = wanted(capacity=asking("4"))


@pytest.mark.parametrize(
    ("requests", "devices", "picked"),
    [
        ([FOUR] * 3, {}, "a a b"),
        ([FOUR | {"count": 2}], {}, "a b"),
        ([FOUR] * 2, {"constraints": [{"distinctAttribute": f"{DRIVER}/index"}]}, "a b"),
        ([FOUR, FOUR, *[wanted(capacity=asking("6"))] * 2], {}, "a b a b"),
        ([wanted(capacity={"requests": {"absent": "1"}})], {}, ""),
    ],
)
def test_the_requests_of_one_pod_share_devices(requests, devices, picked):
    offered = resource_slice("n", [shared("a", "10", index=0), shared("b", "10", index=1)])
    cluster = on("1.36", offered, *user("p", *requests, **devices))
    assert [each[-1] for each in got(cluster)] == picked.split()


def test_capacity_only_selects_among_devices_that_are_not_shared():
    offered = resource_slice("n", [device("small", "2"), device("large", "10")])
    cluster = on("1.36", offered, *user("p", FOUR), *user("q", FOUR))
    assert results(cluster) == [{"request": "r0", "driver": DRIVER, "pool": "n", "device": "large"}]
    assert cluster.pending() == ["q"]


def test_only_the_first_share_of_a_partition_consumes_its_counters():
    devices = [PARTS[0] | shared("whole", "12", size=4), PARTS[1]]
    cluster = on("1.36", *partitioned(devices), *user("a", FOUR, FOUR))
    cluster.add(*user("b", FOUR), *user("p", HALF))
    assert cluster.run().pending() == ["p"]


# Binding conditions.

CONDITIONS = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}
FABRIC = resource_slice(
    None, [device("d") | CONDITIONS | {"bindsToNode": True}], pool="fabric", allNodes=True
)


def report(cluster, **conditions):
    listed = [{"type": kind, "status": s, "reason": "Why"} for kind, s in conditions.items()]
    status = {"driver": DRIVER, "pool": "fabric", "device": "d", "conditions": listed}
    cluster.patch(ResourceClaim, "p", {"status": {"devices": [status]}})


def waiting(**options):
    cluster = Cluster(node("n"), device_class(), FABRIC, *user("p"), **options)
    report(cluster.run_for(seconds=0.5), Attached="False")
    return cluster


def failures(cluster):
    return [each.note for each in cluster.events if each.reason == "FailedScheduling"]


def test_a_pod_is_bound_once_its_device_is_ready():
    cluster = waiting().run_for(seconds=590)
    allocation = cluster.get(ResourceClaim, "p").raw["status"]["allocation"]
    assert results(cluster)[0].items() >= CONDITIONS.items()
    assert allocation["allocationTimestamp"]
    assert allocation["nodeSelector"] == allocation_on("n")["allocation"]["nodeSelector"]
    assert [(each.reason, each.note) for each in cluster.events] == [
        ("BindingConditionsPending", "waiting for binding conditions for device on node n")
    ]
    assert cluster.node_of("p") is None

    report(cluster, Attached="True")
    assert cluster.run_for(seconds=0.1).node_of("p") == "n"


@pytest.mark.parametrize(
    ("conditions", "error"),
    [
        ({"Broken": "True"}, 'device binding failed: claim=p, reason=Why, message=""'),
        ({"Broken": "False"}, "device binding timeout: claim=p"),
    ],
)
def test_a_device_that_does_not_become_ready_is_allocated_anew(conditions, error):
    cluster = waiting(args={"DynamicResources": {"bindingTimeout": "5s"}})
    report(cluster, **conditions)

    first, second = failures(cluster.run_for(seconds=SOON))
    assert first.endswith(error)
    assert "resourceclaim not available on the node. deallocation of ResourceClaim" in second
    # The simulated driver reports the second allocation as ready.
    assert cluster.node_of("p") == "n"


def test_a_failed_device_that_others_use_is_explained():
    cluster = waiting()
    other = {"resource": "pods", "name": "other", "uid": "other"}
    cluster.patch(ResourceClaim, "p", {"status": {"reservedFor": [other]}})
    report(cluster, Broken="True")
    assert "reason=Why" in causes(cluster.run_for(seconds=SOON))["device-binding"]["detail"]


def test_bad_binding_timeout():
    with pytest.raises(InputError, match="bindingTimeout: must be at least 1 second"):
        Cluster(args={"DynamicResources": {"bindingTimeout": "0s"}})


# Extended resources.

SERVING = device_class("served", extendedResourceName=RESOURCE)


def wants(name, count=1, resource=RESOURCE, **options):
    return pod(name, resources={resource: count}, **options)


def container(name, count, **fields):
    amounts = {"cpu": "1m", RESOURCE: str(count)}
    return {"name": name, "image": "x", "resources": {"limits": amounts}, **fields}


@pytest.mark.parametrize("resource", [RESOURCE, "deviceclass.resource.kubernetes.io/served"])
def test_a_class_serves_an_extended_resource(resource):
    objects = SERVING, resource_slice("n", gpus(3)), wants("p", 2, resource)
    assert f"Insufficient {resource}" in on("1.35", *objects).message("p")
    cluster = on("1.36", *objects)

    [made], bound = cluster.all(ResourceClaim), cluster.get(Pod, "p")
    assert bound.spec.node_name == "n"
    assert made.name.startswith("p-extended-resources-")
    assert made.extended_resources_of == bound.uid
    assert got(cluster, made.name) == [f"container-0-request-0 n/gpu-{i}" for i in range(2)]
    mapping = {"resourceName": resource, "requestName": "container-0-request-0"}
    assert bound.raw["status"]["extendedResourceClaimStatus"] == {
        "resourceClaimName": made.name,
        "requestMappings": [{"containerName": bound.spec.containers[0].name, **mapping}],
    }
    assert cluster.explain("p")["outcome"] == "fits"

    cluster.add(wants("q", 2, resource))
    assert cluster.run().message("q").startswith(f"{NO_FIT} still not schedulable")
    assert list(causes(cluster, "q")) == ["devices"]
    cluster.delete(Pod, "p")
    assert cluster.run_for(seconds=60).node_of("q") == "n"


def test_each_node_serves_the_resource_its_own_way():
    nodes = node("plugin", resources={RESOURCE: 1}), node("zero", resources={RESOURCE: 0})
    slices = [resource_slice(name, gpus(1)) for name in ("plugin", "zero")]
    cluster = on("1.36", SERVING, *nodes, *slices, *(wants(name) for name in "abc"))

    assert [got(cluster, each.name) for each in cluster.all(ResourceClaim)] == [
        ["container-0-request-0 zero/gpu-0"]
    ]
    assert len(cluster.pods_on("plugin")) == 1
    assert f"1 Insufficient {RESOURCE}, 2 cannot allocate all claims." in cluster.message("c")

    cluster.patch(Node, "plugin", {"status": {"allocatable": {RESOURCE: "0"}}})
    assert cluster.run_for(seconds=SOON).node_of("c") == "plugin"


def test_a_new_class_wakes_the_pod_and_the_newest_class_wins():
    cluster = on("1.36", resource_slice("n", gpus(1)), wants("p"))
    cluster.add(*(device_class(name, "false", extendedResourceName=RESOURCE) for name in "yz"))
    assert cluster.run_for(seconds=SOON).message("p").startswith(NO_FIT)
    assert "of class y," in causes(cluster)["devices"]["detail"]
    cluster.add(device_class("zz", extendedResourceName=RESOURCE))
    assert cluster.run_for(seconds=SOON).node_of("p") == "n"


def test_init_containers_use_the_devices_of_later_containers():
    sidecar = container("sidecar", 1, restartPolicy="Always")
    spec = {
        "initContainers": [container("first", 4), sidecar, container("second", 4)],
        "containers": [container("main", 2)],
    }
    cluster = on("1.36", SERVING, resource_slice("n", gpus(5)), pod("p", spec=spec))

    [made] = cluster.all(ResourceClaim)
    counts = {each.name[10:]: each.exactly.count for each in made.spec.devices.requests}
    assert counts == {"1-request-1": 1, "2-request-1": 2, "3-request-1": 2}
    status = cluster.get(Pod, "p").raw["status"]["extendedResourceClaimStatus"]
    mapped = sorted((m["containerName"], m["requestName"][10]) for m in status["requestMappings"])
    assert " ".join(map(":".join, mapped)) == (
        "first:1 first:2 first:3 main:3 second:2 second:3 sidecar:1"
    )


def test_an_extended_resource_and_a_claim_get_different_devices():
    objects = SERVING, resource_slice("n", gpus(2)), claim("p"), wants("p", spec=using("p"))
    cluster = on("1.36", *objects)
    taken = [each[-5:] for made in cluster.all(ResourceClaim) for each in got(cluster, made.name)]
    assert sorted(taken) == ["gpu-0", "gpu-1"]


@pytest.mark.parametrize("failing", ["create", "update", "patch_status", "bind"])
def test_a_failed_attempt_leaves_no_claim_and_frees_the_device(monkeypatch, failing):
    method, failed = getattr(MemoryApi, failing), []

    async def fail_once(api, *arguments, **options):
        if not failed:
            failed.append(arguments)
            raise ApiError(403, "no")
        return await method(api, *arguments, **options)

    monkeypatch.setattr(MemoryApi, failing, fail_once)
    gates = {"NominatedNodeNameForExpectation": False}
    cluster = on("1.36", SERVING, resource_slice("n", gpus(1)), wants("p"), feature_gates=gates)

    assert cluster.run_for(seconds=SOON).node_of("p") == "n"
    assert (cluster.attempts("p") > 1, len(cluster.all(ResourceClaim))) == (True, 1)


def test_a_pod_that_fails_before_its_claim_exists_wakes_others():
    class Refuse(Plugin):
        def permit(self, state, pod, node_name):
            return Status.wait(5) if pod.name == "a" else None

    cluster = on("1.36", SERVING, resource_slice("n", gpus(1)), plugins=[Refuse])
    cluster.add(wants("a"), wants("b"))
    assert cluster.run_for(seconds=SOON).node_of("b") == "n"


def test_a_pod_that_is_deleted_before_its_claim_exists_wakes_others():
    class Wait(Plugin):
        def sharing_key(self, pod):
            return None

        def permit(self, state, pod, node_name):
            return Status.wait(600) if pod.name == "a" else None

    cluster = on("1.36", SERVING, resource_slice("n", gpus(1)), plugins=[Wait])
    cluster.add(wants("a"), wants("b"))
    assert cluster.run_for(seconds=SOON).message("b").startswith(NO_FIT)
    cluster.delete(Pod, "a")
    assert cluster.run_for(seconds=SOON).node_of("b") == "n"


def test_a_claim_left_by_an_earlier_scheduler_is_deleted():
    cluster = on("1.36", SERVING, wants("p"))
    owner = {"kind": "Pod", "name": "p", "uid": cluster.get(Pod, "p").uid, "controller": True}
    left = claim("left", status=allocation_on("n", "gpu-0"))
    left["metadata"] |= {
        "annotations": {"resource.kubernetes.io/extended-resource-claim": "true"},
        "ownerReferences": [owner],
        "finalizers": ["resource.kubernetes.io/delete-protection"],
    }
    cluster.add(left, resource_slice("n", gpus(1)))

    assert cluster.run_for(seconds=SOON).node_of("p") == "n"
    assert "extended resource claim. deletion of ResourceClaim completed" in failures(cluster)[1]
    assert "left" not in [each.name for each in cluster.all(ResourceClaim)]


def test_fit_scores_the_devices_of_a_class():
    strategy = {"type": "MostAllocated", "resources": [{"name": RESOURCE}]}
    slices = resource_slice("n", gpus(4)), resource_slice("empty", gpus(4))
    others = node("empty"), node("plugin", resources={RESOURCE: 10})
    held = claim("held", status=allocation_on("n", "gpu-0", "gpu-1"))
    args = {"NodeResourcesFit": {"scoringStrategy": strategy}}
    cluster = on("1.36", SERVING, *slices, *others, held, args=args)

    def scores():
        nodes = cluster.explain(wants("p"))["nodes"]
        return {name: each["scores"]["NodeResourcesFit"] for name, each in nodes.items()}

    assert scores() == {"n": 75, "empty": 25, "plugin": 10}
    cluster.delete(ResourceClaim, "held")
    cluster.add(resource_slice("empty", gpus(2)))
    assert scores() == {"n": 25, "empty": 50, "plugin": 10}


def test_a_gang_counts_nodes_that_have_devices_and_no_device_plugin():
    group = {
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": {"name": "g"},
        "spec": {"minMember": 2},
    }
    members = [wants(name, labels={"scheduling.x-k8s.io/pod-group": "g"}) for name in "ab"]
    objects = SERVING, node("plugin", resources={RESOURCE: 1}), resource_slice("n", gpus(1))
    assert on("1.36", *objects, group, *members, plugins=[Coscheduling]).pending() == []


# Prioritized lists, and texts.

BIG_OR_SMALL = [wanted(1, f"{GPU}.big"), wanted(1, f"!{GPU}.big")]


def preference_scores(release, *more, claims=("p",)):
    slices = resource_slice("n", gpus(1, big=True)), resource_slice("b", gpus(1, big=False))
    cluster = on(release, node("b"), *slices, claim("p", BIG_OR_SMALL), *more)
    nodes = cluster.explain(pod("p", spec=using(*claims)))["nodes"]
    return [nodes[name]["scores"].get("DynamicResources") for name in "nb"]


@pytest.mark.parametrize(("release", "scores"), [("1.34", [None, None]), ("1.35", [200, 174])])
def test_second_choice(release, scores):
    assert preference_scores(release) == scores


def test_a_claim_that_was_allocated_earlier_adds_to_every_node():
    result = {"request": "r0/a1", "driver": DRIVER, "pool": "far", "device": "d"}
    earlier = claim(
        "earlier", BIG_OR_SMALL, status={"allocation": {"devices": {"results": [result]}}}
    )
    assert preference_scores("1.36", earlier, claims=("earlier", "p")) == [200, 2 * (1400 // 15)]


@pytest.mark.parametrize(("release", "count"), [("1.35", 1), ("1.36", 3)])
def test_a_later_alternative_for_all_devices(release, count):
    asked = [wanted(1, "false"), wanted("All")]
    offered = resource_slice("n", gpus(3))
    if release == "1.35":
        asked[0] = wanted(1, f"{GPU}.index == 0", capacity=asking("1Ti"))
    assert len(got(on(release, offered, *user("p", asked)))) == count


@pytest.mark.parametrize(
    ("release", "message"),
    [
        ("1.35", "0/1 nodes are available: 1 timed out trying to allocate devices."),
        ("1.36", 'running "DynamicResources" filter plugin: node n: timed out trying to allocate'),
    ],
)
def test_the_status_of_a_search_that_times_out(release, message):
    hard = [wanted(1, f"{GPU}.index != {index}") for index in range(20)]
    args = {"DynamicResources": {"filterTimeout": "5ms"}}
    cluster = on(release, resource_slice("n", gpus(19)), *user("p", *hard), args=args)
    assert cluster.message("p").startswith(message)


@pytest.mark.parametrize(
    ("release", "plain", "claiming"),
    [("1.36", "no new claims to deallocate, ", "still not schedulable, "), ("1.37", "", "")],
)
def test_what_post_filter_says(release, plain, claiming):
    cluster = on(release, pod("large", cpu=8), *user("p"))
    assert f"Insufficient cpu. {plain}preemption: " in cluster.message("large")
    assert cluster.message("p").startswith(f"{NO_FIT} {claiming}preemption: ")


@pytest.mark.parametrize(
    ("release", "error"),
    [
        ("1.36", "#0: CEL runtime error: no such key: x"),
        ("1.37", f"#0 on device {DRIVER}/n/gpu-0: CEL runtime error: no such key: x. consider "),
    ],
)
def test_the_text_of_a_selector_error(release, error):
    others = [each for i in range(40) for each in (node(f"o{i}"), resource_slice(f"o{i}", gpus(1)))]
    cluster = on(release, resource_slice("n", gpus(1)), *others, *user("p", wanted(1, f"{GPU}.x")))
    assert f"claim default/p: selector {error}" in cluster.message("p")

    cluster.add(pod("last", spec=using("p"), node_selector={"kubernetes.io/hostname": "o39"}))
    assert "no such key: x" in cluster.run().message("last")


@pytest.mark.parametrize(
    ("release", "scopes"),
    [("1.36", [["r0", "r1"], ["r0", "r1"], ["r0"]]), ("1.37", [None, ["r0"]])],
)
def test_configuration_in_an_allocation(release, scopes):
    opaque = {"opaque": {"driver": DRIVER, "parameters": {}}}
    config = [opaque | {"requests": names} for names in (["r0", "r1"], ["r0"])]
    cluster = on(
        release, resource_slice("n", gpus(2)), *user("p", wanted(), wanted(), config=config)
    )
    written = cluster.get(ResourceClaim, "p").raw["status"]["allocation"]["devices"]["config"]
    assert [each.get("requests") for each in written] == scopes


@pytest.mark.parametrize(
    ("offered", "advice"),
    [
        (tainted("NoSchedule"), f"Free devices on n have the taint {BROKEN}=fan:NoSchedule. "),
        (
            resource_slice("n", gpus(1), slices=2),
            "Pool n on n is incomplete, so none ",
        ),
    ],
)
def test_explain_says_what_to_do(tmp_path, offered, advice):
    path = tmp_path / "cluster.json"
    path.write_text(json.dumps([node("n").raw, SERVING, offered, wants("p").raw]))
    cluster = kubesched.load(path)
    [answer] = cluster.explain("p", emulated_version="1.36").to_dict()["pods"]
    [note] = answer["notes"]
    assert note.startswith(advice)


def test_an_added_node_gets_a_whole_pool_where_its_shape_has_part_of_one():
    slices = [
        resource_slice(name, [device(name)], name=name, pool="rack", slices=2) for name in "no"
    ]
    shape = Shape(node("n"), [node("n"), node("o"), *map(parse_object, slices)])
    cluster = on("1.36", *shape.named("new"), *user("p"))
    assert cluster.node_of("p") == "new"
