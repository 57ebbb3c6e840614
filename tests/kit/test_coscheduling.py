import asyncio
import random
from collections import Counter

import pytest

from kubesched import Plugin, Pod, Preemptor, Status
from kubesched.objects import InputError
from kubesched.plugins.coscheduling import (
    ANNOTATION,
    LABEL,
    PREFERRED_TOPOLOGY,
    REQUIRED_TOPOLOGY,
    Coscheduling,
    PodGroup,
    VolcanoPodGroup,
)
from kubesched.plugins.queueing import FairShare
from kubesched.testing import Cluster, node, pod
from tests.support.scripted import scripted
from tests.support.topology import term

GPU = "nvidia.com/gpu"
FLUSHED = "scheduler_pod_scheduled_after_flush_total"
ATTEMPTS = "scheduler_schedule_attempts_total"


def group(name, min_member, namespace="default", kind=PodGroup, **spec):
    metadata = {"name": name, "namespace": namespace}
    return kind.from_dict({"metadata": metadata, "spec": {"minMember": min_member} | spec})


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
    assert "2 of 3 members fit" in cluster.run().message("a-0")
    cluster.add(group("a", 2))
    assert bound(cluster.run(), "a") == 2


@pytest.mark.parametrize("first", range(3))
def test_a_gang_wakes_though_the_member_that_is_rechecked_is_one_too_many(first):
    pods = members("a", 3)
    cluster = cluster_of(2, pods.pop(first), *pods).run()
    cluster.add(group("a", 2))
    assert bound(cluster.run_for(11), "a") == 2


@pytest.mark.parametrize(("minimum", "left"), [(2, 2), (3, 0)])
def test_a_member_that_is_deleted_while_the_gang_binds_frees_the_others(minimum, left):
    class SlowVolume(Plugin):
        async def pre_bind(self, state, pod, node_name):
            await asyncio.sleep(20 if pod.name != "a-0" else 0)

    cluster = cluster_of(3, group("a", minimum), *members("a", 3), plugins=[SlowVolume]).run_for(5)
    assert (bound(cluster, "a"), holding(cluster)) == (0, 3)
    cluster.delete(Pod, "a-0")
    assert (bound(cluster.run_for(60), "a"), holding(cluster)) == (left, 0)
    cluster.add(*members("a", 1, start=3))
    assert bound(cluster.run_for(60), "a") == 3


def volcano_members(name, count):
    return [pod(f"{name}-{n}", cpu=1, annotations={ANNOTATION: name}) for n in range(count)]


def test_a_volcano_group_is_a_gang_and_is_not_written_offline():
    cluster = cluster_of(2, *volcano_members("a", 3)).run()
    assert "PodGroup default/a does not exist" in cluster.message("a-0")
    cluster.add(group("a", 3, kind=VolcanoPodGroup, networkTopology={"mode": "soft"}))
    assert "2 of 3 members fit" in cluster.run().message("a-0")
    cluster.add(node("n2", cpu=1))
    assert cluster.run_for(20).pending() == []
    assert cluster.get(VolcanoPodGroup, "a").status.phase == ""


@pytest.mark.parametrize(
    "spec", [{"networkTopology": {"highestTierAllowed": 1}}, {"subGroupPolicy": [{"name": "x"}]}]
)
def test_a_volcano_constraint_that_is_not_honoured_keeps_the_gang_waiting(spec):
    cluster = cluster_of(1, group("a", 1, kind=VolcanoPodGroup, **spec), *volcano_members("a", 1))
    assert f"{next(iter(spec))}, which kubesched cannot honour" in cluster.run().message("a-0")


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


def test_a_gang_with_a_member_that_a_plugin_gates_holds_no_room():
    stuck = scripted("Stuck", pre_enqueue=lambda self, pod: pod.name == "a-1" or None)
    cluster = cluster_of(2, group("a", 2), *members("a", 2), plugins=[stuck]).run()
    assert holding(cluster) == 0
    assert "has 1 of 2 members ready" in cluster.message("a-0")


@pytest.mark.parametrize(("spec", "limit"), [({"scheduleTimeoutSeconds": 10}, 10), ({}, 45)])
def test_room_is_held_for_a_member_at_permit_only_until_the_time_out(spec, limit):
    def permit(self, state, pod, node_name):
        return Status.wait(600) if pod.name == "a-1" else None

    objects = group("a", 2, **spec), *members("a", 2)
    slow = scripted("Slow", permit=permit)
    cluster = cluster_of(2, *objects, plugins=[slow], permitWaitingTimeSeconds=45)
    assert (holding(cluster.run_for(limit - 1)), bound(cluster, "a")) == (2, 0)
    assert (holding(cluster.run_for(1.5)), bound(cluster, "a")) == (0, 0)


@pytest.mark.parametrize("point", ["reserve", "permit", "pre_bind"])
@pytest.mark.parametrize("member", ["a-0", "a-2"])
@pytest.mark.parametrize(("minimum", "at_first"), [(3, 0), (2, 2)])
def test_a_member_that_fails_late_stops_a_gang_that_cannot_spare_it(
    point, member, minimum, at_first
):
    def refuse(self, state, pod, node_name):
        refuses = pod.name == member and self.handle.clock.now() < 30
        return Status.unschedulable("not yet") if refuses else None

    late = scripted("Late", **{point: refuse})
    cluster = cluster_of(3, group("a", minimum), *members("a", 3), plugins=[late])
    assert bound(cluster.run_for(29), "a") == at_first
    assert cluster.metric(ATTEMPTS) < 40
    cluster.run_for(2).add(node("spare"))
    assert bound(cluster.run_for(15), "a") == 3


def test_the_room_of_a_member_whose_bind_failed_is_kept_for_it():
    def bind(self, state, pod, node_name):
        fails = pod.name == "a-1" and self.handle.clock.now() < 1
        return Status.error("no answer") if fails else Status.skip()

    objects = group("a", 2), *members("a", 2), pod("other", cpu=1)
    cluster = cluster_of(2, *objects, plugins=[scripted("Flaky", bind=bind)])
    assert bound(cluster.run(), "a") == 1
    assert cluster.run_for(5).pending() == ["other"]


def test_a_gang_that_is_partly_bound_at_the_start_goes_first():
    begun = members("a", 1, on="n0") + members("a", 1, start=1)
    assert cluster_of(2, pod("other", cpu=1), group("a", 2), *begun).run().pending() == ["other"]


def test_large_members_go_first():
    pods = [*members("a", 2, cpu=1), *members("a", 1, start=2, cpu=4)]
    assert bound(cluster_of(2, group("a", 3), *pods, cpu=4).run(), "a") == 3


def test_a_member_may_need_a_later_one_beside_it():
    near = {"requiredDuringSchedulingIgnoredDuringExecution": [term("leader")]}
    follower = members("a", 1, cpu=2, spec={"affinity": {"podAffinity": near}})
    leader = pod("a-1", cpu=1, labels={LABEL: "a", "app": "leader"})
    assert bound(cluster_of(2, group("a", 2), *follower, leader, cpu=4).run(), "a") == 2


def test_a_configuration_for_scheduler_plugins_works():
    named = {"enabled": [{"name": "Coscheduling"}]}
    points = dict.fromkeys(["preFilter", "postFilter", "reserve", "permit"], named)
    points["queueSort"] = named | {"disabled": [{"name": "*"}]}
    objects = node("n0", cpu=2), group("a", 3), *members("a", 3)
    cluster = Cluster(*objects, config={"profiles": [{"plugins": points}]}).run()
    assert "2 of 3 members fit; a-2 is 1 cpu short on n0" in cluster.message("a-0")


def test_a_gang_preempts_only_if_all_of_it_could_then_fit():
    low = [pod(f"low-{n}", cpu=1, on=f"n{n}") for n in range(3)]
    cluster = cluster_of(3, *low, group("a", 4), *members("a", 4, priority=10)).run_for(100)
    assert len(cluster.all(Pod)) == 7
    cluster.add(group("a", 3))
    assert bound(cluster.run_for(45), "a") == 3


@pytest.mark.parametrize(("size", "victims"), [(3, 3), (4, 0)])
def test_a_gang_counts_as_one_attempt_to_preempt_whether_or_not_it_evicts(size, victims):
    low = [pod(f"low-{n}", cpu=1, on=f"n{n}") for n in range(3)]
    cluster = cluster_of(3, *low, group("a", size), *members("a", size, priority=10)).run()
    failures = cluster.metric(ATTEMPTS, result="unschedulable", profile="default-scheduler")
    assert cluster.metric("scheduler_preemption_attempts_total") == failures / size >= 1
    assert cluster.metric("scheduler_preemption_victims_count") == bool(victims)
    assert cluster.metric("scheduler_preemption_victims_sum") == victims


def test_a_gang_whose_members_keep_apart_evicts_nobody_in_vain():
    objects = pod("victim", cpu=4, on="n0"), group("a", 2)
    cluster = cluster_of(1, *objects, *members("a", 2, apart=True, priority=10), cpu=4)
    assert cluster.run_for(1800).pods_on("n0") == ["victim"]
    cluster.add(node("n1"))
    assert bound(cluster.run_for(45), "a") == 2


def test_a_preemptor_is_told_which_members_must_still_find_room():
    told = {}

    class Noting(Preemptor):
        replaces_default_preemption = True

        def evictable(self, state, pod, nodes):
            told.setdefault(pod.name, [each.name for each in state.members_to_follow])
            return super().evictable(state, pod, nodes)

    low = [pod(f"low-{n}", cpu=1, on=f"n{n}") for n in range(3)]
    gang = group("a", 3), *members("a", 4, priority=10)
    assert bound(cluster_of(3, *low, *gang, plugins=[Noting]).run_for(45), "a") == 3
    assert told == {"a-0": ["a-1", "a-2"], "a-1": ["a-2"], "a-2": [], "a-3": []}


def test_a_gang_keeps_the_room_that_it_made_and_evicts_only_once():
    def low(n):
        return pod(
            f"low-{n}", cpu=1, on=f"n{n}", spec={"terminationGracePeriodSeconds": 10 + 9 * n}
        )

    cluster = cluster_of(4, *map(low, range(4)), group("a", 2), *members("a", 2, priority=10))
    cluster.run_for(5).add(pod("rival", cpu=1, priority=10, spec={"preemptionPolicy": "Never"}))
    assert all(cluster.get(Pod, f"a-{n}").status.nominated_node_name for n in range(2))
    assert "waits until the pods that it evicts have left" in cluster.message("a-0")
    assert cluster.run_for(60).pending() == ["rival"]
    assert sum(each.name.startswith("low") for each in cluster.all(Pod)) == 2


def running(name, nodes, **more):
    return [members(name, 1, start=n, on=f"n{on}", **more)[0] for n, on in enumerate(nodes)]


def left(cluster):
    return sorted(each.name for each in cluster.run_for(100).all(Pod) if each.spec.node_name)


def test_preemption_spares_a_gang_when_another_victim_will_do():
    objects = group("a", 2), *running("a", [0, 1]), pod("single", cpu=1, priority=5, on="n2")
    cluster = cluster_of(3, *objects, pod("high", cpu=1, priority=10))
    assert left(cluster) == ["a-0", "a-1", "high"]


def test_a_gang_that_must_go_goes_whole_and_the_smaller_one_does():
    objects = group("a", 3), *running("a", [0, 1, 2]), group("b", 2), *running("b", [3, 4])
    cluster = cluster_of(5, *objects, pod("high", cpu=1, priority=10))
    assert left(cluster) == ["a-0", "a-1", "a-2", "high"]


@pytest.mark.parametrize(("preemptors", "members_left"), [(1, 2), (2, 0)])
def test_a_gang_can_spare_only_what_it_has_beyond_its_minimum(preemptors, members_left):
    high = [pod(f"high-{n}", cpu=1, priority=10) for n in range(preemptors)]
    cluster = cluster_of(3, group("a", 2), *running("a", [0, 1, 2]), *high).run_for(100)
    assert (bound(cluster, "a"), cluster.pending()) == (members_left, [])


def test_a_gang_with_a_member_that_may_not_be_evicted_stays():
    objects = *members("a", 1, on="n0"), *members("a", 1, start=1, on="n1", priority=20)
    cluster = cluster_of(2, group("a", 2), *objects, pod("high", cpu=1, priority=10))
    assert left(cluster) == ["a-0", "a-1"]


def racks(**sizes):
    return [
        node(f"{rack}-{n}", resources={GPU: 1}, labels={"example.com/rack": rack})
        for rack, size in sizes.items()
        for n in range(size)
    ]


def in_a_rack(count, annotation=REQUIRED_TOPOLOGY, **more):
    annotations = {annotation: "example.com/rack"}
    return members("a", count, resources={GPU: 1}, annotations=annotations, **more)


def racks_used(cluster):
    pods = [each for each in cluster.run_for(45).all(Pod) if each.labels.get(LABEL) == "a"]
    return Counter(each.spec.node_name.partition("-")[0] for each in pods)


@pytest.mark.parametrize("annotation", [REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY])
def test_a_gang_takes_the_tightest_domain_that_holds_it(annotation):
    objects = *racks(r1=6, r2=2, r3=4), group("a", 3), *in_a_rack(3, annotation)
    assert racks_used(cluster_of(0, *objects)) == {"r3": 3}


def test_a_preferred_topology_that_no_domain_holds_takes_few():
    objects = *racks(r1=1, r2=3, r3=1, r4=2), group("a", 5), *in_a_rack(5, PREFERRED_TOPOLOGY)
    assert racks_used(cluster_of(0, *objects)) == {"r2": 3, "r4": 2}


def test_a_required_topology_names_the_nearest_domain_and_wakes_when_another_has_room():
    filler = [pod(f"f{n}", resources={GPU: 1}, on=f"r1-{n}") for n in range(2)]
    cluster = cluster_of(0, *racks(r1=8, r2=7), *filler, group("a", 8), *in_a_rack(8)).run()
    nearest = f"7 of 8 members fit; rack r2 comes nearest; a-7 is 1 {GPU} short on r2-0"
    assert nearest in cluster.message("a-0")
    for each in filler:
        cluster.delete(Pod, each.name)
    assert racks_used(cluster) == {"r1": 8}


def test_later_members_stay_in_the_domain_even_if_they_must_preempt():
    low = pod("low", resources={GPU: 1}, on="r1-2")
    begun = [each.on(f"r1-{n}") for n, each in enumerate(in_a_rack(2, priority=5))]
    cluster = cluster_of(0, *racks(r1=3, r2=5), low, group("a", 2), *begun)
    cluster.add(*in_a_rack(2, start=2, priority=5))
    assert racks_used(cluster) == {"r1": 3, "": 1}
    assert "5 node(s) were outside the gang's topology domain" in cluster.message("a-3")


def test_a_gang_preempts_in_one_domain():
    low = [pod(f"low-{each.name}", resources={GPU: 1}, on=each.name) for each in racks(r1=1, r2=2)]
    cluster = cluster_of(0, *racks(r1=1, r2=2), *low, group("a", 2), *in_a_rack(2, priority=5))
    assert (racks_used(cluster), cluster.pods_on("r1-0")) == ({"r2": 2}, ["low-r1-0"])


def test_a_topology_label_that_no_node_has_is_named():
    cluster = cluster_of(2, group("a", 2), *in_a_rack(2)).run()
    assert "needs nodes with the label example.com/rack" in cluster.message("a-0")


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("room_comes_later", [False, True])
def test_fair_share_gives_equal_teams_equal_parts(size, room_comes_later):
    cluster = cluster_of(0 if room_comes_later else 10, plugins=[FairShare])
    cluster.add(node("tiny", cpu="10m"))
    for team in "xy":
        for name in (f"{team}{n}" for n in range(10 // size)):
            cluster.add(*members(name, size, namespace=team))
            cluster.add(group(name, size).patched({"metadata": {"namespace": team}}))
        if room_comes_later:
            cluster.run_for(20 if team == "x" else 0)
    cluster.add(*(node(f"n{n}", cpu=1) for n in range(10)))
    placed = Counter(each.namespace for each in cluster.run().all(Pod) if each.spec.node_name)
    assert placed == {"x": 5, "y": 5}


def test_fair_share_goes_by_the_dominant_resource_and_yields_to_priority():
    held = pod("x", namespace="x", memory="8Gi", on="n"), pod("y", namespace="y", cpu=1, on="n")
    waiting = [pod("next", namespace=team, cpu=3) for team in "xy"]
    assert Cluster(node("n"), *held, *waiting, plugins=[FairShare]).run().pending() == ["x/next"]
    waiting[0] = pod("next", namespace="x", cpu=3, priority=1, spec={"preemptionPolicy": "Never"})
    assert Cluster(node("n"), *held, *waiting, plugins=[FairShare]).run().pending() == ["y/next"]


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
