"""A pod that a hint wakes gets an attempt only if it could now fit or preempt."""

from dataclasses import replace

import pytest

from kubesched import Action, Hint, Node, Plugin, Pod, Status
from kubesched.manifests import Manifests
from kubesched.scheduler.config import load_config
from kubesched.simulate.audit import HintAudit
from kubesched.simulate.simulation import Simulation
from kubesched.testing import Cluster, node, pod
from tests.support.outcomes import as_json
from tests.support.scripted import in_turn, scripted

ATTEMPTS = "scheduler_schedule_attempts_total"


def crowded(waiting):
    """20 nodes with under 4 CPUs free, and 40 small pods to take away."""
    return [
        *(node(f"n{i}", cpu=8) for i in range(20)),
        *(pod(f"big-{i}", cpu=4, on=f"n{i}") for i in range(20)),
        *(pod(f"small-{i}", cpu="100m", on=f"n{i % 20}") for i in range(40)),
        *waiting,
    ]


def test_room_that_is_too_small_costs_no_attempt_and_one_look_per_event():
    cluster = Cluster(*crowded(pod(f"w{i:03}", cpu=8) for i in range(300))).run()
    for i in range(40):
        cluster.delete(Pod, f"small-{i}")
        cluster.run_for(1)
    assert cluster.metric(ATTEMPTS) == 300
    assert cluster.metric("scheduler_requeue_checks_total") == 40
    assert cluster.metric("scheduler_queueing_hint_execution_duration_seconds_count") <= 40

    cluster.delete(Pod, "big-7")
    assert (cluster.run().pods_on("n7"), cluster.metric(ATTEMPTS)) == (["w000"], 301)


def test_the_switch_restores_an_attempt_per_hint():
    config = load_config()
    with Simulation(replace(config, queue=replace(config.queue, precise=False))) as simulation:
        simulation.load(Manifests([]))
        created = [simulation.api.add(each) for each in crowded([pod("w", cpu=8)])]
        simulation.run(until=1)
        for second, small in enumerate(created[40:45], start=2):
            simulation.api.remove(small)
            simulation.run(until=second)
        assert as_json(simulation)["pods"][0]["attempts"] == 6


def test_room_for_one_goes_to_the_highest_priority_among_different_pods():
    never = {"preemptionPolicy": "Never"}
    waiting = [pod(f"w{i}", cpu=f"{3000 + i}m", priority=i % 7, spec=never) for i in range(30)]
    cluster = Cluster(node("n"), pod("holder", cpu=4, on="n"), *waiting).run_for(5)
    cluster.delete(Pod, "holder")
    assert (cluster.run().pods_on("n"), cluster.metric(ATTEMPTS)) == (["w6"], 31)


@pytest.mark.parametrize("method", ["reserve", "pre_bind"])
def test_if_the_woken_pod_leaves_the_room_unused_the_next_is_woken(method):
    plugin = scripted("X", **{method: in_turn(Status.error("boom"))})
    pods = pod("holder", cpu=4, on="n"), pod("first", cpu=4), pod("second", cpu=4)
    cluster = Cluster(node("n"), *pods, plugins=[plugin]).run()
    cluster.delete(Pod, "holder")
    assert cluster.run().pods_on("n") == ["second"]


def test_a_matching_node_that_arrives_tainted_is_taken_when_the_taint_goes():
    cluster = Cluster(node("other"), pod("p", node_selector={"disk": "ssd"})).run()
    cluster.add(node("ssd", labels={"disk": "ssd"}, taints=["starting:NoSchedule"]))
    assert "1 node(s) had untolerated taint(s)" in cluster.run().message("p")
    assert cluster.get(Pod, "p").condition("PodScheduled").message == cluster.message("p")
    assert cluster.metric("scheduler_unschedulable_pods", plugin="TaintToleration") == 1
    assert cluster.attempts("p") == 1

    cluster.patch(Node, "ssd", {"spec": {"taints": None}})
    assert cluster.run().node_of("p") == "ssd"


def test_the_condition_is_not_written_again_while_the_causes_stay_the_same():
    cluster = Cluster(node("a"), pod("a", cpu=4, on="a"), pod("p", cpu=4)).run()
    version = cluster.get(Pod, "p").metadata.resource_version
    cluster.add(pod("b", cpu=4, on="b"), node("b"))
    assert cluster.run().metric("scheduler_requeue_checks_total", result="held") == 1
    assert cluster.get(Pod, "p").metadata.resource_version == version


def test_a_pod_that_could_now_preempt_is_tried():
    pods = pod("top", cpu=2, priority=9, on="n"), pod("low", cpu=2, on="n")
    cluster = Cluster(node("n"), *pods, pod("p", cpu=4, priority=5)).run()
    cluster.delete(Pod, "top")
    assert cluster.run_for(30).pods_on("n") == ["p"]


def test_a_plugin_that_stood_only_in_preemption_s_way_is_heard():
    class NeedsLabel(Plugin):
        def events_to_register(self):
            return [Hint(Node, Action.UPDATE_NODE_LABEL)]

        def filter_node(self, state, pod, node):
            return None if "ok" in node.labels else Status.unresolvable("no label")

    pods = pod("low", cpu=4, on="n"), pod("p", cpu=4, priority=5)
    cluster = Cluster(node("n"), *pods, plugins=[NeedsLabel]).run()
    cluster.patch(Node, "n", {"metadata": {"labels": {"ok": "yes"}}})
    assert cluster.run_for(30).pods_on("n") == ["p"]


def test_a_plugin_that_declares_nothing_is_never_asked_outside_an_attempt():
    calls = []
    plugin = scripted("Unknown", calls, pre_filter=None)
    cluster = Cluster(*crowded([pod("w", cpu=8)]), plugins=[plugin]).run()
    cluster.delete(Pod, "small-0")
    assert (cluster.run().attempts("w"), len(calls)) == (1, 1)


def test_pods_that_only_such_a_plugin_tells_apart_are_not_grouped():
    class Ticket(Plugin):
        def filter_node(self, state, pod, node):
            return None if pod.name in node.labels else Status.unresolvable("no ticket")

    cluster = Cluster(node("n"), pod("a"), pod("b"), plugins=[Ticket]).run()
    cluster.patch(Node, "n", {"metadata": {"labels": {"b": "yes"}}})
    assert cluster.run().pods_on("n") == ["b"]


def test_a_pod_that_faces_an_outside_post_filter_is_never_held_back():
    cluster = Cluster(*crowded([pod("w", cpu=8)]), plugins=[scripted("X", post_filter=None)]).run()
    cluster.delete(Pod, "small-0")
    assert cluster.run().attempts("w") == 2


def test_a_change_to_a_waiting_pod_takes_it_out_of_its_group():
    cluster = Cluster(node("n", taints=["a:NoSchedule"]), pod("a"), pod("b")).run()
    cluster.patch(Pod, "b", {"spec": {"tolerations": [{"operator": "Exists"}]}})
    assert (cluster.run().pods_on("n"), cluster.attempts("a")) == (["b"], 1)


class WrongHint(Plugin):
    def events_to_register(self):
        return [Hint(Node, Action.UPDATE_NODE_LABEL, lambda pod, old, new: False)]

    def filter_node(self, state, pod, node):
        return None if "ok" in node.labels else Status.unresolvable("no label")


def test_a_pod_that_only_the_flush_saved_is_counted_and_its_rejectors_are_logged(caplog):
    cluster = Cluster(node("n"), pod("p"), plugins=[WrongHint]).run()
    cluster.patch(Node, "n", {"metadata": {"labels": {"ok": "yes"}}})
    assert cluster.run_for(329).node_of("p") is None
    assert cluster.run_for(1).node_of("p") == "n"
    assert cluster.metric("scheduler_pod_scheduled_after_flush_total") == 1
    assert [record.fields["rejectedBy"] for record in caplog.records] == [["WrongHint"]]


def test_a_pod_that_a_hint_woke_after_a_useless_flush_is_not_counted():
    cluster = Cluster(node("n"), pod("holder", cpu=4, on="n"), pod("p", cpu=4)).run_for(400)
    cluster.delete(Pod, "holder")
    assert cluster.run().node_of("p") == "n"
    assert cluster.metric("scheduler_pod_scheduled_after_flush_total") == 0


def test_the_audit_names_the_plugin_and_the_event_that_it_skipped():
    with Simulation(load_config(None, [WrongHint])) as simulation:
        audit = HintAudit(simulation.scheduler)
        simulation.scheduler.observers.append(audit)
        simulation.load(Manifests([]))
        api = simulation.api
        target, *_ = map(api.add, [node("n"), node("small", cpu=1), pod("p", cpu=2)])
        api.later(3, lambda: api.change(target, {"metadata": {"labels": {"other": "yes"}}}))
        api.later(7, lambda: api.change(target, {"metadata": {"labels": {"ok": "yes"}}}))
        simulation.run()
    assert list(map(str, audit.missed)) == [
        "WrongHint skipped NodeUpdateNodeLabel of n at 7 s, after which default/p fits n"
    ]


def test_hundreds_of_changes_at_one_instant_are_each_heard():
    class Picky(Plugin):
        def filter_node(self, state, pod, node):
            return None if node.labels.get("turn") == "200" else Status.unresolvable("not yet")

    cluster = Cluster(node("a"), pod("p"), plugins=[Picky]).run()
    for turn in range(1, 201):
        cluster.patch(Node, "a", {"metadata": {"labels": {"turn": str(turn)}}})
        cluster.run()
    assert (cluster.node_of("p"), cluster.attempts("p"), cluster.now) == ("a", 201, 0)
