"""Users' own rules, kinds with no rule, and input that is wrong."""

import pickle

import pytest

import kubesched
from tests.support.manifests import dumped
from tests.support.operators import (
    final_pods,
    machine,
    ray_cluster,
    requests,
    resource,
    simulate,
    template,
)
from tests.support.whatif import running

CACHE = resource("example.com/v1", "Cache", size=3, resources={"requests": {"cpu": 2}})
PODS = {
    "replicas": "$(spec.size)",
    "template": {"spec": {"containers": [{"resources": "$(spec.resources)"}]}},
}


def rules(*, pods=PODS, **fields):
    rule = {"group": "example.com", "kind": "Cache", "pods": [pods], **fields}
    return {"apiVersion": "kubesched/v1", "kind": "WorkloadRules", "rules": [rule]}


def test_a_users_rule_adds_a_kind_and_survives_pickling():
    cluster = pickle.loads(pickle.dumps(kubesched.load([machine(), CACHE], workload_rules=rules())))
    pods = final_pods(cluster.simulate(scale={"cache/x": "+1"}))
    assert list(map(requests, pods)) == [(2000, 0)] * 4


def test_a_users_rule_replaces_the_shipped_one():
    pods = {"template": "$(spec.headGroupSpec.template)"}
    own = rules(group="ray.io", kind="RayCluster", pods=pods)
    assert len(final_pods(simulate(machine(), ray_cluster(), workload_rules=own))) == 1


def test_a_rule_with_no_labels_finds_pods_by_their_owner():
    owner = {"apiVersion": "example.com/v1", "kind": "Cache", "name": "x", "controller": True}
    pods = [
        running(f"x-{n}", "n1", app="x", cpu=2, meta={"ownerReferences": [owner]}) for n in "ab"
    ]
    result = simulate(machine(), *pods, CACHE, workload_rules=rules())
    assert {pod.name for pod in final_pods(result)} > {"x-a", "x-b"}
    assert len(final_pods(result)) == 3


def test_a_rule_matches_on_group_as_well_as_kind():
    other = CACHE | {"apiVersion": "other.example.com/v1"}
    assert simulate(machine(), other, workload_rules=rules()).failures == {"unexpanded": 1}


@pytest.mark.parametrize(
    ("document", "said"),
    [
        (rules(podz=[]), "rules[0].podz: unknown field. Did you mean pods?"),
        (rules(pods={"replicas": 1}), "rules[0].pods[0].template: is required"),
        (rules(pods=PODS | {"behavesAs": "Pod"}), "behavesAs: must be one of Deployment, Job,"),
        (
            rules(pods=PODS | {"replicas": "$(spec.size || 1)"}),
            "pods[0].replicas: 'spec.size || 1' is not JMESPath",
        ),
        (rules(pods=PODS | {"name": "a-$(spec.size"}), "pods[0].name: 'a-$(spec.size' lacks a `)`"),
        (rules(group="example.com/v1"), "rules[0].group: write the part of the apiVersion before"),
        (rules(group="apps", kind="Deployment"), "Deployment is built in"),
        (CACHE, "kind: is 'Cache', not WorkloadRules"),
    ],
)
def test_a_fault_in_a_rule_is_named_with_its_file_and_field(cli, document, said):
    file = cli.file("rules.json", document)
    error = cli.error("simulate", [machine(), CACHE], f"--workload-rules={file}")
    assert "rules.json: " in error
    assert said in error


@pytest.mark.parametrize(
    ("raw", "said"),
    [
        (ray_cluster("two"), "RayCluster default/train: $(min("),
        (ray_cluster(10**9), "Give a whole number from 0 to 500,000"),
        (
            ray_cluster(cpu="2 cores"),
            "RayCluster default/train: Deployment default/train-cpu-worker: spec.template.spec.",
        ),
        (ray_cluster(template="none"), "'none' stands where its rule needs a map"),
        (
            resource("argoproj.io/v1alpha1", "Rollout"),
            "spec.template.spec.containers: there are none",
        ),
        (
            resource("argoproj.io/v1alpha1", "Rollout", template={"metadata": []}),
            "Rollout default/x",
        ),
        (resource("argoproj.io/v1alpha1", "Rollout", ""), "metadata.name: is missing"),
        (
            resource("sparkoperator.k8s.io/v1beta2", "SparkApplication", driver={"memory": "2Gi"}),
            "'2Gi' is not a size. Write one such as 512m",
        ),
        (
            resource("autoscaling/v2", "HorizontalPodAutoscaler", maxReplicas=2),
            "it names no workload",
        ),
    ],
)
def test_a_fault_in_a_resource_is_named_with_its_file(cli, raw, said):
    error = cli.error("simulate", [machine(), raw])
    assert "input.json: " in error
    assert said in error


def test_a_dumped_resource_that_its_rule_cannot_read_only_warns():
    result = simulate(machine(), dumped(ray_cluster("two")))
    assert result.ok
    assert "Its pods are left as they are." in result.warnings[0]


@pytest.mark.parametrize(
    ("spec", "passes"),
    [
        ({"workers": [{"template": template()}]}, False),
        ({"server": {"resources": {"limits": {"nvidia.com/gpu": 1}}}}, False),
        ({"replicas": 3}, False),
        ({"engine": {"minReplicas": 3}}, False),
        ({"size": 3}, False),
        ({"replicas": 0, "disk": {"size": 3}}, True),
        ({"claim": {"resources": {"requests": {"storage": "1Gi"}}}}, True),
        ({"limits": {"requestsPerSecond": 5}}, True),
    ],
)
def test_a_kind_with_no_rule_fails_the_gate_if_it_looks_like_pods(spec, passes):
    objects = machine(), resource("example.com/v1", "Thing", **spec)
    assert simulate(*objects).ok == passes
    assert simulate(*objects, allow_unexpanded=True).ok


def test_one_kind_can_be_waived():
    things = (resource("example.com/v1", kind, replicas=3) for kind in ("Thing", "Other"))
    cluster = kubesched.load([machine(), *things])
    assert cluster.simulate(allow_unchecked="operator:Thing").failures == {"unexpanded": 1}
    assert cluster.simulate(allow_unchecked=["operator:Thing", "operator:Other"]).ok


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (resource("ray.io/v1", "RayJob", suspend=True), "it is suspended"),
        (
            resource(
                "argoproj.io/v1alpha1", "Rollout", workloadRef={"kind": "Deployment", "name": "a"}
            ),
            "the input lacks the workload of its workloadRef",
        ),
        (
            resource("trainer.kubeflow.org/v1alpha1", "TrainJob", runtimeRef={"name": "a"}),
            "the input lacks its runtime, which has its resources",
        ),
    ],
)
def test_a_resource_whose_pods_cannot_be_known_is_listed(raw, reason):
    data = simulate(machine(), raw).to_dict()
    assert [each["reason"] for each in data["unexpanded"]] == [reason]
    assert data["pods"] == []
