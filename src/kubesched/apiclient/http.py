"""Just enough HTTP/1.1 for an API server: one request at a time on a kept connection.

Every pod costs two writes, and a general client spends more CPU on those than scheduling takes.
Here a request is one call to the socket and one future. That also tells callers exactly whether
it was sent, and lets them check the lease with nothing in between.
"""

import asyncio
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import msgspec
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

MAX_HEAD_BYTES = 1 << 16
_FRAMING = {b"content-length", b"transfer-encoding"}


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
