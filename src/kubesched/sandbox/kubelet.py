"""Plays the kubelet of every node: starts bound pods and removes deleted ones. Nothing runs."""

import asyncio
import datetime
from collections.abc import Collection, Sequence

import msgspec

from kubesched.apiclient.client import Client, is_transient
from kubesched.apiclient.resources import object_path
from kubesched.apiclient.watch import Watch
from kubesched.framework import log
from kubesched.framework.api import ApiError
from kubesched.objects import Object, Pod
from kubesched.sandbox.plane import Json

_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")
_SIGTERM_EXIT = 143


class FakeKubelet:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._changed: asyncio.Queue[Object] = asyncio.Queue()

    async def run(self) -> None:
        await asyncio.gather(Watch(self._client, Pod, self).run(), self._work())

    def notify(self, obj: Object, deleted: bool = False) -> None:
        if not deleted and isinstance(obj, Pod) and obj.spec.node_name:
            self._changed.put_nowait(obj)

    def replace(
        self, cls: type[Object], objects: Sequence[Object], unreadable: Collection[str] = (), /
    ) -> None:
        for obj in objects:
            self.notify(obj)

    async def _work(self) -> None:
        while True:
            await self._advance((await self._changed.get()).raw)

    async def _advance(self, pod: Json) -> None:
        """Makes every write that is due, since the watch does not report pods that have ended."""
        while write := next_write(pod, datetime.datetime.now(datetime.UTC)):
            try:
                pod = msgspec.json.decode(await self._client.request(*write))
            except ApiError as error:
                if is_transient(error):
                    await asyncio.sleep(0.5)
                    continue
                # If the pod has changed or gone, an event about that is on its way.
                if error.code not in (404, 409):
                    log.warning(f"kubelet: pod {pod['metadata']['name']}: {error}")
                return


def next_write(pod: Json, now: datetime.datetime) -> tuple[str, str, Json] | None:
    """The method, path and body with which a kubelet takes a bound pod one step further."""
    metadata, phase, at = pod["metadata"], pod["status"]["phase"], f"{now:%Y-%m-%dT%H:%M:%SZ}"
    path = object_path(Pod.KIND, metadata["name"], metadata["namespace"])
    if "deletionTimestamp" not in metadata:
        if phase == "Pending":
            return "PUT", f"{path}/status", pod | {"status": _running(pod, at)}
    elif phase not in ("Succeeded", "Failed"):
        # A Job with a podFailurePolicy replaces a pod only once it has reached this phase.
        return "PUT", f"{path}/status", pod | {"status": exited(pod, _SIGTERM_EXIT, at)}
    elif metadata.get("deletionGracePeriodSeconds"):
        return "DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
    return None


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


def _running(pod: Json, now: str) -> Json:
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
