"""`kubesched explain` on files: what it covers, and what it says for each outcome."""

import pytest

from kubesched.explain.evaluator import Evaluator
from kubesched.plugins.coscheduling import LABEL, PodGroup
from kubesched.testing import node, pod
from tests.support import devices, volumes

PENDING = {"phase": "Pending"}
RUNNING = {"phase": "Running"}
CLAIM = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


def stuck(message):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    return PENDING | {"conditions": [condition | {"message": message}]}


def ranked(name, priority, **more):
    """A pod as a dump has it, which needs no PriorityClass."""
    return pod(name, priority=priority, status=RUNNING if "on" in more else PENDING, **more)


def workload(kind, name, replicas=3, cpu=1, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod(name, cpu=cpu).raw["spec"]}
    common = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": common | spec | ({} if kind == "DaemonSet" else {"replicas": replicas}),
    }


def owned(name, owner, **more):
    reference = {"kind": "ReplicaSet", "name": f"{owner}-5d8f", "uid": owner, "controller": True}
    made = pod(name, labels={"app": owner, "pod-template-hash": "5d8f"}, status=PENDING, **more)
    return made.patched({"metadata": {"ownerReferences": [reference]}})


def test_json_has_every_rejection_and_scores_even_a_lone_node(explain):
    explain.on(node("n1"), node("n2", cpu=1, taints=["x"]), pod("cart", cpu=2), pod("on", on="n1"))

    answer = explain.pod()

    assert (answer["pod"], answer["outcome"], answer["node"]) == ("default/cart", "fits", "n1")
    assert (answer["message"], answer["victims"]) == (None, [])
    assert answer["nodes"]["n1"]["total"] == sum(answer["nodes"]["n1"]["scores"].values()) > 300
    assert answer["nodes"]["n2"]["rejections"] == [
        {"plugin": "TaintToleration", "reasons": ["node(s) had untolerated taint(s)"]},
        {"plugin": "NodeResourcesFit", "reasons": ["Insufficient cpu"]},
    ]


def test_pods_are_judged_each_on_its_own(explain):
    explain.on(node("a", cpu=4), pod("p", cpu=3), pod("q", cpu=3))

    assert [each["outcome"] for each in explain.pods()] == ["fits", "fits"]


def test_a_plugin_that_scores_all_alike_decides_nothing(explain):
    explain.on(node("big", cpu=16), node("small", cpu=2), pod("p", cpu=1, memory="1Gi"))

    assert "TaintToleration" not in explain.pod()["ranking"]["decidedBy"]
    assert "NodeResourcesFit (+22) and " in explain.text()
    assert "TaintToleration 300 300 300.0" in explain.text()
    assert "Why not small? It fits, but ranks 2 of 2, " in explain.text("--node", "small")


def test_a_tie_is_called_one(explain):
    assert "chance decides" in explain.on(node("a"), node("b"), pod("p")).text()


@pytest.mark.parametrize("own", ["a", "b"])
def test_a_bound_pod_is_re_evaluated_without_itself(explain, own):
    explain.on(node("a"), node("b"), pod("p", cpu=3, on=own, status=RUNNING))

    assert explain.text("p").startswith(
        f"default/p is on {own}. Re-evaluated on today's state, as if it had just arrived, "
        "it would go there again."
    )


def test_a_pending_pod_with_a_node_is_not_the_schedulers_doing(explain):
    waiting = {"reason": "ImagePullBackOff", "message": "no such tag"}
    status = PENDING | {"containerStatuses": [{"name": "main", "state": {"waiting": waiting}}]}
    explain.on(node("a"), pod("p", on="a", status=status))

    assert "is Pending, but it has a node: a." in explain.text("p")
    assert "container main: ImagePullBackOff: no such tag" in explain.text("p")
    assert "Pending, but past the scheduler: default/p." in explain.text()


def test_gates_are_named(explain):
    explain.on(node("a"), pod("p", spec={"schedulingGates": [{"name": "example.com/quota"}]}))

    assert explain.text().startswith("default/p is gated by example.com/quota.")
    assert "Once released, it would fit on 1 of the nodes" in explain.text()


@pytest.mark.parametrize(
    ("cpu", "said", "disagreement"),
    [
        (8, "0/9 nodes are available: 9 Insufficient cpu. preemption: no.", None),
        (8, "0/1 nodes are available: 1 Insufficient memory.", "it finds other reasons"),
        (1, "0/1 nodes are available: 1 Insufficient cpu.", "it fits now"),
    ],
)
def test_the_clusters_word_is_compared_with_ours(explain, cpu, said, disagreement):
    explain.on(node("a"), pod("p", cpu=cpu, status=stuck(said)))

    assert explain.pod()["disagreement"] == disagreement
    assert f"The cluster said {said}" in explain.text()
    assert ("kubesched disagrees" in explain.text()) == bool(disagreement)


def test_assumptions_are_stated(explain, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(
        "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration"
    )
    explain.on(node("a"), pod("p", spec={"schedulerName": "volcano"}, status=PENDING))

    assert "names the scheduler volcano, which has not looked at it" in explain.text()
    assert "configuration is assumed" in explain.text()
    assert "configuration is assumed" not in explain.text("--config", config)


def test_victims_are_named(explain):
    explain.on(node("a"), ranked("low", 1, cpu=3, on="a"), ranked("p", 9, cpu=2))

    text = explain.text()
    assert text.startswith("default/p fits only by preemption, on a. Not checked (budgets)")
    assert "With priority 9, it would evict default/low (priority 1)." in text


@pytest.mark.parametrize(
    ("wanted", "why"),
    [
        (ranked("p", 1, cpu=2), "no pod in its way has a priority below its 1"),
        (ranked("p", 5, cpu=2), "it would not fit even with all pods below its priority of 5 gone"),
        (ranked("p", 99, cpu=8), "evicting pods would not remove these causes"),
        (
            ranked("p", 99, cpu=2, spec={"preemptionPolicy": "Never"}),
            "the pod's preemptionPolicy is Never",
        ),
    ],
)
def test_why_preemption_cannot_help(explain, wanted, why):
    running = ranked("low", 1, cpu=1, on="a"), ranked("high", 9, cpu=3, on="a")

    assert explain.on(node("a"), *running, wanted).pod()["noPreemption"] == why


def test_a_preemptor_that_waits_for_its_victims(explain):
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    victim = ranked("low", 1, cpu=3, on="a").patched(
        {
            "metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"},
            "status": {"conditions": [condition]},
        }
    )
    waiting = ranked("p", 9, cpu=2).patched({"status": {"nominatedNodeName": "a"}})

    text = explain.on(node("a"), victim, waiting).text()

    assert "It has preempted pods on a, and waits for them to leave." in text


def test_a_namespace_may_be_spelled_like_a_kind(explain):
    assert explain.on(node("a"), pod("p", namespace="jobs")).pod("jobs/p")["pod"] == "jobs/p"


def test_a_new_workload_comes_with_its_claims(explain):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"metadata": {"name": "data"}, "spec": spec | {"storageClassName": "disk"}}
    database = workload("StatefulSet", "db", replicas=1, volumeClaimTemplates=[claim])
    disk = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "csi.example"}
    disk |= {"metadata": {"name": "disk"}}
    late = disk | {"volumeBindingMode": "WaitForFirstConsumer"}

    assert explain.on(node("a"), database, late).pod()["outcome"] == "fits"
    assert "nothing provisions or binds it here" in explain.on(node("a"), database, disk).text()
    assert explain.on(node("a"), database).pod()["outcome"] == "unknown"


OUTSIDE = """
from kubesched import Cause, Plugin, PostFilterResult, Status

class Crowded(Plugin):
    def filter_node(self, state, pod, node):
        return Status.unschedulable("too crowded") if node.pods else None

    def explain_node(self, state, pod, node):
        yield Cause("it has company", node.pods[0].name)
        if node.name == "b":
            raise RuntimeError("a bug")

    async def post_filter(self, state, pod, diagnosis):
        await self.handle.api.delete(self.handle.cluster.node("a").pods[0])
        return PostFilterResult(nominated_node="a")
"""


def test_an_outside_plugin_gives_causes_and_victims(explain, tmp_path):
    untyped = {"plugin": "Crowded", "kind": "other", "values": {}}
    (tmp_path / "crowded.py").write_text(OUTSIDE)
    explain.on(node("a"), node("b"), pod("x", on="a"), pod("y", on="b"), pod("p"), pod("q"))

    for answer in explain.pods("--plugin", tmp_path / "crowded.py"):
        assert (answer["outcome"], answer["victims"]) == ("preempts", ["default/x"])
        assert answer["nodes"]["a"]["causes"] == [
            {"summary": "it has company", "detail": "x"} | untyped
        ]
        assert answer["nodes"]["b"]["causes"] == [
            {"summary": "Crowded: too crowded", "detail": ""} | untyped
        ]


REAL_NODE = node("a", status={"nodeInfo": {"kubeletVersion": "v1.34.3"}}).patched(
    {"metadata": {"resourceVersion": "7"}}
)


@pytest.mark.parametrize(
    ("objects", "why"),
    [
        ([node("a"), pod("p", spec=CLAIM)], "the files hold no volume objects"),
        ([REAL_NODE, pod("p")], "it has nodes but no pods"),
        ([REAL_NODE, pod("p", status=PENDING)], "all its pods are in the namespace default"),
        (
            [
                node("a"),
                pod("p", spec={"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}),
            ],
            "no ResourceSlices",
        ),
    ],
)
def test_a_partial_dump_never_looks_roomy(explain, objects, why):
    answer = explain.on(*objects, node("tainted", taints=["x"])).pod()

    assert (answer["outcome"], answer["node"], answer["advice"]) == ("unknown", None, [])
    plugins = [[r["plugin"] for r in each["rejections"]] for each in answer["nodes"].values()]
    assert plugins == [["NotVisible"], ["TaintToleration"]]
    assert why in explain.text()


def test_workloads_with_no_pods_are_covered(explain):
    kinds = ("Deployment", "web"), ("StatefulSet", "db"), ("DaemonSet", "log")
    explain.on(node("a"), node("b", cpu=1), *(workload(*each, cpu=2) for each in kinds))

    text = explain.text()

    assert text.startswith("8 pods need a node: 1 with no node that fits and 7 fitting now.")
    assert "1 pod not enough cpu default/daemonset/log" in text
    assert explain.text("deploy/web").startswith(
        "A new pod of Deployment default/web would go to a"
    )
    assert [each["pod"][-4:] for each in explain.pods("default/sts/db")] == ["db-0", "db-1", "db-2"]


def test_a_workload_stands_for_its_pending_pods(explain):
    dumped = workload("Deployment", "web")
    dumped["metadata"]["resourceVersion"] = "7"
    explain.on(node("a"), dumped, *(owned(f"web-{n}", "web", cpu=8) for n in range(3)))

    text = explain.text("deployment.apps/web")

    assert text.startswith("default/web-0 is Pending")
    assert "The same goes for 2 more pods of that owner. Decided as" in text


def test_a_workload_whose_pods_were_scrubbed_of_their_owner_is_not_doubled(explain):
    running = pod("web-1", cpu=1, labels={"app": "web"}, on="a", status=RUNNING)

    text = explain.on(node("a"), workload("Deployment", "web", 1), running).text()

    assert text == "No pod is waiting for a node."


def test_a_workload_that_a_quota_stops_is_reported(explain):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}}
    explain.on(node("a"), workload("Deployment", "web"), quota | {"spec": {"hard": {"pods": "0"}}})

    assert "its next pod cannot be created: exceeded quota" in explain.text("deploy/web")


def test_each_kind_of_pod_is_evaluated_once_for_the_table(explain, monkeypatch):
    evaluated, evaluate = [], Evaluator.evaluate

    def counting(self, subject, *more):
        evaluated.append(subject.name)
        return evaluate(self, subject, *more)

    monkeypatch.setattr(Evaluator, "evaluate", counting)
    wants = {"web": {"cpu": 8}, "api": {"cpu": 9}, "db": {"memory": "1Ti"}}
    pods = [owned(f"{app}-{n}", app, **more) for app, more in wants.items() for n in range(50)]

    text = explain.on(node("a"), *pods).text()

    assert sorted(evaluated) == ["api-0", "db-0", "web-0"]
    assert "100 pods not enough cpu default/deployment/api (50) and default/deployment/web" in text
    assert "50 pods not enough memory default/deployment/db" in text


def test_names_and_namespaces(explain):
    explain.on(node("a"), pod("p", namespace="x"), pod("p", namespace="y"), pod("q", namespace="y"))

    def covered(*arguments):
        return [each["pod"] for each in explain.pods(*arguments)]

    assert covered() == covered("-n", "y", "-A") == ["x/p", "y/p", "y/q"]
    assert (
        covered("-n", "y") == covered("y/p", "q") == covered("-ny", "pod/p", "q") == ["y/p", "y/q"]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["chekout"], "there is no Pod default/chekout in the files. Did you mean shop/checkout?"),
        (["web"], "Did you mean default/deployment/web?"),
        (["a/b/c"], "is not a name"),
        (["cronjob/nightly"], "If 'cronjob' is meant as a kind, use one of pod, deployment,"),
        (["shop/nightly"], "Check its name and namespace."),
        (["checkout", "--node", "b"], "no node named 'b'"),
        (["--all-nodes"], "need one pod"),
        (["--token", "t"], "are for --scheduler"),
        (["--context", "prod"], "not both"),
    ],
)
def test_bad_usage(explain, arguments, message):
    explain.on(node("a"), pod("checkout", namespace="shop"), workload("Deployment", "web"))

    assert message in explain.run(*arguments, status=2).stderr


def test_a_workload_that_only_its_pods_tell_of_is_suggested(explain):
    owner = {"kind": "StatefulSet", "name": "db", "uid": "1", "controller": True}
    replica = pod("db-0", namespace="shop").patched({"metadata": {"ownerReferences": [owner]}})

    error = explain.on(node("a"), replica).run("sts/db", status=2).stderr
    assert "Did you mean shop/statefulset/db?" in error


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
@pytest.mark.parametrize(
    ("members", "cpu", "said"),
    [(3, "1", "would go to a"), (3, "2", "2 of 3 members fit"), (2, "1", "has fewer pods")],
)
def test_a_gang_that_is_yet_to_be_made_is_judged_whole(explain, kind, members, cpu, said):
    gang = workload(kind, "train", members, cpu)
    gang["spec"]["template"]["metadata"]["labels"][LABEL] = "train"
    group = PodGroup.from_dict({"metadata": {"name": "train"}, "spec": {"minMember": 3}})
    explain.on(node("a", cpu=4), group, gang)
    assert said in explain.text("--plugin", "Coscheduling", f"{kind}/train")


@pytest.mark.parametrize(("count", "said"), [(3, "would go to a"), (2, "2 of 3 members fit")])
@pytest.mark.parametrize("needs", ["device", "volume"])
def test_each_future_member_of_a_gang_has_claims_of_its_own(explain, needs, count, said):
    gang = workload("Deployment", "train", 3, "1")
    template = gang["spec"]["template"]
    template["metadata"]["labels"][LABEL] = "train"
    if needs == "device":
        template["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
        made = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate"}
        made |= {"metadata": {"name": "gpu"}}
        made["spec"] = {"spec": raw(devices.claim("gpu", devices.wanted()))["spec"]}
        supply = [made, devices.device_class(), devices.resource_slice("a", devices.gpus(count))]
    else:
        claim = {"volumeClaimTemplate": {"spec": raw(volumes.claim("data"))["spec"]}}
        template["spec"]["volumes"] = [{"name": "data", "ephemeral": claim}]
        supply = [volumes.storage_class(), *(volumes.volume(f"v{n}", on="a") for n in range(count))]
    group = PodGroup.from_dict({"metadata": {"name": "train"}, "spec": {"minMember": 3}})
    explain.on(node("a", cpu=4), group, gang, *supply)
    text = explain.text("--plugin", "Coscheduling", "deployment/train")
    assert said in text
    assert ("no evictions would let enough of its gang start" in text) == (count == 2)


def test_a_toleration_is_advised_for_a_whole_gang(explain):
    gang = workload("Deployment", "train", 3, "1")
    gang["spec"]["template"]["metadata"]["labels"][LABEL] = "train"
    group = PodGroup.from_dict({"metadata": {"name": "train"}, "spec": {"minMember": 3}})
    explain.on(node("a", cpu=4, taints=["team=ml:NoSchedule"]), group, gang)
    assert "tolerations" in explain.text("--plugin", "Coscheduling", "deployment/train")


def raw(obj):
    return obj if isinstance(obj, dict) else obj.raw
