import asyncio
import socket
import threading
import time

from kubesched import Plugin, Status
from kubesched.manifests import Manifests
from kubesched.scheduler.config import load_config
from kubesched.simulate.simulation import Simulation
from kubesched.testing import node, pod
from tests.support.outcomes import as_json
from tests.support.scripted import in_turn, scripted


def simulate(*plugins, pods=None):
    with Simulation(load_config(None, plugins)) as simulation:
        simulation.load(Manifests([]))
        for each in (node("n"), *(pods or [pod("p")])):
            simulation.api.add(each)
        simulation.run()
        return as_json(simulation), simulation.clock.now()


def test_the_clock_stands_still_while_a_thread_is_awaited():
    class InThread(Plugin):
        async def pre_filter(self, state, pod, nodes):
            await asyncio.to_thread(time.sleep, 0.05)

    result, now = simulate(InThread)
    assert (result["pods"][0]["node"], now) == ("n", 0)


def test_the_clock_stands_still_while_a_socket_is_awaited():
    ours, theirs = socket.socketpair()

    class OnSocket(Plugin):
        async def pre_filter(self, state, pod, nodes):
            ours.setblocking(False)
            threading.Timer(0.4, theirs.send, [b"x"]).start()
            await asyncio.get_running_loop().sock_recv(ours, 1)

    with ours, theirs:
        result, now = simulate(OnSocket)
    assert (result["pods"][0]["node"], now) == ("n", 0)


def test_a_background_task_does_not_keep_a_simulation_alive():
    ticks = []

    class Refreshes(Plugin):
        def setup(self):
            self.handle.spawn(self._refresh())

        async def _refresh(self):
            while True:
                ticks.append(self.handle.clock.now())
                await asyncio.sleep(100)

        def filter_node(self, state, pod, node):
            return Status.unschedulable("never")

    result, now = simulate(Refreshes)
    assert (result["summary"]["pending"], now, ticks) == (1, 330, [0, 100, 200, 300])


def test_an_error_that_passes_is_waited_out_and_one_that_stays_ends_the_run():
    passing, _ = simulate(scripted("X", reserve=in_turn(*[Status.error("x")] * 4)))
    staying, _ = simulate(scripted("X", reserve=Status.error("x")))
    assert passing["pods"] == [{"pod": "default/p", "node": "n", "attempts": 5, "message": None}]
    assert staying["pods"][0]["message"] == 'running Reserve plugin "X": x'


def test_pods_that_time_out_at_permit_for_ever_end_the_run():
    result, _ = simulate(scripted("X", permit=Status.wait(7)), pods=[pod("a"), pod("b")])
    assert result["summary"] == {"scheduled": 0, "pending": 2}


def test_evictions_are_reported():
    result, now = simulate(pods=[pod("low", cpu=4, on="n"), pod("high", cpu=4, priority=1)])
    assert result["preempted"] == [{"pod": "default/low", "by": "default/high", "node": "n"}]
    assert (result["summary"], now) == ({"scheduled": 1, "pending": 0}, 30)


def test_a_bind_plugin_that_writes_nothing_here_still_places_the_pod():
    result, _ = simulate(scripted("Elsewhere", bind=None))
    assert result["pods"][0]["node"] == "n"


def test_pods_that_wake_each_other_in_no_time_end_the_run():
    pods = [pod("a", cpu=3), pod("b", cpu=3)]
    result, _ = simulate(scripted("X", permit=Status.wait(0)), pods=pods)
    assert result["summary"] == {"scheduled": 0, "pending": 2}


def test_a_slow_post_bind_is_waited_for():
    async def slowly(self, state, pod, node_name):
        await asyncio.sleep(5)

    assert simulate(scripted("X", post_bind=slowly))[1] == 5


def test_a_pod_that_evicts_and_fails_round_after_round_is_reported():
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1"}
    victim = pod("web-1", cpu=4, on="n", labels={"app": "web"})
    victim = victim.patched({"metadata": {"ownerReferences": [owner | {"controller": True}]}})
    fails = scripted(
        "X", pre_bind=lambda self, state, pod, _: (pod.priority and Status.error("x")) or None
    )
    result, _ = simulate(fails, pods=[victim, pod("high", cpu=4, priority=1)])
    message = result["pods"][0]["message"]
    assert message.startswith("preempts in a loop")
    assert message.endswith('running PreBind plugin "X": x')
