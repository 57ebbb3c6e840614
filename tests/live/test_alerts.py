"""deploy/alerts.yaml, deploy/dashboard.json and the runbook, with a real Prometheus."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import time
from itertools import count
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml

from kubesched.sandbox import wait_until
from kubesched.sandbox.binaries import install
from kubesched.sandbox.processes import free_port
from tests.support.endpoint import Served
from tests.support.plane import node, placements, pod, wait_for_node
from tests.support.run import DEPLOY, spawn_kubesched

RULES = (DEPLOY / "alerts.yaml").read_text()
ALERTS = set(re.findall(r"alert: (\w+)", RULES))
MANUAL = (DEPLOY.parent / "docs/operations.md").read_text()
RUNBOOK = dict(re.findall(r"^\| `(Kubesched\w+)` \|.*\| `(.*?)`", MANUAL, re.MULTILINE))
HOLD_SECONDS, WINDOW_SECONDS = 4, 12

WORKING = """
import asyncio
from kubesched import Plugin

class Teams(Plugin):
    async def pre_filter(self, state, pod, nodes):
        if pod.name == "odd":
            raise KeyError("team")
        if pod.name.startswith("slow"):
            await asyncio.sleep(0.3)
"""
BROKEN = WORKING.replace('pod.name == "odd"', "True")


@pytest.fixture(scope="session")
def prometheus_program():
    return install("prometheus", ["prometheus"]) / "prometheus"


class Prometheus:
    """Has the shipped rules, with seconds in place of their minutes."""

    def __init__(self, plane, program, folder, ports, token):
        rules = re.sub(r"for: \d+m", f"for: {HOLD_SECONDS}s", RULES)
        rules = re.sub(r"\[\d+m\]", f"[{WINDOW_SECONDS}s]", rules)
        (folder / "rules.yaml").write_text(re.sub(r"> \d+ \* 60", "> 6", rules))
        job = {
            "job_name": "kubesched",
            "scheme": "https",
            "bearer_token": token,
            "tls_config": {"insecure_skip_verify": True},
            "static_configs": [{"targets": [f"127.0.0.1:{port}" for port in ports]}],
        }
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [job],
        }
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        self._address = f"127.0.0.1:{free_port()}"
        flags = [f"--config.file={folder}/prometheus.yaml", f"--storage.tsdb.path={folder}/data"]
        flags.append(f"--web.listen-address={self._address}")
        process = plane.spawn("prometheus", [str(program), *flags])

        def scraping():
            process.check_running()
            return "Server is ready" in process.log() and len(self.query("up == 1")) == len(ports)

        wait_until(scraping, "the first scrapes", timeout=120)
        # Prometheus evaluates rules for some seconds before its first scrape.
        wait_until(lambda: not self.query("ALERTS"), "the scrapes to count")
        self._since = time.time()

    def query(self, expression):
        url = f"http://{self._address}/api/v1/query?{urlencode({'query': expression})}"
        with build_opener(ProxyHandler({})).open(url, timeout=60) as answer:
            return json.load(answer)["data"]["result"]

    def fired(self):
        """The labels of each alert that has fired so far."""
        milliseconds = int((time.time() - self._since) * 1000) + 1
        results = self.query(f'ALERTS{{alertstate="firing"}}[{milliseconds}ms]')
        return [each["metric"] for each in results]

    def wait_for_only(self, names, meanwhile=lambda: time.sleep(0.2)):
        def all_fired():
            meanwhile()
            return {each["alertname"] for each in self.fired()} >= names

        wait_until(all_fired, f"the alerts {names}", timeout=120)
        assert {each["alertname"] for each in self.fired()} == names

    def values_of(self, alert, label):
        return {each[label] for each in self.fired() if each["alertname"] == alert}


def test_each_alert_fires_in_its_incident_and_none_before(plane, prometheus_program, tmp_path):
    plane.kubectl("apply", "-k", DEPLOY)
    token = plane.service_account_token("kubesched", "kube-system")
    kubeconfig, client = plane.write_kubeconfig(token=token), plane.client
    paths = "--non-resource-url=/metrics,/debug/*"
    plane.kubectl("create", "clusterrole", "observer", "--verb=get", paths)
    observer = plane.service_account_token("observer")
    subject = "--serviceaccount=default:observer"
    plane.kubectl("create", "clusterrolebinding", "observer", "--clusterrole=observer", subject)
    client.create_many(node(name, cpu=64, pods=5000) for name in "ab")

    def start_replica(source, port):
        (plugin := tmp_path / f"teams{port}.py").write_text(source)
        flags = [
            f"--{each}kubeconfig={kubeconfig}" for each in ("", "authentication-", "authorization-")
        ]
        flags += [f"--plugin={plugin}", f"--secure-port={port}", "--kube-api-qps=500"]
        return Served(spawn_kubesched(plane, *flags), port)

    def own_pod(name, **fields):
        return pod(name, schedulerName="kubesched", **{"cpu": "1m"} | fields)

    leader = start_replica(WORKING, free_port()).wait_until_ready()
    standby = start_replica(WORKING, free_port()).wait_until_ready()
    prometheus = Prometheus(
        plane, prometheus_program, tmp_path, [leader.port, standby.port], observer
    )
    numbers = count()

    # Idle, with a pod that its owner holds back, and then busy.
    client.create(own_pod("held", schedulingGates=[{"name": "example.com/later"}]))
    time.sleep(HOLD_SECONDS + 1)
    busy_until = time.monotonic() + HOLD_SECONDS + 2
    while time.monotonic() < busy_until:
        names = [f"busy{next(numbers)}" for _ in range(20)]
        client.create_many(map(own_pod, names))
        wait_until(lambda names=names: placements(client).keys() >= {*names}, "the binds")
    assert prometheus.fired() == []

    # Its wait counts from its ungating, on the standby too, and not from its creation.
    ungated_at = time.monotonic()
    nowhere = {"schedulingGates": None, "nodeSelector": {"disk": "none"}}
    client.patch("Pod", "held", {"spec": nowhere}, "default")

    def age():
        text = standby.get("/metrics", observer).text
        return float(re.search(r"^scheduler_oldest_pending_pod_age_seconds\S+ (.*)", text, re.M)[1])

    assert wait_until(age, "the ungating") <= time.monotonic() - ungated_at

    def place_a_slow_pod():
        wait_for_node(client, client.create(own_pod(f"slow{next(numbers)}"))["metadata"]["name"])

    client.create_many([own_pod("odd"), pod("typo", schedulerName="kubeshed")])
    expected = ALERTS - {"KubeschedNoLeader", "KubeschedReplicaNotReady", "KubeschedRestarted"}
    prometheus.wait_for_only(expected, meanwhile=place_a_slow_pod)
    assert prometheus.values_of("KubeschedPodsUnschedulable", "plugin") == {"NodeAffinity"}
    assert prometheus.values_of("KubeschedPodsNotTried", "scheduler_name") == {"kubeshed"}
    assert prometheus.values_of("KubeschedPluginSlow", "plugin") == {"Teams"}

    for panel in json.loads((DEPLOY / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$job", "kubesched").replace("$__rate_interval", "1m")
            results = prometheus.query(query)
            assert any(each["value"][1] != "NaN" for each in results), query
            legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            assert legend <= results[0]["metric"].keys(), query

    standby.process.terminate()
    standby.process.wait(30)
    broken = start_replica(BROKEN, standby.port)

    def runbook(alert):
        line = RUNBOOK[alert].replace(":10259", f":{leader.port}").replace("$TOKEN", observer)
        program, *arguments = shlex.split(line)
        if program == "kubectl":
            return plane.kubectl(*arguments)
        command = [sys.executable, "-m", program, *arguments, f"--kubeconfig={plane.kubeconfig}"]
        return subprocess.check_output(command, env=plane.environment(), text=True)

    assert "KeyError: 'team'" in runbook("KubeschedAttemptsFail")
    assert "kubeshed" in runbook("KubeschedPodsNotTried")
    assert RUNBOOK["KubeschedPodsWaitLong"] == RUNBOOK["KubeschedPodsUnschedulable"]
    assert "held" in runbook("KubeschedPodsWaitLong")
    assert "Holder Identity" in runbook("KubeschedNoLeader")
    # Without a kubelet and controllers there are no logs or revisions, so these need only succeed.
    for alert in ("KubeschedReplicaNotReady", "KubeschedRestarted", "KubeschedPluginSlow"):
        runbook(alert)
    prometheus.wait_for_only(ALERTS - {"KubeschedNoLeader"})
    wait_until(lambda: prometheus.query("kubesched_ready == 0"), "a scrape of the broken replica")
    assert prometheus.values_of("KubeschedReplicaNotReady", "instance") == {
        f"127.0.0.1:{broken.port}"
    }

    leader.process.kill()
    prometheus.wait_for_only(ALERTS)


def test_the_runbook_has_each_alert():
    assert RUNBOOK.keys() == ALERTS


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs `promtool` on PATH")
def test_the_alerts_wait_as_long_as_the_runbook_says():
    cases = Path(__file__).with_name("alert_cases.yaml")

    done = subprocess.run(["promtool", "test", "rules", cases], capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert set(re.findall(r"Kubesched\w+", cases.read_text())) == ALERTS
