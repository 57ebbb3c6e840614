"""What each status means at each extension point."""

import asyncio

import numpy as np
import pytest

from kubesched import Plugin, Pod, PostFilterResult, StateKey, Status
from kubesched.testing import Cluster, node, pod
from tests.support.scripted import in_turn, scripted

NO = Status.unschedulable("no")
BOOM = Status.error("boom")


def attempt(*plugins, nodes=2):
    cluster = Cluster(*(node(f"n{i}") for i in range(nodes)), pod("p", cpu=1), plugins=plugins)
    return cluster.run()


def condition(cluster, name="p"):
    found = cluster.get(Pod, name).condition("PodScheduled")
    return found.reason, found.message


def place(cluster):
    queues = ["active", "backoff", "unschedulable", "gated"]
    return next(each for each in queues if cluster.metric("scheduler_pending_pods", queue=each))


@pytest.mark.parametrize(
    ("method", "prefix"),
    [
        ("pre_filter", 'running PreFilter plugin "X"'),
        ("filter", 'running "X" filter plugin'),
        ("filter_node", 'running "X" filter plugin'),
        ("pre_score", 'running PreScore plugin "X"'),
        ("score", 'running Score plugins: plugin "X" failed with'),
        ("score_node", 'running Score plugins: plugin "X" failed with'),
        ("reserve", 'running Reserve plugin "X"'),
        ("permit", 'running Permit plugin "X"'),
        ("pre_bind", 'running PreBind plugin "X"'),
        ("bind", 'running Bind plugin "X"'),
    ],
)
@pytest.mark.parametrize(
    ("answer", "text"),
    [(BOOM, "boom"), (KeyError("k"), "KeyError: 'k'"), (SystemExit(3), "SystemExit: 3")],
    ids=["status", "exception", "exit"],
)
def test_an_error_fails_the_attempt_by_name_and_not_the_process(method, prefix, answer, text):
    cluster = attempt(scripted("X", **{method: answer}))
    assert condition(cluster) == ("SchedulerError", f"{prefix}: {text}")
    assert place(cluster) == "backoff"
    assert cluster.metric("scheduler_cache_size", type="assumed_pods") == 0


@pytest.mark.parametrize(
    ("method", "message", "queue"),
    [
        ("reserve", "0/1 nodes are available: 1 no.", "unschedulable"),
        ("permit", "0/1 nodes are available: 1 no.", "unschedulable"),
        ("pre_bind", "no", "backoff"),
        ("bind", "no", "backoff"),
    ],
)
def test_a_rejection_after_filter(method, message, queue):
    cluster = attempt(scripted("X", **{method: NO}))
    assert (condition(cluster), place(cluster)) == (("Unschedulable", message), queue)
    assert cluster.attempts("p") == 1


def test_with_no_nodes_a_pod_retries_on_backoff():
    cluster = attempt(nodes=0)
    assert condition(cluster) == ("Unschedulable", "no nodes available to schedule pods")
    assert place(cluster) == "backoff"


def test_pre_enqueue_gates_without_a_write():
    cluster = attempt(scripted("X", pre_enqueue=NO))
    assert (place(cluster), cluster.attempts("p"), cluster.events) == ("gated", 0, [])
    assert cluster.get(Pod, "p").condition("PodScheduled") is None


def test_a_pod_is_scheduled_once_its_last_gate_is_removed():
    gates = [{"name": "a"}, {"name": "b"}]
    cluster = Cluster(node("n"), pod("p", spec={"schedulingGates": gates})).run()
    assert cluster.message("p") == "waiting for scheduling gates: [a b]"
    cluster.patch(Pod, "p", {"spec": {"schedulingGates": gates[1:]}})
    assert cluster.run_for(600).node_of("p") is None
    cluster.patch(Pod, "p", {"spec": {"schedulingGates": None}})
    assert cluster.run().node_of("p") == "n"


def test_skip_at_pre_filter_and_pre_score_drops_the_later_methods():
    plugin = scripted(
        "X", pre_filter=Status.skip(), filter=BOOM, pre_score=Status.skip(), score=BOOM
    )
    assert attempt(plugin).pending() == []


def test_pre_filter_goes_on_after_unschedulable_and_the_last_wins():
    plugins = [scripted(name, pre_filter=Status.unschedulable(name)) for name in "AB"]
    assert attempt(*plugins).message("p").startswith("0/2 nodes are available: B. ")


def test_pre_filter_stops_at_unresolvable():
    plugins = scripted("A", pre_filter=Status.unresolvable("A")), scripted("B", pre_filter=BOOM)
    assert attempt(*plugins).message("p").startswith("0/2 nodes are available: A. ")


def test_pending_at_pre_filter_is_an_error():
    cluster = attempt(scripted("X", pre_filter=Status.pending("later")))
    assert condition(cluster) == ("SchedulerError", 'running PreFilter plugin "X": later')


def test_node_sets_from_pre_filter_intersect():
    first = scripted("A", pre_filter={"n0", "n1"})
    assert attempt(first, scripted("B", pre_filter={"n1", "n2"}), nodes=3).node_of("p") == "n1"
    message = attempt(first, scripted("B", pre_filter={"n2"}), nodes=3).message("p")
    assert "node(s) didn't satisfy plugin(s) [A B] simultaneously." in message


def test_a_per_node_filter_sees_only_nodes_that_are_still_feasible():
    seen = []
    plugin = scripted("X", filter_node=lambda self, state, pod, node: seen.append(node.name))
    Cluster(node("small", cpu=1), node("big"), pod("p", cpu=2), plugins=[plugin]).run()
    assert seen == ["big"]


@pytest.mark.parametrize(
    ("method", "answer", "advice"),
    [
        ("filter_node", False, "returned False; return None for success"),
        ("filter", lambda *_: np.array([True, False]), "Status.unschedulable"),
        ("filter", NO.where(np.array([True])), "one bool for each of the 2 nodes"),
        ("filter", NO.where(np.array([1, 0])), "one bool for each of the 2 nodes"),
        ("score", [1, 2, 3], "a number for each of the 2 nodes"),
        ("score_node", None, "return a number"),
        ("score_node", 101, "invalid score 101"),
        ("score", np.array([5, -1]), "invalid score -1"),
        ("score", np.array([5, np.nan]), "invalid score nan"),
    ],
)
def test_an_answer_of_the_wrong_shape_says_what_to_return(method, answer, advice):
    reason, message = condition(attempt(scripted("X", **{method: answer})))
    assert reason == "SchedulerError"
    assert advice in message


@pytest.mark.parametrize(
    ("first", "second_runs"),
    [(PostFilterResult(), False), (Status.unresolvable("x"), False), (BOOM, False), (NO, True)],
)
def test_post_filter_stops_or_goes_on_and_the_pod_stays_unschedulable(first, second_runs):
    calls = []
    plugins = scripted("A", filter=NO, post_filter=first), scripted("B", calls, post_filter=NO)
    cluster = attempt(*plugins)
    assert bool(calls) == second_runs
    assert (condition(cluster)[0], place(cluster)) == ("Unschedulable", "unschedulable")


def test_one_feasible_node_is_not_scored():
    assert attempt(scripted("X", pre_score=BOOM, score=BOOM), nodes=1).node_of("p") == "n0"


def test_scores_are_normalised_and_then_weighted():
    plugin = scripted(
        "X",
        score_node=lambda self, state, pod, node: 1000 * int(node.name[1]),
        normalize_score=lambda self, state, pod, scores: scores / 20,
    )
    enabled = {"multiPoint": {"enabled": [{"name": "X", "weight": 3}]}}
    config = {"profiles": [{"plugins": enabled}]}
    nodes = Cluster(node("n0"), node("n1"), plugins=[plugin], config=config).explain(pod("p"))
    assert [each["scores"]["X"] for each in nodes["nodes"].values()] == [0, 150]


def test_ties_are_broken_evenly_and_by_the_seed():
    def winner(seed):
        return Cluster(*(node(name) for name in "abc"), pod("p"), seed=seed).run().node_of("p")

    winners = [winner(seed) for seed in range(30)]
    assert set(winners) == set("abc")
    assert winners[:5] == [winner(seed) for seed in range(5)]


@pytest.mark.parametrize("failing", ["reserve", "permit", "pre_bind", "bind"])
def test_every_reserve_plugin_is_unreserved_in_reverse_order(failing):
    calls = []
    plugins = [
        scripted(name, calls, **{"reserve": None, "unreserve": None, **extra})
        for name, extra in [("A", {}), ("B", {failing: BOOM}), ("C", {"unreserve": KeyError()})]
    ]
    attempt(*plugins)
    assert calls[-3:] == ["C.unreserve", "B.unreserve", "A.unreserve"]
    assert ("C.reserve" in calls) == (failing != "reserve")


def test_a_bind_plugin_that_skips_leaves_the_pod_to_the_next():
    calls = []
    cluster = attempt(scripted("X", calls, bind=Status.skip(), post_bind=None), nodes=1)
    assert (cluster.node_of("p"), calls) == ("n0", ["X.bind", "X.post_bind"])
    assert [event.note for event in cluster.events] == ["Successfully assigned default/p to n0"]


def test_when_every_bind_plugin_skips_it_is_an_error_with_no_event():
    plugins = {"bind": {"disabled": [{"name": "*"}], "enabled": [{"name": "X"}]}}
    cluster = Cluster(
        node("n"),
        pod("p"),
        plugins=[scripted("X", bind=Status.skip())],
        config={"profiles": [{"plugins": plugins}]},
    ).run()
    assert (place(cluster), cluster.events) == ("backoff", [])


def test_a_failed_bind_frees_the_room_and_wakes_who_wanted_it():
    async def fail_slowly(self, state, pod, node_name):
        if pod.name == "first":
            await asyncio.sleep(5)
            return BOOM
        return None

    plugin = scripted("X", pre_bind=fail_slowly)
    cluster = Cluster(node("n"), pod("first", cpu=3), pod("second", cpu=3), plugins=[plugin])
    assert cluster.run_for(4).pods_on("n") == []
    assert cluster.run_for(1).pods_on("n") == ["second"]


def test_binding_cycles_overlap_and_each_keeps_its_own_state():
    key = StateKey("Name")
    seen = []

    class Slow(Plugin):
        def pre_filter(self, state, pod, nodes):
            state[key] = pod.name

        async def pre_bind(self, state, pod, node_name):
            await asyncio.sleep(10)
            seen.append((pod.name, state[key]))

    pods = [pod(f"p{i}") for i in range(100)]
    assert Cluster(node("n"), *pods, plugins=[Slow]).run_for(10).pending() == []
    assert sorted(seen) == sorted((each.name, each.name) for each in pods)


def test_an_urgent_pod_does_not_wait_behind_all_that_are_decided():
    async def slowly(self, state, pod, node_name):
        await asyncio.sleep(1)
        return Status.skip()

    cluster = Cluster(node("n", pods=999), plugins=[scripted("X", bind=slowly)])
    cluster.add(*(pod(f"p{i}") for i in range(500)))
    assert cluster.run().metric("scheduler_cache_size", type="assumed_pods") == 64
    cluster.add(pod("urgent", priority=9))
    assert cluster.run_for(2).node_of("urgent") == "n"


def test_a_cycle_sees_a_frozen_cluster_while_it_awaits():
    counts = []

    class Slow(Plugin):
        async def pre_filter(self, state, pod, nodes):
            await asyncio.sleep(2)
            counts.append(len(self.handle.cluster.nodes))

    cluster = Cluster(node("a"), pod("p"), plugins=[Slow]).run_for(1)
    cluster.add(node("b"))
    assert (cluster.run_for(1).node_of("p"), counts) == ("a", [1])


def test_an_async_method_has_a_deadline():
    class Hangs(Plugin):
        timeout = 3

        async def filter_node(self, state, pod, node):
            await asyncio.Event().wait()

    cluster = attempt(Hangs).run_for(3)
    assert cluster.message("p") == 'running "Hangs" filter plugin: gave no answer within 3 s'


def test_async_per_node_calls_run_side_by_side():
    class Remote(Plugin):
        async def score_node(self, state, pod, node):
            await asyncio.sleep(1)
            return 100 * (node.name == "n20")

    assert attempt(Remote, nodes=32).run_for(2).node_of("p") == "n20"


def test_a_plugin_can_read_any_field_of_its_pod_and_node():
    class SameKernel(Plugin):
        def filter_node(self, state, pod, node):
            wanted = pod.raw["spec"]["containers"][0]["env"][0]["value"]
            if node.raw["status"]["nodeInfo"]["kernelVersion"] != wanted:
                return NO
            return None

    nodes = [node(version, status={"nodeInfo": {"kernelVersion": version}}) for version in "567"]
    wants = pod("p", spec={"containers": [{"name": "c", "env": [{"name": "K", "value": "6"}]}]})
    assert Cluster(*nodes, wants, plugins=[SameKernel]).run().node_of("p") == "6"


class TestPermit:
    @staticmethod
    def waiting(*names, seconds=90):
        handles = []

        def wait(self, state, pod, node_name):
            handles.append(self.handle)
            return Status.wait(seconds) if pod.name == "p" else None

        cluster = attempt(*(scripted(name, permit=wait) for name in names), nodes=1)
        return cluster, handles[0].waiting_pods()[0]

    def test_a_pod_waits_for_every_plugin_and_keeps_its_room(self):
        cluster, waiting = self.waiting("A", "B")
        cluster.add(pod("other", cpu=4))
        waiting.allow("A")
        assert cluster.run().pending() == ["other", "p"]
        waiting.allow("B")
        assert cluster.run().pending() == ["other"]

    def test_a_timeout_rejects_the_pod_and_frees_its_room(self):
        cluster, _ = self.waiting("A")
        cluster.add(pod("other", cpu=4))
        assert cluster.run_for(90).pods_on("n0") == ["other"]
        text = "rejected due to timeout after waiting 1m30s at plugin A"
        assert f"0/1 nodes are available: 1 {text}." in [event.note for event in cluster.events]

    def test_no_wait_is_longer_than_fifteen_minutes(self):
        cluster, _ = self.waiting("A", seconds=10**6)
        assert "after waiting 15m0s" in cluster.run_for(900).message("p")

    def test_deleting_a_waiting_pod_unreserves_it(self):
        calls = []
        plugin = scripted("X", calls, unreserve=None, permit=in_turn(Status.wait(60)))
        cluster = attempt(plugin, nodes=1)
        cluster.delete(Pod, "p")
        cluster.add(pod("p", cpu=4))
        assert (cluster.run().node_of("p"), calls.count("X.unreserve")) == ("n0", 1)
        assert cluster.metric("scheduler_goroutines") == 0

    def test_a_gang_larger_than_the_bound_on_binds_gets_through(self):
        class Gang(Plugin):
            def permit(self, state, pod, node_name):
                if len(self.handle.waiting_pods()) < 99:
                    return Status.wait(60)
                for waiting in self.handle.waiting_pods():
                    waiting.allow(self.name)
                return None

        cluster = Cluster(node("n"), *(pod(f"p{i}") for i in range(100)), plugins=[Gang])
        assert cluster.run().pending() == []


@pytest.mark.parametrize(
    ("method", "answer", "advice"),
    [
        ("filter_node", asyncio.CancelledError(), "CancelledError"),
        ("pre_bind", asyncio.CancelledError(), "CancelledError"),
        ("filter_node", lambda *_: Status(NO.code, ["why"]), "make a status with a method"),
        ("permit", lambda *_: Status.wait(float("nan")), "must be a number of seconds"),
        ("reserve", lambda self, *_: self.handle.activate("default/p"), "this needs a Pod"),
        ("reserve", lambda self, *_: self.handle.defer(asyncio.sleep), "a plain function"),
        ("reserve", lambda self, *_: self.handle.spawn(asyncio.sleep), "takes a coroutine"),
    ],
)
def test_a_misuse_of_the_api_fails_only_the_attempt(method, answer, advice):
    cluster = attempt(scripted("X", **{method: answer}))
    assert advice in cluster.message("p")
    assert cluster.metric("scheduler_cache_size", type="assumed_pods") == 0


def test_a_post_filter_result_of_the_wrong_shape_says_what_to_write():
    cluster = attempt(scripted("X", filter=NO, post_filter=PostFilterResult("n1")))
    assert "PostFilterResult(status, nominated_node=name)" in cluster.message("p")
