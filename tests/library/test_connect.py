import json
import subprocess
import sys

import kubesched
from tests.support.plane import node, pod


def test_a_live_cluster_is_a_value_and_is_only_read(plane, proxy, tmp_path):
    for each in (node("a"), node("b"), pod("fits", cpu=1), pod("large", cpu=500)):
        plane.client.create(each)
    cluster = kubesched.connect(proxy.kubeconfig)
    plane.client.create(pod("later"))

    result = cluster.simulate()
    assert [(row["pod"], row["state"]) for row in result.pods] == [
        ("default/fits", "placed"),
        ("default/large", "pending"),
    ]
    assert cluster.explain().pending == ["default/large"]
    cluster.snapshot(tmp_path / "saved.json")
    assert kubesched.load(tmp_path / "saved.json").simulate() == result
    assert {request.method for request in proxy.requests} == {"GET"}


def test_resilience_reads_a_live_cluster_and_writes_nothing(plane, proxy):
    for each in (node("a"), node("b"), pod("lone", nodeName="a")):
        plane.client.create(each)
    command = [sys.executable, "-m", "kubesched", "resilience", "--kubeconfig", proxy.kubeconfig]
    printed = subprocess.run([*command, "-o", "json"], capture_output=True, check=True).stdout

    assert [case["lost"] for case in json.loads(printed)["cases"]] == [["default/lone"], []]
    assert {request.method for request in proxy.requests} == {"GET"}
