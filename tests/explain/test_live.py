"""`kubesched explain` on a real control plane: narrow rights, no writes, and the recorder."""

import json
from contextlib import ExitStack
from datetime import timedelta

import pytest

import kubesched
from kubesched.questions.explain import explanation
from kubesched.sandbox import wait_until
from kubesched.sandbox.processes import free_port
from tests.explain.test_workloads import (
    NEW,
    OLD,
    RESTRICTED,
    replica,
    replica_set,
    template,
    workload,
)
from tests.support.endpoint import serve
from tests.support.plane import node, pod, scheduled_condition, wait_for_node
from tests.support.proxy import FaultProxy

RBAC = "rbac.authorization.k8s.io"


def named(api_version, kind, name, namespace="default", **fields):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def event(about, reason, message, component):
    reference = {"kind": about["kind"], "namespace": "default"}
    reference |= {key: about["metadata"][key] for key in ("name", "uid")}
    fields = {"reason": reason, "message": message, "source": {"component": component}}
    return named("v1", "Event", reason.lower(), involvedObject=reference, type="Normal", **fields)


@pytest.fixture
def user(plane, explain, request):
    """Makes `explain` a user who may only get and list, and returns the proxy in between."""
    name = "".join(filter(str.isalpha, request.node.name))[-40:].lower()

    def become(*, everywhere=(), in_default=(), verbs=("get", "list")):
        plane.client.create(named("v1", "ServiceAccount", name))
        account = {"kind": "ServiceAccount", "name": name, "namespace": "default"}
        for kind, resources in (("ClusterRole", everywhere), ("Role", in_default)):
            if resources:
                rule = {"apiGroups": ["*"], "resources": resources, "verbs": verbs}
                role = {"apiGroup": RBAC, "kind": kind, "name": name}
                plane.client.create(named(f"{RBAC}/v1", kind, name, rules=[rule]))
                plane.client.create(
                    named(f"{RBAC}/v1", f"{kind}Binding", name, roleRef=role, subjects=[account])
                )
                wait_until(lambda resource=resources[0]: may_get(resource), "the role")
        token = plane.service_account_token(name, "default")
        proxy = stack.enter_context(FaultProxy(plane, token=token))
        explain.with_flags("--kubeconfig", proxy.kubeconfig)
        return proxy

    def may_get(resource):
        attributes = {"verb": "get", "resource": resource, "namespace": "default"}
        spec = {"user": f"system:serviceaccount:default:{name}", "resourceAttributes": attributes}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return plane.client.request("POST", path, {"spec": spec})["status"]["allowed"]

    with ExitStack() as stack:
        yield become


def test_it_agrees_with_kube_scheduler_and_writes_nothing(plane, explain, user):
    client = plane.client
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 100}
    client.create(high | {"metadata": {"name": "high"}})
    client.create_many([node("a"), node("b", unschedulable=True), pod("low", cpu=3, nodeName="a")])
    stuck = client.create(pod("stuck", cpu=2))
    scheduler = plane.start_scheduler()
    said = wait_until(lambda: scheduled_condition(client.get("Pod", "stuck")), "the condition")
    scheduler.stop()
    client.create(event(stuck, "NotTriggerScaleUp", "max size reached", "cluster-autoscaler"))
    client.create(pod("urgent", cpu=2, priorityClassName="high"))
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod("web")["spec"]}
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
    client.create(named("apps/v1", "Deployment", "web", spec=spec))
    proxy = user(everywhere=["*"])

    ours, urgent = explain.pods()

    assert (ours["message"], ours["disagreement"]) == (said["message"], None)
    assert (urgent["outcome"], urgent["victims"]) == ("preempts", ["default/low"])
    assert "cluster-autoscaler (" in explain.text("stuck")
    assert "kubectl uncordon b" in explain.text("stuck")
    assert explain.text().startswith("2 pods need a node")
    assert explain.pod("deployment/web", "-n", "default")["node"] == "a"
    assert {record.method for record in proxy.requests} == {"GET"}
    assert client.get("Pod", "low")["metadata"].get("deletionTimestamp") is None


def test_workloads_are_advised_with_no_write(plane, explain, user):
    client = plane.client

    def create(raw, owner=None):
        for reference in raw["metadata"].get("ownerReferences", ()):
            reference["uid"] = owner["metadata"]["uid"]
        raw["metadata"].pop("resourceVersion", None)
        made = client.create(raw)
        if raw["kind"] == "Pod":
            client.patch_status("Pod", raw["metadata"]["name"], raw["status"])
        return made

    client.create(node("a"))
    web = create(workload(NEW, 1))
    create(replica("old", OLD, "a", "old"), create(replica_set(OLD, 1, "old"), web))
    create(replica("surge", NEW, version="new"), create(replica_set(NEW, 1, "new"), web))
    elsewhere = workload(template(), 2, "StatefulSet")
    elsewhere["metadata"] = {"name": "db", "namespace": "shop"}
    client.create_many([RESTRICTED | {"metadata": RESTRICTED["metadata"] | {"name": "shop"}}])
    client.create(elsewhere)
    proxy = user(everywhere=["*"])

    answer = json.loads(explain.run("-o", "json").stdout)

    [surge], [short] = answer["pods"], answer["short"]
    assert (surge["owner"]["deadlocked"], surge["advice"][0]["maxUnavailable"]) == (True, 1)
    assert (short["name"], short["missing"]) == ("shop/db", 2)
    assert "PodSecurity" in short["reason"]
    wrong = explain.run("sts/db", "-n", "default", status=2)
    assert "Did you mean shop/statefulset/db?" in wrong.stderr
    assert {record.method for record in proxy.requests} == {"GET"}


def test_with_no_right_to_list_nodes_it_tells_what_it_can(plane, explain, user):
    client = plane.client
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = client.create(named("v1", "PersistentVolumeClaim", "data", spec=spec))
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    absent = {"name": "logs", "persistentVolumeClaim": {"claimName": "logs"}}
    client.create_many([node("a"), pod("db", volumes=[volume, absent])])
    condition = {"type": "PodScheduled", "status": "False", "message": "an unbound claim"}
    client.patch_status("Pod", "db", {"conditions": [condition]})
    client.create(event(claim, "ProvisioningFailed", "the disk quota is used up", "csi"))
    user(in_default=["pods", "events", "persistentvolumeclaims"])

    answer, text = explain.pod("db"), explain.text("db")

    assert (answer["outcome"], answer["nodes"]) == ("unknown", {})
    assert text.startswith("default/db cannot be judged: you may not list nodes")
    assert "an unbound claim" in text
    assert "Pending: the disk quota is used up" in text
    assert "claim logs: there is no such claim" in text


def test_pods_that_are_hidden_do_not_leave_room(plane, explain, user):
    hidden = pod("hidden", cpu=4, namespace="kube-system", nodeName="a")
    plane.client.create_many([node("a"), hidden, pod("p", cpu=1)])
    user(everywhere=["nodes", "namespaces"], in_default=["pods"])

    result = explain.run("-o", "json")

    [answer] = json.loads(result.stdout)["pods"]
    assert (answer["outcome"], answer["node"]) == ("unknown", None)
    assert answer["hidden"] == ["you may list pods only in default"]
    assert "some pending pods may be missing" in result.stderr
    assert "pods" in [each["what"] for each in json.loads(result.stdout)["unchecked"]]


def test_a_live_drain_and_a_snapshot_know_whether_budgets_were_listed(plane, user, tmp_path):
    plane.client.create_many([node("a"), pod("p", nodeName="a")])
    narrow = user(everywhere=["nodes", "pods"]).kubeconfig

    for kubeconfig, expected in ((plane.kubeconfig, []), (narrow, ["budgets"])):
        cluster = kubesched.connect(kubeconfig)
        cluster.snapshot(tmp_path / "saved.json")
        entries = cluster.simulate(drain="a").unchecked
        assert [each["what"] for each in entries] == expected
        assert kubesched.load(tmp_path / "saved.json").simulate(drain="a").unchecked == entries


def test_kinds_that_the_pod_does_not_need_may_be_hidden(plane, explain, user):
    plane.client.create_many([node("a"), pod("p")])
    user(everywhere=["nodes", "pods"])

    assert explain.pod("p")["outcome"] == "fits"
    assert "The scheduler may pick another node: you may not list services" in explain.text("p")


def test_the_right_to_get_one_pod_is_enough_to_quote_it(plane, explain, user):
    plane.client.create(pod("p"))
    user(in_default=["pods"], verbs=["get"])

    assert explain.pod("p")["outcome"] == "unknown"
    assert "you may not list pods" in explain.run(status=1).stderr
    assert "there is no Pod default/q in the cluster" in explain.run("q", status=2).stderr


def refused(message, reason="Unschedulable"):
    return {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}


def test_what_a_running_scheduler_says_outranks_this_configuration(plane, explain, monkeypatch):
    def nowhere(reasons):
        return refused(f"0/1 nodes are available: {reasons}. preemption: not helpful.")

    spread = "1 node(s) didn't match pod topology spread constraints"
    rows = {
        "plugin": ({}, nowhere("1 is reserved"), "unknown"),
        "plugin-and-room": ({"cpu": 9}, nowhere("1 Insufficient cpu, 1 is reserved"), "unknown"),
        "setting": ({}, nowhere(spread), "unknown"),
        "crash": ({}, refused("KeyError: 'tier'", "SchedulerError"), "unknown"),
        "own-words": ({"schedulerName": "volcano"}, refused("the queue is full"), "unknown"),
        "mistyped": ({"schedulerName": "volcanp"}, None, "unknown"),
        "room-since": ({}, nowhere("1 Insufficient cpu"), "fits"),
        "room": ({"cpu": 9}, nowhere("1 Insufficient cpu"), "unschedulable"),
        "just-made": ({}, None, "fits"),
    }
    plane.client.create_many([node("a"), *(pod(name, **row[0]) for name, row in rows.items())])
    for name, (_, condition, _) in rows.items():
        if condition:
            plane.client.patch_status("Pod", name, {"conditions": [condition]})
    explain.with_flags("--kubeconfig", plane.kubeconfig)
    monkeypatch.setattr(explanation, "_TIME_TO_BE_TRIED", timedelta(days=1))

    answers = {each["pod"].removeprefix("default/"): each for each in explain.pods()}

    assert {name: answers[name]["outcome"] for name in rows} == {n: r[2] for n, r in rows.items()}
    assert answers["plugin"]["message"] == rows["plugin"][1]["message"]
    assert answers["plugin"]["unexplained"]["finding"] == "its scheduler refuses it: is reserved"
    assert answers["mistyped"]["unexplained"]["likelyCause"] == "a mistake for volcano"
    assert answers["plugin-and-room"]["advice"] == []
    assert "1 with no node that fits, 6 not to be judged and 2 fitting now" in explain.text()
    monkeypatch.setattr(explanation, "_TIME_TO_BE_TRIED", timedelta(days=-1))
    assert "default-scheduler is down or busy" in explain.text("just-made")


def test_a_cluster_that_does_not_answer(plane, explain):
    kubeconfig = plane.write_kubeconfig(server=f"https://127.0.0.1:{free_port()}")

    said = explain.run("--kubeconfig", kubeconfig, status=1).stderr
    assert "error: the cluster could not be read" in said


FUSSY = """
from kubesched import Plugin, Status

class Fussy(Plugin):
    def pre_bind(self, state, pod, node_name):
        return Status.error("no network") if pod.name == "unlucky" else None
"""


def test_the_recorder_tells_what_happened_at_the_time(plane, explain, tmp_path):
    (tmp_path / "fussy.py").write_text(FUSSY)
    plane.client.create_many([node("small", cpu=2), node("large", cpu=8)])
    profile = {"plugins": {"multiPoint": {"enabled": [{"name": "Fussy"}]}}}
    served = serve(plane, f"--plugin={tmp_path / 'fussy.py'}", config={"profiles": [profile]})
    plane.client.create_many([pod("cart", cpu=1), pod("huge", cpu=64), pod("unlucky")])
    wait_for_node(plane.client, "cart")
    endpoint = "--scheduler", f"https://127.0.0.1:{served.port}"
    explain.with_flags(*endpoint, "--insecure-skip-tls-verify", "--kubeconfig", plane.kubeconfig)

    def told(name, words):
        return wait_until(lambda: words in (text := explain.text(name)) and text, words)

    assert "put large ahead of small" in told("cart", "default/cart was bound to large")
    huge = told("huge", "fit none of 2 nodes")
    assert "Now it waits for a change that could help it" in huge
    assert "2 nodes Insufficient cpu [NodeResourcesFit]" in huge
    assert "no network" in told("unlucky", "but then Fussy failed it")
    assert "No record of default/other since 20" in explain.text("other")
    assert "Latest decisions" in explain.text()
    [record] = json.loads(explain.run("cart", "-o", "json").stdout)["records"]
    assert record["decisions"][0]["node"] == "large"

    explain.with_flags(*endpoint)
    assert "certificate" in explain.run("--token", plane.token, status=1).stderr
    wrong = explain.run("--token", "wrong", "--insecure-skip-tls-verify", status=1)
    assert "Unauthorized" in wrong.stderr


def test_the_endpoints_certificate_can_be_verified(plane, explain):
    keys = f"--tls-cert-file={plane.certificate}", f"--tls-private-key-file={plane.key}"
    explain.with_flags("--scheduler", f"https://127.0.0.1:{serve(plane, *keys).port}")

    by_kubeconfig = explain.text("--kubeconfig", plane.kubeconfig)
    by_flags = explain.text("--token", plane.token, "--certificate-authority", plane.certificate)

    assert by_kubeconfig == by_flags == "The queue holds no pods."
