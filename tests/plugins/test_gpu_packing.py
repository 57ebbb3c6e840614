import random

import pytest

from kubesched import Node, Pod
from kubesched.devices import ResourceSlice
from kubesched.plugins import gpupacking
from kubesched.testing import Cluster, node, pod
from tests.support import devices
from tests.support.devices import asking, claim, resource_slice, shared, using, wanted

GPU = "nvidia.com/gpu"
PROFILE = {
    "plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "GpuPacking"}]}},
    "pluginConfig": [{"name": "GpuPacking", "args": {"driver": devices.DRIVER}}],
}


def cluster_of(*objects, **options):
    return Cluster(devices.device_class(), *objects, config={"profiles": [PROFILE]}, **options)


def machine(name, gpus, cpu=64, **fields):
    return node(name, cpu=cpu, resources={GPU: gpus}, **fields)


def task(name, gpus=1, cpu=1, **fields):
    return pod(name, cpu=cpu, resources={GPU: gpus} if gpus else {}, **fields)


def gated(count, gpus, name="gated", spec=None, **fields):
    """Pods that are seen, but take no room."""
    spec = {"schedulingGates": [{"name": "later"}]} | (spec or {})
    return [task(f"{name}-{n}", gpus, spec=spec, **fields) for n in range(count)]


def claiming(name, *requests):
    return claim(name, *requests), pod(name, spec=using(name))


def place(cluster, *objects):
    cluster.add(*objects)
    return cluster.run().node_of(objects[-1].name)


def scores(cluster, asked):
    nodes = cluster.explain(asked)["nodes"]
    return {
        name: its["scores"]["GpuPacking"] for name, its in nodes.items() if not its["rejections"]
    }


@pytest.mark.parametrize(("usual", "best"), [(2, "three"), (3, "two")])
def test_the_mix_decides_which_remainder_is_of_use(usual, best):
    cluster = cluster_of(machine("two", 2), machine("three", 3), *gated(9, usual))
    assert place(cluster, task("new")) == best


def test_small_pods_leave_whole_nodes_free():
    cluster = cluster_of(*(machine(f"n{n}", 4) for n in range(4)))
    assert len({place(cluster, task(f"p{n}")) for n in range(8)}) == 2


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_pod_keeps_off_the_cpu_that_free_gpus_need(gpus):
    nodes = machine("lean", 2, cpu=16), machine("ample", 4, cpu=64)
    assert place(cluster_of(*nodes, *gated(9, 1, cpu=8)), task("new", gpus, cpu=14)) == "ample"


def test_a_model_that_pods_insist_on_is_kept_for_them():
    nodes = machine("rare", 2, labels={"model": "a"}), machine("common", 8)
    cluster = cluster_of(*nodes, *gated(3, 1, node_selector={"model": "a"}))
    assert scores(cluster, task("new")) == {"common": 100, "rare": 0}
    cluster.patch(Node, "rare", {"metadata": {"labels": {"model": "b"}}})
    assert scores(cluster, task("new")) == {"common": 0, "rare": 100}


def test_with_no_gpus_it_prefers_no_node():
    assert set(scores(cluster_of(node("a"), node("b", cpu=8)), pod("new", cpu=1)).values()) == {100}


def test_the_mix_outlasts_its_pods_but_is_bounded(monkeypatch):
    monkeypatch.setattr(gpupacking, "_MOST_PODS", 10)
    cluster = cluster_of(machine("two", 2), machine("three", 3), *(old := gated(100, 2))).run()
    for each in old:
        cluster.delete(Pod, each.name)
    assert scores(cluster, task("new"))["three"] == 100
    cluster.add(*gated(10, 3, "later"))
    assert scores(cluster, task("new"))["two"] == 100


def test_an_undone_trial_leaves_the_mix_alone():
    cluster = cluster_of(machine("two", 2), machine("three", 3), *gated(1, 2)).run()
    state = cluster._simulation.scheduler.cluster

    async def try_pods():
        async with state.transaction():
            for number, each in enumerate(gated(20, 3, "tried")):
                state.apply(each.patched({"metadata": {"uid": str(number)}}))

    cluster._simulation.between_cycles(try_pods)
    assert scores(cluster, task("new"))["three"] == 100


@pytest.mark.parametrize("served_by_class", [False, True])
def test_devices_are_packed(served_by_class):
    names = [f"n{n}" for n in range(4)]
    slices = [resource_slice(name, devices.gpus(4)) for name in names]
    served = devices.device_class("served", extendedResourceName=GPU)
    cluster = cluster_of(*map(node, names), *slices, served, emulated_version="1.36")
    asks = ([task(f"p{n}")] if served_by_class else claiming(f"p{n}") for n in range(8))
    assert len({place(cluster, *each) for each in asks}) == 2


@pytest.mark.parametrize(("usual", "best"), [("20Gi", "large"), ("30Gi", "small")])
def test_a_share_goes_where_the_rest_of_the_device_is_of_use(usual, best):
    sizes = {"small": "20Gi", "large": "30Gi"}
    slices = [resource_slice(name, [shared("gpu", size)]) for name, size in sizes.items()]
    cluster = cluster_of(*map(node, sizes), *slices, claim("usual", wanted(capacity=asking(usual))))
    cluster.add(*gated(9, 0, spec=using("usual")))
    assert place(cluster, *claiming("new", wanted(capacity=asking("10Gi")))) == best


def test_shares_fill_one_device_before_the_next():
    names = [f"n{n}" for n in range(6)]
    slices = [resource_slice(name, [shared("gpu", "30Gi")]) for name in names]
    cluster = cluster_of(*map(node, names), *slices)
    third = wanted(capacity=asking("10Gi"))
    assert len({place(cluster, *claiming(f"p{n}", third)) for n in range(6)}) == 2


def test_devices_that_a_selector_insists_on_are_kept():
    slices = resource_slice("a", devices.gpus(1, x=1)), resource_slice("b", devices.gpus(4, x=2))
    picky = claim("picky", wanted(1, f"{devices.GPU}.x == 1"))
    cluster = cluster_of(node("a"), node("b"), *slices, picky, claim("lost", wanted(of="none")))
    cluster.add(*gated(3, 0, spec=using("picky")), *gated(1, 0, "lost", spec=using("lost")))
    assert place(cluster, *claiming("new")) == "b"


def test_a_running_pod_counts_even_if_its_claim_is_listed_later():
    slices = [resource_slice(name, devices.gpus(n)) for name, n in {"a": 2, "b": 3, "c": 2}.items()]
    cluster = cluster_of(*map(node, "abc"), *slices, pod("old", on="c", spec=using("old"))).run()
    held = devices.allocation_on("c", "gpu-0", "gpu-1", users=["old"])
    cluster.add(claim("old", wanted(2), status=held))
    assert place(cluster, *claiming("new")) == "b"


@pytest.mark.parametrize("seed", range(5))
def test_scores_do_not_depend_on_what_was_asked_before(seed):
    def last_scores(ask_on_the_way):
        chance, names = random.Random(seed), ["a", "b"]
        cluster = cluster_of(*(machine(name, 64) for name in names))
        for step in range(25):
            name, kind = f"x{step}", chance.randrange(5)
            if kind == 0:
                cards = [shared(f"g{n}", "40Gi") for n in range(chance.randint(1, 4))]
                cluster.add(node(name), resource_slice(name, cards))
                names.append(name)
            elif kind == 1 and len(names) > 2:
                cluster.delete(ResourceSlice, gone := names.pop(chance.randrange(2, len(names))))
                cluster.delete(Node, gone)
            elif kind == 2:
                cluster.add(task(name, chance.randint(1, 4)))
            else:
                cluster.add(*claiming(name, wanted(capacity=asking(f"{chance.randint(5, 30)}Gi"))))
            cluster.run()
            if ask_on_the_way:
                scores(cluster, task("asked"))
        return scores(cluster, pod("new", cpu=3)), [cluster.pods_on(name) for name in names]

    assert last_scores(True) == last_scores(False)
