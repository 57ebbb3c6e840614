"""The core's write interface, on a real API server."""

import asyncio
import math
import time
from contextlib import nullcontext
from functools import partial
from typing import Any

from kubesched.apiclient.client import MERGE_PATCH, Backoff, Client, NoAnswer, suppress_status
from kubesched.apiclient.resources import collection_path, decode_one, object_path
from kubesched.framework import log
from kubesched.framework.api import ApiError, Event, O
from kubesched.live import claims
from kubesched.live.events import EventRecorder
from kubesched.objects import Object, Pod
from kubesched.objects.devices import ResourceClaim

STRATEGIC_PATCH = "application/strategic-merge-patch+json"
# The server abandons any request after a minute, so one that gave no answer is over by then.
MAX_REQUEST_SECONDS = 65.0
# A bind that gets no answer is safe to send again, so the first wait is short.
FIRST_BIND_SECONDS = 10.0
MAX_TRIES = 6


class LiveApi:
    def __init__(self, client: Client) -> None:
        self.binds_under_way = 0
        self.events = EventRecorder(client, busy=lambda: self.binds_under_way > 0)
        self._client = client
        self._cancelled_may_land_until = -math.inf

    @property
    def binds_may_still_land(self) -> bool:
        """Whether a bind may yet land: one under way, or one cancelled before its answer came."""
        return self.binds_under_way > 0 or time.monotonic() < self._cancelled_may_land_until

    async def bind(self, pod: Pod, node_name: str) -> None:
        self.binds_under_way += 1
        try:
            await self._bind(pod, node_name)
        except asyncio.CancelledError:
            self._cancelled_may_land_until = time.monotonic() + MAX_REQUEST_SECONDS
            raise
        finally:
            self.binds_under_way -= 1

    async def _bind(self, pod: Pod, node_name: str) -> None:
        """After a bind that gave no clear answer, find out whether it was carried out.

        That the pod has no node yet proves nothing while the request may still be on its way.
        Sending the same bind again settles it, since only one of them can succeed.
        Only a retry waits for the lease: by its renewal, the chosen node may be full.
        """
        meta, path = pod.metadata, f"{_path(pod)}/binding"
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": meta.name, "namespace": meta.namespace, "uid": meta.uid},
            "target": {"kind": "Node", "name": node_name},
        }
        backoff, seconds = Backoff(), FIRST_BIND_SECONDS
        is_retry, may_land_until = False, 0.0
        while True:
            try:
                await self._client.request(
                    "POST", path, binding, seconds=seconds, wait_for_lease=is_retry
                )
                return
            except ApiError as error:
                if _may_still_land(error):
                    may_land_until = time.monotonic() + MAX_REQUEST_SECONDS
                elif error.code < 500 and not is_retry:
                    raise
                log.info("A bind's outcome is unknown", v=1, pod=pod.key, err=str(error))
                settled = time.monotonic() > may_land_until
                actual = await self._node_of(pod)
                if actual == node_name:
                    return
                if actual is None:
                    raise ApiError(404, _not_found(pod)) from error
                if actual:
                    message = f'pod {pod.name} is already assigned to node "{actual}"'
                    raise ApiError(409, message) from error
                if settled:
                    raise
            await backoff.sleep()
            is_retry, seconds = True, min(seconds * 2, MAX_REQUEST_SECONDS)

    async def binding_outcome(self, pod: Pod, node_name: str) -> bool:
        backoff = Backoff()
        may_land_until = time.monotonic() + MAX_REQUEST_SECONDS
        while True:
            settled = time.monotonic() > may_land_until
            actual = await self._node_of(pod)
            if actual != "" or settled:
                return actual == node_name
            await backoff.sleep()

    async def _node_of(self, pod: Pod) -> str | None:
        """The pod's node, or None if the pod is gone. Asks until the server says."""
        backoff = Backoff()
        while True:
            try:
                answer = await self._client.request("GET", _path(pod), seconds=FIRST_BIND_SECONDS)
                current = decode_one(Pod, answer)
                return current.spec.node_name if current.uid == pod.uid else None
            except ApiError as error:
                # Only the API server's own 404 means that the pod is gone; a proxy's does not.
                if error.code == 404 and str(error) == _not_found(pod):
                    return None
                log.info("Cannot tell yet if a pod is bound", v=1, pod=pod.key, err=str(error))
            await backoff.sleep()

    async def get(self, kind: type[O], name: str, namespace: str = "") -> O:
        return decode_one(kind, await self._repeat("GET", object_path(kind.KIND, name, namespace)))

    async def create(self, obj: O) -> O:
        """Sent once: a second try could make a second object, or fail because of the first."""
        path = collection_path(obj.KIND, obj.namespace or "default")
        body = obj.patched({"metadata": {"resourceVersion": None}}).raw
        return decode_one(type(obj), await self._client.request("POST", path, body))

    async def patch(self, obj: O, merge_patch: dict[str, Any]) -> O:
        return await self._patch(obj, _path(obj), merge_patch, MERGE_PATCH)

    async def patch_status(self, target: O, status: dict[str, Any]) -> O:
        path = f"{_path(target)}/status"
        with suppress_status(415):
            return await self._patch(target, path, {"status": status}, STRATEGIC_PATCH)
        # Custom resources have no strategic merge, so conditions are merged here.
        tries = MAX_TRIES
        while True:
            current = await self.get(type(target), target.name, target.namespace)
            if current.uid != target.uid:
                raise ApiError.replaced(target)
            tries -= 1
            with suppress_status(409) if tries else nullcontext():
                return await self.update(current.patched({"status": status}), subresource="status")

    async def _patch(self, target: O, path: str, patch: dict[str, Any], content_type: str) -> O:
        # A UID cannot be changed, so the server refuses this for any other object of the name.
        patch = patch | {"metadata": patch.get("metadata", {}) | {"uid": target.uid}}
        try:
            answer = await self._repeat("PATCH", path, patch, content_type=content_type)
        except ApiError as error:
            if error.code == 422 and "metadata.uid" in str(error):
                raise ApiError.replaced(target) from error
            raise
        return decode_one(type(target), answer)

    async def update(self, changed: O, *, subresource: str = "") -> O:
        path = f"{_path(changed)}/{subresource}" if subresource else _path(changed)
        try:
            answer = await self._client.request("PUT", path, changed.raw)
        except ApiError as error:
            is_immutable = error.code == 422 and "field is immutable" in str(error)
            if not (is_immutable and isinstance(changed, ResourceClaim)):
                raise
            answer = await claims.put_as_protobuf(self._client, changed, path, error)
        return decode_one(type(changed), answer)

    async def delete(self, target: Object) -> None:
        await self._repeat("DELETE", _path(target), {"preconditions": {"uid": target.uid}})

    def record_event(self, event: Event) -> None:
        self.events.record(event)

    async def _repeat(self, method: str, path: str, body: object = b"", **options: Any) -> bytes:
        send = partial(self._client.request, method, path, body, **options)
        return await Backoff().retry(send, MAX_TRIES)


def _path(obj: Object) -> str:
    return object_path(obj.KIND, obj.name, obj.namespace)


def _not_found(pod: Pod) -> str:
    return f'pods "{pod.name}" not found'


def _may_still_land(error: ApiError) -> bool:
    """Whether someone on the way, or etcd, may still be working on the request."""
    if isinstance(error, NoAnswer):
        return error.sent
    return error.code in (408, 502, 503, 504) or (error.code == 500 and "etcd" in str(error))
