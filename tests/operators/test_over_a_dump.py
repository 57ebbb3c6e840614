"""A resource finds the pods that it has, whatever stands between them."""

import pytest

from tests.support.manifests import dumped, manifest, pod_spec, workload
from tests.support.operators import (
    final_pods,
    machine,
    ray_cluster,
    requests,
    resource,
    simulate,
    storage,
    template,
)
from tests.support.whatif import running

SIDECAR = {"name": "mesh", "image": "mesh:1", "resources": {"requests": {"cpu": "100m"}}}


def owned_by(api_version, kind, name):
    owner = {"apiVersion": api_version, "kind": kind, "name": name, "controller": True}
    return {"ownerReferences": [owner]}


def real_pod(name, owner, labels, cpu, on="n1", **spec):
    raw = dumped(running(name, on, cpu=cpu, meta=owner | {"labels": labels}, **spec))
    raw["spec"]["containers"].append(SIDECAR)
    return raw


def ray_pods(cluster="train"):
    owner = owned_by("ray.io/v1", "RayCluster", cluster)
    head = {
        "ray.io/cluster": cluster,
        "ray.io/is-ray-node": "yes",
        "ray.io/node-type": "head",
        "ray.io/group": "headgroup",
    }
    worker = head | {"ray.io/node-type": "worker", "ray.io/group": "cpu"}
    wait = {"name": "wait-gcs-ready", "resources": {"limits": {"cpu": "200m", "memory": "256Mi"}}}
    workers = [real_pod(f"worker-{n}", owner, worker, 2, initContainers=[wait]) for n in "ab"]
    return [real_pod("head", owner, head, 1), *workers]


def new_cpus(result):
    made = {each["pod"] for each in result.to_dict()["pods"]}
    return sorted(requests(pod)[0] for pod in final_pods(result) if pod.key in made)


@pytest.mark.parametrize("has_resource", [True, False], ids=["with it", "only its pods"])
@pytest.mark.parametrize(
    ("release", "scale", "new", "total"),
    [
        pytest.param([ray_cluster()], {}, [], 3, id="unchanged"),
        pytest.param([ray_cluster(4)], {}, [2100] * 2, 5, id="more replicas copy a real pod"),
        pytest.param([ray_cluster(1)], {}, [], 2, id="fewer replicas"),
        pytest.param([ray_cluster(cpu=3)], {}, [3100] * 2, 3, id="larger pods keep the sidecar"),
        pytest.param([ray_cluster()], {"raycluster/train": "+1"}, [2100], 4, id="scaled by name"),
    ],
)
def test_a_release_changes_only_what_differs(has_resource, release, scale, new, total):
    dump = [machine(), *ray_pods(), *[dumped(ray_cluster())] * has_resource]
    result = simulate(*dump, *release, scale=scale)
    assert (new_cpus(result), len(final_pods(result))) == (new, total)
    assert "head" in {pod.name for pod in final_pods(result)}


def test_one_set_of_a_dumped_resources_pods_can_be_named():
    dump = machine(), *ray_pods(), dumped(ray_cluster())
    assert new_cpus(simulate(*dump, scale={"deployment/train-cpu-worker": 3})) == [2100]


def test_a_dump_is_left_as_it_is():
    result = simulate(machine(), *ray_pods(), dumped(ray_cluster()))
    assert new_cpus(result) == []
    assert {pod.controller.kind for pod in final_pods(result)} == {"RayCluster"}


def test_a_dumped_resource_gets_the_pods_that_it_lacks_unless_it_is_waiting_or_has_ended():
    assert new_cpus(simulate(machine(), *ray_pods(), dumped(ray_cluster(3)))) == [2100]
    head, _, worker = ray_pods()
    head["spec"]["nodeName"], head["status"]["phase"] = None, "Pending"
    assert new_cpus(simulate(machine(), head, worker, dumped(ray_cluster(3)))) == [1100]
    ended = {"conditions": [{"type": "Succeeded", "status": "True"}]}
    roles = {"Worker": {"template": template()}}
    job = resource("kubeflow.org/v1", "TFJob", tfReplicaSpecs=roles)
    assert new_cpus(simulate(machine(), dumped(job | {"status": ended}), job)) == []


def test_an_edited_copy_of_a_dumped_resource_is_a_change():
    result = simulate(machine(), *ray_pods(), dumped(ray_cluster()), dumped(ray_cluster(cpu=3)))
    assert new_cpus(result) == [3100] * 2


def test_a_set_of_pods_that_a_release_drops_goes():
    release = ray_cluster(1, groupName="gpu")
    result = simulate(machine(), *ray_pods(), dumped(ray_cluster()), release)
    assert (new_cpus(result), len(final_pods(result))) == ([2000], 2)


def test_a_resource_that_another_made_is_not_counted_again():
    spec = ray_cluster()["spec"]
    status = {"activeServiceStatus": {"rayClusterName": "x-abcde"}}
    service = resource("ray.io/v1", "RayService", rayClusterConfig=spec)
    made = resource(
        "ray.io/v1", "RayCluster", "x-abcde", meta=owned_by("ray.io/v1", "RayService", "x"), **spec
    )
    dump = machine(), *ray_pods("x-abcde"), dumped(made), dumped(service | {"status": status})
    assert new_cpus(simulate(*dump, service)) == []
    assert new_cpus(simulate(machine(), *ray_pods("x-abcde"), service)) == []
    assert new_cpus(simulate(*dump, scale={"rayservice/x": 3})) == [2100]


def prometheus(replicas=2, cpu=1):
    return resource(
        "monitoring.coreos.com/v1",
        "Prometheus",
        replicas=replicas,
        resources={"requests": {"cpu": cpu}},
    )


def prometheus_dump():
    labels = {
        "app.kubernetes.io/name": "prometheus",
        "prometheus": "x",
        "operator.prometheus.io/shard": "0",
    }
    pod = pod_spec(cpu=1)
    pod["containers"] = [pod["containers"][0] | {"name": "prometheus"}, SIDECAR]
    spec = {
        "replicas": 2,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    owner = owned_by("monitoring.coreos.com/v1", "Prometheus", "x")
    pods = [
        real_pod(f"prometheus-x-{n}", owned_by("apps/v1", "StatefulSet", "prometheus-x"), labels, 1)
        | {"spec": pod | {"nodeName": "n1"}}
        for n in range(2)
    ]
    return [
        machine(),
        *pods,
        dumped(manifest("StatefulSet", "prometheus-x", meta=owner, spec=spec)),
        dumped(prometheus()),
    ]


@pytest.mark.parametrize(
    ("release", "new"),
    [(prometheus(), []), (prometheus(3), [1100]), (prometheus(cpu=2), [2100] * 2)],
)
def test_a_change_goes_to_the_stateful_set_that_the_operator_made(release, new):
    assert new_cpus(simulate(*prometheus_dump(), release)) == new


def test_a_workload_is_found_across_owners_that_the_dump_lacks():
    labels = {"serving.knative.dev/service": "x"}
    revisions = []
    for number, replicas in ((1, 0), (2, 3)):
        raw = workload("Deployment", f"x-{number}", pod_spec(cpu=1), replicas=replicas)
        raw["metadata"] |= owned_by("serving.knative.dev/v1", "Revision", f"x-{number}")
        raw["spec"]["template"]["metadata"]["labels"] |= labels
        revisions.append(raw)
    service = resource("serving.knative.dev/v1", "Service", template=template())
    dump = simulate(machine(), *revisions).cluster._source.manifests(()).objects
    assert new_cpus(simulate(*dump, dumped(service), service)) == []
    assert new_cpus(simulate(*dump, dumped(service), scale={"ksvc/x": "+2"})) == [1000] * 2


def argo(image="app:1", **spec):
    pod = template(1, {"app": "x"}, image=image)
    strategy = {"canary": {"maxSurge": 1, "maxUnavailable": 0}}
    selector = {"matchLabels": {"app": "x"}}
    return resource(
        "argoproj.io/v1alpha1",
        "Rollout",
        selector=selector,
        strategy=strategy,
        template=pod,
        **spec,
    )


@pytest.mark.parametrize(("cpu", "failures"), [(4, {}), (3, {"pending": 1, "stalled": 1})])
def test_a_rollout_surges_beside_the_pods_of_its_replica_set(cpu, failures):
    owner = owned_by("argoproj.io/v1alpha1", "Rollout", "x")
    replica_set = workload("ReplicaSet", "x", pod_spec(cpu=1), replicas=2)
    replica_set["metadata"] |= owner | {"name": "x-1"}
    pods = [
        real_pod(f"x-1-{n}", owned_by("apps/v1", "ReplicaSet", "x-1"), {"app": "x"}, 1)
        for n in "ab"
    ]
    dump = machine(cpu=cpu), dumped(replica_set), *pods, dumped(argo(replicas=2))
    result = simulate(*dump, argo("app:2"))
    assert result.failures == failures
    assert len(final_pods(result)) == 2 + bool(failures)


def test_a_changed_workload_ref_rolls_out_a_dumped_rollout():
    reference = {"kind": "Deployment", "name": "x"}
    rollout = resource("argoproj.io/v1alpha1", "Rollout", replicas=2, workloadRef=reference)
    source = workload("Deployment", "x", pod_spec(cpu=1), replicas=0)
    pods = [
        real_pod(f"x-1-{n}", owned_by("apps/v1", "ReplicaSet", "x-1"), {"app": "x"}, 1)
        for n in "ab"
    ]
    release = workload("Deployment", "x", pod_spec(cpu=2), replicas=0)
    result = simulate(machine(), *pods, dumped(source), dumped(rollout), release)
    assert (new_cpus(result), len(final_pods(result))) == ([2100] * 2, 2)


def training(workers, cpu):
    roles = {"Worker": {"replicas": workers, "template": template(cpu)}}
    return resource("kubeflow.org/v1", "TFJob", tfReplicaSpecs=roles)


@pytest.mark.parametrize(
    ("release", "new", "total"),
    [(training(2, 1), [], 2), (training(3, 1), [1100], 3), (training(2, 2), [2100] * 2, 2)],
)
def test_a_training_job_grows_or_starts_again(release, new, total):
    labels = {"training.kubeflow.org/job-name": "x", "training.kubeflow.org/replica-type": "worker"}
    owner = owned_by("kubeflow.org/v1", "TFJob", "x")
    pods = [real_pod(f"x-worker-{n}", owner, labels, 1) for n in range(2)]
    result = simulate(machine(), *pods, dumped(training(2, 1)), release)
    assert (new_cpus(result), len(final_pods(result)), result.failures) == (new, total, {})


def postgres(instances):
    return resource(
        "postgresql.cnpg.io/v1", "Cluster", instances=instances, storage={"size": "1Gi"}
    )


def test_numbered_pods_keep_their_numbers_and_their_claims():
    owner = owned_by("postgresql.cnpg.io/v1", "Cluster", "x")
    labels = {"cnpg.io/cluster": "x", "cnpg.io/podRole": "instance"}
    pods = [
        real_pod(
            name,
            owner,
            labels,
            1,
            volumes=[{"name": "pgdata", "persistentVolumeClaim": {"claimName": name}}],
        )
        for name in ("x-2", "x-5")
    ]
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    pods += (manifest("PersistentVolumeClaim", name, spec=size) for name in ("x-2", "x-5"))
    result = simulate(
        machine(), storage(), *pods, dumped(postgres(2)), postgres(3), rollout="cluster/x"
    )
    claims = {
        pod.name: pod.raw["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]
        for pod in final_pods(result)
    }
    assert claims == {name: name for name in ("x-2", "x-5", "x-6")}
    assert new_cpus(result) == [1100] * 3


def test_a_saved_end_state_is_not_counted_twice(tmp_path):
    file = tmp_path / "snapshot.json"
    simulate(machine(), ray_cluster(), prometheus()).cluster.snapshot(file)
    assert new_cpus(simulate(file, ray_cluster(), prometheus())) == []
    assert new_cpus(simulate(file, scale={"raycluster/train": 3})) == [2000]


def kruise_set(replicas, *reserved):
    selector = {"matchLabels": {"app": "x"}}
    spec = {"template": template(labels={"app": "x"}), "reserveOrdinals": list(reserved)}
    return resource(
        "apps.kruise.io/v1beta1", "StatefulSet", replicas=replicas, selector=selector, **spec
    )


@pytest.mark.parametrize(
    ("before", "running_ordinals", "release", "ordinals"),
    [
        (None, "", kruise_set(3, 0, "2-4"), "156"),
        (kruise_set(3), "012", kruise_set(3, 1), "023"),
        (None, "012", kruise_set(2, 1), "02"),
        (kruise_set(2, 1, 3), "02", kruise_set(3, 1, 3), "024"),
        (kruise_set(2, 1), "02", kruise_set(2), "01"),
    ],
)
def test_kruise_leaves_out_its_reserved_ordinals(before, running_ordinals, release, ordinals):
    owner = owned_by("apps.kruise.io/v1beta1", "StatefulSet", "x")
    dump = [real_pod(f"x-{n}", owner, {"app": "x"}, 1) for n in running_ordinals]
    result = simulate(machine(), *dump, *[dumped(before)] if before else [], release)
    assert sorted(pod.name for pod in final_pods(result)) == [f"x-{n}" for n in ordinals]


def estimates(*objects):
    entries = simulate(*objects).to_dict()["unchecked"]
    return [each["detail"] for each in entries if each["what"] == "estimate"]


@pytest.mark.parametrize(
    ("strategy", "lacks"),
    [
        ({"type": "Rolling"}, []),
        ({"resources": {"limits": {"cpu": 1}}}, ["the deployer pod, which asks for resources"]),
        ({"recreateParams": {"mid": {"execNewPod": {"command": []}}}}, ["the pods of their hooks"]),
    ],
)
def test_a_deployment_configs_own_pods_are_unchecked_if_they_take_room(strategy, lacks):
    new = resource(
        "apps.openshift.io/v1",
        "DeploymentConfig",
        replicas=1,
        template=template(),
        strategy=strategy,
    )
    assert estimates(machine(), new) == [f"New pods lack {each}." for each in lacks]


@pytest.mark.parametrize(("cpu", "is_sure"), [(None, False), ("0.025", True), ("200m", False)])
def test_an_operators_default_size_is_unchecked_unless_a_dumped_pod_shows_it(cpu, is_sure):
    service = resource("serving.knative.dev/v1", "Service", template=template())
    other = dumped(running("other", "n1"))
    if cpu:
        proxy = {"name": "queue-proxy", "resources": {"requests": {"cpu": cpu}}}
        other["spec"]["containers"].append(proxy)
    assert estimates(machine(), service) == []
    found = estimates(dumped(machine()), other, service)
    assert ["queue-proxy" in each for each in found] == ([] if is_sure else [True])


@pytest.mark.parametrize(
    ("predictor", "phrases"),
    [
        ({"model": {}}, ["serving runtime"]),
        ({"containers": [{"image": "a"}]}, ["kserve-container"]),
        ({"containers": [{"resources": {"requests": {"cpu": 1, "memory": "1Gi"}}}]}, []),
    ],
)
def test_what_kserve_may_add_is_unchecked(predictor, phrases):
    meta = {"annotations": {"serving.kserve.io/deploymentMode": "Standard"}}
    raw = resource("serving.kserve.io/v1beta1", "InferenceService", meta=meta, predictor=predictor)
    found = estimates(dumped(machine()), raw)
    assert all(phrase in each for phrase, each in zip(phrases, found, strict=True))


@pytest.mark.parametrize("status", ["Ready", "Complete"])
def test_a_job_that_waits_for_another_to_end_is_unchecked(status):
    job = {"name": "a", "template": {"spec": {"template": template()}}}
    later = job | {"name": "b", "dependsOn": [{"name": "a", "status": status}]}
    raw = resource("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=[job, later])
    assert len(estimates(machine(), raw)) == (status == "Complete")
