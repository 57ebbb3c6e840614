"""A snapshot saves the kinds that rules cover, with what the rules read and nothing else."""

import copy
import json

import pytest

import kubesched
from kubesched.sandbox import wait_until
from tests.operators.test_over_a_dump import new_cpus, ray_pods
from tests.operators.test_shipped import CASES
from tests.support.manifests import dumped
from tests.support.operators import (
    final_pods,
    machine,
    ray_cluster,
    requests,
    resource,
    simulate,
    stem,
    storage,
    template,
)
from tests.support.plane import node

SECRET = "hunter2"


def with_secrets(value):
    """Where people put them: in containers, in annotations, and in fields of the operator's own."""
    if isinstance(value, list):
        return list(map(with_secrets, value))
    if not isinstance(value, dict):
        return value
    value = {key: with_secrets(item) for key, item in value.items()}
    for container in value.get("containers", ()):
        container |= {"env": [{"name": "KEY", "value": SECRET}], "args": [SECRET]}
    if "apiVersion" in value and "spec" in value:
        value["metadata"]["annotations"] = {"note": SECRET}
        if value["kind"] != "Deployment":
            value["spec"] |= {"password": SECRET, "env": [{"name": "KEY", "value": SECRET}]}
    return value


def asked(result):
    return sorted((stem(pod), *requests(pod)) for pod in final_pods(result))


@pytest.mark.parametrize("case", CASES)
def test_a_saved_resource_has_no_secret_and_makes_the_same_pods(case, tmp_path):
    objects = [machine(), storage(), *with_secrets(CASES[case][0])]
    file = tmp_path / "snapshot.json"
    first = simulate(*objects)
    first.cluster.snapshot(file)
    assert SECRET not in file.read_text()
    assert simulate(file, *objects[2:]).to_dict()["pods"] == []
    made_by_rules = (
        "Pod",
        "Deployment",
        "ReplicaSet",
        "StatefulSet",
        "Job",
        "PersistentVolumeClaim",
    )
    kept = [
        raw
        for raw in json.loads(file.read_text())["items"]
        if "." in raw["apiVersion"].rpartition("/")[0]
        or raw["kind"] not in made_by_rules
        or not (raw["kind"] in made_by_rules[::5] or raw["metadata"].get("ownerReferences"))
    ]
    assert asked(simulate(*kept, cronjobs=True)) == asked(simulate(*objects, cronjobs=True))


@pytest.mark.parametrize(("value", "new"), [(SECRET, []), ("changed", [2100] * 2)])
def test_a_release_over_a_snapshot_rolls_out_only_if_it_changes_what_was_left_out(
    tmp_path, value, new
):
    ray, file = with_secrets(ray_cluster()), tmp_path / "snapshot.json"
    kubesched.load([machine(), *ray_pods(), dumped(ray)]).snapshot(file)
    release = copy.deepcopy(ray)
    release["spec"]["workerGroupSpecs"][0]["template"]["spec"]["containers"][0]["args"] = [value]
    assert new_cpus(simulate(file, release)) == new


@pytest.mark.parametrize("option", [{"autoscale": "max"}, {"cronjobs": True}])
def test_a_dump_that_may_lack_the_kind_cannot_pass(option):
    assert simulate(machine(), *ray_pods(), **option).failures == {"unchecked": 1}


def test_a_cluster_is_read_with_its_custom_resources_and_cron_jobs(plane, tmp_path):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = resource(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "rayclusters.ray.io",
        group="ray.io",
        scope="Namespaced",
        names={"kind": "RayCluster", "plural": "rayclusters"},
        versions=[{"name": "v1", "served": True, "storage": True, "schema": schema}],
    )
    client = plane.client
    client.create(definition)
    wait_until(lambda: "rayclusters" in plane.kubectl("api-resources", "--api-group=ray.io"))
    job = {"spec": {"template": template(2, restartPolicy="Never")}}
    client.create(resource("batch/v1", "CronJob", "nightly", schedule="0 2 * * *", jobTemplate=job))
    client.create(with_secrets(ray_cluster()))
    client.create(node("n1"), status=True)
    file, cluster = tmp_path / "snapshot.json", kubesched.connect(plane.kubeconfig, lazy=True)
    cluster.snapshot(file)

    assert SECRET not in file.read_text()
    result = simulate(file, with_secrets(ray_cluster()), cronjobs=True)
    assert asked(result) == [
        ("nightly-now", 2000, 0),
        *[("train-cpu-worker", 2000, 256)] * 2,
        ("train-head", 1000, 0),
    ]
    assert result.unchecked == []
    [explained] = cluster.explain("cronjob/nightly").to_dict()["pods"]
    assert explained["outcome"] == "fits"
