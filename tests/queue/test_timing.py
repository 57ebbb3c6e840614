"""Backoff, the flush and Activate, on virtual time."""

import asyncio
from itertools import pairwise

import pytest

from kubesched import Action, Hint, Node, Plugin, Pod, Status
from kubesched.testing import Cluster, node, pod
from tests.support.scripted import in_turn, scripted


def attempt_times(answer, seconds, **config):
    times = []

    def reserve(self, state, pod, node_name):
        times.append(self.handle.clock.now())
        return answer

    plugins = {"multiPoint": {"enabled": [{"name": "X"}]}}
    config["profiles"] = [{"plugins": plugins}]
    plugin = scripted("X", reserve=reserve)
    Cluster(node("n"), pod("p"), plugins=[plugin], config=config).run_for(seconds)
    return times


def test_the_waits_after_errors_are_upstream_s():
    # 1, 2, 4, 8, 10 and 10 s; and a pod backs off through the whole second of its expiry.
    waits = [after - before for before, after in pairwise(attempt_times(Status.error("x"), 45))]
    assert waits == [2, 3, 5, 9, 11, 11]


def test_the_backoff_is_configurable():
    times = attempt_times(Status.error("x"), 15, podInitialBackoffSeconds=3, podMaxBackoffSeconds=4)
    assert times == [0, 4, 9, 14]


def test_with_no_events_a_pod_is_retried_after_five_minutes():
    assert attempt_times(Status.unschedulable("x"), 700) == [0, 330, 660]


def test_the_flush_leaves_a_gated_pod_alone():
    calls = []
    Cluster(pod("p"), plugins=[scripted("X", calls, pre_enqueue=Status.pending())]).run_for(999)
    assert len(calls) == 1


class Busy(Plugin):
    """Each of its pods takes a quarter of a second, which keeps the active queue from emptying."""

    async def pre_filter(self, state, pod, nodes):
        if pod.name != "p":
            await asyncio.sleep(0.25)


@pytest.mark.parametrize(
    ("answer", "bound_at"), [(Status.pending("x"), 0), (Status.unschedulable("x"), 2)]
)
def test_while_the_active_queue_is_busy_only_pending_skips_backoff(answer, bound_at):
    plugin = scripted("X", filter_node=in_turn(answer))
    cluster = Cluster(node("n"), pod("p", priority=9), plugins=[plugin, Busy]).run()
    cluster.add(*(pod(f"busy-{i}") for i in range(20)))
    cluster.patch(Node, "n", {"metadata": {"labels": {"changed": "yes"}}})
    while cluster.run().node_of("p") is None:
        cluster.run_for(0.25)
    assert cluster.now == bound_at


def test_an_idle_scheduler_takes_a_pod_from_backoff_but_not_from_error_backoff():
    answers = {"rejected": in_turn(Status.unschedulable()), "failed": in_turn(Status.error())}
    plugin = scripted("X", filter_node=lambda self, state, pod, node: answers[pod.name]())
    cluster = Cluster(node("n"), pod("rejected"), pod("failed"), plugins=[plugin]).run()
    cluster.patch(Node, "n", {"metadata": {"labels": {"changed": "yes"}}})
    assert cluster.run().pending() == ["failed"]
    assert cluster.metric("scheduler_queue_incoming_pods_total", event="PopFromBackoffQ") == 1


def test_pods_go_by_priority_and_then_by_age():
    order = []
    plugin = scripted("X", pre_filter=lambda self, state, pod, nodes: order.append(pod.name))
    pods = [pod(name, priority=rank) for name, rank in zip("abcd", [0, 5, 0, 5], strict=True)]
    Cluster(node("n"), *pods, plugins=[plugin]).run()
    assert order == ["b", "d", "a", "c"]


def test_activate_reaches_the_pool_and_error_backoff():
    answers = {"rejected": in_turn(Status.unschedulable()), "failed": in_turn(Status.error())}

    class Activates(Plugin):
        def events_to_register(self):
            return []

        def filter_node(self, state, pod, node):
            return answers[pod.name]() if pod.name in answers else None

        def post_bind(self, state, pod, node_name):
            self.handle.activate(*self.handle.cluster.objects(Pod))

    cluster = Cluster(node("n"), pod("rejected"), pod("failed"), plugins=[Activates]).run()
    assert cluster.pending() == ["failed", "rejected"]
    cluster.add(pod("third"))
    assert cluster.run().pending() == []


class WaitsOnce(Plugin):
    def setup(self):
        self._waited = False

    def events_to_register(self):
        return [Hint(Node, Action.UPDATE_NODE_LABEL, lambda pod, old, new: "go" in new.labels)]

    def permit(self, state, pod, node_name):
        waited, self._waited = self._waited, True
        return None if waited else Status.wait(10)


@pytest.mark.parametrize(("label", "retried"), [("go", True), ("other", False)])
def test_an_event_during_an_attempt_is_kept_for_it_and_then_dropped(label, retried):
    cluster = Cluster(node("n"), pod("p"), plugins=[WaitsOnce]).run_for(1)
    cluster.patch(Node, "n", {"metadata": {"labels": {label: "yes"}}})
    assert cluster.run().metric("scheduler_inflight_events", event="NodeUpdateNodeLabel") == 1
    assert (cluster.run_for(20).node_of("p") == "n") == retried
    assert cluster.metric("scheduler_inflight_events") == 0


def test_the_scheduler_s_own_status_write_wakes_nobody():
    plugin = scripted("NoHints", filter_node=Status.unschedulable("no"))
    cluster = Cluster(node("n"), pod("a"), pod("b"), plugins=[plugin]).run_for(200)
    assert (cluster.attempts("a"), cluster.attempts("b")) == (1, 1)


@pytest.mark.parametrize("hint", [lambda *_: 1 / 0, lambda *_: None], ids=["fails", "silent"])
def test_a_hint_that_gives_no_answer_queues_the_pod(hint):
    plugin = scripted(
        "X",
        filter_node=in_turn(Status.unschedulable()),
        events_to_register=[Hint(Node, Action.UPDATE, hint)],
    )
    cluster = Cluster(node("n"), pod("p"), plugins=[plugin]).run()
    cluster.patch(Node, "n", {"metadata": {"labels": {"changed": "yes"}}})
    assert cluster.run().node_of("p") == "n"
