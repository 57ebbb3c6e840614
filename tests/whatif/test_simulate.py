"""The command's output, and the gate."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from kubesched.report import progress
from tests.support.manifests import manifest, node, one_per_node, pod, pod_spec, workload
from tests.support.whatif import EXAMPLES, NO_BUDGETS, quota, running

URGENT = manifest("PriorityClass", "urgent", value=10)
CRON_JOB = {
    "apiVersion": "batch/v1",
    "kind": "CronJob",
    "metadata": {"name": "nightly"},
    "spec": {"jobTemplate": {"spec": {"template": {"spec": pod_spec()}}}},
}
WRONG_HINT = """
from kubesched import Action, Hint, Node, Plugin, Status

class WrongHint(Plugin):
    def events_to_register(self):
        return [Hint(Node, Action.UPDATE_NODE_LABEL, lambda pod, old, new: False)]

    def filter_node(self, state, pod, node):
        return None if "ok" in node.labels else Status.unresolvable("no label")
"""


def test_json_has_the_fixed_keys_and_yaml_says_the_same(cli):
    objects = [node("n"), URGENT, running("old", "n", cpu=3), pod("huge", cpu=9)]
    objects.append(pod("new", cpu=2, priorityClassName="urgent"))
    data = cli.json("simulate", objects)
    huge, new = data["pods"]
    assert new == {"pod": "default/new", "node": "n", "attempts": 2, "message": None}
    assert huge["message"].startswith("0/1 nodes are available: 1 Insufficient cpu.")
    assert data["preempted"] == [{"pod": "default/old", "by": "default/new", "node": "n"}]
    assert data["summary"] == {"scheduled": 1, "pending": 1}
    assert data["utilisation"]["cpu"] == {"requested": 2000, "allocatable": 4000}
    assert yaml.safe_load(cli.run("simulate", objects, "-o", "yaml").stdout) == data


def test_the_table_leads_with_the_answer_and_groups_by_cause_and_owner(cli):
    objects = [node("n"), workload("Deployment", "web", pod_spec(cpu=3), replicas=3)]
    objects += [pod("wide", cpu=2), pod("picky", nodeSelector={"disk": "ssd"})]
    lines = cli.run("simulate", objects).stdout.splitlines()
    assert lines[0] == "4 pods stay pending; 1 placed."
    start = lines.index("Pending, by the cause on the node that comes nearest") + 1
    assert lines[start] == "  3 pods  not enough cpu"
    assert lines[start + 1] == "          default/deployment/web"
    assert "  1 pod   the pod requires disk=ssd" in lines


def test_the_cause_is_that_of_the_pods_own_nodes_though_a_tainted_one_fails_fewer_rules(cli):
    requests = {"requests": {"cpu": 4, "memory": "1Ti"}}
    reserved = node("reserved", taints=[{"key": "dedicated", "effect": "NoSchedule"}])
    reserved["status"] = {"allocatable": {"cpu": 8, "memory": "2Ti", "pods": 110}}
    ports = [{"containerPort": 80, "hostPort": 80}]
    old, new = running("old", "n", cpu=4), pod("new", resources=requests)
    for each in (old, new):
        each["spec"]["containers"][0]["ports"] = ports
    table = cli.run("simulate", [node("n"), reserved, old, new]).stdout
    assert "not enough cpu" in table
    assert "taint" not in table


def test_the_table_fits_one_screen_however_much_is_wrong(cli):
    objects = [node(f"n{index}") for index in range(40)]
    objects += [running(f"bare{index}", f"n{index}") for index in range(20)]
    objects += [pod(f"p{index}", nodeSelector={"pool": f"x{index}"}) for index in range(30)]
    objects += [workload("Deployment", f"d{index}", replicas=2) for index in range(30)]
    drained = ",".join(f"n{index}" for index in range(20))
    lines = cli.run("simulate", objects, "--drain", drained).stdout.splitlines()
    assert lines[0] == "30 pods stay pending; 60 placed; 20 pods lost."
    assert len(lines) <= 32
    assert max(map(len, lines)) <= 80


def test_users_text_cannot_steer_the_terminal(cli):
    plugin = WRONG_HINT.replace("no label", r"\x1b[2J[red]gone")
    result = cli.run("simulate", [node("n"), pod("p")], "--plugin", cli.file("loud.py", plugin))
    assert r"\x1b[2J[red]gone" in result.stdout
    assert "\x1b" not in result.output


def stalling_rollout():
    def web(image):
        strategy = {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}
        template = pod_spec(image=image, affinity=one_per_node("web"))
        return workload("Deployment", "web", template, replicas=1, strategy=strategy)

    return [node("n"), web("web:1")], {"at": "1m", "apply": web("web:2")}


@pytest.mark.parametrize(
    ("objects", "flags", "failures"),
    [
        pytest.param([pod("p", cpu=4)], [], {}, id="it fits"),
        pytest.param([pod("p", cpu=5)], [], {"pending": 1}, id="a new pod is pending"),
        pytest.param([running("p", "", cpu=5)], [], {}, id="the dump had it pending"),
        pytest.param(
            [running("low", "n", cpu=4), URGENT, pod("p", cpu=1, priorityClassName="urgent")],
            [],
            {"preempted": 1},
            id="a new pod preempts",
        ),
        pytest.param(
            [running("low", "n", cpu=4, owner="ReplicaSet/r"), running("p", "", cpu=1, priority=5)],
            [],
            {},
            id="the dump's own pod preempts, and its victim's successor is pending",
        ),
        pytest.param(
            [quota(pods=1), workload("Deployment", "web", replicas=3)],
            [],
            {"refused": 2},
            id="a quota refuses pods",
        ),
        pytest.param([CRON_JOB], [], {"unexpanded": 1}, id="a workload is not simulated"),
        pytest.param([CRON_JOB], ["--allow-unexpanded"], {}, id="that is waived"),
        pytest.param([running("p", "n")], ["--drain=n"], {"lost": 1}, id="a drain loses a pod"),
    ],
)
def test_the_gate(cli, objects, flags, failures):
    data = cli.json("simulate", [node("n"), NO_BUDGETS, *objects], "--fail-on-pending", *flags)
    assert data["failures"] == failures
    assert cli.run("simulate", [node("n"), *objects], *flags).exit_code == 0


def test_the_gate_passes_what_a_quota_was_already_refusing_in_the_dump(cli):
    web = workload("StatefulSet", "web", replicas=3, podManagementPolicy="Parallel")
    web["metadata"] |= {"resourceVersion": "1"}
    web["status"] = {"replicas": 1, "observedGeneration": 1}
    objects = [
        node("n"),
        quota(pods=1),
        web,
        running("web-0", "n", owner="StatefulSet/web", app="web"),
    ]
    assert cli.json("simulate", objects, "--fail-on-pending")["failures"] == {}
    scaled = cli.json("simulate", objects, "--fail-on-pending", "--scale=web=4")
    assert scaled["failures"] == {"refused": 1}


def test_a_stalled_rollout_is_reported_and_fails_the_gate(cli):
    objects, release = stalling_rollout()
    result = cli.run("simulate", objects, cli.scenario(release), "--fail-on-pending")
    assert "Deployment default/web is stalled" in result.stdout
    assert result.stderr == "failed: 1 pod left pending and 1 workload stalled.\n"
    assert result.exit_code == 1


def test_the_trace_and_the_audit_are_in_the_table_and_in_json(cli):
    label = {"kind": "Node", "metadata": {"name": "n", "labels": {"ok": "yes"}}}
    flags = ["--plugin", cli.file("wrong.py", WRONG_HINT), "--trace", "--audit-hints"]
    flags.append(cli.scenario({"at": "7s", "patch": label}))
    data = cli.json("simulate", [node("n"), pod("p")], *flags)
    [missed] = data["missedEvents"]
    assert (missed["plugins"], missed["time"]) == (["WrongHint"], 7)
    assert [move["to"] for move in data["trace"]][:3] == ["active", "in-flight", "unschedulable"]
    table = cli.run("simulate", [node("n"), pod("p")], *flags).stdout
    assert "WrongHint skipped NodeUpdateNodeLabel of n at 7 s" in table
    assert "in-flight -> unschedulable" in table
    assert not {"trace", "missedEvents"} & cli.json("simulate", [node("n"), pod("p")]).keys()


def test_metrics_go_to_a_file_and_scores_to_the_log(cli):
    path = cli.folder / "metrics.txt"
    flags = ["--metrics", path, "--v=4", "--logging-format=json"]
    result = cli.run("simulate", [node("a"), node("b", cpu=8), pod("p", cpu=1)], *flags)
    line = 'scheduler_schedule_attempts_total{profile="default-scheduler",result="scheduled"} 1'
    assert line in path.read_text()
    logged = [json.loads(line) for line in result.stderr.splitlines()]
    assert [each["node"] for each in logged if each["msg"] == "Chose the best node"] == ["b"]


@pytest.mark.parametrize("option", ["--metrics", "--report"])
def test_a_file_that_cannot_be_written_is_refused_before_the_run(cli, option):
    assert "no folder" in cli.error("simulate", [node("n")], option, cli.folder / "absent/out")


def test_equal_seeds_give_equal_bytes_whatever_the_hash_seed(tmp_path):
    def run(hash_seed):
        flags = ["-f", "cluster.yaml", "-f", "release.yaml", "--scenario=night.yaml", "--trace"]
        flags += ["--drain=node-b1,node-b2", "--add-nodes=node-a1=3", "--scale=web=30"]
        flags += ["--seed=7", "-ojson", f"--report={tmp_path / 'report.html'}"]
        command = [sys.executable, "-m", "kubesched", "simulate", *flags]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        output = subprocess.check_output(command, cwd=EXAMPLES, env=environment)
        return output, (tmp_path / "report.html").read_bytes()

    assert run("1") == run("2")


def test_progress_shows_on_a_terminal_only(cli, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    objects = [node("n"), pod("p")]
    assert cli.run("simulate", objects).stderr == ""
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda self: True)
    shown = cli.run("simulate", objects).stderr
    assert "simulating: 1 attempt" in shown
    assert shown.endswith("\r\x1b[K")
