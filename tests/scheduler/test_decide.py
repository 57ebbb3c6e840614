"""Deciding has no effects, and what follows a decision stays bounded and right."""

import asyncio

import pytest

from kubesched import ApiError, Plugin, Pod, Status
from kubesched.framework.cyclestate import Attempt
from kubesched.scheduler.binding import MAX_BINDS_UNDER_WAY
from kubesched.scheduler.decide import decide
from kubesched.testing import Cluster, node, pod
from tests.support import plane as real
from tests.support.run import grant, start_kubesched
from tests.support.scripted import scripted

NODES = [node(f"n{index}") for index in range(20)]


def test_deciding_counts_no_metric():
    cluster = Cluster(*NODES, pod("first")).run()
    simulation = cluster._simulation
    before = simulation.scheduler.metrics.exposition()
    (framework,) = simulation.scheduler.frameworks.values()

    attempt = Attempt(counted=True, timed=True)
    assert simulation.between_cycles(lambda: decide(framework, pod("p"), attempt)).node

    def counts(text):
        return [line for line in text.splitlines() if not line.endswith(" 0.0")]

    assert counts(simulation.scheduler.metrics.exposition()) == counts(before)


def test_a_tie_depends_on_the_seed_and_the_pod_alone():
    def winner(seed, *others):
        cluster = Cluster(*NODES, *others, seed=seed).run()
        predicted = cluster.explain(pod("p"))["node"]
        cluster.add(pod("p"))
        assert cluster.run().node_of("p") == predicted
        return predicted

    alone = [winner(seed) for seed in range(8)]

    assert len(set(alone)) > 3
    assert [winner(seed, pod("hopeless", cpu=9, priority=1)) for seed in range(8)] == alone


@pytest.mark.parametrize("method", ["reserve", "pre_bind"])
def test_a_tie_falls_anew_after_a_failure(method):
    def only_one(self, state, pod, node_name):
        return None if node_name == "n2" else Status.error("broken node")

    pods = [pod(f"p{index}", cpu="1m") for index in range(5)]
    config = {"profiles": [{"plugins": {"multiPoint": {"enabled": [{"name": "X"}]}}}]}
    config["profiles"][0]["plugins"]["score"] = {"disabled": [{"name": "*"}]}
    plugins = [scripted("X", **{method: only_one})]

    cluster = Cluster(*NODES[:3], *pods, plugins=plugins, config=config)

    assert len(cluster.run_for(300).pods_on("n2")) == 5


def test_a_pod_that_goes_from_bound_to_pending_is_queued():
    cluster = Cluster(node("a"), pod("p", cpu=4)).run()
    assert cluster.node_of("p") == "a"

    cluster.add(pod("p", cpu=4))

    assert cluster.node_of("p") is None
    assert cluster.run().node_of("p") == "a"


def test_pods_that_leave_pre_bind_together_take_turns_at_binding():
    under_way = []

    class Slow(Plugin):
        binding = 0

        async def pre_bind(self, state, pod, node_name):
            await asyncio.sleep(10)

        async def bind(self, state, pod, node_name):
            self.binding += 1
            under_way.append(self.binding)
            await asyncio.sleep(0.1)
            self.binding -= 1
            return Status.skip()

    pods = [pod(f"p{index}") for index in range(1500)]

    assert Cluster(*NODES, *pods, plugins=[Slow]).run_for(20).pending() == []
    assert (len(under_way), max(under_way)) == (1500, MAX_BINDS_UNDER_WAY)


ANNOTATES = """
from kubesched import Plugin

class Annotates(Plugin):
    async def pre_bind(self, state, pod, node_name):
        noted = await self.handle.api.update(pod.patched({"metadata": {"annotations": {"a": "1"}}}))
        was = {"was": noted.spec.node_name}
        await self.handle.api.patch(pod, {"metadata": {"annotations": was}})
"""
NOTED = {"a": "1", "was": ""}


def test_updating_the_pod_in_pre_bind_does_not_bind_it_offline():
    exec(ANNOTATES, scope := {})

    cluster = Cluster(node("a"), pod("p"), plugins=[scope["Annotates"]]).run()

    assert (cluster.node_of("p"), cluster.attempts("p")) == ("a", 1)
    assert cluster.get(Pod, "p").annotations == NOTED


def test_updating_the_pod_in_pre_bind_works_on_a_real_server(plane, tmp_path):
    (plugin := tmp_path / "annotates.py").write_text(ANNOTATES)
    profile = {"plugins": {"multiPoint": {"enabled": [{"name": "Annotates"}]}}}
    grant(plane, "", "pods", "update", "patch")
    plane.client.create(real.node("a"))
    start_kubesched(plane, {"profiles": [profile]}, [f"--plugin={plugin}"])

    plane.client.create(real.pod("p"))

    assert real.wait_for_node(plane.client, "p") == "a"
    assert plane.client.get("Pod", "p")["metadata"]["annotations"] == NOTED


@pytest.mark.parametrize("keep", [True, False])
def test_requests_in_a_transaction_are_sent_in_order_only_if_it_is_kept(keep):
    cluster = Cluster(node("a"), pod("p", on="a")).run()
    scheduler = cluster._simulation.scheduler
    (framework,) = scheduler.frameworks.values()
    api, target = framework.handle.api, cluster.get(Pod, "p")

    async def trial():
        async with scheduler.cluster.transaction() as transaction:
            for value in "12":
                seeming = await api.patch(target, {"metadata": {"labels": {"step": value}}})
                assert seeming.labels == {"step": value}
            framework.handle.record_event(target, "Normal", "Tried", "Trying", "a note")
            await asyncio.sleep(1)
            assert (cluster.get(Pod, "p").labels, cluster.events) == ({}, [])
            with pytest.raises(ApiError):
                await api.get(Pod, "absent", "default")
            if keep:
                transaction.keep()

    cluster._simulation.between_cycles(trial)

    assert cluster.run().get(Pod, "p").labels == ({"step": "2"} if keep else {})
    assert len(cluster.events) == keep
