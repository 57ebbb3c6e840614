"""The Lease protocol, on the real API server. Failover under load is in test_faults.py."""

import threading
import time
from functools import partial

import pytest

from kubesched.apiclient.credentials import Credentials
from kubesched.apiclient.kubeconfig import find_target
from kubesched.framework.schema import LeaderElection
from kubesched.live.election import Elector
from kubesched.sandbox import wait_until
from tests.support.proxy import Fault


@pytest.fixture
def candidate(proxy):
    electors = []

    def start(lease_duration=60, renew_deadline=30):
        lost = threading.Event()
        elector = Elector(
            Credentials(partial(find_target, proxy.kubeconfig)),
            LeaderElection(
                lease_duration=f"{lease_duration}s",
                renew_deadline=f"{renew_deadline}s",
                retry_period="100ms",
                resource_name="test",
                resource_namespace="default",
            ),
            healthy=lambda: True,
            on_lost=lost.set,
        )
        elector.lost = lost
        elector.start()
        electors.append(elector)
        wait_until(lambda: elector.tried, "a first try")
        return elector

    yield start
    for elector in electors:
        elector.stop(release=False)


def spec(plane):
    return plane.client.get("Lease", "test")["spec"]


def held_by_another(seconds):
    long_ago = "2001-01-01T00:00:00.000000Z"
    return {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": "test"},
        "spec": {"holderIdentity": "other", "leaseDurationSeconds": seconds, "renewTime": long_ago},
    }


def test_a_released_lease_passes_on_at_once(plane, candidate):
    first, second = candidate(lease_duration=600), candidate()
    assert (first.may_write(), second.may_write()) == (True, False)

    first.stop(release=True)

    assert not first.may_write()
    wait_until(second.may_write, "the second to lead")
    assert (spec(plane)["holderIdentity"], spec(plane)["leaseTransitions"]) == (second.identity, 1)


@pytest.mark.parametrize("deleted", [False, True])
def test_a_term_runs_out_by_our_clock_not_the_holders(plane, candidate, deleted):
    plane.client.create(held_by_another(seconds=1))
    started = time.monotonic()

    elector = candidate()
    if deleted:
        plane.client.delete("Lease", "test")

    wait_until(lambda: elector.leading_since, "the term to run out")
    assert elector.leading_since - started >= 1


def test_writes_pause_while_the_lease_cannot_be_renewed(proxy, candidate):
    elector = candidate(renew_deadline=1)
    wait_until(elector.may_write, "a leader")

    # The renewals land, so the version that the leader knows goes out of date.
    proxy.inject(Fault.LOSE_REPLY, method="PUT")
    wait_until(lambda: not elector.may_write(), "writes to pause")
    proxy.heal()

    wait_until(elector.may_write, "writes to resume")
    assert not elector.lost.is_set()


def test_a_leader_that_cannot_renew_gives_up_in_the_end(proxy, candidate):
    elector = candidate(lease_duration=0.4, renew_deadline=0.3)
    wait_until(lambda: elector.leading_since, "a leader")

    proxy.inject(Fault.ERROR)

    assert elector.lost.wait(60)


def test_a_lease_that_another_has_taken_is_lost_and_left_alone(plane, candidate):
    elector = candidate()

    plane.client.patch("Lease", "test", {"spec": {"holderIdentity": "other"}})

    assert elector.lost.wait(60)
    assert not elector.may_write()
    elector.stop(release=True)
    assert spec(plane)["holderIdentity"] == "other"
