"""Blocking calls to `apiclient` on plain dicts, for setting up and inspecting a control plane.

A kind is named as in a manifest (`Pod`), with its group where that is ambiguous
(`Event.events.k8s.io`). Where a kind has namespaces, `default` is meant unless one is given.
"""

import asyncio
import json
import math
import queue
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from kubesched.apiclient.client import JSON, MERGE_PATCH, Client
from kubesched.apiclient.credentials import Credentials
from kubesched.apiclient.kubeconfig import KubeconfigCluster, KubeconfigUser, ServerAndUser
from kubesched.apiclient.resources import collection_path, object_path, with_query
from kubesched.framework.api import ApiError
from kubesched.objects import Kind

Json = dict[str, Any]
JsonList = list[Json]
T = TypeVar("T")
R = TypeVar("R")

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_PARALLEL_REQUESTS = 8


class BlockingClient:
    """Talks to one server on loopback. Threads may share it. Calls raise `ApiError`."""

    def __init__(self, port: int, certificate: Path, token: str) -> None:
        cluster = KubeconfigCluster(f"https://127.0.0.1:{port}", str(certificate))
        target = ServerAndUser(cluster, KubeconfigUser(token), "default", "the sandbox")

        async def connect() -> Client:
            return Client(Credentials(lambda: target))

        self._client = _submit(connect()).result()
        self._kinds: dict[str, Kind] = {}

    def create(self, obj: Json, *, status: bool = False) -> Json:
        """Creates an object. With `status`, also writes the status that creation drops."""
        kind, namespace = _kind_of(obj), obj["metadata"].get("namespace", "default")
        created: Json = self.request("POST", self.path(kind, namespace=namespace), obj)
        if status and obj.get("status"):
            return self.patch_status(kind, created["metadata"]["name"], obj["status"], namespace)
        return created

    def create_many(self, objects: Iterable[Json], *, status: bool = False) -> JsonList:
        """Creates objects in parallel, so in no fixed order, and returns them in the given one."""
        return in_parallel(lambda obj: self.create(obj, status=status), objects)

    def get(self, kind: str, name: str, namespace: str = "default") -> Json:
        found: Json = self.request("GET", self.path(kind, name, namespace))
        return found

    def find(self, kind: str, name: str, namespace: str = "default") -> Json | None:
        """Like `get`, but gives None for an object that does not exist."""
        try:
            return self.get(kind, name, namespace)
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    def list(self, kind: str, namespace: str | None = None, **query: str) -> JsonList:
        """Lists one namespace or all. `query` takes `labelSelector`, `fieldSelector` and so on."""
        page = self.request("GET", with_query(self.path(kind, namespace=namespace), **query))
        header = {"apiVersion": self._kind(kind).api_version, "kind": self._kind(kind).name}
        return [header | item for item in page["items"]]

    def watch(self, kind: str, *, accept: str = JSON, **query: str) -> Iterator[tuple[str, Json]]:
        """Yields (`ADDED`, object) for what exists, then each change, until the server hangs up."""
        path = with_query(self.path(kind), watch="true", **query)
        pieces: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        watching = _submit(
            self._client.request(
                "GET", path, accept=accept, seconds=math.inf, tries=1, stream=pieces.put
            )
        )
        watching.add_done_callback(lambda _: pieces.put(None))
        try:
            partial_line = b""
            while (piece := pieces.get()) is not None:
                *lines, partial_line = (partial_line + piece).split(b"\n")
                for event in map(json.loads, lines):
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], event["object"]["message"])
                    yield event["type"], event["object"]
            watching.result()
        finally:
            watching.cancel()

    def patch(self, kind: str, name: str, patch: Json, namespace: str = "default") -> Json:
        """Applies a JSON merge patch: None removes a field, and a list replaces the old one."""
        patched: Json = self.request("PATCH", self.path(kind, name, namespace), patch)
        return patched

    def patch_status(self, kind: str, name: str, status: Json, namespace: str = "default") -> Json:
        path = f"{self.path(kind, name, namespace)}/status"
        patched: Json = self.request("PATCH", path, {"status": status})
        return patched

    def delete(
        self, kind: str, name: str, namespace: str = "default", *, grace: int | None = 0
    ) -> None:
        """Deletes at once. With `grace=None`, a bound pod stays Terminating, as under kubectl."""
        self.request("DELETE", self.path(kind, name, namespace), {"gracePeriodSeconds": grace})

    def path(self, kind: str, name: str | None = None, namespace: str | None = None) -> str:
        if name is None:
            return collection_path(self._kind(kind), namespace or "")
        return object_path(self._kind(kind), name, namespace or "")

    def request(self, method: str, path: str, body: Any = None, *, accept: str = JSON) -> Any:
        """Sends any request, once, and returns the decoded JSON."""
        return json.loads(self._send(method, path, body, accept))

    def is_ready(self) -> bool:
        with suppress(ApiError):
            return bool(self._send("GET", "/readyz"))
        return False

    def close(self) -> None:
        _submit(self._client.close()).result()

    def _send(self, method: str, path: str, body: Any = None, accept: str = JSON) -> bytes:
        data = b"" if body is None else json.dumps(body).encode()
        content_type = MERGE_PATCH if method == "PATCH" else JSON
        sending = self._client.request(
            method, path, data, content_type=content_type, accept=accept, seconds=120, tries=1
        )
        return _submit(sending).result()

    def _kind(self, name: str) -> Kind:
        if name not in self._kinds:
            self._kinds = dict(self._discover())
        if name not in self._kinds:
            raise ApiError(404, f"the server has no kind {name}")
        return self._kinds[name]

    def _discover(self) -> Iterator[tuple[str, Kind]]:
        """Yields the names of each kind. The core group and preferred versions come last."""
        groups = [
            group
            for root in ("/apis", "/api")
            for group in self.request("GET", root, accept=_DISCOVERY)["items"]
        ]
        for group in groups:
            name = group["metadata"].get("name", "")
            for version in reversed(group["versions"]):
                api_version = f"{name}/{version['version']}".lstrip("/")
                for entry in version.get("resources", []):
                    kind = entry.get("responseKind", {}).get("kind", "")
                    namespaced = entry["scope"] == "Namespaced"
                    resource = Kind(api_version, kind, entry["resource"], namespaced)
                    yield kind, resource
                    yield f"{kind}.{name}", resource
                    yield f"{kind}.{api_version}", resource


def in_parallel(action: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Maps over `items` with as many threads as a local API server can serve."""
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        return list(pool.map(action, items))


def _submit(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(coroutine, _shared_loop())


@cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    """It lasts as long as the process, so a thread may still use a client that was closed."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sandbox-client", daemon=True).start()
    return loop


def _kind_of(obj: Json) -> str:
    return f"{obj['kind']}.{obj['apiVersion']}"
