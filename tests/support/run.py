"""Starts `kubesched run` as a child, with no more rights than the manifests in deploy/ give it.

scheduler = start_kubesched(plane)     # serves pods that name no scheduler
plane.client.create(pod("cart"))
wait_for_node(plane.client, "cart")
"""

import sys
from pathlib import Path

from kubesched.manifests import read_documents
from kubesched.sandbox import wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
ACCOUNT = {"kind": "ServiceAccount", "name": "kubesched", "namespace": "kube-system"}
STARTED = "Starting to schedule"
SYNCED = "Caches are synced"


def account_token(plane):
    """Applies deploy/rbac.yaml, and returns a token of its ServiceAccount."""
    if not plane.client.find("ClusterRoleBinding", "kubesched"):
        for document in read_documents(DEPLOY / "rbac.yaml"):
            plane.client.create(document)
        wait_for_right(plane, verb="list", resource="pods")
        lease = {"group": "coordination.k8s.io", "resource": "leases", "namespace": "kube-system"}
        wait_for_right(plane, verb="create", **lease)
    return plane.service_account_token(ACCOUNT["name"], ACCOUNT["namespace"])


def grant(plane, group, resource, *verbs):
    """Gives the ServiceAccount one more right, as a plugin that reads a custom resource needs."""
    rbac = "rbac.authorization.k8s.io"
    name = f"kubesched-{resource.replace('/', '-')}-{'-'.join(verbs)}"
    head = {"apiVersion": f"{rbac}/v1", "metadata": {"name": name}}
    rule = {"apiGroups": [group], "resources": [resource], "verbs": verbs}
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": name}
    plane.client.create(head | {"kind": "ClusterRole", "rules": [rule]})
    plane.client.create(
        head | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": [ACCOUNT]}
    )
    resource, _, subresource = resource.partition("/")
    wait_for_right(plane, verb=verbs[0], group=group, resource=resource, subresource=subresource)


def wait_for_right(plane, allowed=True, **attributes):
    """The authorizer learns of roles through a watch, so a moment after they change."""
    user = f"system:serviceaccount:{ACCOUNT['namespace']}:{ACCOUNT['name']}"
    review = {"spec": {"user": user, "resourceAttributes": attributes}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    wait_until(
        lambda: plane.client.request("POST", path, review)["status"]["allowed"] == allowed,
        f"the right to {attributes}",
    )


def spawn_kubesched(plane, *flags, env=None):
    """`kubesched run` with these flags and no others, but for a closed port."""
    command = [sys.executable, "-m", "kubesched", "run"]
    command += ["--secure-port=0", "--bind-address=127.0.0.1", *map(str, flags)]
    return plane.spawn("kubesched", command, env=env)


def start_kubesched(
    plane, config=None, flags=(), *, server=None, kubeconfig=None, env=None, wait_for=STARTED
):
    """Takes what `plane.start_scheduler` takes, and returns once `wait_for` is in the log.

    Unless `config` says otherwise, the profile is `default-scheduler`, there is no Lease and the
    rate limit is out of the way. `server` is a proxy's URL. `kubeconfig` replaces the account.
    """
    full = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"qps": 5000, "burst": 5000},
        **(config or {}),
    }
    kubeconfig = kubeconfig or plane.write_kubeconfig(token=account_token(plane), server=server)
    paths = [f"--config={plane.write_json('kubesched', full)}", f"--kubeconfig={kubeconfig}"]
    process = spawn_kubesched(plane, *paths, *flags, env=env)
    if wait_for:
        wait_for_log(process, wait_for)
    return process


def wait_for_log(process, text, timeout=120):
    def logged():
        if text in process.log():
            return True
        process.check_running()
        return False

    wait_until(logged, f"{text!r} in the log of {process.name}", timeout=timeout)
