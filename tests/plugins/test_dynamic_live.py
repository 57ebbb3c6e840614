"""Claims on the real control plane, with the real kube-scheduler as the judge."""

import json
import re

import pytest

from kubesched.sandbox import wait_until
from kubesched.sandbox.binaries import find_binaries
from tests.differential.generator.gated_devices import GATES, RULES_API
from tests.support.control_plane import ControlPlane
from tests.support.devices import (
    DRIVER,
    GPU,
    LIBRARY_EXPRESSIONS,
    allocation_on,
    asking,
    claim,
    device,
    device_class,
    devices_in,
    gpus,
    resource_slice,
    shared,
    taint_rule,
    using,
    wanted,
)
from tests.support.plane import node, placements, pod, scheduled_condition, wait_for_node
from tests.support.proxy import Fault
from tests.support.run import start_kubesched

MEMORY = f'device.capacity["{DRIVER}"].memory'
DEVICES = [
    device(f"gpu-{i}", f"{16 + 8 * i}Gi", index=i, numa=i % 2, firmware={"version": f"1.{i * 3}.0"})
    for i in range(6)
]


def config(name, *requests):
    opaque = {"opaque": {"driver": DRIVER, "parameters": {"from": name}}}
    return opaque | ({"requests": list(requests)} if requests else {})


CASES = {
    "count": ([wanted(2)], {}),
    "all": ([wanted("All", f"{MEMORY}.isGreaterThan(quantity('40Gi'))")], {}),
    "admin": ([wanted(2, adminAccess=True), wanted(1)], {}),
    "backtrack": (
        [wanted(2), wanted(1, f"{GPU}.firmware.isGreaterThan(semver('1.12.0'))")],
        {"constraints": [{"matchAttribute": f"{DRIVER}/numa"}]},
    ),
    "config": (
        [[wanted(7), wanted(1)], wanted(1)],
        {"config": [config("any"), config("both", "r0", "r1"), config("unused", "r0/a0")]},
    ),
    "later-all": ([[wanted(2, f"{GPU}.index == 5"), wanted("All", f"{GPU}.index < 3")]], {}),
    "functions": (
        [
            wanted(1, f"!has(device.attributes['other.io'].x) && [int({GPU}.index), 2].min() == 2"),
            wanted(1, f"{MEMORY}.sub(1).asInteger() % 10 == 5 && 'a12'.find('[0-9]+') == '12'"),
        ],
        {},
    ),
}


def allocate_each_case(client, scheduler):
    """Each case has a node of its own, so its claim sees all devices free."""
    for case, (requests, rest) in CASES.items():
        name = f"{scheduler}-{case}"
        client.create(claim(name, *requests, **rest))
        spec = using(name) | {"schedulerName": scheduler, "nodeSelector": {"case": case}}
        client.create(pod(name, **spec))
    allocations = {}
    for case in CASES:
        name = f"{scheduler}-{case}"
        assert wait_for_node(client, name) == case
        written = client.get("ResourceClaim", name)
        uid = client.get("Pod", name)["metadata"]["uid"]
        assert written["status"]["reservedFor"] == [{"resource": "pods", "name": name, "uid": uid}]
        allocations[case] = written["metadata"]["finalizers"], written["status"]["allocation"]
        client.patch_status("ResourceClaim", name, {"allocation": None, "reservedFor": None})
    return allocations


def test_claims_get_the_same_allocations_as_from_kube_scheduler(plane):
    client = plane.client
    admin = {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}}
    client.patch("Namespace", "default", admin)
    client.create(device_class(config=[config("class")]))
    for case in CASES:
        client.create(node(case, labels={"case": case}))
        client.create(resource_slice(case, DEVICES))

    upstream = plane.start_scheduler({"profiles": [{"schedulerName": "upstream"}]})
    expected = allocate_each_case(client, "upstream")
    upstream.stop()
    start_kubesched(plane, {"profiles": [{"schedulerName": "ours"}]})

    assert allocate_each_case(client, "ours") == expected
    client.patch(
        "Namespace", "default", {"metadata": {"labels": dict.fromkeys(admin["metadata"]["labels"])}}
    )


def test_no_device_is_given_twice_when_writes_fail_or_lose_their_answers(plane, proxy):
    client = plane.client
    client.create_many([node("n"), device_class(), resource_slice("n", gpus(4))])
    start_kubesched(plane, server=proxy.url)
    faults = [
        proxy.inject(fault, method="PUT", path="/status", times=2)
        for fault in (Fault.LOSE_REPLY, Fault.ERROR)
    ]
    names = [f"p{index}" for index in range(6)]
    client.create_many([claim(name) for name in names])
    client.create_many([pod(name, **using(name)) for name in names])

    def settled():
        bound = [name for name, where in placements(client).items() if where]
        told = all(scheduled_condition(each) for each in client.list("Pod"))
        return told and len(bound) >= 4 and bound

    bound = wait_until(settled, "four pods to be bound")
    claims = {each["metadata"]["name"]: each for each in client.list("ResourceClaim")}
    assert [rule.hits for rule in faults] == [2, 2]
    assert sorted(each for name in names for each in devices_in(claims[name])) == [
        f"r0 n/gpu-{index}" for index in range(4)
    ]
    assert all(claims[name]["status"]["reservedFor"][0]["name"] == name for name in bound)


def test_a_claim_that_another_scheduler_allocated_can_be_shared(plane):
    # The test client writes JSON with spaces, which the server keeps in opaque parameters.
    client = plane.client
    status = allocation_on("n", "gpu-0", users=["first"])
    status["allocation"]["devices"]["config"] = [config("<a & b>") | {"source": "FromClass"}]
    client.create(node("n"))
    created = client.create(claim("shared"))
    path = client.path("ResourceClaim", "shared", "default")
    client.request("PUT", f"{path}/status", created | {"status": status})
    start_kubesched(plane)

    client.create(pod("second", **using("shared")))

    assert wait_for_node(client, "second") == "n"
    written = client.get("ResourceClaim", "shared")["status"]
    assert [each["name"] for each in written["reservedFor"]] == ["first", "second"]
    assert written["allocation"] == status["allocation"]


@pytest.fixture(scope="module")
def _gated_plane():
    binaries = find_binaries("1.34")
    with ControlPlane(binaries=binaries, feature_gates=GATES, runtime_config=[RULES_API]) as plane:
        yield plane


@pytest.fixture
def gated(_gated_plane):
    yield _gated_plane
    _gated_plane.wipe()


def start_both(plane):
    plane.start_scheduler({"profiles": [{"schedulerName": "upstream"}]})
    flags = ["--feature-gates=DRAExtendedResource=true"]
    start_kubesched(plane, {"profiles": [{"schedulerName": "ours"}]}, flags)


def anonymous(value, scheduler):
    """Without what differs from one pod, or one run, to the next."""
    text = json.dumps(value).replace(scheduler, "")
    random = r'"(uid|shareID|allocationTimestamp)": "[^"]*"|(?<=-extended-resources-)\w{5}'
    return re.sub(random, "", text)


def test_gated_features_write_what_kube_scheduler_writes(gated):
    client, gpu = gated.client, "example.com/gpu"
    conditions = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}
    policy = {"default": "1Gi", "validRange": {"min": "1Gi", "step": "512Mi"}}
    devices = [
        device("tainted", kind="whole"),
        device("whole", kind="whole"),
        shared("shared", "16Gi", policy, kind="shared"),
        device("slow", kind="slow") | conditions,
    ]
    client.create(taint_rule("rule", {"device": "tainted"}, api=RULES_API))
    client.create(device_class())
    client.create(device_class("whole", f"{GPU}.kind == 'whole'", extendedResourceName=gpu))
    for name in ("upstream", "ours"):
        client.create_many([node(name, labels={"is": name}), resource_slice(name, devices)])
    start_both(gated)

    written = {}
    for name in ("upstream", "ours"):
        share = wanted(1, "device.allowMultipleAllocations", capacity=asking("1200Mi"))
        client.create(claim(name, share, wanted(1, f"{GPU}.kind == 'slow'")))
        spec = {"schedulerName": name, "nodeSelector": {"is": name}}
        extended = pod(f"{name}-extended", **spec)
        extended["spec"]["containers"][0]["resources"] = {"limits": {gpu: "1"}}
        client.create_many([extended, pod(name, **spec, **using(name))])

        def events(name=name):
            found = client.list("Event.events.k8s.io/v1")
            return [each["note"] for each in found if each["regarding"]["name"] == name]

        assert wait_until(events, "an event") == [
            f"waiting for binding conditions for device on node {name}"
        ]
        assert not placements(client).get(name)
        ready = {"type": "Attached", "status": "True", "reason": "Test", "message": ""}
        ready["lastTransitionTime"] = "2025-01-01T00:00:00Z"
        status = {"driver": DRIVER, "pool": name, "device": "slow", "conditions": [ready]}
        client.patch_status("ResourceClaim", name, {"devices": [status]})
        assert wait_for_node(client, f"{name}-extended") == name

        mapping = client.get("Pod", f"{name}-extended")["status"]["extendedResourceClaimStatus"]
        made = client.get("ResourceClaim", mapping["resourceClaimName"])
        # Upstream stamps every allocation, though only binding conditions need that.
        made["status"]["allocation"].pop("allocationTimestamp", None)
        made["metadata"]["ownerReferences"][0].pop("blockOwnerDeletion", None)
        fields = "generateName", "annotations", "ownerReferences", "finalizers"
        allocation = client.get("ResourceClaim", name)["status"]["allocation"]
        parts = mapping, [made["metadata"][each] for each in fields], made["spec"], made["status"]
        written[name] = anonymous([*parts, allocation], name)

    assert written["ours"] == written["upstream"]
    assert '"1536Mi"' in written["ours"]
    assert [wait_for_node(client, name) for name in written] == list(written)


def test_the_library_expressions_are_true_for_kube_scheduler(plane):
    client = plane.client
    client.create_many([node("n"), device_class(), resource_slice("n", gpus(32))])
    plane.start_scheduler()
    for index, expression in enumerate(LIBRARY_EXPRESSIONS):
        client.create(claim(f"p{index}", wanted(1, expression)))
        client.create(pod(f"p{index}", **using(f"p{index}")))

    wait_until(lambda: all(map(scheduled_condition, client.list("Pod"))), "all to be tried")
    where = placements(client)
    assert [
        each for index, each in enumerate(LIBRARY_EXPRESSIONS) if f"p{index}" not in where
    ] == []
