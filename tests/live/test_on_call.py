"""A bad night with two replicas and the shipped roles. Each question takes one command."""

import json
import re
import shlex
import time

import pytest

from kubesched.manifests import read_documents
from kubesched.sandbox import wait_until
from kubesched.sandbox.processes import free_port
from tests.support.endpoint import Served
from tests.support.explain import Command
from tests.support.plane import node, pod, scheduled_condition, wait_for_node
from tests.support.run import DEPLOY, STARTED, spawn_kubesched, wait_for_log

WORKING = """
from kubesched import Plugin, Status

class Teams(Plugin):
    def filter_node(self, state, pod, node):
        if pod.labels["team"] == "frozen":
            return Status.unschedulable("node(s) are closed to a frozen team")
"""
BROKEN = WORKING.replace('"team"', '"tier"')
SHORT_LEASE = ["--leader-elect-lease-duration=8s", "--leader-elect-renew-deadline=6s"]


class Night:
    def __init__(self, plane, folder):
        self._plane, self._folder = plane, folder
        self._command = Command(folder).with_flags("--kubeconfig", plane.kubeconfig)
        plane.kubectl("apply", "-k", DEPLOY)
        manual = (DEPLOY.parent / "docs/observability.md").read_text()
        for line in re.findall(r"^kubectl (create \w+ observer.*)", manual, re.MULTILINE):
            plane.kubectl(*shlex.split(line))
        self.observer = plane.service_account_token("observer")
        account = plane.service_account_token("kubesched", "kube-system")
        self._kubeconfig = plane.write_kubeconfig(token=account)

    def plugin(self, source):
        path = self._folder / f"teams_{'working' if source == WORKING else 'broken'}.py"
        path.write_text(source)
        return f"--plugin={path}"

    def start(self, source, *flags):
        """With the log level of deploy/."""
        spec = read_documents(DEPLOY / "deployment.yaml")[0]["spec"]["template"]["spec"]
        [level] = [each for each in spec["containers"][0]["args"] if each.startswith("--v=")]
        purposes = ("", "authentication-", "authorization-")
        flags += tuple(f"--{each}kubeconfig={self._kubeconfig}" for each in purposes)
        port = free_port()
        flags += (level, self.plugin(source), f"--secure-port={port}", *SHORT_LEASE)
        return Served(spawn_kubesched(self._plane, *flags), port)

    def explain(self, *arguments):
        return self._command.text(*arguments)

    def ask(self, replica, *arguments):
        flags = [f"--scheduler=https://127.0.0.1:{replica.port}", f"--token={self.observer}"]
        return self.explain(*arguments, *flags, "--insecure-skip-tls-verify")

    def metric(self, replica, pattern):
        text = replica.get("/metrics", self.observer).text
        found = re.search(rf"^{pattern}\S* (\S+)$", text, re.MULTILINE)
        return found and float(found[1])


@pytest.fixture
def night(plane, tmp_path, logging_restored):
    return Night(plane, tmp_path)


def own_pod(name, team="shop", **fields):
    labels = {"team": team} if team else {}
    return pod(name, labels=labels, **{"schedulerName": "kubesched"} | fields)


def replicas(name, count, **fields):
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": name}
    made = [own_pod(f"{name}-{index}", **fields) for index in range(count)]
    for each in made:
        each["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return made


def test_each_question_of_the_night_has_its_answer(plane, night):
    client = plane.client
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1000}
    client.create(urgent | {"metadata": {"name": "urgent"}})
    client.create_many([node("small", cpu=2), node("large", cpu=8)])
    leader = night.start(WORKING)
    wait_for_log(leader.process, STARTED)
    standby = night.start(WORKING).wait_until_ready()

    # A pod is placed, another preempts it, and others are stuck for five causes.
    client.create(own_pod("report", cpu="1500m"))
    assert wait_for_node(client, "report") == "large"
    client.create(own_pod("checkout", cpu=7, priorityClassName="urgent"))
    assert wait_for_node(client, "checkout") == "large"
    stuck = [
        *replicas("big", 5, cpu=6),
        *replicas("picky", 4, nodeSelector={"disk": "ssd"}),
        *replicas("cold", 3, team="frozen"),
        own_pod("odd", team=None),
    ]
    client.create_many([*stuck, *replicas("typo", 2, schedulerName="kubeshed")])
    stuck_at = time.time()
    wait_until(
        lambda: all(scheduled_condition(client.get("Pod", e["metadata"]["name"])) for e in stuck),
        "the conditions",
    )

    # Why are these pods pending? Nothing is said to fit, with the plugin or without.
    overview = night.explain()
    assert overview.startswith("15 pods need a node: 9 with no node that fits and 6 not to be")
    assert "5 pods not enough cpu" in overview
    assert "3 pods unknown: its scheduler refuses it: node(s) are closed to a frozen" in overview
    assert "1 pod unknown: its scheduler fails on it" in overview
    assert "2 pods unknown: it names the scheduler kubeshed" in overview
    cold = night.explain("cold-0")
    assert cold.startswith("default/cold-0 is Pending: its scheduler refuses it: node(s) are")
    assert "kubesched explain default/cold-0 --scheduler" in cold
    answers = json.loads(night.explain(night.plugin(WORKING), "-o", "json"))["pods"]
    by_name = {each["pod"].removeprefix("default/"): each for each in answers}
    assert [by_name[name]["outcome"] for name in ("cold-0", "odd", "typo-0")] == [
        "unschedulable",
        "error",
        "unknown",
    ]
    assert by_name["typo-0"]["unexplained"]["likelyCause"] == "a mistake for kubesched"

    # What does the scheduler itself say?
    queue = night.ask(leader)
    assert "5 pods Insufficient cpu (NodeResourcesFit) default/statefulset/big" in queue
    assert "4 pods node(s) didn't match Pod's node affinity/selector (NodeAffinity)" in queue
    assert "3 pods node(s) are closed to a frozen team (Teams)" in queue
    assert "2 pods names the scheduler kubeshed (this one serves kubesched)" in queue
    assert re.search(r"1 pod [^/]*KeyError: 'team'", queue)
    assert night.ask(leader, "sts/cold").startswith("3 pods need a node: 3 with no node that fits.")
    holder = client.get("Lease", "kubesched", "kube-system")["spec"]["holderIdentity"]
    waiting = night.ask(standby)
    assert waiting.startswith("This replica is a standby")
    assert holder in waiting

    # Who preempted this pod, and why? What landed on this node?
    victim = night.ask(leader, "report")
    assert victim.startswith("default/report was preempted by default/checkout")
    assert "of priority 1000" in victim
    assert "of priority 0, was in its way on large (Insufficient cpu)" in victim
    landed = re.findall(r"(\S+) was bound to (\w+)", night.ask(leader, "--node=large"))
    assert landed == [("default/checkout", "large"), ("default/report", "large")]

    # Would the next build have passed a gate?
    gate = night.start(BROKEN, "--dry-run", "--fail-on-pending")
    wait_for_log(gate.process, STARTED)
    client.create(own_pod("cart"))
    crashed = 'scheduler_dry_run_verdicts_total{plugin="Teams",verdict="crashed"}'
    wait_until(lambda: night.metric(gate, crashed), "the dry run's verdict")
    gate.process.terminate()
    assert gate.process.wait(60) == 1
    assert "This is a dry run" in gate.process.log()
    assert gate.process.log().endswith("a plugin crashed (1).\n")

    # It is rolled out all the same. Why does the rollout stall, and which build is which?
    broken = night.start(BROKEN)
    wait_for_log(broken.process, "Staying unready")
    assert re.search(r"not ready to take over: .*Teams.*KeyError: 'tier'", night.ask(broken))
    assert broken.process.log().count("Traceback") == 1
    builds = [
        re.search(r"kubesched_build_info{.*}", each.get("/metrics", night.observer).text)[0]
        for each in (leader, standby, broken)
    ]
    assert builds[0] == builds[1] != builds[2]
    assert "Teams" in builds[2]
    assert '"Teams"' in broken.get("/configz", night.observer).text

    # The leader is killed. Who takes over, and what is left of the reasons?
    leader.process.kill()
    wait_for_log(standby.process, STARTED)
    client.create(own_pod("late"))
    wait_for_node(client, "late")
    assert "Attempting to acquire" not in broken.process.log()
    assert night.ask(standby, "report").startswith("No record of default/report since 20")
    log = leader.process.log()
    assert log.count('pod="default/report" node="large" decider="NodeResourcesFit"') == 1
    assert log.count('priority=1000 node="large" victims={"default/report":0}') == 1

    # How long have pods waited, and for which plugin? The new leader does not start at zero.
    waited = time.time() - stuck_at
    assert night.metric(standby, "scheduler_oldest_pending_pod_age_seconds") >= waited
    untried = 'scheduler_oldest_untried_pod_age_seconds{scheduler_name="kubeshed"}'
    assert night.metric(standby, untried) >= waited
    by_teams = 'scheduler_unschedulable_pods{plugin="Teams"'
    wait_until(lambda: night.metric(standby, by_teams) == 3, "the count by plugin")
