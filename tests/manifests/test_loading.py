"""What `load` tells of its input, and how later objects are laid over earlier ones."""

import pytest

from kubesched.manifests import load
from kubesched.manifests.kinds import as_workload
from kubesched.manifests.redaction import Redactor
from kubesched.objects import InputError
from tests.support.manifests import (
    dumped,
    load_objects,
    manifest,
    node,
    of_kind,
    pod,
    pod_spec,
    workload,
)


def custom(kind, spec, api_version="example.com/v1"):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}, "spec": spec}


def test_workloads_that_make_no_pods_are_named(tmp_path):
    template = {"template": {"spec": pod_spec()}}
    manifests = load_objects(
        tmp_path,
        custom("Rollout", template),
        dumped(custom("CronJob", {"jobTemplate": {"spec": template}}, "batch/v1")),
        custom("Deployment", template, "extensions/v1beta1"),
        custom("HelmRelease", {}, "helm.toolkit.fluxcd.io/v2"),
        custom("Certificate", {"containers": [{"of": "tea"}]}),
        custom("Search", {"nodeSets": [{"count": 3, "podTemplate": {"spec": {}}}]}),
        custom("Issuer", {"solvers": [{"podTemplate": {"spec": {}}}]}, "cert-manager.io/v1"),
        custom("NodeClaim", {"resources": {"requests": {"cpu": 2}}}, "karpenter.sh/v1"),
        custom("Definition", {"properties": {"replicas": {"type": "integer"}, "podTemplate": {}}}),
        custom("Database", {"instances": 3, "resources": {"requests": {"cpu": 2}}}),
        custom("Backup", {"claim": {"resources": {"requests": {"storage": "1Gi"}}}}),
        workload("Job", "held", suspend=True),
        workload("Job", "resumed", suspend=True),
        workload("Job", "resumed"),
    )
    assert [(each.kind, each.name, each.new) for each in manifests.unexpanded] == [
        ("Rollout", "default/a", True),
        ("Deployment", "default/a", True),
        ("HelmRelease", "default/a", True),
        ("Search", "default/a", True),
        ("Database", "default/a", True),
        ("Job", "default/held", True),
        ("CronJob", "default/a", False),
    ]
    assert manifests.skipped["Certificate"] == 1
    (warning,) = manifests.warnings
    assert "apiVersion: apps/v1" in warning


@pytest.mark.parametrize(
    ("obj", "field", "hint"),
    [
        (pod("a", nodeselector={"a": "b"}), "spec.nodeselector", "nodeSelector?"),
        (pod("a", resources={"request": {}}), "spec.containers[0].resources.request", "requests?"),
        (
            pod("a", affinity={"podAntiaffinity": {}}),
            "affinity.podAntiaffinity",
            "podAntiAffinity?",
        ),
        (workload("Deployment", "a", replica=3), "spec.replica", "replicas?"),
        (workload("StatefulSet", "a", tolerations=[]), "spec.tolerations", "indentation."),
        (dumped(workload("Job", "a", pod_spec(toleration=[]))), "spec.toleration", "tolerations?"),
        (workload("StatefulSet", "a", strategy={}), "spec.strategy", "indentation."),
        (node("a", taint=[]), "spec.taint", "taints?"),
        (
            pod("a", volumes=[{"persistentVolumeclaim": {}}, {"emptyDir": {}}]),
            "volumes[0].persistentVolumeclaim",
            "persistentVolumeClaim?",
        ),
        (
            workload(
                "StatefulSet",
                "a",
                volumeClaimTemplates=[
                    {"metadata": {"name": "d"}, "spec": {"storageclassName": "x"}}
                ],
            ),
            "spec.storageclassName",
            "storageClassName?",
        ),
        (manifest("PriorityClass", "a", globaldefault=True), "globaldefault", "globalDefault?"),
        (
            manifest("PodDisruptionBudget", "a", spec={"minavailable": 1}),
            "spec.minavailable",
            "minAvailable?",
        ),
        (
            manifest("PodDisruptionBudget", "a", spec={"selector": {"app": "a"}}),
            "spec.selector.app",
            "indentation.",
        ),
    ],
)
def test_a_mistyped_field_is_refused(obj, field, hint, tmp_path):
    (refusal,) = load_objects(tmp_path, obj).refused
    assert f"{field}: is not a field" in refusal.reason
    assert refusal.reason.endswith(hint)


def volume(**source):
    return pod("a", volumes=[{"name": "v", **source}])


def slice_with(**device):
    return manifest("ResourceSlice", "a", spec={"devices": [{"name": "d", **device}]})


LATER = {
    "spec.volumes.flash": volume(flash={}),
    "spec.volumes.emptyDir.tier": volume(emptyDir={"tier": 1}),
    "spec.volumes.ephemeral.volumeClaimTemplate.spec.tier": volume(
        ephemeral={"volumeClaimTemplate": {"spec": {"tier": "hot"}}}
    ),
    "spec.schedulingGroup": pod("a", schedulingGroup={"podGroupName": "g"}),
    "spec.template.spec.workloadRef": workload("Job", "a", pod_spec(workloadRef={"name": "g"})),
    "spec.rack": node("a", rack="r1"),
    "spec.tier": manifest("PersistentVolumeClaim", "a", spec={"tier": "hot"}),
    "spec.devices.tier": slice_with(tier=1, attributes={"any": {"int": 1}}),
    "spec.devices.budget": manifest("ResourceClaim", "a", spec={"devices": {"budget": 1}}),
}


@pytest.mark.parametrize("field", LATER)
@pytest.mark.parametrize("form", ["manifest", "dump", "snapshot"])
def test_a_field_of_a_later_release_is_unchecked_by_name(field, form):
    raw = LATER[field] if form == "manifest" else dumped(LATER[field])
    if form == "snapshot":
        raw = Redactor().redacted(load([raw]).objects[0])
    loaded = load([raw])
    (entry,) = loaded.unchecked
    assert (entry["what"], entry["kind"], loaded.refused) == ("fields", raw["kind"], [])
    assert f" {field}," in entry["detail"]


@pytest.mark.parametrize(
    "raw",
    [
        manifest("StorageClass", "a", provisioner="p", tier="hot"),
        manifest("PodDisruptionBudget", "a", spec={"tier": "hot"}),
        manifest("PersistentVolume", "a", spec={"csi": {"tier": "hot"}}),
    ],
    ids=lambda raw: raw["kind"],
)
def test_an_unknown_field_of_any_new_object_is_unchecked(raw):
    assert "tier" in load([raw]).unchecked[0]["detail"]


def test_what_a_server_adds_outside_a_spec_is_no_concern():
    raw = dumped(node("a", taints=[{"effect": "NoSchedule", "timeAdded": None}]))
    raw["status"]["weather"] = raw["metadata"]["weather"] = "fine"
    assert load([raw]).unchecked == []


@pytest.mark.parametrize("name", ["Bad Name", "a.b", "a" * 64, "-a"])
def test_an_invalid_namespace_is_not_accepted(name):
    with pytest.raises(InputError, match="is not a valid name"):
        load([pod("a")], namespace=name)
    (refusal,) = load([pod("a", meta={"namespace": name})]).refused
    assert "metadata.namespace: is not a valid name" in refusal.reason


def test_an_invalid_name_is_refused(tmp_path):
    manifests = load_objects(tmp_path, pod("Cart"))
    assert "metadata.name: is not a valid name" in manifests.refused[0].reason
    assert manifests.objects == []


@pytest.mark.parametrize(
    ("obj", "phrase"),
    [
        (pod("a", resources={"limits": {"cpu": None}}), "resources.limits.cpu: has no value"),
        (pod("a", nodeSelector={"disk": None}), "spec.nodeSelector.disk: has no value"),
        (pod("a", workloadRef={}), "in case a later version has it"),
        (pod("a", nodeSelectorMode="x"), "in case a later version has it"),
    ],
)
def test_what_a_server_may_take_otherwise_is_unchecked(obj, phrase, tmp_path):
    loaded = load_objects(tmp_path, obj)
    (warning,) = loaded.warnings
    assert phrase in warning
    assert [each["what"] for each in loaded.unchecked] == ["fields"]


@pytest.mark.parametrize("selector", ["", "pool=a"])
def test_a_new_pod_in_a_namespace_with_a_node_selector_is_unchecked(selector):
    meta = {"annotations": {"scheduler.alpha.kubernetes.io/node-selector": selector}}
    cluster = [dumped(manifest("Namespace", "default", meta=meta)), dumped(pod("old"))]
    assert load(cluster).unchecked == []
    found = load([*cluster, pod("new")]).unchecked
    assert [each["objects"] for each in found] == [["Namespace default"]] * bool(selector)


@pytest.mark.parametrize("selector", [{}, {"runtime": "kata"}])
def test_a_runtime_class_that_is_learned_from_a_steered_pod_is_unchecked(selector):
    user = dumped(pod("old", runtimeClassName="kata", nodeSelector=selector))
    found = load([user, pod("new", runtimeClassName="kata")]).unchecked
    assert [each["objects"] for each in found] == [["RuntimeClass kata"]] * bool(selector)


@pytest.mark.parametrize(
    ("api_version", "kind", "meant"),
    [
        ("policy/v1", "PodDisruptionBudet", ["PodDisruptionBudget"]),
        ("v1", "node", ["Node"]),
        ("v1", "ServiceAccount", []),
        ("example.com/v1", "Nodes", []),
    ],
)
def test_a_mistyped_kind_is_unchecked(api_version, kind, meant):
    assert [each["kind"] for each in load([custom(kind, {}, api_version)]).unchecked] == meant


def test_an_empty_file_is_unchecked_and_an_empty_list_is_not(tmp_path):
    (tmp_path / "empty").write_text("---\n")
    assert "is empty" in load([tmp_path / "empty"]).unchecked[0]["detail"]
    assert load_objects(tmp_path).unchecked == []


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_whole_number_may_have_a_point(kind, tmp_path):
    assert (
        as_workload(load_objects(tmp_path, workload(kind, "a", replicas=3.0)).objects[0]).size == 3
    )


def test_a_dump_without_the_owners_of_its_pods_gets_a_warning(tmp_path):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": True}
    (warning,) = load_objects(
        tmp_path, dumped(pod("a", meta={"ownerReferences": [owner]}))
    ).warnings
    assert "no ReplicaSets" in warning


def test_new_pods_are_told_from_those_that_a_dump_had_pending(tmp_path):
    manifests = load_objects(
        tmp_path, dumped(pod("old")), dumped(pod("bound", nodeName="n")), pod("new")
    )
    pods = of_kind(manifests.objects, "Pod")
    assert manifests.pending_uids == {pods["old"].uid}
    assert [name for name, each in pods.items() if manifests.is_new(each)] == ["new"]


def test_namespaces_are_filled_in_and_labelled(tmp_path):
    manifests = load_objects(
        tmp_path,
        pod("a"),
        pod("b", meta={"namespace": "lab"}),
        manifest("PriorityClass", "c", meta={"namespace": "lab"}),
        manifest("Namespace", "lab"),
        namespace="shop",
    )
    assert [obj.namespace for obj in manifests.objects[:3]] == ["shop", "lab", ""]
    assert [obj.labels for obj in manifests.objects[3:]] == [
        {"kubernetes.io/metadata.name": name} for name in ("lab", "shop")
    ]


@pytest.mark.parametrize("scrubbed", ["", "REDACTED"])
def test_scrubbed_uids_are_made_distinct_and_references_follow(scrubbed, tmp_path):
    owner = {"kind": "Pod", "name": "b", "uid": scrubbed, "controller": True}
    reference = {"namespace": "default", "name": "c", "uid": scrubbed}
    objects = [
        pod("a"),
        pod("b"),
        manifest("PersistentVolumeClaim", "c", meta={"ownerReferences": [owner]}),
        manifest("PersistentVolume", "v", spec={"claimRef": reference}, status={"phase": "Bound"}),
    ]
    for obj in objects:
        obj["metadata"] |= {"uid": scrubbed, "resourceVersion": "1"}
    a, b, claim, volume, _ = load_objects(tmp_path, *objects).objects
    assert len({a.uid, b.uid, claim.uid, volume.uid} - {scrubbed}) == 4
    assert claim.controller.uid == b.uid
    assert volume.raw["spec"]["claimRef"]["uid"] == claim.uid


def test_the_later_object_wins_and_absent_replicas_keep_the_dumps(tmp_path):
    before = dumped(workload("Deployment", "web", replicas=7))
    before["metadata"]["uid"] = "web-uid"
    after = workload("Deployment", "web", pod_spec(image="app:2"))
    manifests = load_objects(tmp_path, before, after)
    web = manifests.objects[0]
    assert (web.uid, web.size, web.spec.template.spec.containers[0].image) == (
        "web-uid",
        7,
        "app:2",
    )
    assert manifests.is_new(web)
    assert manifests.replaced["web-uid"].spec.template.spec.containers[0].image == "app:1"


def test_a_claim_laid_over_a_bound_one_stays_bound(tmp_path):
    spec = {"resources": {"requests": {"storage": "1Gi"}}}
    bound = manifest(
        "PersistentVolumeClaim", "c", spec=spec | {"volumeName": "v"}, status={"phase": "Bound"}
    )
    claim = load_objects(
        tmp_path, bound, manifest("PersistentVolumeClaim", "c", spec=spec)
    ).objects[0]
    assert (claim.raw["spec"]["volumeName"], claim.raw["status"]["phase"]) == ("v", "Bound")


def test_a_node_laid_over_a_dumped_one_keeps_its_room(tmp_path):
    cordon = manifest("Node", "n", spec={"unschedulable": True})
    (result,) = load_objects(tmp_path, dumped(node("n", cpu=8)), cordon).objects
    assert (result.spec.unschedulable, result.allocatable["cpu"]) == (True, 8000)


@pytest.mark.parametrize(("cpu", "refused"), [("1000m", 0), (2, 1)])
def test_a_running_pod_keeps_its_node_and_its_requests(cpu, refused, tmp_path):
    running = dumped(pod("a", cpu=1, nodeName="n"))
    manifests = load_objects(tmp_path, running, pod("a", cpu=cpu, image="app:2"))
    after = manifests.objects[0]
    assert (after.spec.node_name, after.requests["cpu"]) == ("n", 1000)
    assert after.spec.containers[0].image == ("app:1" if refused else "app:2")
    assert len(manifests.refused) == refused
