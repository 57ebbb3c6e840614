"""What the search for victims keeps or leaves out changes no victim."""

import random

import pytest

from kubesched import PodDisruptionBudget
from kubesched.cluster import ClusterState
from kubesched.framework.filtering import Filtering
from kubesched.framework.preemption.budgets import Budgets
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
        return {each.name: cluster.pods_on(each.name) for each in nodes}


def test_reprieving_with_only_the_filters_that_read_pods_spares_the_same_ones(monkeypatch):
    # While metrics are kept, as they are in the kit, every filter runs.
    monkeypatch.setattr(
        kit, "Simulation", lambda config, seed, timing: Simulation(config, seed=seed)
    )
    quick = [outcome(seed) for seed in range(25)]
    monkeypatch.setattr(Filtering, "for_reprieve", lambda self, state: (self, True))

    assert quick == [outcome(seed) for seed in range(25)]
    evicting = [each for each in quick if sum(n[0] == "r" for v in each.values() for n in v) < 16]
    assert len(evicting) > 20


@pytest.mark.parametrize("seed", range(5))
def test_the_budgets_kept_for_a_pod_follow_every_change(seed):
    chance, cluster = random.Random(seed), ClusterState()
    pods = [(i % 2, pod(f"p{i}", labels={"app": chance.choice("abc")})) for i in range(12)]
    kept = Budgets(cluster)
    for _ in range(40):
        changed = budget(chance.choice("xy"), chance.choice("abc"), chance.randrange(3))
        cluster.apply(changed, deleted=chance.random() < 0.2)
        assert kept.violations(pods) == Budgets(cluster).violations(pods)
