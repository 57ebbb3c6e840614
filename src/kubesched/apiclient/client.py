"""Requests to the API server: credentials, the rate limit, Retry-After and the lease check."""

import asyncio
import gzip
import random
import ssl
import time
import zlib
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import TypeVar

import msgspec
from yarl import URL

from kubesched.apiclient.credentials import Credentials, Identity
from kubesched.apiclient.http import Connection, ConnectionPool, Response
from kubesched.framework.api import ApiError

T = TypeVar("T")

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"

MAX_TRIES = 10
MAX_RETRY_AFTER_SECONDS = 60.0
RESET_RETRY_SECONDS = 0.2


class NoAnswer(ApiError):
    """The connection failed. If the request was `sent`, the server may yet carry it out."""

    def __init__(self, message: str, *, sent: bool) -> None:
        super().__init__(0, message)
        self.sent = sent


class FailureStatus(msgspec.Struct):
    code: int = 500
    message: str = ""


class RateLimiter:
    """A token bucket. Background requests get a token only when no other request waits."""

    def __init__(self, qps: float, burst: int) -> None:
        self._qps = qps
        self._burst = max(burst, 1)
        self._tokens = float(self._burst)
        self._counted_at = 0.0
        self._urgent_waiters = 0
        self._background_turn = asyncio.Lock()

    async def acquire(self, *, background: bool = False) -> None:
        if background and (self._urgent_waiters or self._refill() < 1):
            async with self._background_turn:
                while self._urgent_waiters or self._refill() < 1:
                    await asyncio.sleep(max(1 - self._tokens, 1) / self._qps)
        # The count goes below zero, so that each waiter has its place in the order.
        self._tokens = self._refill() - 1
        if self._tokens < 0:
            self._urgent_waiters += 1
            try:
                await asyncio.sleep(-self._tokens / self._qps)
            finally:
                self._urgent_waiters -= 1

    def _refill(self) -> float:
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._counted_at) * self._qps)
        self._counted_at = now
        return self._tokens


class Backoff:
    """Doubling waits, with jitter so that clients do not all come back at once."""

    def __init__(self, first: float = 0.2, longest: float = 5.0) -> None:
        self._next = first
        self._longest = longest

    async def sleep(self) -> None:
        await asyncio.sleep(self._next * random.uniform(0.5, 1.5))
        self._next = min(self._next * 2, self._longest)

    async def retry(self, send: Callable[[], Awaitable[T]], tries: int) -> T:
        """For requests that do no harm when carried out twice."""
        for _ in range(tries - 1):
            try:
                return await send()
            except ApiError as error:
                if not is_transient(error):
                    raise
            await self.sleep()
        return await send()


class Client(AbstractAsyncContextManager["Client"]):
    """Belongs to the loop that first uses it. With `qps` of 0 or less there is no rate limit."""

    def __init__(self, credentials: Credentials, *, qps: float = 0, burst: int = 0) -> None:
        self.credentials = credentials
        cluster = credentials.target.cluster
        self.server = cluster.server.rstrip("/")
        self.may_write: Callable[[], bool] = lambda: True
        """Whether we hold the lease. Writes wait for it, and ask after every other wait."""
        self.on_answer: Callable[[str, int, float], None] | None = None
        """Gets the method, status (0 for no answer) and seconds of each try that is no stream."""
        url = URL(self.server)
        self._prefix = url.raw_path.rstrip("/")
        self._common = f"Host: {url.raw_authority}\r\nUser-Agent: kubesched\r\n"
        self._read_encoding = "identity" if cluster.disable_compression else "gzip"
        self._limiter = RateLimiter(qps, burst) if qps > 0 else None
        self._pool = ConnectionPool(credentials)
        self._about_to_write: Connection | None = None

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._pool.close_idle()
        # Transports close their sockets in the loop's next turn.
        await asyncio.sleep(0)

    def abort_write_without_lease(self) -> None:
        """For SIGCONT: the process may have been stopped between the lease check and a write."""
        if self._about_to_write is not None and not self.may_write():
            self._about_to_write.shut_down()

    def require_lease(self) -> None:
        if not self.may_write():
            raise NoAnswer("the lease has not been renewed in time", sent=False)

    async def request(
        self,
        method: str,
        path: str,
        body: object = b"",
        *,
        content_type: str = JSON,
        accept: str = JSON,
        seconds: float = 30.0,
        background: bool = False,
        wait_for_lease: bool = True,
        tries: int = MAX_TRIES,
        stream: Callable[[bytes], None] | None = None,
    ) -> bytes:
        """Return the answer's body, or raise `ApiError`. `path` is already percent-encoded.

        A request that the server turned away unread (429, or 401 with stale credentials) is
        sent again, as is a read whose connection was reset. A try fails after `seconds` of
        silence. With `stream`, a good answer goes there in pieces, from its head on, and
        the rate limit does not apply. A `body` that is not bytes is sent as JSON.
        Without `wait_for_lease`, a write fails at once if `may_write` is false.
        """
        body = body if isinstance(body, bytes) else msgspec.json.encode(body)
        start = f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._common}Accept: {accept}\r\n"
        is_plain_read = method == "GET" and stream is None
        start += f"Accept-Encoding: {self._read_encoding if is_plain_read else 'identity'}\r\n"
        if method != "GET":
            start += f"Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n"
        while True:
            if self._limiter is not None and stream is None:
                await self._limiter.acquire(background=background)
            if self.credentials.due:
                await self.credentials.refresh()
            identity = self.credentials.identity
            message = b"%b%b\r\n%b" % (start.encode(), identity.headers, body)
            status, started, tries = 0, time.perf_counter(), tries - 1
            try:
                response = await self._exchange(
                    message, identity.tls, seconds, stream, wait_for_lease
                )
                status = response.status
            except NoAnswer as error:
                if not (is_plain_read and tries and type(error.__cause__) is ConnectionResetError):
                    raise
            finally:
                if self.on_answer is not None and stream is None:
                    self.on_answer(method, status, time.perf_counter() - started)
            if not status:
                await asyncio.sleep(RESET_RETRY_SECONDS)
                continue
            if response.headers.get(b"content-encoding") == b"gzip":
                response.body = _decompressed(response.body)
            if status < 300:
                return response.body
            if not await self._prepare_retry(method, response, identity, tries):
                raise _refusal(response)

    async def _exchange(
        self,
        message: bytes,
        tls: ssl.SSLContext,
        seconds: float,
        stream: Callable[[bytes], None] | None,
        wait_for_lease: bool,
    ) -> Response:
        is_read = message.startswith(b"GET")
        while True:
            idle = None if stream else self._pool.take_idle(tls)
            try:
                connection = idle or await self._pool.connect(tls, seconds)
                if not connection.reusable:
                    raise ConnectionResetError
            except OSError as error:
                raise self._no_answer(error, sent=False) from error
            self._about_to_write = None if is_read else connection
            if is_read or self.may_write():
                break
            self._about_to_write = None
            connection.close()
            if not wait_for_lease:
                self.require_lease()
            while not self.may_write():
                await asyncio.sleep(0.05)
        try:
            try:
                answer = connection.send(message, seconds, stream)
            finally:
                self._about_to_write = None
            response = await answer
        except BaseException as error:
            connection.close()
            if isinstance(error, TimeoutError) and stream is None:
                # If the network dropped this connection, it has probably dropped the idle ones.
                self._pool.close_idle()
            elif isinstance(error, OSError) and idle and is_read:
                # The server may close a kept connection just as we use it.
                return await self._exchange(message, tls, seconds, stream, wait_for_lease)
            if isinstance(error, OSError):
                raise self._no_answer(error, sent=True) from error
            raise
        self._pool.give_back(connection, tls)
        return response

    async def _prepare_retry(
        self, method: str, response: Response, identity: Identity, tries_left: int
    ) -> bool:
        if response.status == 401:
            await self.credentials.refresh(refused=identity)
            fresh = self.credentials.identity
            return tries_left > 0 and (fresh.headers, fresh.tls) != (identity.headers, identity.tls)
        retry_after = response.headers.get(b"retry-after", b"")
        # After a 5xx only a read is sure to have done nothing.
        if tries_left > 0 and (response.status == 429 or (retry_after and method == "GET")):
            wait = float(retry_after) if retry_after.isdigit() else 1
            await asyncio.sleep(min(wait, MAX_RETRY_AFTER_SECONDS))
            return True
        return False

    def _no_answer(self, error: OSError, *, sent: bool) -> NoAnswer:
        cause = "timed out" if isinstance(error, TimeoutError) else str(error) or "it hung up"
        if isinstance(error, ssl.SSLCertVerificationError):
            why = error.verify_message
            cause = f"its certificate is not trusted ({why}); check certificate-authority"
        return NoAnswer(f"no answer from {self.server}: {cause}", sent=sent)


def is_transient(error: ApiError) -> bool:
    """Whether the same request may well succeed later."""
    return error.code in (0, 401, 408, 429) or error.code >= 500


@contextmanager
def suppress_status(*codes: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.code not in codes:
            raise


def _decompressed(body: bytes) -> bytes:
    try:
        return gzip.decompress(body)
    except (OSError, EOFError, zlib.error) as error:
        raise ApiError(502, f"the answer is not gzip, as it claims: {error}") from None


def _refusal(response: Response) -> ApiError:
    if response.status < 400:
        # Following it would show our credentials to whoever it names.
        return ApiError(response.status, "the server redirects; set `server` to the final address")
    try:
        message = msgspec.json.decode(response.body, type=FailureStatus).message
    except (msgspec.DecodeError, UnicodeDecodeError):
        message = response.body[:200].decode(errors="replace").strip()
    return ApiError(response.status, message or f"HTTP {response.status}")
