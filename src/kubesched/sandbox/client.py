"""A small synchronous API client on plain dicts, for setting up and inspecting a sandbox.

A kind is named as in a manifest (`Pod`), with its group where that is ambiguous
(`Event.events.k8s.io`). Where a kind has namespaces, `default` is meant unless one is given.
"""

import http.client
import json
import select
import ssl
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

Object = dict[str, Any]
Objects = list[Object]
T = TypeVar("T")
R = TypeVar("R")

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_PARALLEL_REQUESTS = 8


class ApiError(Exception):
    """The API server refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


class _Resource(NamedTuple):
    api_version: str
    kind: str
    plural: str
    namespaced: bool


def wait_until(
    condition: Callable[[], T | None], what: str = "", *, timeout: float = 60, every: float = 0.05
) -> T:
    """Polls until `condition` gives a true value, and returns that value."""
    deadline = time.monotonic() + timeout
    while True:
        started = time.monotonic()
        if value := condition():
            return value
        now = time.monotonic()
        if now > deadline:
            raise TimeoutError(f"Waited {timeout:g} s in vain for {what or condition}")
        # A costly condition, such as a long list, must not starve what it waits for.
        time.sleep(max(every, min(2 * (now - started), 2)))


class Client:
    """Talks to one API server on loopback. Threads may share it."""

    def __init__(self, port: int, certificate: Path, token: str) -> None:
        self._port = port
        self._tls = ssl.create_default_context(cafile=certificate)
        self._authorization = {"Authorization": f"Bearer {token}"}
        self._idle: list[http.client.HTTPSConnection] = []
        self._resources: dict[str, _Resource] = {}

    def create(self, obj: Object, *, status: bool = False) -> Object:
        """Creates an object. With `status`, also writes the status that creation drops."""
        kind, namespace = _kind_of(obj), obj["metadata"].get("namespace", "default")
        created: Object = self.request("POST", self.path(kind, namespace=namespace), obj)
        if status and obj.get("status"):
            return self.patch_status(kind, created["metadata"]["name"], obj["status"], namespace)
        return created

    def create_many(self, objects: Iterable[Object], *, status: bool = False) -> Objects:
        """Creates objects in parallel, so in no fixed order, and returns them in the given one."""
        return in_parallel(lambda obj: self.create(obj, status=status), objects)

    def get(self, kind: str, name: str, namespace: str = "default") -> Object:
        found: Object = self.request("GET", self.path(kind, name, namespace))
        return found

    def find(self, kind: str, name: str, namespace: str = "default") -> Object | None:
        """Like `get`, but gives None for an object that does not exist."""
        try:
            return self.get(kind, name, namespace)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(self, kind: str, namespace: str | None = None, **query: str) -> Objects:
        """Lists one namespace or all. `query` takes `labelSelector`, `fieldSelector` and so on."""
        resource = self._resource(kind)
        page = self.request("GET", f"{self.path(kind, namespace=namespace)}?{urlencode(query)}")
        header = {"apiVersion": resource.api_version, "kind": resource.kind}
        return [header | item for item in page["items"]]

    def watch(
        self, kind: str, *, accept: str = "application/json", **query: str
    ) -> Iterator[tuple[str, Object]]:
        """Yields (`ADDED`, object) for what exists, then each change, until the server hangs up."""
        path = f"{self.path(kind)}?{urlencode({'watch': 'true', **query})}"
        with closing(self._connect(timeout=None)) as connection:
            connection.request("GET", path, headers=self._authorization | {"Accept": accept})
            response = connection.getresponse()
            if response.status != 200:
                raise ApiError(response.status, response.read().decode())
            for line in response:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"]["code"], event["object"]["message"])
                yield event["type"], event["object"]

    def patch(self, kind: str, name: str, patch: Object, namespace: str = "default") -> Object:
        """Applies a JSON merge patch: None removes a field, and a list replaces the old one."""
        patched: Object = self.request("PATCH", self.path(kind, name, namespace), patch)
        return patched

    def patch_status(
        self, kind: str, name: str, status: Object, namespace: str = "default"
    ) -> Object:
        path = f"{self.path(kind, name, namespace)}/status"
        patched: Object = self.request("PATCH", path, {"status": status})
        return patched

    def delete(
        self, kind: str, name: str, namespace: str = "default", *, grace: int | None = 0
    ) -> None:
        """Deletes at once. With `grace=None`, a bound pod stays Terminating, as under kubectl."""
        self.request("DELETE", self.path(kind, name, namespace), {"gracePeriodSeconds": grace})

    def path(self, kind: str, name: str | None = None, namespace: str | None = None) -> str:
        resource = self._resource(kind)
        parts = ["/apis" if "/" in resource.api_version else "/api", resource.api_version]
        if resource.namespaced and namespace:
            parts += ["namespaces", quote(namespace, safe="")]
        parts.append(resource.plural)
        if name is not None:
            parts.append(quote(name, safe=""))
        return "/".join(parts)

    def request(
        self, method: str, path: str, body: Any = None, *, accept: str = "application/json"
    ) -> Any:
        """Sends any request, and returns the decoded JSON or else the text."""
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = self._authorization | {"Accept": accept, "Content-Type": content_type}
        connection = self._take_connection()
        try:
            connection.request(method, path, body and json.dumps(body).encode(), headers)
            response = connection.getresponse()
            data = response.read()
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)
        is_json = "json" in response.getheader("Content-Type", "")
        answer: Any = json.loads(data) if is_json else data.decode()
        if response.status >= 400:
            raise ApiError(response.status, answer.get("message", "") if is_json else answer)
        return answer

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _connect(self, timeout: float | None) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(
            "127.0.0.1", self._port, context=self._tls, timeout=timeout
        )

    def _take_connection(self) -> http.client.HTTPSConnection:
        with suppress(IndexError):
            while True:
                connection = self._idle.pop()
                if connection.sock and not _has_hung_up(connection):
                    return connection
                connection.close()
        return self._connect(timeout=120)

    def _resource(self, kind: str) -> _Resource:
        if kind not in self._resources:
            self._resources = dict(self._discover())
        if kind not in self._resources:
            raise ApiError(404, f"the server has no kind {kind}")
        return self._resources[kind]

    def _discover(self) -> Iterator[tuple[str, _Resource]]:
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
                    resource = _Resource(api_version, kind, entry["resource"], namespaced)
                    yield kind, resource
                    yield f"{kind}.{name}", resource
                    yield f"{kind}.{api_version}", resource


def in_parallel(action: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Maps over `items` with as many requests under way as a local API server can use."""
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        return list(pool.map(action, items))


def _has_hung_up(connection: http.client.HTTPConnection) -> bool:
    poller = select.poll()
    poller.register(connection.sock, select.POLLIN)
    return bool(poller.poll(0))


def _kind_of(obj: Object) -> str:
    return f"{obj['kind']}.{obj['apiVersion']}"
