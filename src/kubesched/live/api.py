"""The core's write interface, on a real API server."""

import asyncio
import math
import time
from typing import Any

import msgspec

from kubesched.apiclient.client import (
    JSON,
    MERGE_PATCH,
    STRATEGIC_PATCH,
    Client,
    NoAnswer,
    is_transient,
)
from kubesched.apiclient.pacing import Backoff
from kubesched.apiclient.resources import O, collection_path, decode_one, object_path
from kubesched.framework import log
from kubesched.framework.api import ApiError, Event
from kubesched.live import claims
from kubesched.live.events import EventRecorder
from kubesched.objects import Object, Pod
from kubesched.objects.devices import ResourceClaim
from kubesched.scheduler.extenders import Transport, TransportFactory
from kubesched.scheduler.schema import ExtenderSection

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
        self._cancelled_at = -math.inf

    @property
    def binds_may_still_land(self) -> bool:
        """Whether a bind may yet land: one under way, or one cancelled before its answer came."""
        return (
            self.binds_under_way > 0 or time.monotonic() < self._cancelled_at + MAX_REQUEST_SECONDS
        )

    async def bind(self, pod: Pod, node_name: str) -> None:
        self.binds_under_way += 1
        try:
            await self._bind(pod, node_name)
        except asyncio.CancelledError:
            self._cancelled_at = time.monotonic()
            raise
        finally:
            self.binds_under_way -= 1

    async def _bind(self, pod: Pod, node_name: str) -> None:
        try:
            await self._post_binding(pod, node_name, FIRST_BIND_SECONDS, is_retry=False)
        except ApiError as error:
            if not _may_have_been_written(error):
                raise
            log.info("A bind's outcome is unknown", v=1, pod=pod.key, err=str(error))
            await self._resolve_bind(pod, node_name, error)

    async def _post_binding(
        self, pod: Pod, node_name: str, seconds: float, *, is_retry: bool
    ) -> None:
        """Only a retry waits for the lease: by its renewal, the chosen node may be full."""
        meta = pod.metadata
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": meta.name, "namespace": meta.namespace, "uid": meta.uid},
            "target": {"kind": "Node", "name": node_name},
        }
        path = f"{_path(pod)}/binding"
        body = msgspec.json.encode(binding)
        await self._client.request("POST", path, body, seconds=seconds, wait_for_lease=is_retry)

    async def _resolve_bind(self, pod: Pod, node_name: str, error: ApiError) -> None:
        """Find out whether a bind that gave no clear answer was carried out.

        That the pod has no node yet proves nothing while the request may still be on its way.
        Sending the same bind again settles it, since only one of them can succeed.
        """
        backoff = Backoff()
        seconds = FIRST_BIND_SECONDS
        may_land_until = 0.0
        while True:
            if _may_still_land(error):
                may_land_until = time.monotonic() + MAX_REQUEST_SECONDS
            settled = time.monotonic() > may_land_until
            actual = await self._node_of(pod)
            if actual == node_name:
                return
            if actual is None:
                raise ApiError(404, _not_found(pod))
            if actual:
                raise ApiError(409, f'pod {pod.name} is already assigned to node "{actual}"')
            if settled:
                raise error
            await backoff.sleep()
            seconds = min(seconds * 2, MAX_REQUEST_SECONDS)
            try:
                await self._post_binding(pod, node_name, seconds, is_retry=True)
                return
            except ApiError as again:
                error = again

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
        body = msgspec.json.encode(obj.patched({"metadata": {"resourceVersion": None}}).raw)
        return decode_one(type(obj), await self._client.request("POST", path, body))

    async def patch(self, obj: O, merge_patch: dict[str, Any]) -> O:
        return await self._patch(obj, _path(obj), merge_patch, MERGE_PATCH)

    async def patch_status(self, target: O, status: dict[str, Any]) -> O:
        path = f"{_path(target)}/status"
        try:
            return await self._patch(target, path, {"status": status}, STRATEGIC_PATCH)
        except ApiError as error:
            if error.code != 415:
                raise
        return await self._patch_custom_status(target, status)

    async def _patch(self, target: O, path: str, patch: dict[str, Any], content_type: str) -> O:
        # A UID cannot be changed, so the server refuses this for any other object of the name.
        metadata = patch.get("metadata", {}) | {"uid": target.uid}
        try:
            answer = await self._repeat("PATCH", path, patch | {"metadata": metadata}, content_type)
        except ApiError as error:
            if error.code == 422 and "metadata.uid" in str(error):
                raise ApiError.replaced(target) from error
            raise
        return decode_one(type(target), answer)

    async def _patch_custom_status(self, target: O, status: dict[str, Any]) -> O:
        """Custom resources have no strategic merge, so conditions are merged here."""
        tries = MAX_TRIES
        while True:
            current = await self.get(type(target), target.name, target.namespace)
            if current.uid != target.uid:
                raise ApiError.replaced(target)
            try:
                return await self.update(current.patched({"status": status}), subresource="status")
            except ApiError as error:
                tries -= 1
                if error.code != 409 or not tries:
                    raise

    async def update(self, changed: O, *, subresource: str = "") -> O:
        path = f"{_path(changed)}/{subresource}" if subresource else _path(changed)
        try:
            answer = await self._client.request("PUT", path, msgspec.json.encode(changed.raw))
        except ApiError as error:
            if not (isinstance(changed, ResourceClaim) and claims.may_be_due_to_json(error)):
                raise
            answer = await claims.put_as_protobuf(self._client, changed, path, error)
        return decode_one(type(changed), answer)

    async def delete(self, target: Object) -> None:
        await self._repeat("DELETE", _path(target), {"preconditions": {"uid": target.uid}})

    def record_event(self, event: Event) -> None:
        self.events.record(event)

    async def _repeat(
        self, method: str, path: str, body: object = None, content_type: str = JSON
    ) -> bytes:
        """For requests that do no harm when carried out twice."""
        data = b"" if body is None else msgspec.json.encode(body)
        backoff = Backoff()
        tries = MAX_TRIES
        while True:
            try:
                return await self._client.request(method, path, data, content_type=content_type)
            except ApiError as error:
                tries -= 1
                if not tries or not is_transient(error):
                    raise
            await backoff.sleep()


def with_lease_check(transport: TransportFactory, client: Client) -> TransportFactory:
    """An extender's bind is a write too, so it needs the lease as ours do."""

    def connect(section: ExtenderSection) -> Transport:
        post = transport(section)

        async def post_if_leading(verb: str, body: bytes) -> bytes:
            if verb == section.bind_verb:
                client.require_lease()
            return await post(verb, body)

        return post_if_leading

    return connect


def _path(obj: Object) -> str:
    return object_path(obj.KIND, obj.name, obj.namespace)


def _not_found(pod: Pod) -> str:
    return f'pods "{pod.name}" not found'


def _may_have_been_written(error: ApiError) -> bool:
    return error.code >= 500 or _may_still_land(error)


def _may_still_land(error: ApiError) -> bool:
    """Whether someone on the way, or etcd, may still be working on the request."""
    if isinstance(error, NoAnswer):
        return error.sent
    return error.code in (408, 502, 503, 504) or (error.code == 500 and "etcd" in str(error))
