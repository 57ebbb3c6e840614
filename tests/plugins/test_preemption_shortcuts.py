"""What the search for victims keeps or leaves out changes no victim."""

import asyncio
import random

import pytest

from kubesched import PodDisruptionBudget
from kubesched.cluster import ClusterState
from kubesched.framework.filtering import Filtering
from kubesched.framework.handle import Handle
from kubesched.framework.preemption.budgets import Budgets
from kubesched.framework.preemption.evictions import MAX_EVICTIONS_UNDER_WAY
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
    with Cluster(*nodes, budget("b", "a", 1), *running, *new).run_for(100) as cluster:
        messages = {name: cluster.message(name) for name in cluster.pending()}
        return {name: each.name for each in nodes for name in cluster.pods_on(each.name)}, messages


def test_fewer_runs_of_fewer_filters_give_the_same_victims_and_messages(monkeypatch):
    # While metrics are kept, as they are in the kit, the runs are upstream's.
    monkeypatch.setattr(
        kit, "Simulation", lambda config, seed, timing: Simulation(config, seed=seed)
    )
    quick = [outcome(seed) for seed in range(25)]
    monkeypatch.setattr(Filtering, "for_reprieve", lambda self: self)
    monkeypatch.setattr(Filtering, "takes_all_nodes", lambda self, state: False)

    assert quick == [outcome(seed) for seed in range(25)]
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
    under_way, most, evict = set(), [], Handle.evict

    async def slowly(self, victim, preemptor):
        under_way.add(victim.uid)
        most.append(len(under_way))
        await asyncio.sleep(1)
        await evict(self, victim, preemptor)
        under_way.remove(victim.uid)

    monkeypatch.setattr(Handle, "evict", slowly)
    running = [pod(f"r{i}", cpu=1, on=f"n{i % 2}") for i in range(100)]
    urgent = [pod(f"p{i}", cpu=50, priority=1) for i in range(2)]
    with Cluster(node("n0", cpu=50), node("n1", cpu=50), *running, *urgent) as cluster:
        assert cluster.run_for(100).pending() == []
    assert (len(most), max(most)) == (100, MAX_EVICTIONS_UNDER_WAY)
