"""A fresh list of pods is applied in slices, between which pods are scheduled."""

import random

import pytest

from kubesched import Status, testing
from kubesched.manifests import Manifests
from kubesched.objects import Node, Pod
from kubesched.scheduler import relist
from kubesched.scheduler.config import load_config
from kubesched.simulate.simulation import Simulation
from tests.support.scripted import scripted


@pytest.fixture
def simulation(monkeypatch):
    monkeypatch.setattr(relist, "SLICE_STEPS", 1)
    with Simulation(load_config(None)) as simulation:
        simulation.load(Manifests([]))
        yield simulation


def listed(name, node_name, uid=None, version="900", cpu="1"):
    metadata = {"uid": uid or f"new-{name}", "resourceVersion": version}
    return testing.pod(name, on=node_name, cpu=cpu).patched({"metadata": metadata})


@pytest.mark.parametrize("seed", range(20))
def test_no_room_appears_between_slices(simulation, seed):
    """Every node is full before and after, with pods that went, came or were made again."""
    chance, nodes = random.Random(seed), [f"n{index}" for index in range(6)]
    for name in nodes:
        simulation.api.add(testing.node(name, cpu="1"))
        simulation.api.add(testing.pod(f"was-on-{name}", on=name, cpu="1"))
    simulation.api.add(testing.pod("waiting", cpu="1"))
    simulation.run(30)
    cluster = simulation.scheduler.cluster
    names = chance.sample([f"{each}-{name}" for each in ("was-on", "new") for name in nodes], 6)
    pods = [cluster.objects(Pod).get("waiting", "default"), *map(listed, names, nodes)]
    chance.shuffle(pods)

    simulation.scheduler.replace(Pod, pods)
    simulation.run(60)

    assert [[each.name for each in cluster.node(name).pods] for name in nodes] == [
        [name] for name in names
    ]
    assert simulation.scheduler.queue.get(cluster.objects(Pod).get("waiting", "default"))


def test_pods_are_scheduled_meanwhile_and_later_reports_win(simulation):
    simulation.api.add(testing.node("n1", cpu="1"))
    simulation.api.add(testing.pod("waiting", cpu="2"))
    simulation.run(30)
    scheduler, order = simulation.scheduler, []
    pods = scheduler.cluster.objects(Pod)
    scheduler.cluster.subscribe_to_placements(lambda old, new: new and order.append(new.name))
    many = [listed(f"p{index}", "n1", cpu="0") for index in range(50)]

    scheduler.replace(Pod, [pods.get("waiting", "default"), *many])
    scheduler.notify(many[-1], deleted=True)
    simulation.api.add(testing.node("n2", cpu="2"))
    simulation.run(60)

    assert order.index("waiting") < order.index("p49")
    assert {each.name for each in pods} == {"waiting", *(each.name for each in many[:-1])}
    assert pods.get("waiting", "default").spec.node_name == "n2"


@pytest.mark.parametrize("source", ["files", "lists"])
def test_pods_that_come_first_are_not_woken_by_each_object_that_follows(source):
    calls, nodes = [], [testing.node(f"n{index}") for index in range(10)]
    plugin = scripted("Gate", calls, pre_enqueue=Status.unresolvable("not yet"))
    waiting = listed("waiting", "")
    with Simulation(load_config(None, [plugin])) as simulation:
        simulation.load(Manifests([waiting, *nodes] if source == "files" else []))
        if source == "lists":
            simulation.scheduler.replace(Pod, [waiting])
            simulation.scheduler.replace(Node, nodes)
        simulation.run(1)
    assert calls == ["Gate.pre_enqueue"]
