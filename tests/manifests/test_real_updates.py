"""Updates, patches and unknown fields, beside the real kube-apiserver."""

import copy
import json

import pytest

from kubesched.manifests import load
from kubesched.manifests.strategic_merge import strategic_merge
from kubesched.manifests.typos import API_FIELDS, find_typos
from kubesched.objects.patch import merge_patch
from kubesched.sandbox import SandboxError
from tests.support.api_fields import api_fields
from tests.support.manifests import manifest, pod, pod_spec, workload
from tests.support.markers import served_classes

DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"


def claim(size="1Gi", **spec):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}, **spec}
    return {"metadata": {"name": "data"}, "spec": spec}


def template(**spec):
    return {"spec": {"template": {"spec": spec}}}


def job(**spec):
    return workload("Job", "a", pod_spec(restartPolicy="Never"), **spec)


def devices(count):
    request = {"name": "a", "exactly": {"deviceClassName": "gpu", "count": count}}
    return {"devices": {"requests": [request]}}


RELABELLED = {
    "spec": {
        "selector": {"matchLabels": {"tier": "a"}},
        "template": {"metadata": {"labels": {"tier": "a"}}},
    }
}
IMAGE, PICKY = template(**pod_spec(image="app:2")), template(nodeSelector={"a": "b"})
SPEC_CHANGES = [
    (
        workload("StatefulSet", "a", volumeClaimTemplates=[claim()], serviceName="a"),
        [
            {"replicas": 3},
            {"serviceName": "b"},
            {"podManagementPolicy": "Parallel"},
            {"podManagementPolicy": "OrderedReady"},
            {"minReadySeconds": 3},
            {"volumeClaimTemplates": []},
            *({"volumeClaimTemplates": [claim(size)]} for size in ("1024Mi", "2Gi")),
            {"volumeClaimTemplates": [claim(storageClassName="fast")]},
        ],
    ),
    (
        job(completions=2),
        [
            *({field: 3} for field in ("parallelism", "completions", "backoffLimit")),
            {"completionMode": "Indexed"},
            {"managedBy": "example.com/a"},
            {"suspend": True},
        ],
    ),
    (
        job(completions=2, completionMode="Indexed"),
        [{"completions": 3}, {"completions": 3, "parallelism": 3}, {"backoffLimitPerIndex": 1}],
    ),
    (
        pod("a", cpu=1),
        [
            pod_spec(cpu=2),
            pod_spec(cpu="1000m", image="app:2"),
            {"nodeSelector": {"a": "b"}},
            {"activeDeadlineSeconds": 5},
        ],
    ),
    (pod("a", schedulingGates=[{"name": "a"}]), [{"nodeSelector": {"a": "b"}}]),
    (
        manifest("PersistentVolumeClaim", "a", spec=claim(storageClassName="a")["spec"]),
        [
            {"storageClassName": "b"},
            {"accessModes": ["ReadWriteMany"]},
            {"volumeMode": "Block"},
            {"volumeName": "v"},
            *(claim(size)["spec"] for size in ("1024Mi", "2Gi", "1Mi")),
        ],
    ),
    (manifest("ResourceQuota", "a", spec={"hard": {"pods": 99}}), [{"scopes": ["BestEffort"]}]),
    (manifest("ResourceClaim", "a", spec=devices(1)), [devices(2)]),
    (manifest("ResourceClaimTemplate", "a", spec={"spec": devices(1)}), [{"spec": devices(2)}]),
]
CHANGES = [
    *((old, [{"spec": each} for each in changes]) for old, changes in SPEC_CHANGES),
    *(
        (workload(kind, "a"), [RELABELLED, IMAGE])
        for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")
    ),
    *((job(suspend=suspend), [IMAGE, PICKY]) for suspend in (False, True)),
    (
        manifest("StorageClass", "a", provisioner="example.com/a"),
        [
            {"provisioner": "example.com/b"},
            {"reclaimPolicy": "Retain"},
            {"volumeBindingMode": "WaitForFirstConsumer"},
            {"allowVolumeExpansion": True},
        ],
    ),
    (
        manifest("PriorityClass", "a", value=1),
        [{"value": 2}, {"preemptionPolicy": "Never"}, {"description": "a"}],
    ),
]


def patched(plane, kind, name, patch):
    command = "patch", kind, name, "--dry-run=server", "-o=json", f"--patch={json.dumps(patch)}"
    return json.loads(plane.kubectl(*command))


def test_an_update_is_refused_when_the_server_refuses_it(plane):
    outcomes = set()
    for number, (old, changes) in enumerate(CHANGES):
        old = merge_patch(copy.deepcopy(old), {"metadata": {"name": f"a{number}"}})
        plane.client.create(old)
        kind, name = old["kind"], old["metadata"]["name"]
        stored = plane.client.get(kind, name) | {"kind": kind, "apiVersion": old["apiVersion"]}
        for change in ({}, *changes):
            new = merge_patch(copy.deepcopy(old), copy.deepcopy(change))
            real = ""
            try:
                patched(plane, kind, name, new)
            except SandboxError as error:
                real = str(error)
            assert bool(load([[stored], [new]]).refused) == bool(real), (kind, change, real)
            outcomes.add(bool(real))
    assert outcomes == {True, False}


NAMED = [{"name": name, "image": "app:1"} for name in "abc"]
NAMED[0] |= {
    "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}],
    "ports": [{"containerPort": 80, "protocol": "TCP"}],
    "args": ["x"],
    "resources": {"requests": {"cpu": "1", "memory": "1Gi"}},
}
SPREAD = {"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
PATCHES = [
    template(containers=[{"name": "a", "image": "app:2"}]),
    template(containers=[{"name": "c", "image": "app:2"}, {"name": "a", "args": ["y"]}]),
    template(containers=[{"name": "d", "image": "d"}]),
    template(containers=[{"name": "b", "image": "b"}, {"name": "d", "image": "d"}]),
    template(containers=[{"name": "b", "$patch": "delete"}]),
    template(containers=[{"name": "d", "image": "d"}, {"$patch": "replace"}]),
    template(containers=[{"name": "a", "env": [{"name": "B", "value": "3"}, {"name": "C"}]}]),
    template(containers=[{"name": "a", "ports": [{"containerPort": 80, "hostPort": 80}]}]),
    template(containers=[{"name": "a", "resources": {"requests": {"cpu": None}}}]),
    template(
        containers=[{"name": "a", "resources": {"$patch": "replace", "limits": {"cpu": "2"}}}]
    ),
    template(nodeSelector={"$patch": "delete"}),
    template(tolerations=[{"key": "b", "operator": "Exists"}]),
    template(topologySpreadConstraints=[{"topologyKey": "zone", "maxSkew": 2}]),
    template(volumes=[{"name": "v", "emptyDir": None, "nfs": {"server": "a", "path": "/"}}]),
    {"spec": {"strategy": {"$patch": "replace", "type": "Recreate"}}},
    {"metadata": {"finalizers": ["example.com/b"]}},
]


def test_a_directive_that_is_not_supported_is_refused():
    with pytest.raises(ValueError, match=r"spec\.\$retainKeys: is not supported"):
        strategic_merge({}, {"spec": {"$retainKeys": ["type"]}})


def test_a_patch_merges_as_on_the_server(plane):
    spec = {"containers": NAMED, "nodeSelector": {"a": "b"}, "topologySpreadConstraints": [SPREAD]}
    spec |= {"tolerations": [{"key": "a"}], "volumes": [{"name": "v", "emptyDir": {}}]}
    given = workload("Deployment", "web", spec)
    given["metadata"]["finalizers"] = ["example.com/a"]
    client = plane.client
    client.create(given)
    path = client.path("Deployment", "web", "default") + "?dryRun=All"
    for patch in PATCHES:
        real = patched(plane, "Deployment", "web", patch)
        # The server fills in the defaults of what the patch added.
        ours = client.request("PUT", path, strategic_merge(client.get("Deployment", "web"), patch))
        assert ours["spec"] == real["spec"], patch
        assert ours["metadata"].get("finalizers") == real["metadata"].get("finalizers"), patch


def test_no_field_of_the_server_is_taken_for_a_typo(plane):
    found = []

    def with_every_field(schema, schemas):
        schema = next(iter(schema.get("allOf", ())), schema)
        if "$ref" in schema:
            return with_every_field(schemas[schema["$ref"].rpartition("/")[2]], schemas)
        if "items" in schema:
            return [with_every_field(schema["items"], schemas)]
        fields = schema.get("properties", {})
        return {name: with_every_field(each, schemas) for name, each in fields.items()}

    for kind, cls in served_classes().items():
        prefix = "apis" if cls.KIND.group else "api"
        document = plane.client.request("GET", f"/openapi/v3/{prefix}/{cls.KIND.api_version}")
        schemas = document["components"]["schemas"]
        (schema,) = (each for name, each in schemas.items() if name.endswith(f".{kind}"))
        raw = with_every_field(schema, schemas)
        found += (f"{kind}.{each.name}" for each in find_typos(kind, raw))
    assert not found


def test_the_list_of_fields_is_the_servers(plane):
    stored = json.loads(API_FIELDS.read_text())

    assert stored == api_fields(plane.client), "run python -m tests.support.api_fields"


@pytest.mark.parametrize(
    "container",
    [
        {"livenessProbe": {"httpget": {"port": 80}}},
        {"readinessProbe": {"tcpSocket": {"port": 80}, "periodSecond": 5}},
        {"env": [{"name": "A", "valueFrom": {"secretKeyref": {"name": "a", "key": "b"}}}]},
        {"securityContext": {"capabilities": {"Drop": ["ALL"]}}},
    ],
)
def test_a_typo_in_a_block_that_scheduling_does_not_read_is_refused(plane, container):
    new = workload("Deployment", "a", {"containers": [{"name": "a", "image": "a:1", **container}]})

    with pytest.raises(Exception, match="unknown field"):
        plane.client.request("POST", f"{DEPLOYMENTS}?fieldValidation=Strict", new)
    assert "Did you mean" in load([[new]]).refused[0].reason
