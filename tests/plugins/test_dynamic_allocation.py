"""Which devices a claim gets, and what a pod is told when it gets none."""

import itertools
import random

import pytest

from kubesched import Node, Pod
from kubesched.cluster import ClusterState
from kubesched.explain import Evaluator
from kubesched.framework.cyclestate import CycleState
from kubesched.objects import InputError, parse_object
from kubesched.objects.devices import DeviceClass, ResourceClaim, ResourceSlice
from kubesched.plugins.dynamicresources import search
from kubesched.plugins.dynamicresources.cel import CelSelector
from kubesched.plugins.dynamicresources.demand import DeviceDemand
from kubesched.plugins.dynamicresources.inventory import DeviceInventory
from kubesched.plugins.dynamicresources.node_fits import NodeFit, NodeFits
from kubesched.plugins.dynamicresources.pools import gather_pools
from kubesched.scheduler.config import load_config
from kubesched.testing import Cluster, node, pod
from tests.support.devices import (
    DRIVER,
    GPU,
    allocation_on,
    claim,
    device,
    device_class,
    devices_in,
    gpus,
    resource_slice,
    using,
    wanted,
)

NO_FIT = "0/1 nodes are available: 1 cannot allocate all claims. still not schedulable"
SAME_NUMA = [{"matchAttribute": f"{DRIVER}/numa"}]
FOUR = [device(f"gpu-{index}", index=index, numa=index % 2) for index in range(4)]
IN_ZONE_A = {
    "nodeSelectorTerms": [
        {
            "matchExpressions": [
                {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["a"]}
            ]
        }
    ]
}


def schedule(*objects, **options):
    base = [node("n", zone="a"), device_class()]
    return Cluster(*base, *objects, pod("p", spec=using("c")), **options).run()


def got(cluster, name="c"):
    return devices_in(cluster.get(ResourceClaim, name).raw)


def finish(steps):
    try:
        while True:
            next(steps)
    except StopIteration as finished:
        return finished.value


@pytest.mark.parametrize(
    ("asked", "devices"),
    [
        pytest.param(claim("c", wanted(2)), "r0:0 r0:2", id="first free ones"),
        pytest.param(claim("c", wanted(1, f"{GPU}.index > 2")), "r0:3", id="selector"),
        pytest.param(claim("c", wanted("All", f"{GPU}.numa == 0")), "r0:0 r0:2", id="all"),
        pytest.param(claim("c", wanted("All")), "", id="all, but one is taken"),
        pytest.param(claim("c", wanted("All", "false")), "", id="all of none"),
        pytest.param(claim("c", wanted(4)), "", id="too many"),
        pytest.param(claim("c", wanted(), wanted(1, f"{GPU}.index == 0")), "r0:2 r1:0", id="back"),
        pytest.param(claim("c", wanted(3), constraints=SAME_NUMA), "", id="constraint"),
        pytest.param(claim("c", [wanted(4), wanted(1)]), "r0/a1:0", id="second choice"),
        pytest.param(claim("c", wanted(2, adminAccess=True)), "r0:0 r0:1", id="admin access"),
        pytest.param(
            claim("c", wanted(2), constraints=[{"distinctAttribute": f"{DRIVER}/numa"}]),
            "r0:0 r0:3",
            id="distinct",
        ),
    ],
)
def test_choice_of_devices(asked, devices):
    other = claim("other", status=allocation_on("n", "gpu-1", users=["someone"]))
    cluster = schedule(resource_slice("n", FOUR), other, asked)

    assert got(cluster) == [each.replace(":", " n/gpu-") for each in devices.split()]
    assert cluster.node_of("p") if devices else cluster.message("p").startswith(NO_FIT)


def test_admin_access_takes_nothing_from_others():
    cluster = schedule(resource_slice("n", gpus(1)), claim("c", wanted(adminAccess=True)))
    cluster.add(claim("d"), pod("q", spec=using("d")))
    assert got(cluster.run(), "d") == got(cluster) == ["r0 n/gpu-0"]


def test_only_the_newest_generation_of_a_pool_counts_even_if_incomplete():
    old = resource_slice("n", [device("a-old")], name="old")
    new = resource_slice("n", [device("new")], name="new", generation=2, slices=2)
    assert got(schedule(old, new, claim("c"))) == ["r0 n/new"]


@pytest.mark.parametrize(
    ("offered", "fits"),
    [
        (resource_slice("n", [device("d") | {"consumesCounters": [{"counterSet": "x"}]}]), False),
        (resource_slice("n", [device("d") | {"bindingConditions": ["Attached"]}]), False),
        (resource_slice(None, gpus(1), pool="x", perDeviceNodeSelection=True), False),
        (resource_slice("n", [device("d") | {"taints": [{"effect": "NoSchedule"}]}]), True),
    ],
)
def test_fields_of_features_that_are_off(offered, fits):
    assert bool(schedule(offered, claim("c")).node_of("p")) == fits


@pytest.mark.parametrize(
    ("reach", "selector"), [({"allNodes": True}, None), ({"nodeSelector": IN_ZONE_A}, IN_ZONE_A)]
)
def test_a_remote_device_ties_the_claim_only_to_the_nodes_that_reach_it(reach, selector):
    cluster = schedule(resource_slice(None, gpus(2), pool="rack", **reach), claim("c", wanted(2)))
    allocation = cluster.get(ResourceClaim, "c").raw["status"]["allocation"]
    assert allocation.get("nodeSelector") == selector


@pytest.mark.parametrize(
    ("offered", "asked", "error"),
    [
        (
            resource_slice("n", gpus(1), slices=2),
            wanted("All"),
            f"claim default/c, request r0: asks for all devices, but resource pool {DRIVER}/n "
            "is currently being updated",
        ),
        (
            resource_slice("n", gpus(1) * 2),
            wanted(),
            "pool n is invalid: duplicate device name gpu-0",
        ),
        (
            resource_slice("n", gpus(1)),
            wanted(33),
            "claim default/c: number of requested devices 33 exceeds the claim limit of 32",
        ),
        (
            resource_slice("n", gpus(1)),
            wanted(capacity={}),
            "claim default/c, request r0: has capacity requests, "
            "but the DRAConsumableCapacity feature is disabled",
        ),
    ],
)
def test_errors(offered, asked, error):
    cluster = schedule(offered, claim("c", asked))
    assert cluster.message("p") == f'running "DynamicResources" filter plugin: {error}'


def test_an_error_names_its_own_claim_and_the_node_that_passed_the_other_plugins():
    cluster = Cluster(device_class())
    for name in "ab":
        cluster.add(node(name, labels={"is": name}), resource_slice(name, FOUR))
    for name in "ab":
        cluster.add(claim(name, wanted("All"), constraints=SAME_NUMA))
        cluster.add(pod(name, spec=using(name), node_selector={"is": name}))
    for name in "ab":
        start = f"claim default/{name}, request r0: cannot add device {DRIVER}/{name}/gpu-1 "
        assert start in cluster.run().message(name)


def test_one_device_too_few_is_seen_without_trying_every_order():
    cluster = schedule(resource_slice("n", gpus(31)), claim("c", wanted(16), wanted(16)))
    assert cluster.message("p").startswith(NO_FIT)


def test_a_hard_search_times_out_on_real_time_and_spares_easy_nodes():
    # Each request refuses another device, so no two devices are interchangeable.
    hard = claim("c", *[wanted(1, f"{GPU}.index != {index}") for index in range(20)])
    args = {"DynamicResources": {"filterTimeout": "20ms"}}
    cluster = schedule(resource_slice("n", gpus(19)), hard, args=args)
    assert "1 timed out trying to allocate devices" in cluster.message("p")

    cluster.add(node("roomy"), resource_slice("roomy", gpus(21)))
    assert cluster.run_for(seconds=2).node_of("p") == "roomy"


@pytest.mark.parametrize(("value", "fault"), [("-1s", "zero or positive"), ("5", "not a duration")])
def test_bad_filter_timeout(value, fault):
    with pytest.raises(InputError, match=f"filterTimeout: .*{fault}"):
        Cluster(args={"DynamicResources": {"filterTimeout": value}})


def test_causes_name_the_request_and_give_the_numbers_of_the_node():
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    evaluator = Evaluator(load_config(header, ()))
    objects = [
        device_class(),
        resource_slice("n", FOUR),
        claim("held", status=allocation_on("n", "gpu-1")),
        claim("big", wanted(3, f"{GPU}.index > 0")),
        claim("close", wanted(3), constraints=SAME_NUMA),
        claim("odd", wanted(of="tpu")),
    ]
    evaluator.load([node("n"), node("bare"), *map(parse_object, objects)])

    def causes(name, node_name):
        asking = pod("p", spec=using(name))
        plugin = evaluator.framework_for(asking).plugins["DynamicResources"]
        found = plugin.explain_node(CycleState(), asking, evaluator.cluster.node(node_name))
        return [(each.kind, each.summary, each.detail) for each in found]

    summary = "too few free devices for claim big, request r0"
    assert causes("big", "n") == [
        ("devices", summary, "wants 3 of class gpu, 3 of 4 match, 2 free")
    ]
    assert causes("big", "bare") == [
        ("devices", summary, "wants 3 of class gpu, node has no devices")
    ]
    assert f"the same {DRIVER}/numa for claim close" in causes("close", "n")[0][1]
    assert causes("held", "bare") == [
        ("allocated-claim", "claim held is already allocated elsewhere", "has n/gpu-1")
    ]
    assert causes("held", "n") == []
    assert causes("odd", "n") == [
        ("missing-device-class", "request r0: device class tpu does not exist", "")
    ]


def demand_of(*claims):
    classes = {"gpu": DeviceClass.from_dict(device_class())}
    return DeviceDemand([ResourceClaim.from_dict(each) for each in claims], classes, CelSelector)


def test_the_search_finds_the_first_solution_of_trying_every_order():
    rng = random.Random(1)
    solved = 0
    for _ in range(150):
        traits = [(rng.randrange(3), rng.randrange(2)) for _ in range(6)]
        requests = [(rng.randint(1, 2), rng.randrange(4)) for _ in range(rng.randint(1, 3))]
        same_numa = rng.random() < 0.4
        refused = [kind for count, kind in requests for _ in range(count)]
        expected = next(
            (
                order
                for order in itertools.permutations(range(6), len(refused))
                if all(traits[each][0] != kind for each, kind in zip(order, refused, strict=True))
                and (not same_numa or len({traits[each][1] for each in order}) == 1)
            ),
            None,
        )

        devices = [device(str(i), kind=kind, numa=numa) for i, (kind, numa) in enumerate(traits)]
        pools = gather_pools([ResourceSlice.from_dict(resource_slice("n", devices))])
        asked = [wanted(count, f"{GPU}.kind != {kind}") for count, kind in requests]
        demand = demand_of(claim("c", *asked, constraints=SAME_NUMA * same_numa))
        found = finish(search.DeviceSearch(demand, demand.candidates(pools, ())).run())

        assert (found and tuple(int(offer.id[2]) for _, offer in found.picks)) == expected
        solved += found is not None
    assert 30 < solved < 140


def random_change(rng, cluster):
    # Remote pools sort last, so that a search from scratch meets pools in the same order.
    name, other = rng.choice("abcde"), rng.choice("abcde")
    pool = rng.choice([name, name, name, "rack"])
    shape = {"generation": rng.choice([1, 1, 1, 2]), "slices": rng.choice([1, 1, 1, 2])}
    devices = rng.sample(FOUR, rng.randint(1, 4))
    reach = rng.choice([{"allNodes": True}, {"nodeSelector": IN_ZONE_A}])
    taken = allocation_on(pool, *(each["name"] for each in devices[:2]))
    changed = rng.choice(
        [
            node(name, zone=rng.choice("ab")).raw,
            resource_slice(name, devices, name=name, pool=pool, **shape),
            resource_slice(name, devices, name=f"moving-{other}", pool=f"{name}-2"),
            resource_slice(None, devices, pool=rng.choice(["rack", "row"]), **reach, **shape),
            claim(other, status=taken),
            claim(name, status=taken),
        ]
    )
    changed["metadata"]["uid"] = changed["metadata"]["name"]
    cluster.apply(parse_object(changed), deleted=rng.random() < 0.3)
    if rng.random() < 0.05:
        cluster.age_caches()


def verdict_from_scratch(cluster, demand, target):
    reached = [
        each
        for each in cluster.objects(ResourceSlice)
        if each.spec.node_name == target.name
        or each.spec.all_nodes
        or (each.spec.node_selector and each.spec.node_selector.matches(target))
    ]
    taken = {id for each in cluster.objects(ResourceClaim) for id in each.status.allocation.taken}
    try:
        found = finish(
            search.DeviceSearch(demand, demand.candidates(gather_pools(reached), taken)).run()
        )
    except search.SearchError:
        return NodeFit.FAILS
    return NodeFit.FITS if found else NodeFit.NO_FIT


@pytest.mark.parametrize("seed", range(8))
def test_kept_verdicts_equal_fresh_ones_after_any_changes(seed, monkeypatch):
    monkeypatch.setattr("kubesched.plugins.dynamicresources.node_fits._SPARE_ENTRIES", 0)
    rng, cluster = random.Random(seed), ClusterState(lambda pod: True)
    inventory = cluster.shared(DeviceInventory)
    demands = [
        demand_of(claim("c", wanted(2), constraints=SAME_NUMA)),
        demand_of(claim("c", wanted(3, f"{GPU}.index > 0")), claim("d")),
        demand_of(claim("c", wanted("All", f"{GPU}.numa == 1"))),
    ]
    all_fits = [NodeFits(inventory) for _ in demands]
    for _ in range(250):
        for _ in range(rng.randint(1, 3)):
            random_change(rng, cluster)
        demand, fits = rng.choice(list(zip(demands, all_fits, strict=True)))
        nodes = cluster.nodes
        rows = nodes.rows[rng.randrange(2) :]
        finish(fits.update(demand, rows, 0))
        assert [min(each, NodeFit.FAILS) for each in fits.verdicts[rows]] == [
            verdict_from_scratch(cluster, demand, each.node) for each in nodes.select(rows)
        ]

    for kind in (ResourceClaim, ResourceSlice, Node):
        for each in list(cluster.objects(kind)):
            cluster.apply(each, deleted=True)
    inventory.refresh()
    assert not any((inventory.taken, inventory._by_pool, inventory._local, inventory._remote))


def test_only_the_node_that_changed_is_looked_at_again(monkeypatch):
    cluster = Cluster(device_class())
    for index in range(50):
        name = f"n{index}"
        cluster.add(node(name), resource_slice(name, gpus(4, serial=name)))
    cluster.add(claim("c0"), pod("p0", spec=using("c0")))
    cluster.run()
    looks, candidates = [], DeviceDemand.candidates
    monkeypatch.setattr(
        DeviceDemand, "candidates", lambda *args: looks.append(1) or candidates(*args)
    )

    cluster.add(claim("c1"), pod("p1", spec=using("c1")))

    assert cluster.run().get(Pod, "p1").spec.node_name
    # To see the last pod's node, to judge it, and to pick this pod's devices.
    assert len(looks) == 3


def test_a_changed_class_is_judged_afresh():
    cluster = schedule(resource_slice("n", FOUR), claim("c"))
    cluster.add(device_class("gpu", "false"), claim("d"), pod("q", spec=using("d")))
    assert cluster.run().message("q").startswith(NO_FIT)
