"""`kubesched run` as an operator meets it: start-up, flags, and plugins that misbehave."""

import json
import re
import ssl
import subprocess
import sys
from contextlib import closing
from http.client import HTTPSConnection

import pytest
from click.testing import CliRunner

from kubesched.cli import main
from kubesched.cli.run import command
from kubesched.sandbox import wait_until
from kubesched.sandbox.processes import free_port
from tests.support.plane import node, placements, pod, scheduled_condition, wait_for_node
from tests.support.proxy import Fault
from tests.support.run import (
    STARTED,
    account_token,
    spawn_kubesched,
    start_kubesched,
    wait_for_log,
    wait_for_right,
)

QUICK_LEASE = [
    "--leader-elect",
    "--leader-elect-resource-name=kubesched",
    "--leader-elect-lease-duration=2s",
    "--leader-elect-renew-deadline=1500ms",
    "--leader-elect-retry-period=200ms",
]

BLOCKER = """
import pathlib, time
from kubesched import Plugin

class Blocker(Plugin):
    def pre_filter(self, state, pod, nodes):
        print("blocking", flush=True)
        while not pathlib.Path(__file__).with_name("go").exists():
            time.sleep(0.01)
"""

HOLDER = """
from kubesched import Plugin, Status

class Holder(Plugin):
    def reserve(self, state, pod, node_name):
        print("reserved", pod.name, flush=True)

    def unreserve(self, state, pod, node_name):
        print("gave back", pod.name, flush=True)

    def permit(self, state, pod, node_name):
        return Status.wait(600) if pod.name == "held" else None
"""


def run(*flags):
    return CliRunner().invoke(main, ["run", "--secure-port=0", *map(str, flags)])


def lease(plane):
    return plane.client.get("Lease", "kubesched", "kube-system")["spec"]


def events(plane, name):
    found = plane.client.list("Event.events.k8s.io", "default")
    return {each["reason"]: each for each in found if each["regarding"]["name"] == name}


@pytest.fixture
def start_blocked(plane, tmp_path):
    def start(*flags):
        (tmp_path / "blocker.py").write_text(BLOCKER)
        scheduler = spawn_kubesched(
            plane, f"--kubeconfig={plane.kubeconfig}", f"--plugin={tmp_path}/blocker.py", *flags
        )
        wait_for_log(scheduler, STARTED)
        plane.client.create_many([node("n1"), pod("cart", schedulerName="kubesched")])
        wait_for_log(scheduler, "blocking")
        return scheduler

    return start


def test_it_binds_what_kubectl_creates_and_waits_for_room(plane):
    def apply(name, **spec):
        plane.kubectl("apply", "-f", "-", stdin=json.dumps(pod(name, cpu=3, **spec)))

    plane.client.create(node("n1", cpu=4))
    token = account_token(plane)
    scheduler = spawn_kubesched(
        plane, f"--kubeconfig={plane.write_kubeconfig(token=token)}", "-v=10"
    )
    apply("not-ours")
    apply("first", schedulerName="kubesched")
    assert wait_for_node(plane.client, "first") == "n1"

    apply("second", schedulerName="kubesched")
    condition = wait_until(lambda: scheduled_condition(plane.client.get("Pod", "second")))
    assert (condition["status"], condition["reason"]) == ("False", "Unschedulable")
    assert condition["message"].startswith("0/1 nodes are available: 1 Insufficient cpu.")
    failed = wait_until(lambda: events(plane, "second").get("FailedScheduling"), "an event")
    assert (failed["type"], failed["action"]) == ("Warning", "Scheduling")
    assert failed["note"] == condition["message"]

    # The wait is far shorter than the five minutes after which a timer would retry it.
    plane.kubectl("delete", "pod", "first")
    assert wait_for_node(plane.client, "second") == "n1"

    scheduler.terminate()
    assert scheduler.wait(60) == 0
    assert events(plane, "second")["Scheduled"]["note"] == (
        "Successfully assigned default/second to n1"
    )
    assert placements(plane.client) == {"second": "n1"}
    assert not lease(plane).get("holderIdentity")
    assert token not in scheduler.log()


def test_nothing_is_scheduled_before_every_cache_is_synced(plane, proxy):
    plane.client.create_many([node("n1"), pod("cart")])
    failing = proxy.inject(Fault.ERROR, path="/nodes$")
    start_kubesched(plane, server=proxy.url, wait_for=None)

    wait_until(lambda: failing.hits >= 3 and proxy.seen(path="/pods$", watch=True), "retries")
    assert not [each for each in proxy.writes() if "/pods/" in each.path]
    proxy.heal()

    assert wait_for_node(plane.client, "cart") == "n1"


def test_a_pod_recreated_during_its_bind_is_a_new_pod(plane, proxy):
    plane.client.create_many([node("n1", cpu=1), pod("cart", cpu=1)])
    stalled = proxy.inject(Fault.STALL, path="/binding", times=1, seconds=0.5)
    start_kubesched(plane, server=proxy.url)
    wait_until(lambda: stalled.hits, "a bind")

    plane.client.delete("Pod", "cart")
    plane.client.create(pod("cart", cpu=1))

    assert wait_for_node(plane.client, "cart") == "n1"


@pytest.mark.parametrize(
    ("resource", "verb", "message"),
    [
        ("pods/binding", "create", "may not: create pods/binding."),
        ("nodes", "watch", "list and watch nodes"),
    ],
)
def test_a_missing_permission_is_named_at_start_up(plane, resource, verb, message):
    kubeconfig = plane.write_kubeconfig(token=account_token(plane))
    rules = plane.client.get("ClusterRole", "kubesched")["rules"]
    [rule] = [rule for rule in rules if resource in rule["resources"]]
    rule["verbs"] = [each for each in rule["verbs"] if each != verb] or ["get"]
    plane.client.patch("ClusterRole", "kubesched", {"rules": rules})
    name, _, subresource = resource.partition("/")
    wait_for_right(plane, False, verb=verb, resource=name, subresource=subresource)

    scheduler = spawn_kubesched(plane, f"--kubeconfig={kubeconfig}")

    assert scheduler.wait(120) == 1
    assert message in scheduler.log()
    assert "Traceback" not in scheduler.log()
    found = plane.client.find("Lease", "kubesched", "kube-system")
    assert not (found and found["spec"].get("holderIdentity"))


def test_a_refused_token_is_named_but_not_shown(plane):
    kubeconfig = plane.write_kubeconfig(token="s3cr3t")

    scheduler = spawn_kubesched(plane, f"--kubeconfig={kubeconfig}")

    assert scheduler.wait(120) == 1
    assert f"refused the credentials of {kubeconfig}" in scheduler.log()
    assert "s3cr3t" not in scheduler.log()


def test_a_server_that_stays_away_ends_the_start(plane, proxy):
    proxy.inject(Fault.RESET)
    code = "from kubesched.live import runner; runner.CONNECT_TIMEOUT_SECONDS = 0"
    code += "; from kubesched.cli import main; main()"
    arguments = [sys.executable, "-c", code, "run", "--secure-port=0"]

    scheduler = plane.spawn("kubesched", [*arguments, f"--kubeconfig={proxy.kubeconfig}"])

    assert scheduler.wait(120) == 1
    assert f"error: no answer from {proxy.url}" in scheduler.log()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--feature-gates=GenericWorkload=true", "GenericWorkload=true is not supported"),
        ("--feature-gates=kube:SidecarContainers", "write SidecarContainers=true or"),
        ("--emulated-version=new", "--emulated-version: give a release"),
        ("--leader-elect-renew-deadline=20s", "must be longer than renewDeadline"),
        ("--leader-elect-retry-period=2", "is not a duration"),
        ("--leader-elect=perhaps", "not a valid boolean"),
        ("--kube-api-qps=nan", "--kube-api-qps"),
        ("--kubeconfig=absent", "absent: no such kubeconfig"),
        ("--profiling", "warning: --profiling has no effect"),
        ("--feature-gates=SidecarContainers=true,Other=true", "Other=true has no effect"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused_or_warned_about(flag, message):
    result = run(flag)

    assert result.exit_code == 2
    assert message in result.output


def test_every_flag_of_kube_scheduler_is_known(binaries):
    usage = subprocess.run([binaries / "kube-scheduler", "--help"], capture_output=True, text=True)
    theirs = set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", usage.stdout, re.MULTILINE))

    ours = {name for option in command.params for name in option.opts}

    assert len(theirs) > 50
    assert theirs - ours == {"--help"}


def test_sigterm_lets_binds_finish_and_unreserves_the_rest(plane, proxy, tmp_path):
    (tmp_path / "holder.py").write_text(HOLDER)
    pods = [pod(name, schedulerName="kubesched") for name in ("held", "binding")]
    plane.client.create_many([node("n1"), *pods])
    failing = proxy.inject(Fault.RESET, path="/binding")
    scheduler = spawn_kubesched(
        plane, f"--kubeconfig={proxy.kubeconfig}", f"--plugin={tmp_path}/holder.py"
    )
    wait_for_log(scheduler, "reserved held")
    wait_until(lambda: failing.hits, "a bind")

    scheduler.terminate()
    wait_for_log(scheduler, "Shutting down")
    assert lease(plane)["holderIdentity"]
    proxy.heal()

    assert scheduler.wait(60) == 0
    assert placements(plane.client) == {"binding": "n1"}
    assert re.findall(r"gave back (\w+)", scheduler.log()) == ["held"]
    assert not lease(plane).get("holderIdentity")


def test_a_slow_plugin_does_not_cost_the_lease(plane, start_blocked, tmp_path):
    start_blocked(*QUICK_LEASE)
    renewals = set()

    # Twelve renewals take longer than the lease lasts.
    wait_until(lambda: renewals.add(lease(plane)["renewTime"]) or len(renewals) > 12, "renewals")
    (tmp_path / "go").touch()

    assert wait_for_node(plane.client, "cart") == "n1"


def test_a_hung_plugin_is_named_and_the_standby_takes_over(plane, start_blocked):
    port = free_port()
    tls = [f"--tls-cert-file={plane.certificate}", f"--tls-private-key-file={plane.key}"]
    serving = [f"--secure-port={port}", "--authorization-always-allow-paths=/livez*", *tls]
    hung = start_blocked(*QUICK_LEASE, "--hung-after=1s", *serving)

    wait_for_log(hung, "Blocker (PreFilter)")
    trust = ssl.create_default_context(cafile=plane.certificate)
    with closing(HTTPSConnection("127.0.0.1", port, context=trust)) as connection:
        for path, text in [
            ("/livez", b"failed"),
            ("/livez/scheduler-loop", b"Blocker (PreFilter)"),
        ]:
            connection.request("GET", path)
            answer = connection.getresponse()
            assert answer.status == 500
            assert text in answer.read()

    spawn_kubesched(plane, f"--kubeconfig={plane.kubeconfig}", *QUICK_LEASE)
    assert wait_for_node(plane.client, "cart") == "n1"
    assert hung.wait(120) == 1


def test_a_standby_can_leave_its_caches_empty(plane, proxy):
    leader = start_kubesched(plane, flags=["--leader-elect", QUICK_LEASE[1]])
    standby = start_kubesched(
        plane, {"delayCacheUntilActive": True}, QUICK_LEASE, server=proxy.url, wait_for=None
    )
    wait_until(lambda: len(proxy.seen(path="/leases/")) > 2, "a standby")
    assert not proxy.seen(path="/pods")

    leader.terminate()

    wait_for_log(standby, STARTED)


@pytest.mark.parametrize("delayed", [False, True])
def test_a_leader_that_cannot_catch_up_leaves_the_lease(plane, proxy, delayed):
    leader = start_kubesched(plane, flags=["--leader-elect", QUICK_LEASE[1]])
    config, flags = {"delayCacheUntilActive": delayed}, [*QUICK_LEASE, "--hung-after=2s"]
    standby = start_kubesched(plane, config, flags, server=proxy.url, wait_for="new holder")
    proxy.inject(Fault.ERROR, path="/volumeattachments")

    leader.terminate()

    assert standby.wait(120) == 1
    assert "error: volumeattachments.storage.k8s.io could not be listed for 2 s" in standby.log()
    assert not lease(plane).get("holderIdentity")


def test_a_replica_that_cannot_sync_does_not_ask_for_the_lease(plane, proxy):
    failing = proxy.inject(Fault.ERROR, path="/volumeattachments")

    scheduler = start_kubesched(plane, flags=QUICK_LEASE, server=proxy.url, wait_for=None)

    wait_until(lambda: failing.hits > 2, "a few tries")
    assert not proxy.seen(path="/leases")
    proxy.heal()
    wait_for_log(scheduler, STARTED)


def test_a_lease_that_cannot_be_created_ends_the_start(plane):
    flags = [*QUICK_LEASE, "--leader-elect-resource-namespace=kube-sytem"]

    scheduler = spawn_kubesched(plane, f"--kubeconfig={plane.kubeconfig}", *flags)

    assert scheduler.wait(120) == 1
    assert "error: the lease kube-sytem/kubesched cannot be created" in scheduler.log()


def test_nothing_is_decided_while_the_lease_cannot_be_renewed(plane, proxy):
    plane.client.create_many([node("n1", cpu=1), node("n2", cpu=1)])
    flags = [*QUICK_LEASE, "--leader-elect-lease-duration=60s"]
    start_kubesched(plane, flags=flags, server=proxy.url)
    failing = proxy.inject(Fault.ERROR, path="/leases/")

    def let_time_pass():
        # A leader tries every 50 ms, so these take longer than its deadline.
        enough = failing.hits + 40
        wait_until(lambda: failing.hits > enough, "failed renewals")

    let_time_pass()
    plane.client.create(pod("cart", cpu=1))
    let_time_pass()
    plane.client.create_many([pod("static", cpu=1, nodeName="n1"), node("n3", cpu=1)])
    plane.client.delete("Node", "n2")
    let_time_pass()
    proxy.heal()

    assert wait_for_node(plane.client, "cart") == "n3"


NEVER_BINDS = """
import asyncio
from kubesched import Plugin

class NeverBinds(Plugin):
    async def bind(self, state, pod, node_name):
        await asyncio.Event().wait()
"""


def test_binds_that_hang_are_named_and_count_as_hung_once_they_hold_up_all(plane, tmp_path):
    (tmp_path / "never.py").write_text(NEVER_BINDS)
    binders = {"enabled": [{"name": "NeverBinds"}], "disabled": [{"name": "*"}]}
    config = {"profiles": [{"plugins": {"bind": binders}}]}
    plane.client.create_many([node("n1", cpu=100), pod("first")])

    scheduler = start_kubesched(plane, config, [f"--plugin={tmp_path}/never.py", "--hung-after=1s"])

    wait_for_log(scheduler, 'has not answered" plugin="NeverBinds (Bind)"')
    assert "failing /livez" not in scheduler.log()
    plane.client.create_many([pod(f"p{index}") for index in range(70)])
    wait_for_log(scheduler, 'failing /livez and no longer renewing" plugin="NeverBinds (Bind)"')
