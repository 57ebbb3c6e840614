"""The gate, autoscalers, CronJobs, and resources that are named to a command."""

import pytest

import kubesched
from tests.support.manifests import dumped, node, pod_spec, workload
from tests.support.operators import (
    final_pods,
    machine,
    ray_cluster,
    resource,
    simulate,
    stem,
    storage,
    template,
)
from tests.support.whatif import running

GPU = "nvidia.com/gpu"
TARGET = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}


def web(replicas=None):
    return workload("Deployment", "web", pod_spec(cpu=1), replicas=replicas)


def hpa(least, most, version="v2", target=TARGET, **fields):
    spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": most}
    return resource(f"autoscaling/{version}", "HorizontalPodAutoscaler", **spec, **fields)


def keda(least=None, most=None, **fields):
    spec = {"scaleTargetRef": {"name": "web"}, "minReplicaCount": least, "maxReplicaCount": most}
    return resource("keda.sh/v1alpha1", "ScaledObject", **spec, **fields)


def cron_job(cpu=1, **spec):
    job = {"spec": {"template": template(cpu)}}
    return resource("batch/v1", "CronJob", "nightly", jobTemplate=job, **spec)


def groups(replicas=1):
    group = {"size": 3, "workerTemplate": template(1)}
    return resource(
        "leaderworkerset.x-k8s.io/v1",
        "LeaderWorkerSet",
        replicas=replicas,
        leaderWorkerTemplate=group,
    )


def summary(result):
    pods = final_pods(result)
    placed = sum(bool(pod.spec.node_name) for pod in pods)
    return placed, len(pods) - placed


@pytest.mark.parametrize(
    ("objects", "flags", "placed", "pending"),
    [
        pytest.param(
            [
                resource(
                    "serving.kserve.io/v1beta1",
                    "InferenceService",
                    predictor={
                        "minReplicas": 2,
                        "model": {"resources": {"limits": {GPU: 8}, "requests": {"cpu": 32}}},
                    },
                )
            ],
            [],
            0,
            2,
            id="a model that wants 16 GPUs",
        ),
        pytest.param(
            [
                resource(
                    "sparkoperator.k8s.io/v1beta2",
                    "SparkApplication",
                    driver={"cores": 1, "memory": "1g"},
                    executor={"instances": 50, "cores": 8, "memory": "32g"},
                )
            ],
            [],
            1,
            50,
            id="400 cores of Spark",
        ),
        pytest.param(
            [
                resource(
                    "trainer.kubeflow.org/v1alpha1",
                    "TrainJob",
                    runtimeRef={"name": "torch"},
                    trainer={"numNodes": 8, "resourcesPerNode": {"limits": {GPU: 8}}},
                )
            ],
            [],
            0,
            8,
            id="training with no runtime in the input",
        ),
        pytest.param(
            [
                resource(
                    "kubevirt.io/v1",
                    "VirtualMachine",
                    runStrategy="Always",
                    template={"spec": {"domain": {"resources": {"requests": {"memory": "256Gi"}}}}},
                )
            ],
            [],
            0,
            1,
            id="a machine of 256Gi",
        ),
        pytest.param(
            [
                resource(
                    "elasticsearch.k8s.elastic.co/v1",
                    "Elasticsearch",
                    nodeSets=[{"name": "d", "count": 3}],
                )
            ],
            [],
            0,
            3,
            id="Elasticsearch with nothing to give it volumes",
        ),
        pytest.param(
            [
                storage(),
                resource(
                    "elasticsearch.k8s.elastic.co/v1",
                    "Elasticsearch",
                    nodeSets=[{"name": "d", "count": 3}],
                ),
            ],
            [],
            3,
            0,
            id="Elasticsearch with a storage class",
        ),
        pytest.param(
            [
                resource(
                    "kafka.strimzi.io/v1beta2",
                    "KafkaNodePool",
                    replicas=3,
                    storage={"type": "ephemeral"},
                )
            ],
            [],
            3,
            0,
            id="brokers that request nothing",
        ),
        pytest.param([web(), hpa(6, 20)], [], 4, 2, id="an autoscaler's minimum"),
        pytest.param([web(), keda(10, 50)], [], 4, 6, id="KEDA's minimum"),
        pytest.param([web(2), hpa(2, 20)], [], 2, 0, id="replicas within the bounds"),
        pytest.param([web(2), hpa(2, 20)], ["--autoscale=max"], 4, 16, id="the maximum"),
        pytest.param([cron_job(64)], ["--cronjobs"], 0, 1, id="a CronJob of 64 cores"),
    ],
)
def test_the_gate_sees_the_pods_on_a_node_of_four_cores(cli, objects, flags, placed, pending):
    data = cli.json("simulate", [node("n1"), *objects], "--fail-on-pending", *flags)
    assert data["summary"] == {"scheduled": placed, "pending": pending}
    needs_runtime = objects[0]["kind"] in ("TrainJob", "InferenceService")
    lacks_runtime = {"unchecked": 1} if needs_runtime else {}
    assert data["failures"] == ({"pending": pending} if pending else {}) | lacks_runtime


PAUSED = {"annotations": {"autoscaling.keda.sh/paused-replicas": "4"}}
OF_KEDA = {
    "ownerReferences": [
        {"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "name": "x", "controller": True}
    ]
}


# kedacore/keda: apis/keda/v1alpha1/scaledobject_types.go for the maximum, and
# pkg/scaling/executor/scale_scaledobjects.go for the minimum.
# kubernetes/kubernetes: pkg/apis/autoscaling/v1/defaults.go
@pytest.mark.parametrize(
    ("objects", "current", "least", "most"),
    [
        pytest.param([web(5), hpa(2, 9)], 5, 2, 9, id="within"),
        pytest.param([web(12), hpa(None, 9, "v1")], 9, 1, 9, id="above, in v1"),
        pytest.param([web(0), hpa(2, 9)], 0, 0, 0, id="no replicas switch it off"),
        pytest.param([web(0), keda(2, 9)], 2, 2, 9, id="KEDA starts from none"),
        pytest.param([web(), keda()], 1, 0, 100, id="KEDA's defaults"),
        pytest.param([web(), keda(1, 9, meta=PAUSED)], 4, 4, 4, id="KEDA paused"),
        pytest.param(
            [web(), keda(3, 9), dumped(hpa(1, 2, meta=OF_KEDA))],
            3,
            3,
            9,
            id="KEDA outranks its own autoscaler",
        ),
        pytest.param(
            [
                resource("argoproj.io/v1alpha1", "Rollout", template=template()),
                hpa(
                    3,
                    9,
                    target={"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "x"},
                ),
            ],
            3,
            3,
            9,
            id="of a custom resource",
        ),
        pytest.param(
            [
                groups(),
                hpa(
                    2,
                    4,
                    target={
                        "apiVersion": "leaderworkerset.x-k8s.io/v1",
                        "kind": "LeaderWorkerSet",
                        "name": "x",
                    },
                ),
            ],
            6,
            6,
            12,
            id="of groups of pods",
        ),
        pytest.param(
            [
                resource(
                    "serving.kserve.io/v1beta1",
                    "InferenceService",
                    predictor={"minReplicas": 0, "maxReplicas": 5, "model": {}},
                )
            ],
            1,
            0,
            5,
            id="a resource's own bounds",
        ),
    ],
)
def test_autoscalers_bound_the_replicas(objects, current, least, most):
    cluster = kubesched.load([machine(), *objects])
    counts = [len(final_pods(cluster.simulate(autoscale=end))) for end in ("current", "min", "max")]
    assert counts == [current, least, most]


def test_a_raised_minimum_scales_a_dumped_workload():
    before = simulate(machine(), web(2)).cluster._source.manifests(()).objects
    result = simulate(*before, hpa(5, 9))
    assert (len(result.to_dict()["pods"]), len(final_pods(result))) == (3, 5)


@pytest.mark.parametrize(
    "objects",
    [[resource("serving.knative.dev/v1", "Service", template=template())], [hpa(1, 5)]],
    ids=["no maximum", "no workload"],
)
def test_a_maximum_that_cannot_be_tried_is_unchecked(objects):
    result = simulate(machine(), *objects, autoscale="max")
    assert [each["what"] for each in result.unchecked] == ["autoscaler"]
    assert not result.ok


def test_scaling_past_an_autoscaler_is_done_with_a_warning():
    result = simulate(machine(), web(), hpa(1, 3), scale={"web": 5})
    assert len(final_pods(result)) == 5
    assert result.warnings == ["--scale web: its autoscaler would soon make that 3 replica(s)."]


def test_a_cron_job_fails_the_gate_until_it_is_started_unless_it_is_suspended():
    waiting = simulate(machine(), cron_job())
    assert waiting.failures == {"unexpanded": 1}
    assert "pass --cronjobs" in waiting.unchecked[0]["fix"]
    started = simulate(machine(), cron_job(), cronjobs=True)
    assert (started.ok, started.warnings, summary(started)) == (True, [], (1, 0))
    suspended = simulate(machine(), cron_job(suspend=True), cronjobs=True)
    assert (suspended.ok, summary(suspended)) == (True, (0, 0))


@pytest.mark.parametrize(
    ("name", "amount", "pods"),
    [
        ("raycluster/train", 5, 1 + 5 + 3),
        ("train", "+1", 1 + 3 + 3),
        ("default/rayclusters.ray.io/train", 0, 1 + 3),
        ("lws/x", 3, 3 + 9),
        ("lws/x", 0, 3),
        ("cronjob/nightly", 4, 3 + 3 + 4),
    ],
)
def test_scale_sets_a_resources_replicas(name, amount, pods):
    result = simulate(machine(), ray_cluster(), groups(), cron_job(), scale={name: amount})
    assert len(final_pods(result)) == pods


def test_the_end_of_a_simulation_remembers_the_replicas():
    grown = simulate(machine(), groups(), scale={"lws/x": 3}).cluster
    assert len(final_pods(grown.simulate(scale={"lws/x": "-1"}))) == 6


def test_a_resource_with_several_sets_of_pods_is_scaled_by_one_of_them():
    ray = ray_cluster()
    ray["spec"]["workerGroupSpecs"] += ray_cluster(groupName="gpu")["spec"]["workerGroupSpecs"]
    cluster = kubesched.load([machine(), ray])
    with pytest.raises(kubesched.InputError, match="or deployment/train-gpu-worker"):
        cluster.simulate(scale={"raycluster/train": 3})
    assert len(final_pods(cluster.simulate(scale={"deployment/train-gpu-worker": 3}))) == 6


def test_a_built_in_kind_keeps_its_name_and_a_short_name_tells_the_other():
    tasks = [{"name": "a", "replicas": 1, "template": template()}]
    objects = (
        machine(),
        workload("Job", "x"),
        resource("batch.volcano.sh/v1alpha1", "Job", tasks=tasks),
    )
    for name, grown in (("job/x", "x"), ("vcjob/x", "x-a")):
        pods = final_pods(simulate(*objects, scale={name: 3}))
        assert sum(stem(pod) == grown for pod in pods) == 3


@pytest.mark.parametrize(
    ("raw", "name", "running", "more"),
    [
        (ray_cluster(), "raycluster/train", 2, 7),
        (ray_cluster(1, numOfHosts=2), "raycluster/train", 2, 6),
        (groups(), "lws/x", 3, 15),
        (cron_job(3), "cronjob/nightly", 0, 6),
    ],
)
def test_capacity_counts_the_pods_of_whole_replicas(raw, name, running, more):
    result = kubesched.load([machine(cpu=20), raw]).capacity(name)
    assert (result.to_dict()["running"], result.to_dict()["more"]) == (running, more)
    assert result.warnings == []


def test_explain_takes_resources_and_cron_jobs():
    cluster = kubesched.load([node("n1"), ray_cluster(cpu=8), cron_job(64)])
    pods = cluster.explain("raycluster/train", "default/cronjob/nightly").to_dict()["pods"]
    outcomes = {each["pod"].split("-")[1]: each["outcome"] for each in pods}
    assert outcomes == {"head": "fits", "cpu": "unschedulable", "now": "unschedulable"}


def rollout(**strategy):
    return resource(
        "argoproj.io/v1alpha1", "Rollout", replicas=4, strategy=strategy, template=template()
    )


@pytest.mark.parametrize(
    ("raw", "name", "failures"),
    [
        (rollout(canary={}), "rollout/x", {}),
        (rollout(blueGreen={}), "rollout/x", {"pending": 4, "stalled": 1}),
        (rollout(blueGreen={}), "all", {"pending": 4, "stalled": 1}),
        (ray_cluster(1), "raycluster/train", {}),
        (
            resource(
                "kubeflow.org/v1", "TFJob", tfReplicaSpecs={"Worker": {"template": template(4)}}
            ),
            "tfjob/x",
            {},
        ),
    ],
)
def test_rollout_replaces_pods_as_the_operator_does_on_a_full_node(raw, name, failures):
    result = simulate(node("n1"), raw, rollout=name)
    assert result.failures == failures
    assert len(result.to_dict()["pods"]) > len(
        [pod for pod in final_pods(result) if pod.spec.node_name]
    )


def test_rollout_of_a_cron_job_starts_it_in_the_settled_cluster():
    result = simulate(
        node("n1"), running("big", "n1", cpu=4), cron_job(), rollout="cronjob/nightly"
    )
    assert result.failures == {"pending": 1}
