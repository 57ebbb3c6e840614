"""Plain manifests and waits for tests on a real control plane."""

import subprocess

from kubesched.sandbox import wait_until


def node(name, *, cpu="4", memory="16Gi", pods=110, labels=None, **spec):
    room = {"cpu": str(cpu), "memory": memory, "pods": str(pods)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": spec,
        "status": {"capacity": room, "allocatable": dict(room)},
    }


def pod(name, *, cpu="100m", namespace="default", labels=None, **spec):
    """A pod that vanishes when deleted, with no kubelet. `spec` takes any field of its spec."""
    container = {"name": "app", "image": "app", "resources": {"requests": {"cpu": str(cpu)}}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels or {}},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 0, **spec},
    }


def placements(client):
    """Maps the name of each bound pod to its node."""
    bound = client.list("Pod", fieldSelector="spec.nodeName!=")
    return {item["metadata"]["name"]: item["spec"]["nodeName"] for item in bound}


def wait_for_node(client, name, namespace="default"):
    """Waits until a pod is bound, and returns its node."""
    return wait_until(
        lambda: client.get("Pod", name, namespace)["spec"].get("nodeName"), f"{name} to be bound"
    )


def scheduled_condition(item):
    """Returns a pod's PodScheduled condition, or None."""
    conditions = item.get("status", {}).get("conditions", [])
    return next((entry for entry in conditions if entry["type"] == "PodScheduled"), None)


def is_running(pid):
    """Tells whether a process exists and is more than an exit status waiting to be read."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")
