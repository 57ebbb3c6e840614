"""Just enough HTTP/1.1 for an API server: a pool of connections, each for one request at a time.

Every pod costs two writes, and a general client spends more CPU on those than scheduling takes.
Here a request is one call to the socket and one future. That also tells callers exactly whether
it was sent, and lets them check the lease with nothing in between.
"""

import asyncio
import ipaddress
import os
import socket
import ssl
import time
from asyncio.sslproto import SSLProtocol
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import cast

import msgspec
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from yarl import URL

from kubesched.apiclient.credentials import Credentials, basic_auth, is_loopback
from kubesched.apiclient.kubeconfig import ServerAndUser, parse_url
from kubesched.objects import InputError

MAX_HEAD_BYTES = 1 << 16
_FRAMING = {b"content-length", b"transfer-encoding"}
CONNECT_SECONDS = 10.0
# Load balancers drop idle connections silently, some after only a minute.
MAX_IDLE_SECONDS = 30.0
# A peer that is gone is noticed after 30 s. Not every system has these options.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}

# asyncio gives each TLS connection a buffer of 256 KiB, and has no documented setting for it. The
# 90 connections of a burst take 28 MB with that, and 8 MB with this. Only memory depends on it.
SSLProtocol.max_size = 32 * 1024


class ProtocolError(ConnectionError):
    """The other end does not speak HTTP."""


class Response(msgspec.Struct):
    status: int = 0
    """0 until the head has come."""
    headers: dict[bytes, bytes] = {}
    """In lower case."""
    body: bytes = b""


class Connection(asyncio.Protocol):
    """The parser calls the `on_` methods."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.reusable = True
        self.active_at = 0.0
        """When anything was last sent or received, by `time.monotonic()`."""
        self._loop = asyncio.get_running_loop()
        self._answer: asyncio.Future[Response] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def send(
        self, request: bytes, silence: float, stream: Callable[[bytes], None] | None = None
    ) -> asyncio.Future[Response]:
        """Fails with an `OSError`, such as `TimeoutError` after `silence` seconds of nothing.

        The body of a 200 goes to `stream` as it comes, if given; a piece may be empty.
        Close the connection if the answer is not awaited to its end.
        """
        self._answer = self._loop.create_future()
        self._stream = stream
        self._is_tunnel = request.startswith(b"CONNECT")
        self._parser = HttpResponseParser(self)
        self._response, self._received, self._complete = Response(), 0, False
        self._pieces: list[bytes] = []
        self.active_at = time.monotonic()
        self._timer = self._loop.call_later(silence, self._check_timeout, silence)
        self.transport.write(request)
        return self._answer

    def shut_down(self) -> None:
        """Lets no more bytes out. Unlike `close`, it is safe in the middle of `send`."""
        with suppress(OSError):
            self.transport.get_extra_info("socket").shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.reusable = False
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def eof_received(self) -> None:
        self.reusable = False
        # A body with no stated length ends with the connection.
        if self._answer and not self._response.headers.keys() & _FRAMING:
            self._complete = bool(self._response.status)
        self.data_received(b"")

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail(exc or ConnectionResetError("the connection was closed"))
        # The parser refers back to us, and the cycle would delay freeing both.
        self.__dict__.pop("_parser", None)

    def data_received(self, data: bytes) -> None:
        self.active_at = time.monotonic()
        # A stream whose request was cancelled must get no more data.
        if self._answer is None or self._answer.cancelled():
            self.close()
            return
        try:
            self._parse(data)
            if self._stream is not None and self._response.status == 200:
                pieces, self._pieces = self._pieces, []
                self._stream(b"".join(pieces))
        except Exception as error:
            self._fail(error)
        if self._complete:
            body, headers = b"".join(self._pieces), self._response.headers
            if answer := self._end_request():
                answer.set_result(Response(self._response.status, headers, body))

    def on_message_begin(self) -> None:
        if self._complete:
            raise ProtocolError("an answer came that no request asked for")
        self._response.headers.clear()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._response.headers[name.lower()] = value.strip().lower()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self._response.status, self._complete = status, self._is_tunnel
            self.reusable &= self._parser.should_keep_alive()

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        self._complete = bool(self._response.status)

    def _parse(self, data: bytes) -> None:
        self._received += len(data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            if not self._complete:
                raise ProtocolError(f"the answer is not HTTP: {error}") from None
            self.close()  # Data came that no request asked for.
        if not self._response.status and self._received > MAX_HEAD_BYTES:
            raise ProtocolError("the answer's headers do not end")

    def _fail(self, error: Exception) -> None:
        if answer := self._end_request():
            answer.set_exception(error)
        self.close()

    def _end_request(self) -> asyncio.Future[Response] | None:
        """Returns the future, if anyone still waits for it."""
        answer, self._answer, self._pieces = self._answer, None, []
        if self._timer is not None:
            self._timer.cancel()
        return None if answer is None or answer.done() else answer

    def _check_timeout(self, silence: float) -> None:
        left = self.active_at + silence - time.monotonic()
        if left > 0:
            self._timer = self._loop.call_later(left, self._check_timeout, silence)
        else:
            self._fail(TimeoutError())


class ConnectionPool:
    """It has no limit, which would put binds behind watches; callers bound their own requests."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials, target = credentials, credentials.target
        self._server = URL(target.cluster.server)
        self._server_name = target.cluster.tls_server_name or self._server.raw_host
        self._proxy = _find_proxy(target, self._server)
        self._idle: deque[tuple[Connection, ssl.SSLContext]] = deque()

    def take_idle(self, tls: ssl.SSLContext) -> Connection | None:
        oldest_allowed = time.monotonic() - MAX_IDLE_SECONDS
        while self._idle and self._idle[0][0].active_at < oldest_allowed:
            self._idle.popleft()[0].close()
        while self._idle:
            connection, opened_with = self._idle.pop()
            if connection.reusable and opened_with is tls:
                return connection
            connection.close()
        return None

    def give_back(self, connection: Connection, tls: ssl.SSLContext) -> None:
        self._idle.append((connection, tls))

    def close_idle(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    async def connect(self, tls: ssl.SSLContext, seconds: float) -> Connection:
        server_tls = tls if self._server.scheme == "https" else None
        async with asyncio.timeout(min(seconds, CONNECT_SECONDS)):
            if self._proxy is not None:
                return await self._tunnel(self._proxy, server_tls)
            return await self._open(self._server, server_tls, self._server_name)

    async def _open(self, url: URL, tls: ssl.SSLContext | None, name: str | None) -> Connection:
        host, port = url.raw_host or "", url.port or 0
        transport, connection = await asyncio.get_running_loop().create_connection(
            Connection, host, port, ssl=tls, server_hostname=name if tls else None
        )
        with suppress(OSError, AttributeError):  # It may have been reset already.
            opened = transport.get_extra_info("socket")
            opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option in _KEEPALIVE.keys() & vars(socket):
                opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), _KEEPALIVE[option])
        return connection

    @cached_property
    def _proxy_tls(self) -> ssl.SSLContext:
        """kubectl checks a proxy as it does the server. The system's authorities count too."""
        context = self._credentials.new_tls_context()
        context.load_default_certs()
        return context

    async def _tunnel(self, proxy: URL, tls: ssl.SSLContext | None) -> Connection:
        proxy_tls = self._proxy_tls if proxy.scheme == "https" else None
        connection = await self._open(proxy, proxy_tls, proxy.raw_host)
        address = f"{self._server.host_subcomponent}:{self._server.port}"
        request = f"CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n"
        if proxy.user:
            request += f"Proxy-Authorization: {basic_auth(proxy.user, proxy.password or '')}\r\n"
        try:
            response = await connection.send(f"{request}\r\n".encode(), CONNECT_SECONDS)
            if response.status != 200:
                raise ConnectionError(f"the proxy {proxy.host} answered {response.status}")
            if tls is not None:
                secured = await asyncio.get_running_loop().start_tls(
                    connection.transport, connection, tls, server_hostname=self._server_name
                )
                connection.transport = cast(asyncio.Transport, secured)
        except BaseException:
            connection.close()
            raise
        connection.reusable = True
        return connection


def _find_proxy(target: ServerAndUser, server: URL) -> URL | None:
    address = target.cluster.proxy_url or _proxy_from_environment(server)
    if not address:
        return None
    proxy = parse_url(address if "://" in address else f"http://{address}")
    if proxy.scheme in ("http", "https") and proxy.host:
        return proxy
    raise InputError(
        f"{target.source}: proxy-url or $HTTPS_PROXY must be an http:// or https:// address."
    )


def _proxy_from_environment(server: URL) -> str:
    no_proxy, proxy = (
        os.environ.get(name.upper()) or os.environ.get(name, "")
        for name in ("no_proxy", f"{server.scheme}_proxy")
    )
    is_exempt = any(_exempts(entry.strip().lower(), server) for entry in no_proxy.split(","))
    return "" if is_exempt or is_loopback(server.host or "") else proxy


def _exempts(entry: str, server: URL) -> bool:
    """An entry of NO_PROXY is `*`, an address range, or a domain with or without a port."""
    host = server.host or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    domain = entry.removesuffix(f":{server.port}").lstrip("*.")
    return entry == "*" or (bool(domain) and f".{host}".endswith(f".{domain}"))
