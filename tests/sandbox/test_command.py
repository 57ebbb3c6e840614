"""`kubesched sandbox`, run as a user runs it."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from kubesched.sandbox import wait_until
from tests.support.plane import is_running, node, pod

DOCS = Path(__file__).parents[2] / "docs" / "sandbox.md"
COMMAND = [sys.executable, "-m", "kubesched", "sandbox"]
PLUGIN = """
from kubesched import Plugin, Status

class OnlyZoneB(Plugin):
    def filter_node(self, state, pod, node):
        if node.labels["topology.kubernetes.io/zone"] != "zone-b":
            return Status.unschedulable("node(s) were outside zone-b")
"""


class Terminal:
    """The second terminal, into which the sandbox's output has been pasted."""

    def __init__(self, exports):
        self.exports = exports

    def run(self, script, stdin=""):
        command = ["sh", "-ec", self.exports + script]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def apply(self, *objects):
        self.run("kubectl apply -f -", "\n".join(map(json.dumps, objects)))

    def running(self):
        pods = json.loads(self.run("kubectl get pods -o json"))["items"]
        running = [pod for pod in pods if pod["status"]["phase"] == "Running"]
        return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in running}


@pytest.fixture
def sandbox(binaries, monkeypatch):
    """Runs the command, ends it with a signal, and checks that nothing is left."""
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(binaries))

    @contextmanager
    def run(*arguments, stop):
        with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, text=True) as process:
            try:
                exports = process.stdout.readline() + process.stdout.readline()
                kubeconfig = Path(shlex.split(exports)[1].removeprefix("KUBECONFIG="))
                children = _children(process.pid)
                yield Terminal(exports)
                process.send_signal(stop)
                assert process.wait(60) == 0
            finally:
                process.kill()
        assert len(children) >= 4
        assert not any(map(is_running, children))
        assert not kubeconfig.parent.exists()
        assert not (Path.home() / ".kube" / "config").exists()

    return run


def _children(parent):
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True)
    rows = [line.split() for line in table.splitlines()]
    return [int(pid) for pid, ppid in rows if int(ppid) == parent]


def test_the_manual_works_and_a_plugin_places_pods(sandbox, tmp_path):
    start, session = re.findall(r"```sh\n(.*?)```", DOCS.read_text(), re.DOTALL)
    (tmp_path / "zone.py").write_text(PLUGIN)

    with sandbox(*start.split()[2:], "--plugin", tmp_path / "zone.py", stop=signal.SIGINT) as shell:
        output = shell.run(session)
        assert "successfully rolled out" in output
        assert "scheduler_schedule_attempts_total" in output
        first = shell.running()
        assert list(first.values()) == ["node-2"] * 6

        shell.run("kubectl set image deployment/web nginx=nginx:2")
        shell.run("kubectl rollout status deployment/web")
        shell.apply(pod("named", schedulerName="kubesched"))
        wait_until(lambda: (now := shell.running()).get("named") and not now.keys() & first.keys())


def test_a_job_that_waits_for_a_deleted_pod_to_fail_replaces_it(sandbox):
    template = {"spec": {"containers": [{"name": "main", "image": "a"}], "restartPolicy": "Never"}}
    spec = {"podReplacementPolicy": "Failed", "template": template}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "once"}, "spec": spec}

    with sandbox("--scheduler=upstream", stop=signal.SIGINT) as shell:
        shell.apply(job)
        [first] = wait_until(shell.running)
        shell.run(f"kubectl delete pod {first}")
        wait_until(lambda: shell.running().keys() - {first})


def test_upstream_preempts_on_the_nodes_of_a_dump(sandbox, tmp_path):
    dumped = node("big", cpu=2, providerID="cloud://1")
    dumped["metadata"] |= {"uid": "1", "resourceVersion": "7"}
    dumped["status"]["addresses"] = [{"type": "InternalIP", "address": "127.0.0.1"}]
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"schedulerName": "mine"}],
    }
    (tmp_path / "nodes.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [dumped]})
    )
    (tmp_path / "config.json").write_text(json.dumps(config))
    options = ["-f", tmp_path / "nodes.json", "--config", tmp_path / "config.json"]

    with sandbox("--scheduler=upstream", *options, stop=signal.SIGTERM) as shell:
        report = pod("report", cpu=2, terminationGracePeriodSeconds=600, schedulerName="kubesched")
        shell.apply(report)
        wait_until(lambda: shell.running() == {"report": "big"})
        shell.apply(report)

        shell.run("kubectl create priorityclass urgent --value=100")
        shell.apply(pod("checkout", cpu=2, priorityClassName="urgent"))
        wait_until(lambda: shell.running() == {"checkout": "big"})
        assert "addresses" not in shell.run("kubectl get node big -o json")


def test_a_broken_plugin_ends_the_sandbox_as_bad_input(binaries, tmp_path):
    (tmp_path / "broken.py").write_text("class Broken(")
    done = _run("--plugin", tmp_path / "broken.py", KUBEBUILDER_ASSETS=str(binaries))

    assert (done.returncode, done.stdout) == (2, "")
    assert "broken.py" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--nodes 2 -f pod.json", 2, "either --nodes or -f"),
        ("--scheduler upstream --plugin p.py", 2, "--plugin needs --scheduler kubesched"),
        ("--scheduler none --config pod.json", 2, "give --config and --v to your scheduler"),
        ("--plugin missing.py", 2, "plugin missing.py: there is no such file"),
        ("-f pod.json", 2, "has no nodes"),
        ("--config pod.json", 2, "pod.json: expected one document, of kind KubeScheduler"),
        ("--scheduler none", 1, "has no executable etcd"),
    ],
)
def test_what_cannot_work_is_refused_at_once(tmp_path, monkeypatch, arguments, status, message):
    monkeypatch.chdir(tmp_path)
    Path("pod.json").write_text(json.dumps(pod("web")))

    done = _run(*arguments.split(), KUBEBUILDER_ASSETS=str(tmp_path))

    assert done.returncode == status
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def _run(*arguments, **env):
    command = [*COMMAND, *arguments]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | env, timeout=240
    )
