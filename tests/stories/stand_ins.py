"""What a bare control plane lacks, or would take minutes for: kubelets, storage, node failures."""

import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from kubesched.sandbox import ApiError
from kubesched.sandbox.kubelet import exited, next_write
from tests.stories.generator import DRIVER, ZONE, manifest

# A Job backs off from when its pod's containers ended, so this spares it the wait.
_LONG_AGO = "2020-01-01T00:00:00Z"


class Kubelet(threading.Thread):
    """Does nothing on a dead node, and attaches a ReadWriteOnce disk to one node at a time."""

    def __init__(self, client):
        super().__init__(name="kubelet", daemon=True)
        self._client = client
        self._stopping = threading.Event()
        self.dead_nodes = set()

    def run(self):
        while not self._stopping.wait(0.1):
            # Without a version, a watch times out unless etcd's latest write was to its kind.
            bound = self._client.watch("Pod", fieldSelector="spec.nodeName!=", resourceVersion="0")
            with suppress(ApiError):
                for change, pod in bound:
                    if change != "DELETED" and pod["spec"]["nodeName"] not in self.dead_nodes:
                        self._advance(pod)

    def stop(self):
        self._stopping.set()

    def _advance(self, pod):
        now = datetime.fromisoformat(_LONG_AGO) if is_terminating(pod) else datetime.now(UTC)
        if not self._awaits_disk(pod) and (write := next_write(pod, now)):
            try:
                self._client.request(*write)
            except ApiError as error:
                # If the pod has changed or gone, an event about that is on its way.
                if error.code not in (404, 409):
                    raise

    def _awaits_disk(self, pod):
        """Such a pod is looked at again when it next changes."""
        if pod["status"]["phase"] != "Pending" or is_terminating(pod) or not _claims(pod):
            return False
        namespace, node = pod["metadata"]["namespace"], pod["spec"]["nodeName"]
        elsewhere = f"status.phase=Running,spec.nodeName!={node}"
        others = self._client.list("Pod", namespace, fieldSelector=elsewhere)
        for name in _claims(pod) & {claim for other in others for claim in _claims(other)}:
            claim = self._client.get("PersistentVolumeClaim", name, namespace)
            disk = self._client.get("PersistentVolume", claim["spec"]["volumeName"])["spec"]
            if "csi" in disk and not any(mode.endswith("Many") for mode in disk["accessModes"]):
                return True
        return False


def _claims(pod):
    sources = (volume.get("persistentVolumeClaim") for volume in pod["spec"].get("volumes", ()))
    return {source["claimName"] for source in sources if source}


class Provisioner(threading.Thread):
    """Makes a volume for each claim that asks, in the zone of the claim's node if it has one."""

    def __init__(self, client):
        super().__init__(name="provisioner", daemon=True)
        self._client = client
        self._stopping = threading.Event()

    def run(self):
        while not self._stopping.wait(0.1):
            with suppress(ApiError):
                for change, claim in self._client.watch(
                    "PersistentVolumeClaim", resourceVersion="0"
                ):
                    if change != "DELETED" and awaits_provisioner(claim):
                        self._provision(claim)

    def stop(self):
        self._stopping.set()

    def _provision(self, claim):
        meta, wanted = claim["metadata"], claim["spec"]
        name = f"{meta['namespace']}-{meta['uid'][:8]}"
        spec = {
            "accessModes": wanted["accessModes"],
            "capacity": wanted["resources"]["requests"],
            "claimRef": {key: meta[key] for key in ("namespace", "name", "uid")},
            "csi": {"driver": DRIVER, "volumeHandle": name},
            "storageClassName": wanted["storageClassName"],
        }
        if node := meta["annotations"].get("volume.kubernetes.io/selected-node"):
            zone = self._client.get("Node", node)["metadata"]["labels"][ZONE]
            term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        if not self._client.find("PersistentVolume", name):
            self._client.create(manifest("PersistentVolume", name, spec=spec))


def awaits_provisioner(claim):
    asked = claim["metadata"].get("annotations", {}).get("volume.kubernetes.io/storage-provisioner")
    return asked == DRIVER and not claim["spec"].get("volumeName")


def is_terminating(obj):
    return "deletionTimestamp" in obj["metadata"]


def cordon(client, node):
    _taint(client, node, "unschedulable", "NoSchedule", unschedulable=True)


def mark_unreachable(client, node):
    """As the node lifecycle controller does when heartbeats stop."""
    unknown = {"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}
    client.patch_status("Node", node, {"conditions": [unknown]})
    _taint(client, node, "unreachable", "NoSchedule")
    for pod in pods_on(client, node):
        mark_unready(client, pod)
    _taint(client, node, "unreachable", "NoExecute")


def mark_unready(client, pod):
    conditions = [
        each | {"status": "False"} if each["type"] == "Ready" else each
        for each in pod["status"].get("conditions", ())
    ]
    _set_status(client, pod, {"conditions": conditions})


def end_containers(client, pod, code):
    _set_status(client, pod, exited(pod, code, _LONG_AGO))


def delete_nodes(client, nodes):
    """Then removes their pods as the pod garbage collector does, which takes a minute over it."""
    for node in nodes:
        client.delete("Node", node)
    for pod in [pod for node in nodes for pod in pods_on(client, node)]:
        if pod["status"]["phase"] not in ("Succeeded", "Failed"):
            status = exited(pod, 137, _LONG_AGO)
            status["conditions"] = [
                *(each for each in status["conditions"] if each["type"] != "DisruptionTarget"),
                {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"},
            ]
            _set_status(client, pod, status)
        with unless_gone():
            client.delete("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"])


def pods_on(client, node):
    return client.list("Pod", fieldSelector=f"spec.nodeName={node}")


@contextmanager
def unless_gone():
    try:
        yield
    except ApiError as error:
        if error.code != 404:
            raise


def _set_status(client, pod, status):
    with unless_gone():
        client.patch_status("Pod", pod["metadata"]["name"], status, pod["metadata"]["namespace"])


def _taint(client, node, key, effect, **spec):
    taints = client.get("Node", node)["spec"].get("taints", [])
    taint = {"key": f"node.kubernetes.io/{key}", "effect": effect}
    if taint not in taints:
        client.patch("Node", node, {"spec": {"taints": [*taints, taint], **spec}})
