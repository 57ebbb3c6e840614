"""Preemption that plugins reuse, and evictions that they make themselves."""

import asyncio

import pytest

from kubesched import InputError, Plugin, Pod, PostFilterResult, Preemptor, Selector, Status
from kubesched.testing import Cluster, node, pod
from tests.plugins.test_preemption import budget, evicted
from tests.support.outcomes import as_json
from tests.support.scripted import scripted


class Reclaim(Preemptor):
    def may_evict(self, state, pod, victim):
        return "borrows" in victim.labels and "borrows" not in pod.labels


class ReclaimByColumns(Preemptor):
    def evictable(self, state, pod, nodes):
        return nodes.placed_pods(self.handle.cluster.select(Selector.from_labels(BORROWS)))


BORROWS = {"borrows": "yes"}


@pytest.mark.parametrize("plugin", [Reclaim, ReclaimByColumns])
def test_a_rule_for_victims_comes_with_budgets_nomination_events_and_metrics(plugin):
    cluster = Cluster(
        *map(node, "abc"),
        pod("owner", cpu=4, on="a"),
        pod("guarded", namespace="guarded", cpu=4, labels=BORROWS, on="b"),
        pod("borrower", cpu=4, labels=BORROWS, priority=5, on="c"),
        budget({}),
        plugins=[plugin],
    )
    assert cluster.explain(pod("p", cpu=4))["victims"] == ["default/borrower"]

    cluster.add(pod("p", cpu=4))

    assert cluster.run().get(Pod, "p").status.nominated_node_name == "c"
    assert cluster.get(Pod, "borrower").being_preempted
    # An attempt while the victim terminates must not look for another.
    cluster.run_for(5).add(node("tiny", cpu=1))
    cluster.patch(Pod, "p", {"metadata": {"labels": {"touched": "yes"}}})
    assert (cluster.run_for(60).node_of("p"), evicted(cluster)) == ("c", ["borrower"])
    assert cluster.metric("scheduler_preemption_victims_sum") == 1


def test_a_pod_is_woken_when_the_rule_comes_to_allow_a_victim():
    cluster = Cluster(node("a"), pod("other", cpu=4, on="a"), pod("p", cpu=4), plugins=[Reclaim])
    assert cluster.run_for(20).pending() == ["p"]

    cluster.patch(Pod, "other", {"metadata": {"labels": BORROWS}})

    assert cluster.run_for(45).pods_on("a") == ["p"]


def test_a_rule_for_victims_on_a_plain_plugin_is_refused():
    with pytest.raises(InputError, match=r"only on a subclass of kubesched\.Preemptor"):
        Cluster(plugins=[scripted("X", may_evict=True, score=0)])


def two_full_nodes(plugin):
    low = [pod(f"low-{name}", cpu=4, on=name, labels={"on": name}) for name in "ab"]
    return Cluster(*map(node, "ab"), *low, pod("high", cpu=4, priority=9), plugins=[plugin])


def test_nobody_is_evicted_for_a_pod_that_pre_filter_would_still_refuse():
    def cap(self, state, pod, nodes):
        return Status.unschedulable("over quota")

    cluster = two_full_nodes(scripted("Cap", pre_filter=cap)).run_for(600)

    assert (evicted(cluster), cluster.pending()) == ([], ["high"])
    assert cluster.message("high").endswith("preemption: 0/2 nodes are available: 2 over quota.")


@pytest.mark.parametrize("spared", "ab")
@pytest.mark.parametrize("refuses_now", [True, False])
def test_the_victims_are_those_without_which_pre_filter_passes(spared, refuses_now):
    def pre_filter(self, state, pod, nodes):
        running = {other.labels["on"] for each in nodes for other in each.pods}
        passes = running == {spared} if refuses_now else spared in running
        return None if passes else Status.unschedulable("no")

    cluster = two_full_nodes(scripted("X", pre_filter=pre_filter)).run_for(60)

    assert cluster.pods_on(spared) == [f"low-{spared}"]
    assert cluster.pending() == []


class Evicts(Plugin):
    how = "delete"

    async def post_filter(self, state, pod, diagnosis):
        self.handle.random.random()
        victims = [each for each in diagnosis.nodes[0].pods if not each.terminating]
        for victim in victims:
            work = self._remove(victim, pod)
            await work if self.how != "spawn" else self.handle.spawn(work)
        self.handle.defer(lambda: self.deferred.append(pod.name))
        return PostFilterResult(nominated_node="a") if victims else None

    def setup(self):
        self.deferred = []

    async def _remove(self, victim, pod):
        await asyncio.sleep(0)
        await (
            self.handle.evict(victim, pod)
            if self.how == "evict"
            else self.handle.api.delete(victim)
        )


def evicting(how):
    return type("Evicts", (Evicts,), {"how": how})


HOW = pytest.mark.parametrize("how", ["delete", "evict", "spawn"])


@HOW
def test_an_eviction_is_counted_whoever_makes_it(how):
    peers = [pod(f"peer-{index}", cpu=2, on="a") for index in range(2)]
    cluster = Cluster(node("a"), *peers, pod("p", cpu=4), plugins=[evicting(how)]).run_for(60)

    assert cluster.pods_on("a") == ["p"]
    assert cluster.metric("scheduler_preemption_victims_sum") == 2
    assert as_json(cluster._simulation)["preempted"] == [
        {"pod": peer.key, "by": "default/p", "node": "a"} for peer in peers
    ]
    assert evicted(cluster) == (["peer-0", "peer-1"] if how == "evict" else [])


def test_a_victim_that_was_replaced_under_its_name_counts_as_gone():
    class Late(Plugin):
        async def post_filter(self, state, pod, diagnosis):
            for victim in diagnosis.nodes[0].pods:
                await self.handle.evict(victim.patched({"metadata": {"uid": "earlier"}}), pod)
            return Status.unschedulable("the victim was gone")

    cluster = Cluster(node("a"), pod("peer", cpu=4, on="a"), pod("p", cpu=4), plugins=[Late]).run()

    assert (cluster.pods_on("a"), evicted(cluster)) == (["peer"], [])
    assert "the victim was gone" in cluster.message("p")


@HOW
def test_explaining_names_the_victims_and_changes_nothing(how):
    cluster = Cluster(node("a"), pod("peer", cpu=4, on="a"), plugins=[evicting(how)]).run()
    (framework,) = cluster._simulation.scheduler.frameworks.values()
    before = framework.handle.random.getstate()

    answer = cluster.explain(pod("p", cpu=4))

    assert (answer["outcome"], answer["victims"]) == ("preempts", ["default/peer"])
    assert [(each.name, each.terminating) for each in cluster.run_for(60).all(Pod)] == [
        ("peer", False)
    ]
    assert (cluster.events, framework.plugins["Evicts"].deferred) == ([], [])
    assert framework.handle.random.getstate() == before
    assert cluster.metric("scheduler_preemption_attempts_total") == 0
