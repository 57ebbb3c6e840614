import random

import pytest

from kubesched import Pod
from kubesched.objects import InputError
from kubesched.plugins.coscheduling import Coscheduling
from kubesched.plugins.coscheduling.gangs import LABEL, PodGroup
from kubesched.testing import Cluster, node, pod
from tests.support.scripted import scripted
from tests.support.topology import term

FLUSHED = "scheduler_pod_scheduled_after_flush_total"
ATTEMPTS = "scheduler_schedule_attempts_total"


def group(name, min_member, **spec):
    return PodGroup.from_dict(
        {"metadata": {"name": name}, "spec": {"minMember": min_member} | spec}
    )


def members(name, count, *, start=0, cpu=1, apart=False, **more):
    """Members that are `apart` want a node each, which only Filter can tell."""
    rule = {"requiredDuringSchedulingIgnoredDuringExecution": [term("solo")]}
    labels = {LABEL: name} | ({"app": "solo"} if apart else {})
    spec = {"affinity": {"podAntiAffinity": rule}} if apart else more.pop("spec", None)
    names = (f"{name}-{n}" for n in range(start, start + count))
    return [pod(each, cpu=cpu, labels=labels, spec=spec, **more) for each in names]


def cluster_of(count, *objects, cpu=1, plugins=(), **args):
    nodes = [node(f"n{n}", cpu=cpu) for n in range(count)]
    return Cluster(*nodes, *objects, plugins=[Coscheduling, *plugins], args={"Coscheduling": args})


def bound(cluster, name):
    return sum(p.labels.get(LABEL) == name and bool(p.spec.node_name) for p in cluster.all(Pod))


def holding(cluster):
    return cluster._simulation.scheduler.sizes()["assumed_pods"]


def test_a_gang_starts_when_its_last_member_arrives():
    cluster = cluster_of(3, group("a", 3), *members("a", 2)).run()
    assert "PodGroup default/a has fewer pods than its minMember of 3" in cluster.message("a-0")
    assert holding(cluster) == 0
    cluster.add(*members("a", 1, start=2))
    assert bound(cluster.run(), "a") == 3


def test_a_gang_waits_for_its_group_and_follows_changes_to_it():
    cluster = cluster_of(2, *members("a", 3), pod("single")).run()
    assert "PodGroup default/a does not exist" in cluster.message("a-0")
    assert cluster.node_of("single")
    cluster.add(group("a", 3))
    assert "no room for its minMember of 3" in cluster.run().message("a-0")
    cluster.add(group("a", 2))
    assert bound(cluster.run(), "a") == 2


def test_a_group_in_another_namespace_is_another_gang():
    cluster = cluster_of(4, group("a", 2), *members("a", 1), *members("a", 1, namespace="other"))
    assert bound(cluster.run(), "a") == 0


def test_gated_members_count_once_their_gates_are_gone():
    gated = members("a", 1, start=1, spec={"schedulingGates": [{"name": "wait"}]})
    cluster = cluster_of(2, group("a", 2), *members("a", 1), *gated).run()
    assert holding(cluster) == 0
    cluster.patch(Pod, "a-1", {"spec": {"schedulingGates": None}})
    assert bound(cluster.run(), "a") == 2


def test_members_that_are_bound_count():
    cluster = cluster_of(3, group("a", 3), *members("a", 2, cpu="500m", on="n0"))
    cluster.add(*members("a", 1, start=2))
    assert bound(cluster.run(), "a") == 3


def test_a_member_that_fits_nowhere_does_not_stop_a_gang_that_can_spare_it():
    pods = [*members("a", 1), *members("a", 1, start=1, cpu=9), *members("a", 1, start=2)]
    assert cluster_of(2, group("a", 2), *pods).run().pending() == ["a-1"]


def test_min_resources_must_be_free():
    filler = pod("filler", cpu=1, on="n0")
    cluster = cluster_of(3, filler, group("a", 2, minResources={"cpu": "3"}), *members("a", 2))
    assert "cannot get its minResources: too little cpu" in cluster.run().message("a-0")
    cluster.delete(Pod, "filler")
    assert bound(cluster.run(), "a") == 2


def test_a_minimum_that_is_no_quantity_is_named():
    cluster = cluster_of(1, group("a", 1, minResources={"cpu": "lots"}), *members("a", 1))
    assert "default/a has wrong minResources: 'lots' is not" in cluster.run().message("a-0")


@pytest.mark.parametrize("apart", [False, True])
def test_of_two_gangs_that_compete_for_room_for_one_each_runs_in_turn(apart):
    a, b = members("a", 3, apart=apart), members("b", 3, apart=apart)
    mixed = [each for pair in zip(a, b, strict=True) for each in pair]
    cluster = cluster_of(4, group("a", 3), group("b", 3), *mixed, cpu=4 if apart else 1).run()
    assert (bound(cluster, "a"), bound(cluster, "b"), holding(cluster)) == (3, 0, 0)
    for each in a:
        cluster.delete(Pod, each.name)
    assert bound(cluster.run(), "b") == 3


@pytest.mark.parametrize("apart", [False, True])
def test_gangs_that_cannot_fit_hold_nothing_and_wait_quietly_until_they_can(apart):
    pods = [*members("a", 4, apart=apart), *members("b", 5, apart=apart)]
    cluster = cluster_of(3, group("a", 4), group("b", 5), *pods, cpu=4 if apart else 1).run()
    attempts = cluster.metric(ATTEMPTS)
    assert holding(cluster) == 0
    assert attempts <= 3 * len(pods)
    assert cluster.run_for(200).metric(ATTEMPTS) == attempts
    cluster.add(node("n3", cpu=1))
    assert bound(cluster.run(), "a") == 4
    assert cluster.run_for(3600).metric(ATTEMPTS) < 30 * len(pods)
    assert (holding(cluster), cluster.metric(FLUSHED)) == (0, 0)


@pytest.mark.parametrize(("spec", "limit"), [({"scheduleTimeoutSeconds": 10}, 10), ({}, 45)])
def test_room_is_held_only_until_the_time_out(spec, limit):
    stuck = scripted("Stuck", pre_enqueue=lambda self, pod: pod.name == "a-1" or None)
    objects = group("a", 2, **spec), *members("a", 2)
    cluster = cluster_of(2, *objects, plugins=[stuck], permitWaitingTimeSeconds=45)
    assert holding(cluster.run_for(limit - 1)) == 1
    assert holding(cluster.run_for(2)) == 0
    assert holding(cluster.run_for(100)) == 0


def test_a_gang_preempts_only_if_all_of_it_could_then_fit():
    low = [pod(f"low-{n}", cpu=1, on=f"n{n}") for n in range(3)]
    cluster = cluster_of(3, *low, group("a", 4), *members("a", 4, priority=10)).run_for(100)
    assert len(cluster.all(Pod)) == 7
    cluster.add(group("a", 3))
    assert bound(cluster.run_for(45), "a") == 3


def test_a_gang_that_evicted_in_vain_does_not_evict_the_replacement():
    objects = pod("victim", cpu=4, on="n0"), group("a", 2)
    cluster = cluster_of(1, *objects, *members("a", 2, apart=True, priority=10), cpu=4)
    assert cluster.run_for(60).pods_on("n0") == []
    cluster.add(pod("replacement", cpu=4))
    assert cluster.run_for(1800).pods_on("n0") == ["replacement"]
    cluster.add(node("n1"))
    assert bound(cluster.run_for(45), "a") == 2


def test_backoff_delays_the_next_round_but_loses_no_news():
    objects = group("a", 3), *members("a", 3, apart=True)
    cluster = cluster_of(2, *objects, cpu=4, podGroupBackoffSeconds=20).run()
    cluster.add(node("n2"))
    assert bound(cluster.run_for(19), "a") == 0
    assert bound(cluster.run_for(2), "a") == 3


def test_a_gang_may_be_larger_than_the_number_of_binds_under_way():
    assert bound(cluster_of(10, group("a", 100), *members("a", 100), cpu=10).run(), "a") == 100


def test_a_bad_argument_is_refused():
    with pytest.raises(InputError, match="permitWaitingTimeSeconds: must be greater than 0"):
        cluster_of(1, permitWaitingTimeSeconds=0)


@pytest.mark.parametrize("seed", range(25))
def test_gangs_are_whole_and_none_that_fits_is_left_waiting(seed):
    chance, sizes, apart = random.Random(seed), {}, seed % 2
    cluster = cluster_of(5, cpu=4 if apart else 1)
    for step in range(12):
        if running := [name for name in sizes if bound(cluster, name) and chance.random() < 0.4]:
            for n in range(sizes.pop(running[0])):
                cluster.delete(Pod, f"{running[0]}-{n}")
        arrivals = []
        for name in [f"g{step}x{n}" for n in range(chance.randint(0, 2))]:
            sizes[name] = chance.randint(1, 6)
            arrivals += group(name, sizes[name]), *members(name, sizes[name], apart=apart)
        chance.shuffle(arrivals)
        for each in arrivals:
            cluster.add(each)
            if chance.random() < 0.3:
                cluster.run()
        cluster.run_for(chance.choice([0, 3]))
        free = 5 - sum(bound(cluster, name) for name in sizes)
        assert holding(cluster) == 0
        for name, size in sizes.items():
            assert bound(cluster, name) == size or (bound(cluster, name) == 0 and size > free)
