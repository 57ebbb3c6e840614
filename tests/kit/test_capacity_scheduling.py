import re

import pytest

from kubesched import Pod
from kubesched.plugins.capacityscheduling import CapacityScheduling, ElasticQuota
from kubesched.testing import Cluster, node, pod
from tests.kit.test_coscheduling import FLUSHED, GPU, bound, cluster_of, group, members

AT_ONCE = {"terminationGracePeriodSeconds": 0}


def quota(namespace, least, most=None):
    """In CPUs, unless they are dicts."""
    given = {"min": least} | ({} if most is None else {"max": most})
    spec = {key: each if isinstance(each, dict) else {"cpu": each} for key, each in given.items()}
    return ElasticQuota.from_dict({"metadata": {"name": "q", "namespace": namespace}, "spec": spec})


def pods(team, count, *, start=0, cpu=1, spec=AT_ONCE, **more):
    names = (f"{team}{n}" for n in range(start, start + count))
    return [pod(name, namespace=team, cpu=cpu, spec=spec, **more) for name in names]


def shared(cpu, *objects, nodes=1):
    return cluster_of(nodes, *objects, cpu=cpu, plugins=[CapacityScheduling])


def running(cluster, teams="ab"):
    spaces = [each.namespace for each in cluster.all(Pod) if each.spec.node_name]
    return [spaces.count(team) for team in teams]


def cause_of(cluster, name):
    (kind,) = set(re.findall(r"'kind': '(quota-\w+)'", str(cluster.explain(name))))
    return kind


def test_a_team_borrows_up_to_its_max_and_follows_changes():
    cluster = shared(16, quota("a", 2, 3), quota("b", 4), *pods("a", 5), pod("free", cpu=9)).run()
    assert (running(cluster), cluster.node_of("free")) == ([3, 0], "n0")
    assert "a would pass its quota's max of 3 cpu" in cluster.message("a/a4")
    assert cause_of(cluster, "a/a4") == "quota-max"
    cluster.add(quota("a", 2, 4))
    assert running(cluster.run_for(11)) == [4, 0]
    cluster.delete(ElasticQuota, "a/q")
    assert running(cluster.run_for(11)) == [5, 0]


def test_only_unused_guarantees_are_lent_however_empty_the_cluster():
    cluster = shared(99, quota("a", 1), quota("b", 2), *pods("b", 1, on="n0"), *pods("a", 3)).run()
    assert "a is over its guarantee of 1 cpu, and nobody has any to lend" in (
        cluster.message("a/a2")
    )
    assert cause_of(cluster, "a/a2") == "quota-min"
    cluster.delete(Pod, "b/b0")
    assert running(cluster.run_for(11)) == [3, 0]


def test_a_max_that_omits_memory_forbids_it_but_not_an_extended_resource():
    limits = quota("a", {"cpu": 4, "memory": "4Gi", GPU: 1}, 4)
    wanting = *pods("a", 1, memory="1Gi"), *pods("a", 1, start=1, resources={GPU: 1})
    cluster = shared(0, node("g", resources={GPU: 1}), limits, *wanting, nodes=0).run()
    assert cluster.pending() == ["a/a0"]
    assert "max of 0 memory" in cluster.message("a/a0")


def test_a_quota_that_cannot_be_read_is_named():
    cluster = shared(4, quota("a", "lots"), *pods("a", 1)).run()
    assert "ElasticQuota a/q is wrong: 'lots' is not" in cluster.message("a/a0")


@pytest.mark.parametrize("cpu", [6, 99])
@pytest.mark.parametrize("grace", [0, 30])
def test_a_team_takes_back_its_guarantee_and_no_more_whatever_the_priorities(cpu, grace):
    spec = {"terminationGracePeriodSeconds": grace}
    borrowers = pods("b", 6, priority=9, on="n0", spec=spec)
    cluster = shared(cpu, quota("a", 2), quota("b", 4), *borrowers, *pods("a", 4)).run()
    cluster.add(*pods("b", 2, start=6, priority=9))
    assert running(cluster.run_for(100)) == [2, 4]
    assert len({each.regarding.uid for each in cluster.events if each.reason == "Preempted"}) == 2


def test_pods_that_reclaim_at_once_evict_only_what_they_need():
    slow = {"terminationGracePeriodSeconds": 30}
    cluster = shared(4, quota("a", 16), quota("b", 0), *pods("b", 16, spec=slow), nodes=4).run()
    cluster.add(*pods("a", 3))
    assert len({each.status.nominated_node_name for each in cluster.run().all(Pod)}) > 1
    assert running(cluster.run_for(45)) == [3, 13]


def test_a_borrower_does_not_take_the_room_that_is_being_reclaimed():
    quotas = quota("a", 2), quota("b", 0), quota("idle", 9)
    slow = pods("b", 1, start=1, on="n0", spec={"terminationGracePeriodSeconds": 30})
    cluster = shared(2, *quotas, *pods("b", 1, on="n0"), *slow, *pods("a", 1, cpu=2)).run()
    cluster.add(*pods("b", 1, start=2, priority=9))
    assert "room kept for another quota's guarantee" in cluster.run_for(5).message("b/b2")
    cluster.delete(Pod, "a/a0")
    assert (cluster.run_for(11).node_of("b/b2"), cluster.metric(FLUSHED)) == ("n0", 0)


def test_no_more_is_taken_than_was_borrowed():
    quotas = quota("a", 3), quota("b", 3)
    cluster = shared(4, *quotas, *pods("b", 4, on="n0"), *pods("a", 1, cpu=3)).run_for(60)
    assert running(cluster) == [0, 4]
    assert "a is guaranteed 3 cpu, but others have borrowed it" in cluster.message("a/a0")


@pytest.mark.parametrize(
    ("preemptor", "victim", "evicts"),
    [("a", "a", True), ("a", "b", False), ("a", "x", False), ("x", "b", False), ("x", "y", True)],
)
def test_priority_counts_only_within_a_quota_or_outside_all(preemptor, victim, evicts):
    objects = node("n0", cpu=1), quota("a", 0), quota("b", 9), *pods(victim, 1, on="n0")
    cluster = Cluster(
        *objects, *pods(preemptor, 1, start=1, priority=9), plugins=[CapacityScheduling]
    )
    assert (cluster.run_for(60).pending() == []) == evicts


def test_a_configuration_for_scheduler_plugins_works():
    named = {"enabled": [{"name": "CapacityScheduling"}]}
    plugins = {"preFilter": named, "postFilter": named | {"disabled": [{"name": "*"}]}}
    head = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    config = head | {"profiles": [{"plugins": plugins | {"reserve": named}}]}
    objects = node("n0", cpu=9), quota("a", 1), quota("b", 1), *pods("b", 2, on="n0"), *pods("a", 1)
    assert running(Cluster(*objects, config=config).run_for(60)) == [1, 1]


def test_reclaiming_spares_a_gang_and_a_budget_when_another_pod_will_do():
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "db", "namespace": "b"},
        "spec": {"selector": {"matchLabels": {"app": "db"}}},
    }
    borrowers = [
        *members("g", 2, namespace="b", on="n0"),
        *pods("b", 1, on="n0", labels={"app": "db"}),
        *pods("b", 1, start=1, on="n0", priority=9),
    ]
    quotas = quota("a", 1), quota("b", 3)
    cluster = shared(4, *quotas, budget, group("g", 2, "b"), *borrowers, *pods("a", 1)).run_for(60)
    assert [each.regarding.name for each in cluster.events if each.reason == "Preempted"] == ["b1"]


@pytest.mark.parametrize(("size", "expected"), [(2, (2, 0)), (3, (0, 3))])
def test_a_gang_reclaims_only_if_all_of_it_is_within_the_guarantee(size, expected):
    borrowers = group("old", 3, "b"), *members("old", 3, namespace="b")
    cluster = shared(1, quota("a", 2), quota("b", 2), *borrowers, nodes=4).run()
    cluster.add(group("new", size, "a"), *members("new", size, namespace="a"))
    cluster.run_for(60)
    assert (bound(cluster, "new"), bound(cluster, "old")) == expected


def test_a_gang_that_would_pass_its_max_holds_nothing_and_says_so():
    gang = group("g", 3, "a"), *members("g", 3, namespace="a")
    cluster = shared(9, quota("a", 2, 2), quota("b", 2), *gang).run()
    assert "2 of 3 members fit; g-2: a would pass its quota's max" in cluster.message("a/g-0")
    cluster.add(quota("a", 2, 3))
    assert bound(cluster.run_for(11), "g") == 3
