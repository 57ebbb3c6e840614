import asyncio

import pytest

from kubesched import ApiError, Node, Plugin, Pod, StateKey, Status
from kubesched.simulate.memory import MemoryApi
from kubesched.testing import Cluster, node, pod
from tests.support.scripted import in_turn, scripted

AT_ONCE = {"terminationGracePeriodSeconds": 0}


def budget(selector, allowed=0):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "budget", "namespace": "guarded"},
        "spec": {"selector": selector, "maxUnavailable": allowed},
        "status": {"disruptionsAllowed": allowed},
    }


def evicted(cluster):
    return sorted(event.regarding.name for event in cluster.events if event.reason == "Preempted")


@pytest.mark.parametrize(
    ("priority", "policy", "running"),
    [
        pytest.param(20, "PreemptLowerPriority", "checkout", id="higher priority evicts"),
        pytest.param(10, "PreemptLowerPriority", "report", id="equal priority waits"),
        pytest.param(20, "Never", "report", id="a pod that never preempts waits"),
    ],
)
def test_a_pod_arrives_at_a_full_node(priority, policy, running):
    cluster = Cluster(node("worker"), pod("report", cpu=4, priority=10, on="worker"))
    cluster.add(pod("checkout", cpu=2, priority=priority, spec={"preemptionPolicy": policy}))
    assert cluster.run_for(60).pods_on("worker") == [running]


def test_the_victim_is_marked_and_the_room_is_kept_for_the_preemptor():
    cluster = Cluster(node("n"), pod("low", cpu=3, on="n"), pod("high", cpu=4, priority=9)).run()
    assert cluster.get(Pod, "low").being_preempted
    assert cluster.get(Pod, "high").status.nominated_node_name == "n"
    cluster.add(pod("small", cpu=1))
    assert cluster.run_for(29).pods_on("n") == ["low"]
    assert cluster.run_for(1).pods_on("n") == ["high"]
    assert evicted(cluster) == ["low"]


def test_a_budget_with_an_empty_selector_covers_its_namespace():
    cluster = Cluster(
        node("a"),
        node("b"),
        pod("one", namespace="guarded", cpu=4, priority=1, on="a"),
        pod("five", cpu=4, priority=5, on="b"),
        budget({}),
        pod("high", cpu=4, priority=9),
    )
    assert (cluster.run_for(60).node_of("high"), evicted(cluster)) == ("b", ["five"])


def test_a_request_too_large_for_an_int64_fits_nowhere():
    cluster = Cluster(node("n", memory="7Ei"), pod("p", memory="50E", priority=9)).run()
    assert "1 Insufficient memory" in cluster.message("p")


def test_a_preemptor_does_not_evict_again_while_the_watch_lags(monkeypatch):
    async def unseen(self, *arguments):
        """The server takes the write, and the watch has not shown it yet."""

    monkeypatch.setattr(MemoryApi, "delete", unseen)
    monkeypatch.setattr(MemoryApi, "patch_status", unseen)
    victims = [pod(f"low-{name}", cpu=4, on=name) for name in "ab"]
    cluster = Cluster(node("a"), node("b"), *victims, pod("high", cpu=4, priority=9))
    cluster.run_for(1000)
    assert cluster.attempts("high") > 1
    assert len(evicted(cluster)) == 1


def test_a_preemptor_is_woken_when_its_evictions_end_after_its_victims_have_gone(monkeypatch):
    delete = MemoryApi.delete

    async def answers_late(self, target):
        await delete(self, target)
        await asyncio.sleep(5)

    monkeypatch.setattr(MemoryApi, "delete", answers_late)
    low = pod("low", cpu=4, on="n", spec=AT_ONCE)
    cluster = Cluster(node("n"), low, pod("high", cpu=4, priority=9)).run_for(4)
    assert cluster.metric("scheduler_pending_pods", queue="gated") == 1
    assert (cluster.run_for(1).node_of("high"), cluster.attempts("high")) == ("n", 2)


def test_a_failed_eviction_is_tried_again(monkeypatch):
    delete, failures = MemoryApi.delete, iter([ApiError(500, "no")] * 2)

    async def flaky(self, target):
        if error := next(failures, None):
            raise error
        await delete(self, target)

    monkeypatch.setattr(MemoryApi, "delete", flaky)
    low = pod("low", cpu=4, on="n", spec=AT_ONCE)
    cluster = Cluster(node("n"), low, pod("high", cpu=4, priority=9))
    assert cluster.run_for(3).pods_on("n") == ["high"]


def test_a_preemptor_whose_victim_lingers_takes_room_that_comes_up_elsewhere():
    quick = pod("quick", cpu=2, on="n", spec=AT_ONCE)
    slow = pod("slow", cpu=2, on="n", spec={"terminationGracePeriodSeconds": 9999})
    cluster = Cluster(node("n"), quick, slow, pod("high", cpu=4, priority=9)).run_for(5)
    cluster.add(node("new"))
    assert cluster.run().node_of("high") == "new"


def test_a_preemptor_whose_node_is_cordoned_preempts_elsewhere():
    victims = [pod(name, cpu=4, priority=rank, on=name) for rank, name in enumerate("ab")]
    cluster = Cluster(node("a"), node("b"), *victims, pod("high", cpu=4, priority=9)).run_for(2)
    cluster.patch(Node, "a", {"spec": {"unschedulable": True}})
    assert cluster.run().get(Pod, "high").status.nominated_node_name == "b"


def test_a_higher_pod_takes_over_a_nomination_and_the_lower_one_looks_elsewhere():
    cluster = Cluster(node("a"), pod("low", cpu=4, on="a"), pod("mid", cpu=4, priority=5)).run()
    cluster.add(node("b"), pod("other", cpu=4, priority=1, on="b"))
    cluster.run_for(2).add(pod("top", cpu=4, priority=9))
    cluster.run_for(60)
    assert (cluster.pods_on("a"), cluster.pods_on("b")) == (["top"], ["mid"])


def test_a_victim_that_waits_at_permit_is_rejected_and_not_deleted():
    plugin = scripted("Holds", permit=in_turn(Status.wait(600)))
    cluster = Cluster(node("n"), pod("low", cpu=4), plugins=[plugin]).run()
    cluster.add(pod("high", cpu=4, priority=9))
    assert (cluster.run().pods_on("n"), cluster.pending()) == (["high"], ["low"])


NOISY = StateKey("Noisy")


class OneNoisyPodPerNode(Plugin):
    """Counts at PreFilter, so it depends on being told what a what-if run changes."""

    def pre_filter(self, state, pod, nodes):
        state[NOISY] = {n.name: sum("noisy" in each.labels for each in n.pods) for n in nodes}

    def add_pod(self, state, pod, other, node):
        state[NOISY][node.name] += "noisy" in other.labels

    def remove_pod(self, state, pod, other, node):
        state[NOISY][node.name] -= "noisy" in other.labels

    def filter(self, state, pod, nodes):
        taken = [state[NOISY][name] > 0 and "noisy" in pod.labels for name in nodes.names]
        return Status.unschedulable("noisy").where(taken)


class NoNoisyNeighbour(Plugin):
    def filter_node(self, state, pod, node):
        if "noisy" in pod.labels and any("noisy" in each.labels for each in node.pods):
            return Status.unschedulable("noisy")
        return None


@pytest.mark.parametrize("plugin", [OneNoisyPodPerNode, NoNoisyNeighbour])
def test_preemption_works_with_an_outside_filter(plugin):
    noisy = {"noisy": "yes"}
    cluster = Cluster(
        node("a"),
        node("b"),
        pod("quiet", on="a"),
        pod("loud-a", labels=noisy, priority=1, on="a"),
        pod("loud-b", labels=noisy, priority=2, on="b"),
        pod("high", labels=noisy, priority=9),
        plugins=[plugin],
    )
    assert (cluster.run_for(60).node_of("high"), evicted(cluster)) == ("a", ["loud-a"])


def test_the_search_stops_at_enough_candidates_but_not_before_one_breaks_no_budget():
    nodes = [node(f"n{i}") for i in range(300)]
    guarded = [pod(f"g{i}", namespace="guarded", cpu=4, on=f"n{i}") for i in range(299)]
    free = pod("free", cpu=4, priority=5, on="n299")
    for seed in range(3):
        cluster = Cluster(*nodes, *guarded, free, budget({}), seed=seed)
        assert cluster.explain(pod("high", cpu=4, priority=9))["victims"] == ["default/free"]


def test_an_error_on_one_node_rules_out_only_that_node():
    def broken_on_a(self, state, pod, node):
        return Status.error("boom") if node.name == "a" else None

    victims = [pod(f"on-{name}", cpu=4, priority=rank, on=name) for rank, name in enumerate("ab")]
    plugins, high = [scripted("X", filter_node=broken_on_a)], pod("high", cpu=4, priority=9)
    assert Cluster(node("a"), node("b"), *victims, plugins=plugins).explain(high)["node"] == "b"
    message = Cluster(node("a"), victims[0], plugins=plugins).explain(high)["message"]
    assert message.endswith('preemption: running "X" filter plugin: boom')
