"""`kubesched sandbox`, run as a user runs it."""

import asyncio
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
from click.testing import CliRunner

from kubesched.cli import main
from kubesched.sandbox import wait_until
from kubesched.sandbox.kubelet import FakeKubelet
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


def test_both_schedulers_serve_their_own_pods_and_a_job_replaces_a_deleted_one(sandbox, tmp_path):
    (tmp_path / "zone.py").write_text(PLUGIN)
    template = {"spec": {"containers": [{"name": "main", "image": "a"}], "restartPolicy": "Never"}}
    spec = {"podReplacementPolicy": "Failed", "template": template}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "once"}, "spec": spec}

    with sandbox("--scheduler=both", "--plugin", tmp_path / "zone.py", stop=signal.SIGINT) as shell:
        shell.apply(job)
        [first] = wait_until(shell.running)
        shell.run(f"kubectl delete pod {first}")
        wait_until(lambda: shell.running().keys() - {first})

        # The plugin would refuse node-1.
        theirs = pod("theirs", nodeSelector={"kubernetes.io/hostname": "node-1"})
        shell.apply(theirs, pod("ours", schedulerName="kubesched"))
        wait_until(lambda: shell.running().items() >= {("theirs", "node-1"), ("ours", "node-2")})
        for context, profile in (("scheduler", "kubesched"), ("upstream", "default-scheduler")):
            metrics = shell.run(f"kubectl --context {context} get --raw /metrics")
            assert set(re.findall(r'profile="(.+?)"', metrics)) == {profile}


def test_the_kubelet_starts_pods_when_the_latest_write_was_not_to_a_pod(plane):
    """The server then fails a watch with no version, each time after three seconds."""
    plane.client.create(pod("early", nodeName="n1"))
    plane.client.create(node("n1"))

    def is_started():
        return plane.client.get("Pod", "early")["status"]["phase"] == "Running"

    async def run_kubelet():
        async with plane.connect(plane.url) as client:
            kubelet = asyncio.create_task(FakeKubelet(client).run())
            await asyncio.to_thread(wait_until, is_started)
            kubelet.cancel()

    asyncio.run(run_kubelet())
    assert is_started()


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
    command = [*COMMAND, "--plugin", tmp_path / "broken.py"]
    env = os.environ | {"KUBEBUILDER_ASSETS": str(binaries)}
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=240)

    assert (done.returncode, done.stdout) == (2, "")
    assert "broken.py" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--nodes 2 -f pod.json", 2, "either --nodes or -f"),
        ("--scheduler upstream --plugin p.py", 2, "--plugin needs --scheduler kubesched"),
        ("--scheduler none --config pod.json", 2, "give --config and --v to your scheduler"),
        ("--plugin missing.py", 2, "plugin missing.py: there is no such file"),
        ("--plugin no_such.module", 2, "plugin no_such.module: "),
        ("--config lacks.json", 2, "NoSuchPlugin"),
        ("--scheduler both --config plain.json", 2, "default-scheduler is kube-scheduler's name"),
        ("--kubernetes-version 1.20", 2, "no Kubernetes 1.20. Choose 1.32, 1.33, 1.34"),
        ("-f pod.json", 2, "has no nodes"),
        ("--config pod.json", 2, "pod.json: expected one document, of kind KubeScheduler"),
        ("--scheduler none", 1, "has no executable etcd"),
    ],
)
def test_what_cannot_work_is_refused_at_once(tmp_path, monkeypatch, arguments, status, message):
    monkeypatch.chdir(tmp_path)
    Path("pod.json").write_text(json.dumps(pod("web")))
    config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    lacking = {"plugins": {"filter": {"enabled": [{"name": "NoSuchPlugin"}]}}}
    Path("plain.json").write_text(json.dumps(config))
    Path("lacks.json").write_text(json.dumps(config | {"profiles": [lacking]}))

    env = {"KUBEBUILDER_ASSETS": str(tmp_path)}
    done = CliRunner().invoke(
        main, ["sandbox", *arguments.split()], env=env, catch_exceptions=False
    )

    assert done.exit_code == status
    assert message in done.stderr
