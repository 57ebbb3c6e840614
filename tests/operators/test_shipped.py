"""Each rule that ships, against figures from its operator's source.

A case gives, for each workload, how many pods it has and the millicores and MiB that each requests.
The comment above it names the repository and the files that these come from.
"""

from collections import Counter

import pytest

from kubesched.manifests import read_documents
from kubesched.manifests.operators.rules import SHIPPED, WorkloadRules, parse_rules
from tests.support.docs import ROOT
from tests.support.manifests import ZONE, one_per_node, workload
from tests.support.operators import (
    MI,
    final_pods,
    machine,
    requests,
    resource,
    simulate,
    stem,
    storage,
    template,
)

GPU = "nvidia.com/gpu"
SELECTOR = {"matchLabels": {"app": "x"}}
WEB = template(2, {"app": "x"})
SIZED = {"requests": {"cpu": 2, "memory": "1Gi"}}
RAY = {
    "headGroupSpec": {"template": template(1)},
    "workerGroupSpecs": [{"groupName": "a", "replicas": 2, "template": template(4)}],
}
# The workers' init container, 200m and 256Mi, is the most that they ask of memory.
RAY_PODS = {"x-head": (1, 1000, 0), "x-a-worker": (2, 4000, 256)}
SPARK = {"type": "Scala", "driver": {}, "executor": {}}
MACHINE = {"domain": {"cpu": {"cores": 4}, "memory": {"guest": "8Gi"}}}
PINNED = MACHINE["domain"] | {"cpu": {"cores": 4, "dedicatedCpuPlacement": True}}
# 240Mi of processes, 8Mi a CPU, 8Mi for an I/O thread, 32Mi of video memory, a 512th for page
# tables, and a console container of 5m and 35M. A CPU requests a tenth of a core.
LAUNCHER = {"virt-launcher-x": (1, 405, 8192 + 240 + 32 + 8 + 32 + 16 + 35e6 / MI)}


def roles(**counts):
    return {role: {"replicas": count, "template": template(2)} for role, count in counts.items()}


def job(parallelism=None, cpu=2, **spec):
    return {"spec": {"parallelism": parallelism, "template": template(cpu), **spec}}


def runtime(kind, **policy):
    step = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    pod = {"spec": {"containers": [{"name": "node", "resources": SIZED}]}}
    jobs = [
        {"name": "data", "template": job(cpu=1)},
        {"name": "node", "template": {"metadata": step, "spec": {"template": pod}}},
    ]
    spec = {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": jobs}}}
    return resource("trainer.kubeflow.org/v1alpha1", kind, "torch", **spec)


CASES = {
    # argoproj/argo-rollouts: utils/defaults/defaults.go, rollout/templateref.go
    "Rollout": (
        [resource("argoproj.io/v1alpha1", "Rollout", selector=SELECTOR, template=WEB)],
        {"x": (1, 2000, 0)},
    ),
    "Rollout with a workloadRef": (
        [
            workload("Deployment", "x", WEB["spec"], replicas=0),
            resource(
                "argoproj.io/v1alpha1",
                "Rollout",
                replicas=3,
                workloadRef={"kind": "Deployment", "name": "x"},
            ),
        ],
        {"x-rollout": (3, 2000, 0)},
    ),
    # openkruise/kruise: v1alpha1.go and v1beta1.go in apis/apps/defaults
    "CloneSet": (
        [resource("apps.kruise.io/v1alpha1", "CloneSet", selector=SELECTOR, template=WEB)],
        {"x": (1, 2000, 0)},
    ),
    "Kruise's StatefulSet": (
        [resource("apps.kruise.io/v1beta1", "StatefulSet", replicas=3, template=WEB)],
        {"x": (3, 2000, 0)},
    ),
    # openshift/api: apps/v1/types.go, where replicas is a plain int32
    "DeploymentConfig": (
        [
            resource("apps.openshift.io/v1", "DeploymentConfig", replicas=2, template=WEB),
            resource("apps.openshift.io/v1", "DeploymentConfig", "none", template=WEB),
        ],
        {"x": (2, 2000, 0)},
    ),
    # ray-project/kuberay, under ray-operator/controllers/ray: GetWorkerGroupDesiredReplicas in
    # utils/util.go, BuildAutoscalerContainer in common/pod.go, and common/job.go
    "RayCluster": (
        [
            resource(
                "ray.io/v1",
                "RayCluster",
                enableInTreeAutoscaling=True,
                headGroupSpec=RAY["headGroupSpec"],
                workerGroupSpecs=[
                    {"groupName": "low", "minReplicas": 2, "numOfHosts": 4, "template": WEB},
                    {"groupName": "high", "replicas": 9, "maxReplicas": 3, "template": WEB},
                    {"groupName": "none", "template": WEB},
                    {"groupName": "held", "replicas": 9, "suspend": True, "template": WEB},
                ],
            )
        ],
        {"x-head": (1, 1500, 512), "x-low-worker": (8, 2000, 256), "x-high-worker": (3, 2000, 256)},
    ),
    "RayJob": (
        [resource("ray.io/v1", "RayJob", rayClusterSpec=RAY)],
        RAY_PODS | {"x": (1, 500, 200)},
    ),
    "RayJob with a sidecar": (
        [resource("ray.io/v1", "RayJob", rayClusterSpec=RAY, submissionMode="SidecarMode")],
        RAY_PODS | {"x-head": (1, 1500, 200)},
    ),
    "RayJob on another's cluster": (
        [resource("ray.io/v1", "RayJob", clusterSelector={"ray.io/cluster": "other"})],
        {"x": (1, 500, 200)},
    ),
    "RayCronJob": (
        [resource("ray.io/v1", "RayCronJob", jobTemplate={"rayClusterSpec": RAY})],
        RAY_PODS | {"x": (1, 500, 200)},
    ),
    "RayService": ([resource("ray.io/v1", "RayService", rayClusterConfig=RAY)], RAY_PODS),
    # kubeflow/trainer at release-1.9: pkg/apis/kubeflow.org/v1/*_defaults.go,
    # pkg/controller.v1/pytorch/initcontainer.go, pkg/controller.v1/mpi
    "PyTorchJob": (
        [
            resource(
                "kubeflow.org/v1", "PyTorchJob", pytorchReplicaSpecs=roles(Master=None, Worker=3)
            )
        ],
        {"x-master": (1, 2000, 0), "x-worker": (3, 2000, 10)},
    ),
    "TFJob": (
        [resource("kubeflow.org/v1", "TFJob", tfReplicaSpecs=roles(PS=2, Worker=None))],
        {"x-ps": (2, 2000, 0), "x-worker": (1, 2000, 0)},
    ),
    "XGBoostJob": (
        [resource("kubeflow.org/v1", "XGBoostJob", xgbReplicaSpecs=roles(Master=1, Worker=2))],
        {"x-master": (1, 2000, 0), "x-worker": (2, 2000, 0)},
    ),
    "PaddleJob": (
        [resource("kubeflow.org/v1", "PaddleJob", paddleReplicaSpecs=roles(Worker=2))],
        {"x-worker": (2, 2000, 0)},
    ),
    "JAXJob": (
        [resource("kubeflow.org/v1", "JAXJob", jaxReplicaSpecs=roles(Worker=None))],
        {"x-worker": (1, 2000, 0)},
    ),
    "MPIJob v1": (
        [resource("kubeflow.org/v1", "MPIJob", mpiReplicaSpecs=roles(Launcher=None, Worker=2))],
        {"x-launcher": (1, 2000, 512), "x-worker": (2, 2000, 0)},
    ),
    # kubeflow/mpi-operator: pkg/apis/kubeflow/v2beta1/default.go
    "MPIJob v2beta1": (
        [
            resource(
                "kubeflow.org/v2beta1", "MPIJob", mpiReplicaSpecs=roles(Launcher=None, Worker=None)
            )
        ],
        {"x-launcher": (1, 2000, 0)},
    ),
    # kubeflow/trainer: pkg/runtime/core/trainingruntime.go, pkg/runtime/framework/plugins/plainml
    "TrainJob": (
        [
            runtime("ClusterTrainingRuntime", numNodes=2),
            resource(
                "trainer.kubeflow.org/v1alpha1",
                "TrainJob",
                runtimeRef={"name": "torch"},
                trainer={"numNodes": 4, "resourcesPerNode": {"requests": {"cpu": 8}}},
            ),
        ],
        {"x-data-0": (1, 1000, 0), "x-node-0": (4, 8000, 1024)},
    ),
    "TrainJob that leaves all to its runtime": (
        [
            runtime("TrainingRuntime", numNodes=2),
            resource(
                "trainer.kubeflow.org/v1alpha1",
                "TrainJob",
                runtimeRef={"name": "torch", "kind": "TrainingRuntime"},
            ),
        ],
        {"x-data-0": (1, 1000, 0), "x-node-0": (2, 2000, 1024)},
    ),
    # kubeflow/spark-operator: api/v1beta2/defaults.go, GetInitialExecutorNumber in pkg/util, and
    # internal/scheduler/yunikorn/resourceusage/memory.go
    "SparkApplication": (
        [resource("sparkoperator.k8s.io/v1beta2", "SparkApplication", **SPARK)],
        {"x-driver": (1, 1000, 1408), "x-executor": (1, 1000, 1408)},
    ),
    "SparkApplication in Python": (
        [
            resource(
                "sparkoperator.k8s.io/v1beta2",
                "SparkApplication",
                type="Python",
                sparkConf={"spark.executor.pyspark.memory": "100", "spark.executor.cores": "3"},
                dynamicAllocation={"enabled": True, "minExecutors": 3, "initialExecutors": 2},
                driver={
                    "cores": 4,
                    "coreRequest": "500m",
                    "memory": "512m",
                    "memoryOverhead": "1g",
                },
                executor={"memory": "10g"},
            )
        ],
        {"x-driver": (1, 500, 1536), "x-executor": (3, 3000, 10240 + 4096 + 100)},
    ),
    "ScheduledSparkApplication": (
        [resource("sparkoperator.k8s.io/v1beta2", "ScheduledSparkApplication", template=SPARK)],
        {"x-driver": (1, 1000, 1408), "x-executor": (1, 1000, 1408)},
    ),
    # kubernetes-sigs/jobset: constructJob in pkg/controllers/jobset_controller.go
    "JobSet": (
        [
            resource(
                "jobset.x-k8s.io/v1alpha2",
                "JobSet",
                replicatedJobs=[
                    {"name": "a", "template": job()},
                    {"name": "b", "replicas": 2, "template": job(5, completions=3)},
                ],
            )
        ],
        {"x-a-0": (1, 2000, 0), "x-b-0": (3, 2000, 0), "x-b-1": (3, 2000, 0)},
    ),
    # kubernetes-sigs/lws: pkg/controllers/leaderworkerset_controller.go and pod_controller.go
    "LeaderWorkerSet": (
        [
            resource(
                "leaderworkerset.x-k8s.io/v1",
                "LeaderWorkerSet",
                replicas=2,
                leaderWorkerTemplate={
                    "size": 4,
                    "leaderTemplate": template(1),
                    "workerTemplate": WEB,
                },
            ),
            resource(
                "leaderworkerset.x-k8s.io/v1",
                "LeaderWorkerSet",
                "y",
                leaderWorkerTemplate={"workerTemplate": WEB},
            ),
        ],
        {"x": (2, 1000, 0), "x-0": (3, 2000, 0), "x-1": (3, 2000, 0), "y": (1, 2000, 0)},
    ),
    # volcano-sh/volcano: pkg/webhooks/admission/jobs/mutate/mutate_job.go
    "Volcano's Job": (
        [
            resource(
                "batch.volcano.sh/v1alpha1",
                "Job",
                tasks=[{"replicas": 3, "template": WEB}, {"name": "none", "template": WEB}],
            )
        ],
        {"x-default0": (3, 2000, 0)},
    ),
    # prometheus-operator/prometheus-operator: pkg/prometheus/server/statefulset.go,
    # pkg/alertmanager/statefulset.go, and the reloader's 10m and 50Mi in cmd/operator/main.go
    "Prometheus": (
        [
            resource(
                "monitoring.coreos.com/v1",
                "Prometheus",
                replicas=2,
                shards=2,
                resources=SIZED,
                containers=[{"name": "prometheus", "resources": {"requests": {"cpu": 3}}}],
                thanos={"resources": {"requests": {"cpu": "100m"}}},
            )
        ],
        {"prometheus-x": (2, 3110, 1074), "prometheus-x-shard-1": (2, 3110, 1074)},
    ),
    "Alertmanager": (
        [resource("monitoring.coreos.com/v1", "Alertmanager")],
        {"alertmanager-x": (1, 10, 250)},
    ),
    # cloudnative-pg/cloudnative-pg: pkg/specs/pods.go, pkg/specs/pgbouncer/deployments.go
    "CloudNativePG's Cluster": (
        [
            resource(
                "postgresql.cnpg.io/v1",
                "Cluster",
                instances=3,
                resources=SIZED,
                storage={"size": "1Gi"},
            )
        ],
        {"x": (3, 2000, 1024)},
    ),
    # The default of one instance is in api/v1/pooler_types.go.
    "Pooler": (
        [
            resource("postgresql.cnpg.io/v1", "Pooler", instances=2),
            resource(
                "postgresql.cnpg.io/v1",
                "Pooler",
                "y",
                template={"spec": {"containers": [{"name": "pgbouncer", "resources": SIZED}]}},
            ),
        ],
        {"x": (2, 0, 0), "y": (1, 2000, 1024)},
    ),
    # elastic/cloud-on-k8s, under pkg/controller: elasticsearch/nodespec/defaults.go,
    # elasticsearch/initcontainer/prepare_fs.go, WithResourcesAndOverrides in common/defaults
    "Elasticsearch": (
        [
            resource(
                "elasticsearch.k8s.elastic.co/v1",
                "Elasticsearch",
                version="8.15.0",
                nodeSets=[
                    {"name": "a", "count": 3},
                    {"name": "b", "count": 1, "resources": {"requests": {"cpu": 1}}},
                    {
                        "name": "c",
                        "count": 1,
                        "podTemplate": {
                            "spec": {"containers": [{"name": "elasticsearch", "resources": SIZED}]}
                        },
                    },
                    {"name": "none"},
                ],
            )
        ],
        {"x-es-a": (3, 100, 2048), "x-es-b": (1, 1000, 50), "x-es-c": (1, 2000, 1024)},
    ),
    # strimzi/strimzi-kafka-operator: KafkaPool.java, EntityOperator.java,
    # EntityTopicOperator.java, CruiseControl.java and KafkaExporter.java, in cluster-operator
    "KafkaNodePool and Kafka": (
        [
            resource(
                "kafka.strimzi.io/v1",
                "Kafka",
                "bus",
                kafka={},
                entityOperator={"topicOperator": {"resources": SIZED}, "userOperator": {}},
            ),
            resource(
                "kafka.strimzi.io/v1",
                "KafkaNodePool",
                meta={"labels": {"strimzi.io/cluster": "bus"}},
                replicas=3,
                resources=SIZED,
                storage={
                    "type": "jbod",
                    "volumes": [{"id": 0, "type": "persistent-claim", "size": "1Gi"}],
                },
            ),
        ],
        {"bus-x": (3, 2000, 1024), "bus-entity-operator": (1, 2000, 1024)},
    ),
    "Kafka's Cruise Control and exporter": (
        [
            resource(
                "kafka.strimzi.io/v1",
                "Kafka",
                entityOperator={},
                cruiseControl={"resources": SIZED},
                kafkaExporter={},
            )
        ],
        {"x-cruise-control": (1, 2000, 1024), "x-kafka-exporter": (1, 0, 0)},
    ),
    # knative/serving: config/core/configmaps/autoscaler.yaml, pkg/deployment/config.go
    "Knative's Service": (
        [
            resource("serving.knative.dev/v1", "Service", template=WEB),
            resource(
                "serving.knative.dev/v1",
                "Service",
                "y",
                template=WEB
                | {"metadata": {"annotations": {"autoscaling.knative.dev/min-scale": "3"}}},
            ),
        ],
        {"x": (1, 2025, 0), "y": (3, 2025, 0)},
    ),
    # kserve/kserve: config/configmap/inferenceservice.yaml, and setResourceRequirementDefaults in
    # pkg/apis/serving/v1beta1/inference_service_defaults.go
    "InferenceService": (
        [
            resource(
                "serving.kserve.io/v1beta1",
                "InferenceService",
                predictor={"minReplicas": 2, "model": {"storageUri": "s3://model"}},
                transformer={
                    "containers": [{"name": "own", "resources": {"requests": {"cpu": "500m"}}}]
                },
            )
        ],
        {"x-predictor": (2, 1025, 2048), "x-transformer": (1, 525, 2048)},
    ),
    # kubevirt/kubevirt: GetMemoryOverhead in pkg/hypervisor/kvm/hypervisorbackend.go, and
    # renderresources.go and serialconsolelog.go in pkg/virt-controller/services
    "VirtualMachine": (
        [
            resource(
                "kubevirt.io/v1", "VirtualMachine", runStrategy="Always", template={"spec": MACHINE}
            ),
            resource(
                "kubevirt.io/v1",
                "VirtualMachine",
                "off",
                runStrategy="Halted",
                template={"spec": MACHINE},
            ),
        ],
        LAUNCHER,
    ),
    "VirtualMachineInstance": (
        [resource("kubevirt.io/v1", "VirtualMachineInstance", **MACHINE)],
        LAUNCHER,
    ),
    # Dedicated CPUs are whole, add 100Mi, and raise the console's requests to its limits.
    "VirtualMachineInstance with dedicated CPUs": (
        [resource("kubevirt.io/v1", "VirtualMachineInstance", domain=PINNED)],
        {"virt-launcher-x": (1, 4015, 8192 + 240 + 32 + 8 + 32 + 16 + 100 + 60e6 / MI)},
    ),
    # kubernetes/kubernetes: getJobFromTemplate2 in pkg/controller/cronjob/utils.go
    "CronJob": ([resource("batch/v1", "CronJob", jobTemplate=job(3))], {"x-now": (3, 2000, 0)}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_rule_makes_the_pods_that_its_operator_would(case):
    objects, expected = CASES[case]
    result = simulate(machine(), storage(), *objects, cronjobs=True)
    made = Counter((stem(pod), *requests(pod)) for pod in final_pods(result))
    assert {name: (count, *asked) for (name, *asked), count in made.items()} == expected
    assert result.failures == ({"unchecked": 1} if case == "InferenceService" else {})
    assert [each for each in result.warnings if "is not a field" in each] == []


def test_every_rule_with_pods_has_a_case_and_is_in_the_manual():
    tested = {
        (raw["apiVersion"].partition("/")[0], raw["kind"])
        for objects, _ in CASES.values()
        for raw in objects
    }
    with_pods = {key for key, rule in WorkloadRules().by_kind.items() if rule.pods}
    assert with_pods - tested == set()
    page = (ROOT / "docs" / "workloads.md").read_text()
    assert [key for key in with_pods if not all(word in page for word in key)] == []


def test_the_shipped_rules_pass_the_checks_that_users_rules_get():
    rules = parse_rules(read_documents(SHIPPED)[0], "rules.yaml")
    assert list(rules) == list(WorkloadRules().by_kind.values())


def zones(count, nodes=2):
    return [machine(f"n{z}{n}", 4, {ZONE: f"z{z}"}) for z in range(count) for n in range(nodes)]


def zones_by(result, label):
    found = {}
    for pod in final_pods(result):
        found.setdefault(label(pod), set()).add(pod.spec.node_name[:2])
    return sorted(map(sorted, found.values()))


def test_a_job_set_with_an_exclusive_topology_gives_each_job_a_domain():
    meta = {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": ZONE}}
    jobs = [{"name": "a", "replicas": 3, "template": job(2, cpu=1)}]
    job_set = resource("jobset.x-k8s.io/v1alpha2", "JobSet", meta=meta, replicatedJobs=jobs)
    assert zones_by(simulate(*zones(2), job_set), stem) == [[""], ["n0"], ["n1"]]


def test_a_leader_worker_set_with_an_exclusive_topology_gives_each_group_a_domain():
    meta = {"annotations": {"leaderworkerset.sigs.k8s.io/exclusive-topology": ZONE}}
    group = {"size": 3, "workerTemplate": WEB}
    lws = resource(
        "leaderworkerset.x-k8s.io/v1",
        "LeaderWorkerSet",
        meta=meta,
        replicas=2,
        leaderWorkerTemplate=group,
    )
    assert zones_by(simulate(*zones(2), lws), lambda pod: pod.name[:3]) == [["n0"], ["n1"]]


@pytest.mark.parametrize(("kind", "pending"), [("required", 1), (None, 0)])
def test_postgres_instances_keep_apart_as_strictly_as_asked(kind, pending):
    cluster = resource(
        "postgresql.cnpg.io/v1", "Cluster", instances=3, affinity={"podAntiAffinityType": kind}
    )
    result = simulate(*zones(1), cluster)
    assert result.to_dict()["summary"]["pending"] == pending
    assert {pod.spec.node_name for pod in final_pods(result)} >= {"n00", "n01"}


def test_placement_fields_select_by_the_labels_that_the_operator_adds():
    affinity = one_per_node("x")
    term = affinity["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][0]
    term["labelSelector"] = {"matchLabels": {"app.kubernetes.io/name": "prometheus"}}
    prometheus = resource("monitoring.coreos.com/v1", "Prometheus", replicas=3, affinity=affinity)
    assert simulate(*zones(1), prometheus).failures == {"pending": 1}


@pytest.mark.parametrize(
    ("raw", "name"),
    [
        (
            resource(
                "sparkoperator.k8s.io/v1beta2",
                "SparkApplication",
                executor={"gpu": {"name": GPU, "quantity": 2}},
            ),
            "x-executor",
        ),
        (
            resource(
                "kubevirt.io/v1",
                "VirtualMachineInstance",
                domain={"devices": {"gpus": [{"deviceName": GPU}] * 2}},
            ),
            "virt-launcher-x",
        ),
    ],
)
def test_devices_that_are_not_written_as_resources_are_requested(raw, name):
    asked = {stem(pod): pod.requests.get(GPU) for pod in final_pods(simulate(machine(), raw))}
    assert asked[name] == 2


# kubevirt/kubevirt: renderresources.go and nodeselectorrenderer.go in pkg/virt-controller/services,
# and RequiresTunDevice and RequiresVirtioNetDevice in pkg/network/vmispec
@pytest.mark.parametrize(
    ("devices", "expected"),
    [
        ({}, {"kvm", "tun", "vhost-net"}),
        ({"interfaces": [{"name": "a"}]}, {"kvm", "tun", "vhost-net"}),
        ({"interfaces": [{"name": "a", "model": "e1000"}]}, {"kvm", "tun"}),
        ({"autoattachPodInterface": False, "autoattachVSOCK": True}, {"kvm", "vhost-vsock"}),
    ],
)
def test_a_launcher_asks_for_its_devices_its_disk_and_its_kind_of_node(devices, expected):
    domain = PINNED | {"devices": devices}
    raw = resource("kubevirt.io/v1", "VirtualMachineInstance", domain=domain, architecture="arm64")
    [pod] = final_pods(simulate(machine(), raw))
    assert {name.partition("/")[2] for name in pod.requests if "/" in name} == expected
    assert pod.requests["ephemeral-storage"] == 50e6
    assert pod.spec.node_selector == {
        "kubevirt.io/schedulable": "true",
        "kubernetes.io/arch": "arm64",
        "cpumanager": "true",
    }


# cloudnative-pg/cloudnative-pg: pkg/specs/pgbouncer/deployments.go
def test_a_pooler_has_the_labels_of_its_cluster_and_role():
    pooler = resource("postgresql.cnpg.io/v1", "Pooler", cluster={"name": "db"})
    [pod] = final_pods(simulate(machine(), pooler))
    assert (pod.labels["cnpg.io/cluster"], pod.labels["cnpg.io/podRole"]) == ("db", "pooler")


# elastic/cloud-on-k8s: IsDisabled in pkg/apis/common/v1/common.go
@pytest.mark.parametrize(
    ("spec", "expected"), [({}, ["budgets"]), ({"podDisruptionBudget": {}}, [])]
)
def test_an_empty_budget_switches_off_that_of_elasticsearch(spec, expected):
    sets = [{"name": "a", "count": 2}]
    raw = resource("elasticsearch.k8s.elastic.co/v1", "Elasticsearch", nodeSets=sets, **spec)
    result = simulate(machine("a"), machine("b"), storage(), raw, drain="a")
    assert [each["what"] for each in result.unchecked] == expected


@pytest.mark.parametrize(("least", "placed"), [(None, 0), (2, 2)])
def test_a_volcano_job_is_a_gang(least, placed):
    tasks = [{"name": "a", "replicas": 3, "template": WEB}]
    volcano = resource("batch.volcano.sh/v1alpha1", "Job", minAvailable=least, tasks=tasks)
    result = simulate(machine(cpu=4), volcano, plugin="Coscheduling")
    assert result.to_dict()["summary"]["scheduled"] == placed
    one_by_one = simulate(machine(cpu=4), volcano)
    assert [each["what"] for each in one_by_one.unchecked] == ["gang"]
