"""`kubesched run` starts its plugins before it reads the cluster, and stops them on every exit."""

import pytest

from kubesched.sandbox.processes import free_port
from tests.support.endpoint import Served
from tests.support.plane import node, pod, wait_for_node
from tests.support.run import STARTED, SYNCED, spawn_kubesched, wait_for_log

PLUGINS = """
import asyncio, os, pathlib
from kubesched import Plugin

class First(Plugin):
    def pre_filter(self, state, pod, nodes):
        return None

    async def start(self):
        print("First started", flush=True)

    async def stop(self):
        print("First stopped", flush=True)
        await asyncio.sleep(float(os.environ["STOP_SECONDS"]))

class Second(Plugin):
    def pre_filter(self, state, pod, nodes):
        return None

    async def start(self):
        print("Second is starting", flush=True)
        prices = pathlib.Path(__file__).with_name("prices")
        while not prices.exists():
            await asyncio.sleep(0.01)
        int(prices.read_text())
"""


@pytest.fixture
def spawn(plane, proxy, tmp_path):
    (tmp_path / "plugins.py").write_text(PLUGINS)

    def spawn(*flags, stop_seconds=0):
        given = [f"--kubeconfig={proxy.kubeconfig}", f"--plugin={tmp_path}/plugins.py", *flags]
        return spawn_kubesched(plane, *given, env={"STOP_SECONDS": str(stop_seconds)})

    return spawn


@pytest.fixture
def provide(tmp_path):
    def provide(prices="1"):
        (tmp_path / "draft").write_text(prices)
        (tmp_path / "draft").rename(tmp_path / "prices")

    return provide


def test_a_replica_whose_plugin_cannot_start_is_never_ready(proxy, spawn, provide):
    port = free_port()
    scheduler = spawn(f"--secure-port={port}")
    wait_for_log(scheduler, "Second is starting")
    assert Served(scheduler, port).get("/readyz").status == 500

    provide("not a number")

    assert scheduler.wait(60) == 2
    assert "plugin Second failed to start" in scheduler.log().splitlines()[-1]
    assert scheduler.log().count("First stopped") == 1
    assert proxy.seen(path="/pods|/leases") == []


def test_sigterm_ends_a_start_that_hangs(spawn):
    scheduler = spawn()
    wait_for_log(scheduler, "Second is starting")

    scheduler.terminate()

    assert scheduler.wait(60) == 0
    assert scheduler.log().count("First stopped") == 1


def test_a_standby_a_dry_run_and_a_deposed_leader_stop_their_plugins(plane, spawn, provide):
    provide()
    plane.client.create_many([node("n1"), pod("cart", schedulerName="kubesched")])
    leader = spawn()
    assert wait_for_node(plane.client, "cart") == "n1"
    standby, dry_run = spawn(), spawn("--dry-run")
    wait_for_log(standby, SYNCED)
    wait_for_log(dry_run, STARTED)

    standby.terminate()
    dry_run.terminate()
    assert (standby.wait(60), dry_run.wait(60)) == (0, 0)
    plane.client.patch("Lease", "kubesched", {"spec": {"holderIdentity": "other"}}, "kube-system")

    assert leader.wait(60) == 1
    for log in (leader.log(), standby.log(), dry_run.log()):
        assert (log.count("First started"), log.count("First stopped")) == (1, 1)


def test_a_stop_that_hangs_delays_the_release_of_the_lease_only_for_a_while(plane, spawn, provide):
    provide()
    scheduler = spawn(stop_seconds=3600)
    wait_for_log(scheduler, STARTED)

    scheduler.terminate()

    assert scheduler.wait(60) == 0
    log = scheduler.log()
    assert log.index("A plugin did not stop in time") < log.index("Released lease")
