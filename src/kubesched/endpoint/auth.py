"""Who is asking, and whether they may. The API server decides both."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import msgspec

from kubesched.apiclient.client import Client
from kubesched.apiclient.credentials import Credentials
from kubesched.apiclient.resources import collection_path, decode_answer
from kubesched.framework import log
from kubesched.framework.api import ApiError
from kubesched.objects import Kind

T = TypeVar("T")

MAX_CACHED = 4096
REVIEW_SECONDS = 10.0
_REVIEWS_PER_SECOND = 200
_AUTHENTICATED = "system:authenticated"
_UNAUTHENTICATED = "system:unauthenticated"
_TOKEN_REVIEW = Kind("authentication.k8s.io/v1", "TokenReview", "tokenreviews")
_ACCESS_REVIEW = Kind("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews")
_CLUSTER_CA = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"


@dataclass(frozen=True)
class AuthSettings:
    authentication: Credentials | None = None
    """With none, a token makes no difference."""
    authorization: Credentials | None = None
    """With none, only the open paths are allowed, and everything to `system:masters`."""
    open_paths: Sequence[str] = ("/healthz", "/readyz", "/livez")
    """A trailing * stands for anything."""
    token_ttl: float = 10
    allowed_ttl: float = 10
    denied_ttl: float = 10
    skip_lookup: bool = False


class UserInfo(msgspec.Struct):
    username: str = ""
    groups: tuple[str, ...] = ()
    uid: str = ""
    extra: dict[str, list[str]] | None = None


ANONYMOUS = UserInfo("system:anonymous", (_UNAUTHENTICATED,))


class AccessDecision(msgspec.Struct):
    allowed: bool = False
    reason: str = ""


class _TokenStatus(msgspec.Struct):
    authenticated: bool = False
    user: UserInfo = msgspec.field(default_factory=UserInfo)


class _Review(msgspec.Struct, Generic[T]):
    status: T


class _ConfigMap(msgspec.Struct):
    data: dict[str, str] = {}


class _ReviewCache(Generic[T]):
    """Recent answers, by a digest of the question, so that no token stays in memory."""

    def __init__(self, ttl: Callable[[T], float]) -> None:
        self._ttl = ttl
        self._entries: dict[bytes, tuple[float, T]] = {}

    async def get(self, question: object, ask: Callable[[object], Awaitable[T]]) -> T:
        key, entries = hashlib.sha256(msgspec.json.encode(question)).digest(), self._entries
        if key in entries and time.monotonic() < entries[key][0]:
            return entries[key][1]
        answer = await ask(question)
        entries.pop(key, None)
        if len(entries) >= MAX_CACHED:
            del entries[next(iter(entries))]
        entries[key] = time.monotonic() + self._ttl(answer), answer
        return answer


class AccessControl:
    """Belongs to the running event loop."""

    def __init__(self, settings: AuthSettings) -> None:
        self._settings = settings
        self._authentication = _client(settings.authentication)
        self._authorization = _client(settings.authorization)
        self._tokens: _ReviewCache[_TokenStatus] = _ReviewCache(lambda _: settings.token_ttl)
        self._verdicts: _ReviewCache[AccessDecision] = _ReviewCache(
            lambda verdict: settings.allowed_ttl if verdict.allowed else settings.denied_ttl
        )

    async def close(self) -> None:
        for client in filter(None, (self._authentication, self._authorization)):
            await client.close()

    async def authenticate(
        self, certificate: dict[str, Any] | None, header: str
    ) -> UserInfo | None:
        """`certificate` has been verified. None comes back for credentials that are refused."""
        subject = [pair for part in (certificate or {}).get("subject", ()) for pair in part]
        if name := dict(subject).get("commonName"):
            groups = tuple(value for key, value in subject if key == "organizationName")
            return _authenticated(UserInfo(name, groups))
        scheme, _, rest = header.strip().partition(" ")
        token = rest.partition(" ")[0]
        if scheme.lower() != "bearer" or not token or self._authentication is None:
            return ANONYMOUS
        if not token.isascii():
            return None
        ask = partial(_review, self._authentication, _TOKEN_REVIEW, _TokenStatus)
        try:
            status = await self._tokens.get({"token": token}, ask)
        except ApiError as error:
            log.error("Unable to authenticate the request", err=str(error))
            return None
        return _authenticated(status.user) if status.authenticated else None

    async def authorize(self, user: UserInfo, verb: str, path: str) -> AccessDecision:
        """Raises `ApiError` if the API server cannot say."""
        if "system:masters" in user.groups or self._is_open(path):
            return AccessDecision(allowed=True)
        if self._authorization is None:
            return AccessDecision()
        spec = {
            "nonResourceAttributes": {"path": path, "verb": verb},
            "user": user.username,
            "groups": user.groups,
            "uid": user.uid,
            "extra": user.extra,
        }
        ask = partial(_review, self._authorization, _ACCESS_REVIEW, AccessDecision)
        return await self._verdicts.get(spec, ask)

    async def cluster_ca(self) -> str:
        """The authorities that the cluster trusts for clients, as PEM. Raises `ApiError`."""
        if self._authentication is None or self._settings.skip_lookup:
            return ""
        try:
            found = await _ask(self._authentication, "GET", _CLUSTER_CA, b"", _ConfigMap)
        except ApiError as error:
            if error.code == 404:
                return ""
            raise
        return found.data.get("client-ca-file", "")

    def _is_open(self, path: str) -> bool:
        path = path.removeprefix("/")
        patterns = (each.removeprefix("/") for each in self._settings.open_paths)
        return any(
            path.startswith(each[:-1]) if each.endswith("*") else path == each for each in patterns
        )


def _client(credentials: Credentials | None) -> Client | None:
    if credentials is None:
        return None
    return Client(credentials, qps=_REVIEWS_PER_SECOND, burst=2 * _REVIEWS_PER_SECOND)


def _authenticated(user: UserInfo) -> UserInfo:
    if user.username == ANONYMOUS.username or {_AUTHENTICATED, _UNAUTHENTICATED} & {*user.groups}:
        return user
    return msgspec.structs.replace(user, groups=(*user.groups, _AUTHENTICATED))


async def _review(client: Client, kind: Kind, status: type[T], spec: object) -> T:
    body = msgspec.json.encode({"apiVersion": kind.api_version, "kind": kind.name, "spec": spec})
    shape = _Review[status]  # type: ignore[valid-type]
    return (await _ask(client, "POST", collection_path(kind), body, shape)).status


async def _ask(client: Client, method: str, path: str, body: bytes, answer: type[T]) -> T:
    try:
        async with asyncio.timeout(REVIEW_SECONDS):
            return decode_answer(await client.request(method, path, body), answer)
    except TimeoutError as error:
        raise ApiError(0, f"no answer from {client.server}: timed out") from error
