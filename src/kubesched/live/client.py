"""HTTP to the API server, at little CPU per request.

A write passes the `fence` at the last moment, after every wait for a token or a connection,
just before its body goes to the socket. The server does nothing with a request that has no body.
"""

import asyncio
import ipaddress
import urllib.request
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any, Self

import aiohttp
import msgspec
from aiohttp.abc import AbstractStreamWriter
from multidict import CIMultiDict
from yarl import URL

from kubesched.framework.api import ApiError
from kubesched.live.credentials import Credentials, Identity, basic_auth, is_loopback
from kubesched.live.kubeconfig import Target
from kubesched.live.pacing import RateLimiter
from kubesched.objects import InputError

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

CONNECT_SECONDS = 10.0
MAX_THROTTLED_TRIES = 10
MAX_RETRY_AFTER_SECONDS = 60.0

_NETWORK_ERRORS = (aiohttp.ClientError, OSError)


class NoAnswer(ApiError):
    """The connection failed. If the request was `sent`, the server may yet carry it out."""

    def __init__(self, message: str, *, sent: bool) -> None:
        super().__init__(0, message)
        self.sent = sent


class _Status(msgspec.Struct):
    message: str = ""


class _Body(aiohttp.BytesPayload):
    fence: Callable[[], bool]
    sent = False
    fenced = False

    async def write(self, writer: AbstractStreamWriter) -> None:
        await self.write_with_length(writer, None)

    async def write_with_length(
        self, writer: AbstractStreamWriter, content_length: int | None
    ) -> None:
        if not self.fence():
            self.fenced = True
            raise ConnectionAbortedError("writes are paused")
        self.sent = True
        await writer.write(self._value)


class Client:
    """Belongs to one event loop. With `qps` of 0 or less there is no rate limit."""

    def __init__(self, credentials: Credentials, *, qps: float = 0, burst: int = 0) -> None:
        self.credentials = credentials
        self.server = credentials.target.cluster.server.rstrip("/")
        self.fence: Callable[[], bool] = lambda: True
        """Writes wait while this is false."""
        self._limiter = RateLimiter(qps, burst) if qps > 0 else None
        self._route = _route(credentials.target)
        self._identity: Identity | None = None
        self._headers: dict[str, CIMultiDict[str]] = {}
        self._session = aiohttp.ClientSession(
            # Callers bound their own requests; a limit here would put binds behind watches.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=30),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        *,
        content_type: str = JSON,
        seconds: float = 30.0,
        background: bool = False,
        tries: int = MAX_THROTTLED_TRIES,
    ) -> bytes:
        """Return the answer's body, or raise `ApiError`. `path` is already percent-encoded.

        A request that the server turned away unread (429, or 401 with stale credentials) is
        sent again. `seconds` limits each try.
        """
        while True:
            if self._limiter is not None:
                await self._limiter.acquire(background=background)
            payload = None
            if body is not None:
                while not self.fence():
                    await asyncio.sleep(0.05)
                payload = _Body(body)
                payload.fence = self.fence
            if self.credentials.due:
                await self.credentials.refresh()
            identity = self.credentials.identity
            try:
                response = await self._send(method, path, identity, content_type, seconds, payload)
                answer = await response.read()
            except _NETWORK_ERRORS as error:
                if payload is not None and payload.fenced:
                    continue
                raise self._no_answer(error, sent=payload is not None and payload.sent) from error
            if response.status < 300:
                return answer
            tries -= 1
            if not await self._prepare_retry(response, identity, tries):
                raise _refusal(response, answer)

    @asynccontextmanager
    async def stream(self, path: str, *, silence: float) -> AsyncIterator[AsyncIterator[bytes]]:
        """A GET that yields chunks as they come, and fails after `silence` seconds of nothing."""
        try:
            for tries in reversed(range(MAX_THROTTLED_TRIES)):
                if self.credentials.due:
                    await self.credentials.refresh()
                identity = self.credentials.identity
                async with self._send("GET", path, identity, JSON, silence, None) as response:
                    if response.status == 200:
                        yield response.content.iter_any()
                        return
                    answer = await response.read()
                if not await self._prepare_retry(response, identity, tries):
                    raise _refusal(response, answer)
        except _NETWORK_ERRORS as error:
            raise self._no_answer(error, sent=False) from error

    def _send(
        self,
        method: str,
        path: str,
        identity: Identity,
        content_type: str,
        seconds: float,
        payload: _Body | None,
    ) -> "aiohttp.client._RequestContextManager":
        return self._session.request(
            method,
            URL(self.server + path, encoded=True),
            data=payload,
            headers=self._headers_for(identity, content_type),
            ssl=identity.tls,
            timeout=_timeout(seconds, payload is not None),
            allow_redirects=False,
            **self._route,
        )

    def _headers_for(self, identity: Identity, content_type: str) -> CIMultiDict[str]:
        if identity is not self._identity:
            self._identity, self._headers = identity, {}
        headers = self._headers.get(content_type)
        if headers is None:
            headers = self._headers[content_type] = CIMultiDict(identity.headers)
            headers.update({"Accept": JSON, "Content-Type": content_type})
            headers.update({"User-Agent": "kubesched", "Accept-Encoding": "identity"})
        return headers

    async def _prepare_retry(
        self, response: aiohttp.ClientResponse, identity: Identity, tries_left: int
    ) -> bool:
        if response.status == 401:
            await self.credentials.refresh(refused=identity)
            fresh = self.credentials.identity
            return tries_left > 0 and (fresh.headers, fresh.tls) != (identity.headers, identity.tls)
        if tries_left <= 0:
            return False
        retry_after = response.headers.get("Retry-After", "")
        # After a 5xx only a read is sure to have done nothing.
        if response.status == 429 or (retry_after and response.method == "GET"):
            wait = int(retry_after) if retry_after.isdecimal() else 1
            await asyncio.sleep(min(wait, MAX_RETRY_AFTER_SECONDS))
            return True
        return False

    def _no_answer(self, error: Exception, *, sent: bool) -> NoAnswer:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            reason = getattr(error.certificate_error, "verify_message", "")
            cause = f"its certificate is not trusted ({reason}); check certificate-authority"
        elif isinstance(error, TimeoutError):
            cause = "timed out"
        else:
            cause = str(error) or type(error).__name__
        return NoAnswer(f"no answer from {self.server}: {cause}", sent=sent)


def is_transient(error: ApiError) -> bool:
    """Whether the same request may well succeed later."""
    return error.code in (0, 401, 408, 429) or error.code >= 500


@cache
def _timeout(seconds: float, write: bool) -> aiohttp.ClientTimeout:
    if write:
        return aiohttp.ClientTimeout(total=seconds)
    # A long list may take any time, as long as it keeps coming.
    return aiohttp.ClientTimeout(connect=min(seconds, CONNECT_SECONDS), sock_read=seconds)


def _refusal(response: aiohttp.ClientResponse, answer: bytes) -> ApiError:
    try:
        message = msgspec.json.decode(answer, type=_Status).message
    except (msgspec.DecodeError, UnicodeDecodeError):
        message = answer[:200].decode(errors="replace").strip()
    return ApiError(response.status, message or f"HTTP {response.status} {response.reason}")


def _route(target: Target) -> dict[str, Any]:
    """The options of a request that say how to reach the server."""
    options: dict[str, Any] = {}
    server = URL(target.cluster.server)
    if target.cluster.tls_server_name and server.scheme == "https":
        options["server_hostname"] = target.cluster.tls_server_name
    address = target.cluster.proxy_url or _proxy_from_environment(server)
    if not address:
        return options
    try:
        proxy = URL(address if "://" in address else f"http://{address}")
    except ValueError:
        proxy = URL()
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise InputError(
            f"{target.source}: proxy-url or $HTTPS_PROXY must be an http:// or https:// address."
        )
    # Kept out of the address, which error messages quote.
    options["proxy"] = proxy.with_user(None)
    if proxy.user:
        login = basic_auth(proxy.user, proxy.password or "")
        options["proxy_headers"] = {"Proxy-Authorization": login}
    return options


def _proxy_from_environment(server: URL) -> str:
    host = server.host or ""
    proxies = urllib.request.getproxies_environment()
    if not proxies or is_loopback(host) or urllib.request.proxy_bypass(f"{host}:{server.port}"):
        return ""
    for exempt in proxies.get("no", "").split(","):
        # Clusters list their service range in NO_PROXY, which urllib does not understand.
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(exempt.strip(), strict=False):
                return ""
    return proxies.get(server.scheme, "")
