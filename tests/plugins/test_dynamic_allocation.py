"""Which devices a claim gets, and what a pod is told when it gets none."""

import itertools
import random

import pytest

from kubesched import Features, Node, Pod
from kubesched.cluster import ClusterState
from kubesched.explain.evaluator import Evaluator
from kubesched.framework.cyclestate import CycleState
from kubesched.objects import InputError
from kubesched.objects.devices import DeviceClass, DeviceTaintRule, ResourceClaim, ResourceSlice
from kubesched.plugins.dynamicresources import search
from kubesched.plugins.dynamicresources.cel import CelSelector
from kubesched.plugins.dynamicresources.demand import DeviceDemand
from kubesched.plugins.dynamicresources.inventory import DeviceInventory
from kubesched.plugins.dynamicresources.ledger import DeviceLedger
from kubesched.plugins.dynamicresources.node_fits import NodeFit, NodeFits
from kubesched.plugins.dynamicresources.pools import WholePool
from kubesched.scheduler.config import load_config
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


def finish(coroutine):
    try:
        while True:
            coroutine.send(None)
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


def demand_of(*claims, release="1.34"):
    classes = {"gpu": DeviceClass.from_dict(device_class())}
    typed = [ResourceClaim.from_dict(each) for each in claims]
    return DeviceDemand(typed, classes, CelSelector, Features.of(release))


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
        whole = WholePool([ResourceSlice.from_dict(resource_slice("n", devices))], (), Features())
        pools = [whole.seen_through(("n",))]
        asked = [wanted(count, f"{GPU}.kind != {kind}") for count, kind in requests]
        demand = demand_of(claim("c", *asked, constraints=SAME_NUMA * same_numa))
        found = finish(search.DeviceSearch(demand, demand.candidates(pools, {})).run())

        assert (found and tuple(int(offer.id[2]) for _, offer in found.picks)) == expected
        solved += found is not None
    assert 30 < solved < 140


VARIED = [
    *FOUR,
    shared("big", "10", index=4, numa=0),
    partition("half-0", 1, index=5, numa=1),
    partition("half-1", 2, index=6, numa=1),
    device("slow", index=7, numa=1) | {"bindingConditions": ["Attached"]},
    device("blank"),
]


def random_change(rng, cluster):
    name, other = rng.choice("abcde"), rng.choice("abcde")
    pool = rng.choice([name, name, name, "c-rack"])
    shape = {"generation": rng.choice([1, 1, 1, 2]), "slices": rng.choice([1, 1, 1, 2])}
    devices = rng.sample(VARIED, rng.randint(1, 4))
    reach = rng.choice([{"allNodes": True}, {"nodeSelector": IN_ZONE_A}])
    taken = allocation_on(pool, *(each["name"] for each in devices[:2]))
    for result in taken["allocation"]["devices"]["results"]:
        if result["device"] == "big":
            result |= {"shareID": "1", "consumedCapacity": {"memory": rng.choice("258")}}
    own_nodes = [each | rng.choice([reach, {"nodeName": other}]) for each in devices]
    counters = {"sharedCounters": counter_set(2)} if rng.random() < 0.9 else {}
    changed = rng.choice(
        [
            node(name, zone=rng.choice("ab")).raw,
            resource_slice(name, devices, name=name, pool=pool, **shape, **counters),
            resource_slice(name, devices, name=f"moving-{other}", pool=f"{name}-2", **counters),
            resource_slice(None, devices, pool=rng.choice(["c-rack", "row"]), **reach, **shape),
            resource_slice(None, own_nodes, pool="b-mesh", perDeviceNodeSelection=True, **counters),
            taint_rule("rule", rng.choice([{"pool": pool}, {"device": devices[0]["name"]}])),
            claim(other, status=taken),
            claim(name, status=taken),
        ]
    )
    changed["metadata"]["uid"] = changed["metadata"]["name"]
    cluster.apply(parse_object(changed), deleted=rng.random() < 0.3)
    if rng.random() < 0.05:
        cluster.age_caches()


def verdict_from_scratch(cluster, demand, name):
    """On a cluster that has only this node, and has seen no change."""
    fresh = ClusterState(lambda pod: True, features=demand.features)
    fresh.apply(cluster.node(name).node)
    inventory = DeviceInventory(fresh)
    for kind in (ResourceSlice, ResourceClaim, DeviceTaintRule):
        for each in cluster.objects(kind):
            fresh.apply(each)
    searching = NodeFits(inventory).search(demand, 0)
    try:
        found = finish(searching.run())
    except search.SearchError:
        return NodeFit.FAILS_ON_A_DEVICE, 0
    if found is None:
        return NodeFit.INVALID_POOLS if searching.met_invalid_pool else NodeFit.NO_FIT, 0
    return NodeFit.FITS, sum(each.preference for each in found.chosen)


@pytest.mark.parametrize(("seed", "release"), list(enumerate(["1.34", "1.35", "1.36", "1.37"] * 2)))
def test_kept_verdicts_equal_fresh_ones_after_any_changes(seed, release, monkeypatch):
    monkeypatch.setattr("kubesched.plugins.dynamicresources.node_fits._SPARE_ENTRIES", 0)
    rng = random.Random(seed)
    cluster = ClusterState(lambda pod: True, features=Features.of(release))
    inventory = DeviceInventory(cluster)
    odd, part = wanted(1, f"{GPU}.?numa.orValue(0) == 1"), wanted(capacity=asking("4"))
    demands = [
        demand_of(*claims, release=release)
        for claims in (
            [claim("c", wanted(2), constraints=SAME_NUMA)],
            [claim("c", wanted(3, f"{GPU}.index > 0")), claim("d")],
            [claim("c", wanted("All", f"{GPU}.numa == 1"))],
            [claim("c", part, [odd, part])],
        )
    ]
    all_fits, seen = [NodeFits(inventory) for _ in demands], set()
    for _ in range(250):
        for _ in range(rng.randint(1, 3)):
            random_change(rng, cluster)
        demand, fits = rng.choice(list(zip(demands, all_fits, strict=True)))
        nodes = cluster.nodes
        rows = nodes.rows[rng.randrange(2) :]
        finish(fits.update(demand, rows, 0))
        kept = [(min(fits.verdicts[r], NodeFit.FAILS_ON_A_DEVICE), fits.scores[r]) for r in rows]
        assert kept == [verdict_from_scratch(cluster, demand, n) for n in nodes.select(rows).names]
        seen.update(verdict for verdict, _ in kept)
    assert len(seen) >= 3

    for kind in (ResourceClaim, ResourceSlice, Node):
        for each in list(cluster.objects(kind)):
            cluster.apply(each, deleted=True)
    inventory.refresh()
    remembered = vars(inventory) | vars(cluster.shared(DeviceLedger))
    assert not [name for name, value in remembered.items() if isinstance(value, dict) and value]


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
