"""Pods that were stuck, or never came to rest."""

import pytest

from kubesched import Pod, Status
from kubesched.testing import Cluster, node, pod
from tests.support import devices, volumes
from tests.support.scripted import in_turn, scripted
from tests.support.topology import HOST, TERMINATING
from tests.wakeups.sequences import Sequence, replay
from tests.wakeups.world import Setup

ATTEMPTS = "scheduler_schedule_attempts_total"


def reject_then_wait():
    """Ends a hot loop, which would hang the test, by holding the pod at Permit."""
    return in_turn(*[Status.unschedulable("no")] * 50, Status.wait(900))


def test_pods_that_share_an_allocated_claim_do_not_wake_each_other_for_ever():
    calls = []

    def pre_enqueue(self, pod):
        return Status.unresolvable("hot loop") if len(calls) > 100 else None

    status = devices.allocation_on("n", "gpu-0", users=["other"])
    cluster = Cluster(
        node("n"),
        devices.claim("shared", status=status),
        pod("big", cpu=3, on="n"),
        pod("small", cpu=1, on="n"),
        *(pod(name, cpu=2, spec=devices.using("shared")) for name in "ab"),
        plugins=[scripted("LoopBreaker", calls, pre_enqueue=pre_enqueue)],
    ).run()
    cluster.delete(Pod, "small")
    assert cluster.run().metric(ATTEMPTS) == 3
    cluster.delete(Pod, "big")
    assert cluster.run().pods_on("n") == ["a", "b"]


@pytest.mark.parametrize(
    "objects",
    [
        [volumes.storage_class(), volumes.volume("v"), volumes.claim("c"), volumes.user("p", "c")],
        [
            devices.device_class(),
            devices.resource_slice("n", devices.gpus(1)),
            devices.claim("c"),
            pod("p", spec=devices.using("c")),
        ],
    ],
    ids=["volume", "device"],
)
def test_a_pod_rejected_at_permit_is_not_woken_by_what_it_reserved_and_gave_back(objects):
    cluster = Cluster(node("n"), *objects, plugins=[scripted("NoHints", permit=reject_then_wait())])
    assert cluster.run_for(60).attempts("p") == 1


def test_a_pod_that_is_preempted_while_it_waits_at_permit_tries_the_other_nodes():
    plugin = scripted("Holds", permit=in_turn(Status.wait(600)))
    cluster = Cluster(node("a", zone="z"), pod("low", cpu=4), plugins=[plugin]).run()
    cluster.add(node("b"))
    cluster.add(pod("high", cpu=4, priority=9, node_selector={"kubernetes.io/hostname": "a"}))
    cluster.run_for(15)
    assert (cluster.node_of("high"), cluster.node_of("low")) == ("a", "b")


def test_a_pod_that_someone_else_nominates_is_not_judged_by_its_twin():
    twins = (pod(name, cpu=4, spec={"preemptionPolicy": "Never"}) for name in "ab")
    cluster = Cluster(node("n"), pod("holder", cpu=4, on="n"), *twins).run()
    cluster.patch(Pod, "b", {"status": {"nominatedNodeName": "n"}})
    cluster.delete(Pod, "holder")
    assert cluster.run_for(15).pods_on("n") == ["b"]


@pytest.mark.parametrize("spec", [{}, devices.using("absent")], ids=["in the pool", "gated"])
def test_a_nominee_that_is_being_deleted_gives_up_its_room(spec):
    nominee = pod("nominee", cpu=4, priority=9, spec=spec, status={"nominatedNodeName": "n"})
    cluster = Cluster(node("n"), pod("victim", cpu=2, on="n"), nominee).run_for(5)
    cluster.add(pod("small", cpu=2))
    assert cluster.run_for(5).node_of("small") is None
    cluster.patch(Pod, "nominee", TERMINATING)
    assert cluster.run().node_of("small") == "n"


def test_without_precise_requeueing_a_plugin_in_preemption_s_way_is_still_heard():
    steps = [
        ["add", "Node", "n", {}],
        ["add", "Pod", "low", {"app": "b", "cpu": 4, "priority": -1, "on": "n"}],
        ["add", "Pod", "repeller", {"app": "b", "apart": [["a", HOST, {}]], "on": "n"}],
        ["add", "Pod", "p", {"cpu": 1}],
        ["settle"],
        ["patch", "Pod", "default/p", {"metadata": {"labels": {"app": "c"}}}],
        ["settle"],
    ]
    run = replay(Sequence(Setup(precise=False), steps))
    assert (run.violation, run.tally["evictions"]) == (None, 1)


def test_a_pod_that_pre_enqueue_failed_on_is_asked_about_again():
    plugin = scripted("Flaky", pre_enqueue=in_turn(Status.error("boom")), events_to_register=[])
    cluster = Cluster(node("n"), pod("p"), plugins=[plugin])
    assert cluster.run_for(29).node_of("p") is None
    assert cluster.run_for(2).node_of("p") == "n"
