"""Who is asking, and whether they may. The API server decides both."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import msgspec

from kubesched.apiclient.client import Client, suppress_status
from kubesched.apiclient.resources import REVIEW_SECONDS, AccessDecision, decode_answer, review
from kubesched.framework import log
from kubesched.framework.api import ApiError
from kubesched.objects import Kind

T = TypeVar("T")

MAX_CACHED = 4096
_AUTHENTICATED = "system:authenticated"
_UNAUTHENTICATED = "system:unauthenticated"
_TOKEN_REVIEW = Kind("authentication.k8s.io/v1", "TokenReview", "tokenreviews")
_ACCESS_REVIEW = Kind("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews")
_CLUSTER_CA = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"


class UserInfo(msgspec.Struct):
    username: str = ""
    groups: tuple[str, ...] = ()
    uid: str = ""
    extra: dict[str, list[str]] | None = None


ANONYMOUS = UserInfo("system:anonymous", (_UNAUTHENTICATED,))


class _TokenStatus(msgspec.Struct):
    authenticated: bool = False
    user: UserInfo = msgspec.field(default_factory=UserInfo)


class _ConfigMap(msgspec.Struct):
    data: dict[str, str] = {}


@dataclass
class AccessControl:
    authentication: Client | None = None
    """With none, a token makes no difference."""
    authorization: Client | None = None
    """With none, only the open paths are allowed, and everything to `system:masters`."""
    open_paths: Sequence[str] = ("/healthz", "/readyz", "/livez")
    """A trailing * stands for anything."""
    token_ttl: float = 10
    allowed_ttl: float = 10
    denied_ttl: float = 10
    skip_lookup: bool = False
    _answers: dict[bytes, tuple[float, Any]] = field(default_factory=dict)
    """When each expires, by a digest of the question, so that no token stays in memory."""

    async def close(self) -> None:
        for client in filter(None, (self.authentication, self.authorization)):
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
        if scheme.lower() != "bearer" or not token or self.authentication is None:
            return ANONYMOUS
        if not token.isascii():
            return None
        spec = {"token": token}
        try:
            status = await self._review(self.authentication, _TOKEN_REVIEW, spec, _TokenStatus)
        except ApiError as error:
            log.error("Unable to authenticate the request", err=str(error))
            return None
        return _authenticated(status.user) if status.authenticated else None

    async def authorize(self, user: UserInfo, verb: str, path: str) -> AccessDecision:
        """Raises `ApiError` if the API server cannot say."""
        if "system:masters" in user.groups or self._is_open(path):
            return AccessDecision(allowed=True)
        if self.authorization is None:
            return AccessDecision()
        spec = {
            "nonResourceAttributes": {"path": path, "verb": verb},
            "user": user.username,
            "groups": user.groups,
            "uid": user.uid,
            "extra": user.extra,
        }
        return await self._review(self.authorization, _ACCESS_REVIEW, spec, AccessDecision)

    async def cluster_ca(self) -> str:
        """The authorities that the cluster trusts for clients, as PEM. Raises `ApiError`."""
        if self.authentication is not None and not self.skip_lookup:
            with suppress_status(404):
                answer = await _in_time(self.authentication.request("GET", _CLUSTER_CA))
                return decode_answer(answer, _ConfigMap).data.get("client-ca-file", "")
        return ""

    async def _review(self, client: Client, kind: Kind, spec: object, status: type[T]) -> T:
        key, answers = hashlib.sha256(msgspec.json.encode([kind, spec])).digest(), self._answers
        if key in answers and time.monotonic() < answers[key][0]:
            return cast(T, answers[key][1])
        answer, ttl = await _in_time(review(client, kind, spec, status)), self.token_ttl
        if isinstance(answer, AccessDecision):
            ttl = self.allowed_ttl if answer.allowed else self.denied_ttl
        answers.pop(key, None)
        if len(answers) >= MAX_CACHED:
            del answers[next(iter(answers))]
        answers[key] = time.monotonic() + ttl, answer
        return answer

    def _is_open(self, path: str) -> bool:
        path = path.removeprefix("/")
        patterns = (each.removeprefix("/") for each in self.open_paths)
        return any(
            path.startswith(each[:-1]) if each.endswith("*") else path == each for each in patterns
        )


def _authenticated(user: UserInfo) -> UserInfo:
    if user.username == ANONYMOUS.username or {_AUTHENTICATED, _UNAUTHENTICATED} & {*user.groups}:
        return user
    return msgspec.structs.replace(user, groups=(*user.groups, _AUTHENTICATED))


async def _in_time(request: Awaitable[T]) -> T:
    try:
        return await asyncio.wait_for(request, REVIEW_SECONDS)
    except TimeoutError as error:
        raise ApiError(0, "no answer from the API server: timed out") from error
