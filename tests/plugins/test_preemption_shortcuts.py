"""What the search for victims keeps or leaves out changes no victim."""

import asyncio
import random

import numpy as np
import pytest

from kubesched import PodDisruptionBudget, Preemptor
from kubesched.cluster import ClusterState
from kubesched.framework.filtering import Filtering
from kubesched.framework.preemption.budgets import Budgets
from kubesched.framework.services import MAX_EVICTIONS_UNDER_WAY
from kubesched.simulate.memory import MemoryApi
from kubesched.simulate.simulation import Simulation
from kubesched.testing import Cluster, node, pod
from kubesched.testing import cluster as kit
from tests.support.topology import HOST


def budget(name, app, allowed):
    return PodDisruptionBudget.from_dict(
        {
            "metadata": {"name": name, "namespace": "default", "uid": name},
            "spec": {"selector": {"matchLabels": {"app": app}}},
            "status": {"disruptionsAllowed": allowed},
        }
    )


def random_pod(chance, name, priority, on=None):
    peers = {"labelSelector": {"matchLabels": {"app": chance.choice("abc")}}, "topologyKey": HOST}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": [peers]}
    spread = peers | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    rules = [
        {},
        {"affinity": {"podAffinity": required}},
        {"affinity": {"podAntiAffinity": required}},
        {"topologySpreadConstraints": [spread]},
    ]
    return pod(
        name,
        cpu=chance.randint(1, 2 if on else 5),
        labels={"app": chance.choice("abc")},
        priority=priority,
        on=on,
        spec={} if on else chance.choice(rules),
    )


def outcome(seed):
    chance = random.Random(seed)
    nodes = [node(f"n{i}", cpu=7) for i in range(4)]
    running = [random_pod(chance, f"r{i}", chance.randrange(4), f"n{i % 4}") for i in range(16)]
    new = [random_pod(chance, f"p{i}", chance.randint(2, 4)) for i in range(6)]
    # With few candidates wanted, the search ends before it has come to all nodes.
    args = {"DefaultPreemption": {"minCandidateNodesAbsolute": chance.choice([1, 2, 100])}}
    with Cluster(*nodes, budget("b", "a", 1), *running, *new, args=args) as cluster:
        wakers = [each.rejected.wakers for each in cluster.run()._simulation.scheduler.queue]
        pending = cluster.run_for(100).pending()
        failures = wakers, [(cluster.message(name), cluster.attempts(name)) for name in pending]
        return {name: each.name for each in nodes for name in cluster.pods_on(each.name)}, failures


def test_fewer_runs_of_fewer_filters_give_the_same_victims_and_messages(monkeypatch):
    # While metrics are kept, as they are in the kit, the runs are upstream's.
    monkeypatch.setattr(
        kit, "Simulation", lambda config, seed, timing: Simulation(config, seed=seed)
    )
    quick = [outcome(seed) for seed in range(25)]
    monkeypatch.setattr(Filtering, "for_reprieve", lambda self: self)
    monkeypatch.setattr(Filtering, "takes_all_nodes", lambda self, state: False)

    assert quick == [outcome(seed) for seed in range(25)]
    # Two runs in a reprieve may name other wakers, but must spare the same pods.
    monkeypatch.setattr(Filtering, "nominees_only_hinder", lambda self, state: False)
    assert [placed for placed, _ in quick] == [outcome(seed)[0] for seed in range(25)]
    assert sum(sum(name[0] == "r" for name in placed) < 16 for placed, _ in quick) > 20


@pytest.mark.parametrize("seed", range(5))
def test_the_budgets_kept_for_a_pod_follow_every_change(seed):
    chance, cluster = random.Random(seed), ClusterState()
    pods = [pod(f"p{i}", labels={"app": chance.choice("abc")}) for i in range(12)]
    nodes = [0, 1] * 6
    kept = Budgets(cluster)
    for _ in range(40):
        changed = budget(chance.choice("xy"), chance.choice("abc"), chance.randrange(3))
        cluster.apply(changed, deleted=chance.random() < 0.2)
        assert kept.violations(pods, nodes) == Budgets(cluster).violations(pods, nodes)


def test_evictions_take_turns(monkeypatch):
    under_way, most, delete = set(), [], MemoryApi.delete

    async def slowly(self, victim):
        under_way.add(victim.uid)
        most.append(len(under_way))
        await asyncio.sleep(1)
        await delete(self, victim)
        under_way.remove(victim.uid)

    monkeypatch.setattr(MemoryApi, "delete", slowly)
    running = [pod(f"r{i}", cpu=1, on=f"n{i % 2}") for i in range(100)]
    urgent = [pod(f"p{i}", cpu=50, priority=1) for i in range(2)]
    with Cluster(node("n0", cpu=50), node("n1", cpu=50), *running, *urgent) as cluster:
        assert cluster.run_for(100).pending() == []
    assert (len(most), max(most)) == (100, MAX_EVICTIONS_UNDER_WAY)


def test_a_victim_that_a_plugin_names_twice_frees_its_room_once():
    class Twice(Preemptor):
        replaces_default_preemption = True

        def evictable(self, state, pod, nodes):
            lower = nodes.pods_below(pod.priority)
            return lower.select(np.append(np.arange(len(lower.ids)), lower.priorities.argmin()))

    running = [pod(f"r{rank}", cpu=1, priority=rank, on="n") for rank in range(3)]
    with Cluster(node("n", cpu=3), *running, pod("p", cpu=2, priority=9), plugins=[Twice]) as kit:
        assert kit.run_for(35).pods_on("n") == ["p", "r2"]
