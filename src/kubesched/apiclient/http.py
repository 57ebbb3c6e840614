"""Just enough HTTP/1.1 for an API server: one request at a time on a kept connection.

Every pod costs two writes, and a general client spends more CPU on those than scheduling takes.
Here a request is one call to the socket and one future. That also tells callers exactly whether
it was sent, and lets them check the lease with nothing in between.
"""

import asyncio
import re
import socket
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar, cast

T = TypeVar("T")
Reading = Generator[None, None, T]
"""Reads part of an answer, and yields whenever it needs more data."""

MAX_HEAD_BYTES = 1 << 16

_STATUS_LINE = re.compile(rb"http/1\.([01]) (\d\d\d)")


class ProtocolError(ConnectionError):
    """The other end does not speak HTTP."""


@dataclass(slots=True)
class Response:
    status: int
    head: bytes
    """The status line and headers, in lower case."""
    body: bytes = b""

    def header(self, name: bytes) -> bytes:
        start = self.head.find(b"\r\n%b:" % name)
        if start < 0:
            return b""
        return self.head[start + len(name) + 3 : self.head.index(b"\r\n", start + 2)].strip()


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.reusable = True
        self.active_at = 0.0
        """When anything was last sent or received, by `time.monotonic()`."""
        self._loop = asyncio.get_running_loop()
        self._answer: asyncio.Future[Response] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._buffer, self._position = b"", 0
        self._ended = False

    def send(
        self, request: bytes, silence: float, stream: Callable[[bytes], None] | None = None
    ) -> asyncio.Future[Response]:
        """Fails with an `OSError`, such as `TimeoutError` after `silence` seconds of nothing.

        The body of a 200 goes to `stream` as it comes, if given, starting with an empty piece.
        Close the connection if the answer is not awaited to its end.
        """
        self._answer = self._loop.create_future()
        self._stream = stream
        self._reading = self._read_answer(is_tunnel=request.startswith(b"CONNECT"))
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
        self.reusable, self._ended = False, True
        self.data_received(b"")

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail(exc or ConnectionResetError("the connection was closed"))
        # An unfinished reading refers back to us, and the cycle would delay freeing both.
        self.__dict__.pop("_reading", None)

    def data_received(self, data: bytes) -> None:
        self.active_at = time.monotonic()
        self._buffer, self._position = self._buffer[self._position :] + data, 0
        # A stream whose request was cancelled must get no more data.
        if self._answer is None or self._answer.cancelled():
            self.close()
            return
        try:
            next(self._reading, None)
            self._flush_stream()
        except Exception as error:
            self._fail(error)

    def _read_answer(self, *, is_tunnel: bool) -> Reading[None]:
        response = yield from self._read_head()
        if response.status != 200:
            self._stream = None
        elif self._stream is not None:
            self._stream(b"")
        if response.status not in (204, 304) and not is_tunnel:
            yield from self._read_body(response)
        self._flush_stream()
        response.body = b"".join(self._pieces)
        if self._position < len(self._buffer):
            self.close()  # Data came that no request asked for.
        self._buffer, self._position = b"", 0
        if answer := self._end_request():
            answer.set_result(response)

    def _read_head(self) -> Reading[Response]:
        while True:
            head = (yield from self._read_through(b"\r\n\r\n")).lower()
            if (line := _STATUS_LINE.match(head)) is None:
                raise ProtocolError("the answer is not HTTP")
            response = Response(int(line[2]), head)
            if line[1] == b"0" or b"close" in response.header(b"connection"):
                self.reusable = False
            if response.status >= 200:
                return response

    def _read_body(self, response: Response) -> Reading[None]:
        if b"chunked" in response.header(b"transfer-encoding"):
            while size := _size((yield from self._read_through(b"\r\n")).partition(b";")[0], 16):
                yield from self._read_pieces(size)
                yield from self._read_through(b"\r\n")
            while (yield from self._read_through(b"\r\n")) != b"\r\n":
                pass  # A trailer.
        elif length := response.header(b"content-length"):
            yield from self._read_pieces(_size(length, 10))
        else:
            while not self._ended:
                yield from self._read_pieces(len(self._buffer) - self._position)
                yield

    def _read_through(self, delimiter: bytes) -> Reading[bytes]:
        while (end := self._buffer.find(delimiter, self._position)) < 0:
            if len(self._buffer) - self._position > MAX_HEAD_BYTES:
                raise ProtocolError("the answer is not HTTP")
            yield
        start, self._position = self._position, end + len(delimiter)
        return self._buffer[start : self._position]

    def _read_pieces(self, size: int) -> Reading[None]:
        while True:
            self._pieces.append(piece := self._buffer[self._position : self._position + size])
            self._position += len(piece)
            if not (size := size - len(piece)):
                return
            yield

    def _flush_stream(self) -> None:
        if self._stream is not None and self._pieces:
            pieces, self._pieces = self._pieces, []
            self._stream(b"".join(pieces))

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


def _size(digits: bytes, base: int) -> int:
    with suppress(ValueError):
        if (size := int(digits, base)) >= 0:
            return size
    raise ProtocolError("the answer has a bad length")
