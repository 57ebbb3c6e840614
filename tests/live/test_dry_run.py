"""`run --dry-run` beside another scheduler."""

import re

from kubesched.sandbox import wait_until
from kubesched.sandbox.processes import free_port
from tests.support.endpoint import Served
from tests.support.plane import node, placements, pod
from tests.support.run import DEPLOY, STARTED, account_token, spawn_kubesched, wait_for_log

ZONE = "topology.kubernetes.io/zone"


def start_dry_run(plane, proxy, *flags):
    kubeconfig = plane.write_kubeconfig(token=account_token(plane), server=proxy.url)
    dry_run = spawn_kubesched(
        plane, "--dry-run", f"--kubeconfig={kubeconfig}", "--v=2", "--fail-on-pending", *flags
    )
    wait_for_log(dry_run, STARTED)
    return dry_run


def report(dry_run, status=0):
    dry_run.terminate()
    assert dry_run.wait(60) == status
    rows = re.findall(r"^ +(\S.*?) +([\d,]+) +[\d.]+%$", dry_run.log(), re.MULTILINE)
    return {label: int(count.replace(",", "")) for label, count in rows}


def bind(plane, name, node_name):
    binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node_name}}
    plane.client.request("POST", f"/api/v1/namespaces/default/pods/{name}/binding", binding)


def varied_pod(index):
    labels = {"app": f"app{index % 4}"}
    own = {"labelSelector": {"matchLabels": labels}}
    spread = own | {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [own | {"topologyKey": "rack"}]}
    rules = [
        {},
        {"nodeSelector": {ZONE: "z1"}},
        {"topologySpreadConstraints": [spread]},
        {"affinity": {"podAntiAffinity": apart}},
    ]
    return pod(f"p{index}", cpu=f"{100 + index}m", labels=labels, **rules[index % 4])


def test_it_agrees_with_kube_scheduler_and_writes_nothing(plane, proxy):
    plane.client.create_many(
        node(f"n{i}", labels={ZONE: f"z{i % 3}", "rack": f"r{i}"}) for i in range(30)
    )
    dry_run = start_dry_run(plane, proxy)
    plane.start_scheduler({"clientConnection": {"qps": 1000, "burst": 1000}})

    plane.client.create_many(map(varied_pod, range(100)))

    wait_until(lambda: len(placements(plane.client)) == 100, "kube-scheduler to bind")
    wait_until(lambda: dry_run.log().count("Judged a bind") == 100, "all binds to be judged")
    counts = report(dry_run)
    assert (counts["feasible"], counts["not feasible"]) == (100, 0)
    assert not proxy.writes()
    assert not proxy.seen(path="/leases")


def test_it_reports_a_bad_node_and_a_poor_one(plane, proxy):
    plane.client.create_many(
        [node("tiny", cpu=1), node("small", cpu=4), node("large", cpu=64)]
        + [pod(name, cpu=2) for name in ("tiny", "small", "large")]
    )
    dry_run = start_dry_run(plane, proxy)

    for name in ("tiny", "small", "large"):
        bind(plane, name, name)

    wait_for_log(dry_run, "NodeResourcesFit: Insufficient cpu")
    assert report(dry_run) == {
        "feasible": 2,
        "our best, or tied with it": 1,
        "2nd or 3rd": 1,
        "4th to 10th": 0,
        "lower": 0,
        "not feasible": 1,
        "would stay": 1,
        "would move": 2,
        "would fit nowhere": 0,
        "a plugin crashed": 0,
    }
    manual = (DEPLOY.parent / "docs/operations.md").read_text()
    assert re.search(r"```text\n(Judged.*?)```", manual, re.DOTALL)[1] in dry_run.log()


POLICY = """
from kubesched import Plugin, Status

class Policy(Plugin):
    def filter_node(self, state, pod, node):
        if pod.labels["team"] == "unknown":
            return Status.unschedulable("no such team")
"""


def test_a_crash_and_a_pod_that_would_fit_nowhere_fail_the_gate(plane, proxy, tmp_path):
    (tmp_path / "policy.py").write_text(POLICY)
    labels = {"known": {"team": "shop"}, "refused": {"team": "unknown"}, "unlabelled": {}}
    plane.client.create_many([node("n1"), *(pod(name, labels=labels[name]) for name in labels)])
    port = free_port()
    flags = [f"--plugin={tmp_path}/policy.py", "--authorization-always-allow-paths=/metrics"]
    dry_run = start_dry_run(plane, proxy, f"--secure-port={port}", *flags)

    for name in labels:
        bind(plane, name, "n1")

    def counted():
        text = Served(dry_run, port).get("/metrics").text
        found = re.findall(r'dry_run_verdicts_total{plugin="(\w*)",verdict="(\w+)"} 1', text)
        return len(found) == 3 and set(found)

    expected = {("", "stays"), ("Policy", "fits_nowhere"), ("Policy", "crashed")}
    assert wait_until(counted, "the verdicts") == expected
    counts, log = report(dry_run, status=1), dry_run.log()
    assert counts["not feasible"] == counts["would fit nowhere"] == counts["a plugin crashed"] == 1
    assert "1  Policy: no such team" in log
    assert log.index("This is a dry run") < log.index(STARTED)
    assert log.endswith("--fail-on-pending: would fit nowhere (1); a plugin crashed (1).\n")


def test_a_gate_that_judged_nothing_does_not_pass(plane, proxy):
    dry_run = start_dry_run(plane, proxy)

    report(dry_run, status=1)

    assert "no bind was judged" in dry_run.log()
