"""A burst of pods onto slightly too little room, with a fault in the middle of it.

Whatever happens, exactly as many pods as fit end up bound, and no node is over its room.
KUBESCHED_FULL_SIZE=1 makes the burst 1,050 pods onto room for 1,000.
"""

import os
import signal
import time
from collections import Counter
from itertools import islice

import pytest

from kubesched.sandbox import wait_until
from tests.support.plane import node, placements, pod, scheduled_condition
from tests.support.proxy import Fault
from tests.support.run import SYNCED, start_kubesched, wait_for_log

FULL_SIZE = bool(os.environ.get("KUBESCHED_FULL_SIZE"))
NODES = 100 if FULL_SIZE else 20
PER_NODE = 10
ROOM = NODES * PER_NODE
PODS = ROOM + ROOM // 20

# The rate limit draws the burst out, so that the fault falls inside it.
PACED = {"clientConnection": {"qps": 150 if FULL_SIZE else 70, "burst": 5}}
ELECTED = PACED | {
    "leaderElection": {
        "leaderElect": True,
        "resourceName": "kubesched",
        "leaseDuration": "4s",
        "renewDeadline": "3s",
        "retryPeriod": "250ms",
    }
}
# So long that only a release can pass it on in time.
LONG_LEASE = PACED | {"leaderElection": ELECTED["leaderElection"] | {"leaseDuration": "1h"}}

# A signal from outside could land between a write's lease check and its system call, and that one
# write may leave (test_writes.py covers the gap). A plugin never runs there. It stops the process
# with a pod decided and about to be bound, and with other binds waiting for the rate limit.
FREEZER = f"""
import itertools, signal
from kubesched import Plugin

class Freezer(Plugin):
    calls = itertools.count()

    def pre_bind(self, state, pod, node_name):
        if next(self.calls) == {ROOM // 2}:
            print("freezing", flush=True)
            signal.raise_signal(signal.SIGSTOP)
"""


@pytest.fixture(autouse=True)
def _burst(plane):
    plane.client.create_many(node(f"n{i}", cpu=PER_NODE) for i in range(NODES))
    plane.client.create_many(pod(f"p{i}", cpu=1) for i in range(PODS))


@pytest.fixture
def lease(plane):
    """A Lease that is taken, so that schedulers start as standbys."""
    spec = {"holderIdentity": "test", "leaseDurationSeconds": 3600}
    metadata = {"name": "kubesched", "namespace": "kube-system"}
    plane.client.create(
        {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": metadata,
            "spec": spec,
        }
    )

    def read():
        return plane.client.get("Lease", "kubesched", "kube-system")["spec"]

    return read


def elect(plane, lease, *, before):
    """Frees the Lease while `before` is stopped, so that the other candidate gets it."""
    before.send_signal(signal.SIGSTOP)
    plane.client.patch("Lease", "kubesched", {"spec": {"holderIdentity": ""}}, "kube-system")
    wait_until(lambda: lease().get("holderIdentity"), "a leader")
    before.send_signal(signal.SIGCONT)


def freeze_mid_burst(plane, scheduler):
    events = plane.client.watch("Pod", fieldSelector="spec.nodeName!=")
    list(islice(events, ROOM // 7))
    scheduler.send_signal(signal.SIGSTOP)
    events.close()
    assert 0.1 <= len(placements(plane.client)) / ROOM <= 0.9, "the fault missed the burst"


def reach_mid_burst(plane, scheduler):
    freeze_mid_burst(plane, scheduler)
    scheduler.send_signal(signal.SIGCONT)


def assert_exactly_full(plane, scheduler, refused=PODS - ROOM):
    def settled():
        scheduler.check_running()
        pods = plane.client.list("Pod")
        load = Counter(each["spec"].get("nodeName") for each in pods)
        del load[None]
        assert max(load.values(), default=0) <= PER_NODE, f"overcommitted: {load}"
        reasons = Counter((scheduled_condition(each) or {}).get("reason") for each in pods)
        return load.total() == ROOM and reasons["Unschedulable"] >= refused

    wait_until(settled, f"{ROOM} pods bound and the rest refused", timeout=200)


def test_with_no_fault(plane):
    assert_exactly_full(plane, start_kubesched(plane))


def test_the_api_server_is_killed_and_restarted(plane):
    scheduler = start_kubesched(plane, LONG_LEASE)
    reach_mid_burst(plane, scheduler)

    plane.kill_apiserver()
    plane.start_apiserver()

    assert_exactly_full(plane, scheduler)


def test_a_watch_breaks_and_its_history_is_compacted(plane, proxy):
    # Their room is needed, and no watch will ever show that they went.
    leaving = plane.client.create_many(pod(f"old{i}", cpu=1, nodeName=f"n{i}") for i in range(5))
    scheduler = start_kubesched(plane, PACED, server=proxy.url)
    reach_mid_burst(plane, scheduler)

    proxy.inject(Fault.RESET, path="/pods$")
    assert proxy.cut_watches("/pods$") == 1
    for each in leaving:
        plane.client.delete("Pod", each["metadata"]["name"])
    plane.kill_apiserver()
    plane.compact()
    plane.start_apiserver()
    proxy.heal()

    assert_exactly_full(plane, scheduler)
    wait_for_log(scheduler, "The watch expired")


def test_a_proxy_throttles_fails_resets_stalls_and_loses_replies(plane, proxy):
    scheduler = start_kubesched(plane, PACED, server=proxy.url)
    freeze_mid_burst(plane, scheduler)

    faults = [Fault.THROTTLE, Fault.ERROR, Fault.RESET, Fault.STALL, Fault.LOSE_REPLY]
    sure = [proxy.inject(fault, path="/binding", times=3) for fault in faults]
    # Longer than the scheduler waits for an answer.
    sure.append(proxy.inject(Fault.STALL, path="/binding", times=2, seconds=11))
    for fault in faults:
        proxy.inject(fault, rate=0.04)
    proxy.cut_watches()
    scheduler.send_signal(signal.SIGCONT)

    assert_exactly_full(plane, scheduler)
    assert all(rule.hits == rule.times for rule in sure)


def test_the_leader_is_killed(plane, lease):
    leader, standby = (start_kubesched(plane, ELECTED, wait_for=SYNCED) for _ in range(2))
    elect(plane, lease, before=standby)
    reach_mid_burst(plane, leader)

    leader.kill()

    assert_exactly_full(plane, standby)


def test_the_leader_is_terminated_and_its_successor_has_a_stale_watch(plane, lease, proxy):
    leader = start_kubesched(plane, LONG_LEASE, wait_for=SYNCED)
    standby = start_kubesched(plane, LONG_LEASE, wait_for=SYNCED, server=proxy.url)
    assert proxy.silence_watches("/pods$") == 1
    elect(plane, lease, before=standby)
    reach_mid_burst(plane, leader)

    leader.terminate()

    assert leader.wait(60) == 0
    assert_exactly_full(plane, standby)
    assert {each.status for each in proxy.seen(path="/binding")} == {201}


def start_both(plane):
    theirs = plane.start_scheduler(ELECTED)
    ours = start_kubesched(plane, ELECTED, wait_for=SYNCED)
    wait_for_log(theirs, "attempting to acquire leader lease")
    return ours, theirs


def test_takeover_from_kube_scheduler(plane, lease):
    ours, theirs = start_both(plane)
    elect(plane, lease, before=ours)
    reach_mid_burst(plane, theirs)

    theirs.kill()

    assert_exactly_full(plane, ours)


def test_takeover_by_kube_scheduler(plane, lease):
    ours, theirs = start_both(plane)
    elect(plane, lease, before=theirs)
    reach_mid_burst(plane, ours)

    ours.terminate()

    assert ours.wait(60) == 0
    assert_exactly_full(plane, theirs)


def test_a_frozen_leader_binds_nothing_when_it_wakes(plane, lease, proxy, tmp_path):
    (tmp_path / "freezer.py").write_text(FREEZER)
    plane.client.create_many(pod(f"other{i}", cpu=1, schedulerName="other") for i in range(ROOM))
    other = {"leaderElection": ELECTED["leaderElection"], "profiles": [{"schedulerName": "other"}]}
    flags = [f"--plugin={tmp_path}/freezer.py"]
    config = ELECTED | {"profiles": [{"plugins": {"preBind": {"enabled": [{"name": "Freezer"}]}}}]}
    leader = start_kubesched(plane, config, flags, wait_for=SYNCED, server=proxy.url)
    successor = start_kubesched(plane, other, wait_for=SYNCED)
    elect(plane, lease, before=successor)
    wait_for_log(leader, "freezing")
    assert_exactly_full(plane, successor, refused=1)
    assert 0 < len(proxy.seen(path="/binding")) <= ROOM // 2

    # Slow reads of the Lease leave it only its own clock to go by.
    proxy.inject(Fault.STALL, path="/leases/", seconds=0.5)
    woke = time.monotonic()
    leader.send_signal(signal.SIGCONT)

    assert leader.wait(60) == 1
    late = [each.path for each in proxy.writes() if each.time > woke]
    assert [path for path in late if "/leases/" not in path] == []
    assert_exactly_full(plane, successor, refused=1)
