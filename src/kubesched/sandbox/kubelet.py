"""Plays the kubelet of every node: starts bound pods and removes deleted ones. Nothing runs."""

import datetime
import sys
import threading
from contextlib import suppress

from kubesched.framework.api import ApiError
from kubesched.sandbox.client import BlockingClient, Json

_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")
_SIGTERM_EXIT = 143


class FakeKubelet(threading.Thread):
    def __init__(self, client: BlockingClient) -> None:
        super().__init__(name="kubelet", daemon=True)
        self._client = client
        self._stopping = threading.Event()

    def run(self) -> None:
        while not self._stopping.is_set():
            # A new watch starts with all pods as they are, so nothing is missed in between.
            # Without a version, it would time out unless etcd's latest write was to a pod.
            bound = self._client.watch("Pod", fieldSelector="spec.nodeName!=", resourceVersion="0")
            with suppress(ApiError):
                for change, pod in bound:
                    self.pod_changed(change, pod)
            self._stopping.wait(0.5)

    def stop(self) -> None:
        """The thread ends when its watch does."""
        self._stopping.set()

    def pod_changed(self, change: str, pod: Json) -> None:
        if change == "DELETED":
            return
        metadata, phase = pod["metadata"], pod["status"]["phase"]
        path = self._client.path("Pod", metadata["name"], metadata["namespace"])
        try:
            if "deletionTimestamp" not in metadata:
                if phase == "Pending":
                    self._client.request("PUT", f"{path}/status", pod | {"status": _running(pod)})
            elif phase not in ("Succeeded", "Failed"):
                # A Job with a podFailurePolicy replaces a pod only once it has reached this phase.
                status = exited(pod, _SIGTERM_EXIT, self.exit_time())
                self._client.request("PUT", f"{path}/status", pod | {"status": status})
            elif metadata.get("deletionGracePeriodSeconds"):
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                self._client.request("DELETE", path, options)
        except ApiError as error:
            # If the pod has changed or gone, an event about that is on its way.
            if error.code not in (404, 409):
                print(f"warning: kubelet: pod {metadata['name']}: {error}", file=sys.stderr)

    def exit_time(self) -> str:
        return _now()


def exited(pod: Json, code: int, at: str) -> Json:
    """The status of a pod whose containers have all ended with that code."""
    state = {"terminated": {"exitCode": code, "finishedAt": at}}
    status: Json = pod["status"]
    return status | {
        "phase": "Failed" if code else "Succeeded",
        "conditions": [
            entry | {"status": "False"} if entry["type"].endswith("Ready") else entry
            for entry in status.get("conditions", [])
        ],
        "containerStatuses": [
            _status(each, state) | {"ready": False} for each in pod["spec"]["containers"]
        ],
    }


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _running(pod: Json) -> Json:
    now = _now()
    running = {"running": {"startedAt": now}}
    done = {"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now}}
    status: Json = pod["status"]
    kept = [entry for entry in status.get("conditions", []) if entry["type"] not in _CONDITIONS]
    met = [{"type": name, "status": "True", "lastTransitionTime": now} for name in _CONDITIONS]
    return status | {
        "phase": "Running",
        "startTime": now,
        "conditions": kept + met,
        "containerStatuses": [_status(each, running) for each in pod["spec"]["containers"]],
        "initContainerStatuses": [
            _status(each, running if each.get("restartPolicy") == "Always" else done)
            for each in pod["spec"].get("initContainers", [])
        ],
    }


def _status(container: Json, state: Json) -> Json:
    names = {"name": container["name"], "image": container["image"]}
    return names | {"ready": True, "started": "running" in state, "state": state}
