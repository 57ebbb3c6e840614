"""The simulator beside the real kube-apiserver and kube-controller-manager."""

import gzip
import json
import os
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

import kubesched as library
from kubesched.manifests import read_documents
from kubesched.manifests.kinds import WORKLOAD_KINDS
from kubesched.objects import Pod, parse_quantity
from kubesched.sandbox import wait_until
from tests.support.controllers import World
from tests.support.manifests import node, one_per_node, pod_spec, workload
from tests.support.markers import served_classes

DATA = Path(__file__).parent / "data"
CLUSTER, RELEASE = DATA / "cluster.yaml", DATA / "release.yaml"
CONTROLLERS = [
    "daemonset-controller",
    "deployment-controller",
    "ephemeral-volume-controller",
    "job-controller",
    "replicaset-controller",
    "replicationcontroller-controller",
    "resourceclaim-controller",
    "resourcequota-controller",
    "statefulset-controller",
]
GENERATED_LABELS = re.compile(r".*(-hash|controller-uid)")


def kubesched(*arguments):
    command = [sys.executable, "-m", "kubesched", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def placement_fields(pod):
    """All that the scheduler reads of a pod, less what is random: names, hashes and UIDs."""
    generated = [value for key, value in pod.labels.items() if GENERATED_LABELS.fullmatch(key)]
    spec = msgspec.to_builtins(msgspec.structs.replace(pod.spec, node_name="", dns_policy=""))
    raw = pod.raw["spec"]
    spec["volumes"] = sorted(
        (each["name"], each.get("persistentVolumeClaim"), "ephemeral" in each)
        for each in raw.get("volumes", ())
    )
    fields = {
        "spec": spec,
        "labels": pod.labels,
        "namespace": pod.namespace,
        "owner": pod.controller and (pod.controller.kind, pod.controller.name),
        "claims": [each.name for each in pod.status.resource_claim_statuses],
    }
    text = json.dumps(exact_quantities(fields), sort_keys=True)
    for value in generated:
        text = text.replace(value, "GENERATED")
    return text


def exact_quantities(value, key=""):
    if key in ("requests", "limits", "overhead"):
        return {name: parse_quantity(quantity) for name, quantity in value.items()}
    if isinstance(value, dict):
        return {name: exact_quantities(item, name) for name, item in value.items()}
    return [exact_quantities(item) for item in value] if isinstance(value, list | tuple) else value


def claim_fields(claim):
    spec = {key: value for key, value in claim["spec"].items() if key != "volumeName"}
    name = re.sub(r"^train-\w{5}", "train", claim["metadata"]["name"])
    return name, claim["metadata"].get("labels") or {}, spec


@pytest.fixture
def released(plane):
    """The real control plane, once it has made the pods of the sample release."""
    client = plane.client
    plane.start_controller_manager(CONTROLLERS)
    for obj in read_documents(CLUSTER):
        client.create(obj, status=True)
    wait_until(lambda: client.get("ResourceQuota", "batch", "shop")["status"], "the quota")
    plane.kubectl("apply", "-n", "shop", "-f", str(RELEASE))

    def settled():
        pods = client.list("Pod", "shop")
        claimed = any(each["status"].get("resourceClaimStatuses") for each in pods)
        return len(pods) == 12 and claimed and len(client.list("PersistentVolumeClaim")) == 3

    wait_until(settled, "the pods and claims of the release")
    return plane


def test_a_release_makes_the_pods_that_a_real_cluster_makes(released, tmp_path):
    objects = read_documents(CLUSTER) + read_documents(RELEASE)
    with closing(World(tmp_path, *objects, namespace="shop")) as world:
        real = [Pod.from_dict(each) for each in released.client.list("Pod", "shop")]
        ours = world.pods.values()
        assert sorted(map(placement_fields, ours)) == sorted(map(placement_fields, real))

        real_claims = released.client.list("PersistentVolumeClaim")
        claims = [each for each in world.dump() if each["kind"] == "PersistentVolumeClaim"]
        assert sorted(map(claim_fields, claims)) == sorted(map(claim_fields, real_claims))
        (refusal,) = world.findings.refused
        assert (refusal.name, refusal.count) == ("shop/index", 4)


def test_every_form_of_a_dump_gives_one_result(released, tmp_path):
    kinds = ",".join(f"{cls.KIND.plural}.{cls.KIND.group}" for cls in served_classes().values())
    dumps = [tmp_path / name for name in ("k.yaml", "k.json", "snapshot.yaml", "snapshot.json.gz")]
    for path in dumps[:2]:
        path.write_text(released.kubectl("get", kinds, "-A", "-o", path.suffix[1:]), "utf-8")
    for path in dumps[2:]:
        done = kubesched("snapshot", path, "--kubeconfig", released.kubeconfig)
        assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert b"hunter2" in dumps[0].read_bytes()
    assert b"hunter2" not in dumps[2].read_bytes() + gzip.decompress(dumps[3].read_bytes())

    changed = tmp_path / "changed.yaml"
    changed.write_text(RELEASE.read_text("utf-8").replace("--token", "--key"), "utf-8")
    for overlay, made in (((), 0), ((RELEASE,), 0), ((changed,), 4)):
        results = []
        for path in dumps:
            with closing(World(tmp_path, paths=[path, *overlay], namespace="shop")) as world:
                assert len(world.created) == made, (path, overlay)
                results.append({name: pod.spec.node_name for name, pod in world.pods.items()})
        assert all(each == results[0] for each in results)
        assert sum(map(bool, results[0].values())) == 11

    outputs = [kubesched("simulate", "-f", path, "-o", "json").stdout for path in dumps]
    pods = [json.loads(output)["pods"] for output in outputs]
    assert (len(pods[0]), pods[1], pods[3]) == (12, pods[0], pods[2])
    # Only a snapshot can say that the cluster has no devices at all.
    [(unknown, pending)] = [(a, b) for a, b in zip(pods[0], pods[2], strict=True) if a != b]
    assert (unknown["unknown"], pending["node"], pending.get("unknown")) == (True, None, None)


def test_the_commands_in_the_manual(released, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "inputs.md").read_text("utf-8")
    (tmp_path / "release.yaml").write_bytes(RELEASE.read_bytes())
    environment = os.environ | {"KUBECONFIG": str(released.kubeconfig)}
    for line in manual.partition("```sh\n")[2].partition("```")[0].splitlines():
        command = [sys.executable, "-m", *line.split()]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("1 pod stays pending; 11 placed")


def test_cluster_info_dump_is_read(released, tmp_path):
    released.kubectl("cluster-info", "dump", "-A", f"--output-directory={tmp_path / 'folder'}")
    (tmp_path / "stream").write_text(released.kubectl("cluster-info", "dump", "-A"), "utf-8")
    for path in (tmp_path / "folder", tmp_path / "stream"):
        with closing(World(tmp_path, paths=[path])) as world:
            assert (len(world.pods), world.created) == (12, [])


def test_a_snapshot_only_reads_and_names_what_it_may_not_list(plane, tmp_path):
    from tests.support.proxy import FaultProxy

    target = tmp_path / "cluster.json"
    target.write_text("earlier")
    with FaultProxy(plane, token=plane.service_account_token("viewer", "default")) as proxy:
        denied = kubesched("snapshot", target, "--kubeconfig", proxy.kubeconfig)
        assert (denied.returncode, target.read_text()) == (1, "earlier")
        assert "Traceback" not in denied.stderr

        plane.kubectl("create", "clusterrole", "viewer", "--verb=list", "--resource=nodes,pods")
        account = "--serviceaccount=default:viewer"
        plane.kubectl("create", "clusterrolebinding", "viewer", "--clusterrole=viewer", account)
        plane.client.create(node("a"))
        done = kubesched("snapshot", "--kubeconfig", proxy.kubeconfig)
        assert [each["kind"] for each in json.loads(done.stdout)["items"]] == ["Node"]
        assert "has no deployments, because you may not list them" in done.stderr
        assert proxy.writes() == []


def test_a_rollout_stalls_as_it_does_on_a_real_cluster(plane, tmp_path):
    client = plane.client

    def web(image):
        template = pod_spec(image=image, affinity=one_per_node("web"))
        strategy = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
        return workload("Deployment", "web", template, replicas=3, strategy=strategy)

    def state(pods):
        return sorted((each.spec.containers[0].image, bool(each.spec.node_name)) for each in pods)

    def real_pods():
        return [Pod.from_dict(each) for each in client.list("Pod")]

    plane.start_controller_manager(["deployment-controller", "replicaset-controller"])
    plane.start_scheduler()
    client.create_many([*map(node, "abc"), web("app:1")])
    wait_until(lambda: state(real_pods()) == [("app:1", True)] * 3, "three bound pods")
    for pod in real_pods():
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        client.patch_status("Pod", pod.name, ready, "default")
    wait_until(
        lambda: client.get("Deployment", "web")["status"].get("availableReplicas") == 3, "readiness"
    )
    dump, release = tmp_path / "dump.json", tmp_path / "release.json"
    dump.write_text(plane.kubectl("get", "nodes,deployments,replicasets,pods", "-o", "json"))
    release.write_text(json.dumps(web("app:2")))

    client.patch(
        "Deployment",
        "web",
        {"spec": web("app:2")["spec"] | {"progressDeadlineSeconds": 2}},
        "default",
    )
    wait_until(
        lambda: "ProgressDeadlineExceeded" in str(client.get("Deployment", "web")), "the stall"
    )
    with closing(World(tmp_path, paths=[dump, release])) as world:
        assert state(world.pods.values()) == state(real_pods())
        assert len(world.pods) == 4
        assert [(each.kind, each.name) for each in world.findings.stalled] == [
            ("Deployment", "default/web")
        ]


def test_a_real_dump_rolls_out_only_what_was_edited_or_removed(released):
    def answer(*files):
        cluster = library.load(*files, namespace="shop")
        result = cluster.simulate().to_dict()
        unsure = [each for each in result["unchecked"] if each["kind"] in WORKLOAD_KINDS]
        return len(result["pods"]), unsure

    def dump(kinds):
        return json.loads(released.kubectl("get", kinds, "-A", "-o", "json"))["items"]

    rest = dump("nodes,pods,pvc,pv,limitranges,quota,priorityclasses,runtimeclasses,sc,csinodes")
    workloads, revisions = dump("deploy,rs,sts,ds,jobs,rc"), dump("controllerrevisions")
    assert answer(rest, workloads, revisions) == answer(rest, workloads) == (12, [])
    assert answer(rest, RELEASE) == (12, [])
    for kind in "StatefulSet", "DaemonSet":
        edited = json.loads(json.dumps(workloads))
        target = next(each for each in edited if each["kind"] == kind)
        target["spec"]["template"]["spec"]["containers"][0]["image"] = "other"
        assert answer(rest, edited, revisions)[0] > 12
