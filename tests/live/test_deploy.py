"""The manifests in deploy/, and the overlay in docs/operations.md, on the real API server."""

import re
import shutil

from kubesched.manifests import read_documents
from tests.support.plane import node, pod, wait_for_node
from tests.support.run import (
    DEPLOY,
    STARTED,
    account_token,
    spawn_kubesched,
    wait_for_log,
    wait_for_right,
)

ROOT = DEPLOY.parent
PACKER = """
from kubesched import Plugin, Status

class Packer(Plugin):
    def filter_node(self, state, pod, node):
        return None if node.name == "small" else Status.unschedulable("not the small one")
"""


def deployed_template(plane):
    return plane.client.get("Deployment", "kubesched", "kube-system")["spec"]["template"]


def start_as_the_kubelet_would(plane, folder):
    """Runs the container's arguments, with its ConfigMaps as folders and its account's token."""
    spec = deployed_template(plane)["spec"]
    [container] = spec["containers"]
    volumes = {each["name"]: each.get("configMap") for each in spec["volumes"]}
    for mount in container["volumeMounts"]:
        path = folder / mount["mountPath"].lstrip("/")
        path.mkdir(parents=True)
        if source := volumes[mount["name"]]:
            files = plane.client.get("ConfigMap", source["name"], "kube-system").get("data", {})
            for name, text in files.items():
                (path / name).write_text(text)
    command, *flags = (each.replace("=/", f"={folder}/") for each in container["args"])
    assert (command, spec["serviceAccountName"]) == ("run", "kubesched")
    wait_for_right(plane, verb="create", resource="pods", subresource="binding")
    kubeconfig = plane.write_kubeconfig(token=account_token(plane))
    wait_for_log(spawn_kubesched(plane, *flags, f"--kubeconfig={kubeconfig}"), STARTED)


def test_the_manifests_apply_and_their_pod_schedules(plane, tmp_path):
    plane.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-k", DEPLOY)

    start_as_the_kubelet_would(plane, tmp_path)

    plane.client.create_many([node("n1"), pod("cart", schedulerName="kubesched")])
    assert wait_for_node(plane.client, "cart") == "n1"


def test_the_overlay_in_the_manual_mounts_a_plugin(plane, tmp_path):
    manual = (ROOT / "docs/operations.md").read_text()
    shutil.copytree(DEPLOY, tmp_path / "deploy")
    (tmp_path / "my-scheduler").mkdir()
    (tmp_path / "my-scheduler/packer.py").write_text(PACKER)
    for name, text in re.findall(r"```yaml\n# (my-scheduler/\S+)\n(.*?)```", manual, re.DOTALL):
        (tmp_path / name).write_text(text)

    plane.kubectl("apply", "--validate=strict", "-k", tmp_path / "my-scheduler")
    plane.client.create_many([node("small", cpu=1), node("large", cpu=64)])
    start_as_the_kubelet_would(plane, tmp_path)

    plane.client.create(pod("cart", schedulerName="kubesched"))
    assert wait_for_node(plane.client, "cart") == "small"
    [container] = deployed_template(plane)["spec"]["containers"]
    assert container["image"].startswith("registry.example/kubesched:")


def test_the_pod_meets_the_restricted_security_standard(plane):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    plane.client.create(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "strict", "labels": labels}}
    )
    spec = read_documents(DEPLOY / "deployment.yaml")[0]["spec"]["template"]["spec"]

    created = plane.client.create(pod("kubesched", namespace="strict") | {"spec": spec})

    user = created["spec"]["securityContext"]["runAsUser"]
    assert f"\nUSER {user}:" in (ROOT / "Dockerfile").read_text()


def test_the_account_may_do_no_more_than_a_scheduler_must(plane):
    account_token(plane)

    wait_for_right(plane, False, verb="list", resource="secrets")
    wait_for_right(plane, False, verb="create", resource="pods")
    wait_for_right(plane, False, verb="update", resource="nodes")
    lease = {"group": "coordination.k8s.io", "resource": "leases", "namespace": "kube-system"}
    wait_for_right(plane, False, verb="update", name="kube-controller-manager", **lease)


def test_the_dockerfile_copies_files_that_exist():
    copies = re.findall(r"^COPY (?!--from)(.*) \S+$", (ROOT / "Dockerfile").read_text(), re.M)
    sources = " ".join(copies).split()
    ignore = (ROOT / ".dockerignore").read_text().split()

    assert "src" in sources
    assert [
        name for name in sources if not (ROOT / name).exists() or f"!{name}" not in ignore
    ] == []
