"""Where objects live on the server, and how they are listed and decoded."""

import os
import re
from collections.abc import Callable
from functools import partial
from typing import Generic, Self, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from kubesched.apiclient.client import Client
from kubesched.apiclient.credentials import Credentials
from kubesched.apiclient.kubeconfig import find_target
from kubesched.framework import log
from kubesched.framework.api import ApiError, O
from kubesched.manifests.limits import MAX_DEPTH
from kubesched.objects import Kind
from kubesched.scheduler.offline_loop import OfflineLoop
from kubesched.scheduler.release import FoundVersion

T = TypeVar("T")

PAGE_SIZE = 500
REVIEW_SECONDS = 10.0
UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"
UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)

_ESCAPE = re.compile(rb"(?i)\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)")
_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[\[\]{}]')
_YEAR_OUT_OF_RANGE = re.compile(rb'"(?:(-\d{4}|0000)|\d{5})-\d\d-\d\dT\d\d:\d\d:\d\dZ"')


class Forbidden(ApiError):
    """The server has this kind, and the user may not read it."""


class NotServed(ApiError):
    """The server does not have this kind, in this version."""


class Identifiers(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    managed_fields: msgspec.Raw = msgspec.Raw()
    next_page: str = msgspec.field(default="", name="continue")
    """Of a list."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}".lstrip("/")


class _Head(msgspec.Struct, gc=False):
    metadata: Identifiers = msgspec.field(default_factory=Identifiers)


class _ListPage(_Head):
    items: list[msgspec.Raw] | None = None


class _Discovery(msgspec.Struct):
    resources: list[dict[str, object]] = []


class AccessDecision(msgspec.Struct):
    allowed: bool = False
    reason: str = ""


class _Review(msgspec.Struct, Generic[T]):
    status: T


_decode_head = msgspec.json.Decoder(_Head).decode


def collection_path(kind: Kind, namespace: str = "") -> str:
    if namespace and kind.namespaced:
        return f"{_root(kind)}/namespaces/{quote(namespace, safe='')}/{kind.plural}"
    return f"{_root(kind)}/{kind.plural}"


def object_path(kind: Kind, name: str, namespace: str = "") -> str:
    return f"{collection_path(kind, namespace)}/{quote(name, safe='')}"


def with_query(path: str, **query: str | int) -> str:
    return f"{path}?{urlencode({key: value for key, value in query.items() if value})}"


def _root(kind: Kind) -> str:
    return f"/apis/{kind.api_version}" if "/" in kind.api_version else f"/api/{kind.api_version}"


async def list_objects(
    client: Client, cls: type[O], kind: Kind, add: Callable[[O], None], namespace: str, fields: str
) -> tuple[str, set[str]]:
    """One consistent list, as of now. A 410 means that it took too long and must start again.

    Returns its version, and the keys of the objects that could not be decoded for `add`.
    """
    unreadable = set()
    query: dict[str, str | int] = {"limit": PAGE_SIZE, "fieldSelector": fields}
    while True:
        path = with_query(collection_path(kind, namespace), **query)
        try:
            page = decode_answer(await client.request("GET", path, seconds=65), _ListPage)
        except ApiError as error:
            raise await classified(client, kind, error) from None
        for item in map(bytes, page.items or ()):
            identifiers = identify(item)
            if (decoded := decode_object(cls, item, identifiers)) is None:
                unreadable.add(identifiers.key)
            else:
                add(decoded)
        if not page.metadata.next_page:
            return page.metadata.resource_version, unreadable
        query["continue"] = page.metadata.next_page


async def classified(client: Client, kind: Kind, error: ApiError) -> ApiError:
    """The server authorizes first, so it answers 403 even for a kind that it does not have.

    A 404 needs confirming too. A stray one from a proxy must not pass for an empty cluster.
    """
    if error.code in (403, 404) and not await is_served(client, kind):
        return NotServed(404, f"the server does not serve {kind.plural} in {kind.api_version}")
    return Forbidden(403, str(error)) if error.code == 403 else error


async def newest_served(client: Client, kind: Kind) -> Kind:
    """The kind in the newest of its versions that the server has, or as it is if it has none."""
    for api_version in kind.api_versions if kind.older_versions else ():
        if await is_served(client, served := kind._replace(api_version=api_version)):
            return served
    return kind


async def is_served(client: Client, kind: Kind) -> bool:
    try:
        discovery = decode_answer(await client.request("GET", _root(kind)), _Discovery)
    except ApiError as error:
        if error.code == 403:
            return True
        if error.code == 404 and kind.group:
            # A real server always has the core group.
            await client.request("GET", "/api/v1")
            return False
        raise
    return any(resource.get("name") == kind.plural for resource in discovery.resources)


async def server_version(client: Client) -> FoundVersion | None:
    """The release that the server is, or emulates. None if it will not say."""
    try:
        info = decode_answer(await client.request("GET", "/version", seconds=10), dict[str, object])
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        log.warning("Cannot read the API server's version. Give --emulated-version", err=str(error))
        return None
    major = info.get("emulationMajor") or info.get("major", "")
    minor = info.get("emulationMinor") or info.get("minor", "")
    # Some providers write the minor as "33+".
    return FoundVersion(f"{major}.{minor}".rstrip("+"), "the API server's version")


async def review(client: Client, kind: Kind, spec: object, status: type[T]) -> T:
    """The server's answer to a TokenReview or the like."""
    question = {"apiVersion": kind.api_version, "kind": kind.name, "spec": spec}
    answer = await client.request("POST", collection_path(kind), question, seconds=REVIEW_SECONDS)
    return decode_answer(answer, _Review[status]).status  # type: ignore[valid-type]


def decode_answer(answer: bytes, shape: type[T]) -> T:
    try:
        return decode_with_repair(lambda data: msgspec.json.decode(data, type=shape), answer)
    except UNREADABLE as error:
        raise ApiError(502, f"the answer is not an API server's: {error}") from None


def identify(data: bytes) -> Identifiers:
    return decode_with_repair(_decode_head, data).metadata


def decode_object(cls: type[O], data: bytes, identifiers: Identifiers) -> O | None:
    """Returns None for an object that cannot be decoded, after reporting it."""
    # managedFields are often half of an object. An update without them keeps the server's.
    if identifiers.managed_fields:
        data = data.replace(b',"managedFields":' + bytes(identifiers.managed_fields), b"", 1)
    try:
        # msgspec skips the fields that it does not need, so invalid UTF-8 would fail only in `raw`.
        return decode_with_repair(cls.from_json, _as_utf8(data))
    except UNREADABLE as error:
        key = identifiers.key
        log.error("Cannot decode an object", kind=cls.KIND.name, object=key, err=str(error))
        return None


def decode_one(cls: type[O], answer: bytes) -> O:
    decoded = decode_object(cls, answer, decode_answer(answer, _Head).metadata)
    if decoded is None:
        raise ApiError(502, f"cannot decode the {cls.KIND.name} that the server sent")
    return decoded


def decode_with_repair(decode: Callable[[bytes], T], data: bytes) -> T:
    """Reads JSON that an API server accepts and Python cannot. Raises one of `UNREADABLE`.

    Anyone who may write one object can store such text, and one object must not spoil a whole list.
    The repair works on the text because neither msgspec nor `json` can parse it.
    """
    try:
        return decode(data)
    except UNREADABLE:
        # Like Go, read a stray byte or half a surrogate pair as U+FFFD.
        data = _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], _as_utf8(data))
        return decode(_without_deep_values(_YEAR_OUT_OF_RANGE.sub(_nearest_time, data)))


def _as_utf8(data: bytes) -> bytes:
    return data.decode(errors="replace").encode()


def _nearest_time(found: re.Match[bytes]) -> bytes:
    return b'"0001-01-01T00:00:00Z"' if found[1] else b'"9999-12-31T23:59:59Z"'


def _without_deep_values(data: bytes) -> bytes:
    """Replaces values nested `MAX_DEPTH` deep with null. Scheduling reads none of them."""
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == MAX_DEPTH:
                kept += [data[start : token.start()], b"null"]
        elif token[0] in (b"]", b"}"):
            if depth == MAX_DEPTH:
                start = token.end()
            depth -= 1
    return b"".join([*kept, data[start:]])


class ClusterReader:
    """A context manager with blocking calls, which sends nothing but GET. It can be entered again.

    A bad kubeconfig raises `InputError`. Reads raise `Forbidden`, `NotServed`, or their base
    class `ApiError` for anything else.
    """

    def __init__(
        self, kubeconfig: str | os.PathLike[str] | None = None, context: str | None = None
    ) -> None:
        self.credentials = Credentials(partial(find_target, kubeconfig, context), interactive=True)
        self.server = self.credentials.target.cluster.server
        self.namespace = self.credentials.target.namespace
        """The context's namespace, or "default"."""

    def __enter__(self) -> Self:
        self._client, self._loop = Client(self.credentials), OfflineLoop()
        self._wait = self._loop.run_until_complete
        return self

    def __exit__(self, *_: object) -> None:
        with self._loop:
            self._wait(self._client.close())

    def version(self) -> FoundVersion | None:
        return self._wait(server_version(self._client))

    def get(self, cls: type[O], name: str, namespace: str = "") -> O | None:
        """Returns None if there is no such object."""
        kind = self._wait(newest_served(self._client, cls.KIND))
        path = object_path(kind, name, namespace or self.namespace)
        try:
            return decode_one(cls, self._wait(self._client.request("GET", path)))
        except ApiError as error:
            if error.code == 404 and self._wait(is_served(self._client, kind)):
                return None
            raise self._wait(classified(self._client, kind, error)) from None

    def list_objects(
        self, cls: type[O], *, namespace: str = "", field_selector: str = ""
    ) -> list[O]:
        """An object that cannot be decoded is logged and left out."""
        found: list[O] = []
        kind = self._wait(newest_served(self._client, cls.KIND))
        self._wait(list_objects(self._client, cls, kind, found.append, namespace, field_selector))
        return found
