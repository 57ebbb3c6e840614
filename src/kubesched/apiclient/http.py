"""Just enough HTTP/1.1 for an API server: one request at a time on a kept connection.

Every pod costs two writes, and a general client spends more CPU on those than scheduling takes.
Here a request is one call to the socket and one future. That also tells callers exactly whether
it was sent, and lets them check the lease with nothing in between.
"""

import asyncio
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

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
        """When anything was last sent or received, by the loop's clock."""
        self._loop = asyncio.get_running_loop()
        self._answer: asyncio.Future[Response] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._buffer = b""

    def send(
        self, request: bytes, silence: float, stream: Callable[[bytes], None] | None = None
    ) -> asyncio.Future[Response]:
        """Fails with an `OSError`, such as `TimeoutError` after `silence` seconds of nothing.

        The body of a 200 goes to `stream` as it comes, if given, starting with an empty piece.
        Close the connection if the answer is not awaited to its end.
        """
        self._answer = self._loop.create_future()
        self._stream = stream
        self._tunnel = request.startswith(b"CONNECT")
        self._step = self._read_head
        self._pieces: list[bytes] = []
        self.active_at = self._loop.time()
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
        if self._answer is not None and self._step == self._read_until_closed:
            self._finish()

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail(exc or ConnectionResetError("the connection was closed"))
        # `_step` is a bound method, so a reference cycle that would delay freeing the connection.
        self.__dict__.pop("_step", None)

    def data_received(self, data: bytes) -> None:
        self.active_at = self._loop.time()
        self._buffer += data
        self._position = 0
        # A stream whose request was cancelled must get no more data.
        if self._answer is not None and self._answer.cancelled():
            self.close()
            return
        try:
            while self._answer is not None and self._step():
                pass
            self._buffer = self._buffer[self._position :]
            if self._answer is not None:
                self._flush_stream()
            elif self._buffer:
                raise ProtocolError("data came that no request asked for")
        except Exception as error:
            self._fail(error)

    # Each step consumes what it can, and returns whether there may be more to do.

    def _read_head(self) -> bool:
        head = self._take_through(b"\r\n\r\n")
        if head is None:
            return False
        head = head.lower()
        line = _STATUS_LINE.match(head)
        if line is None:
            raise ProtocolError("the answer is not HTTP")
        response = self._response = Response(int(line[2]), head)
        if response.status < 200:
            return True
        if line[1] == b"0" or b"close" in response.header(b"connection"):
            self.reusable = False
        if response.status != 200:
            self._stream = None
        elif self._stream is not None:
            self._stream(b"")
        self._expect_body(response)
        return True

    def _expect_body(self, response: Response) -> None:
        if response.status in (204, 304) or self._tunnel:
            self._finish()
        elif b"chunked" in response.header(b"transfer-encoding"):
            self._step = self._read_chunk_size
        elif length := response.header(b"content-length"):
            self._left, self._step = _size(length, 10), self._read_body
        else:
            self._step = self._read_until_closed

    def _read_body(self) -> bool:
        if self._take_piece():
            self._finish()
        return False

    def _read_until_closed(self) -> bool:
        self._left = len(self._buffer)
        self._take_piece()
        return False

    def _read_chunk_size(self) -> bool:
        line = self._take_through(b"\r\n")
        # An empty line is the end of the chunk before.
        if line is not None and line != b"\r\n":
            self._left = _size(line.partition(b";")[0], 16)
            self._step = self._read_chunk if self._left else self._read_trailer
        return line is not None

    def _read_chunk(self) -> bool:
        whole = self._take_piece()
        if whole:
            self._step = self._read_chunk_size
        return whole

    def _read_trailer(self) -> bool:
        line = self._take_through(b"\r\n")
        if line == b"\r\n":
            self._finish()
        return line is not None

    def _take_through(self, delimiter: bytes) -> bytes | None:
        start = self._position
        end = self._buffer.find(delimiter, start)
        if end < 0:
            if len(self._buffer) - start > MAX_HEAD_BYTES:
                raise ProtocolError("the answer is not HTTP")
            return None
        self._position = end + len(delimiter)
        return self._buffer[start : self._position]

    def _take_piece(self) -> bool:
        """Take up to `_left` bytes of the body, and return whether that was all of them."""
        piece = self._buffer[self._position : self._position + self._left]
        self._pieces.append(piece)
        self._position += len(piece)
        self._left -= len(piece)
        return not self._left

    def _flush_stream(self) -> None:
        if self._stream is not None and self._pieces:
            pieces, self._pieces = self._pieces, []
            self._stream(b"".join(pieces))

    def _finish(self) -> None:
        self._flush_stream()
        self._response.body = b"".join(self._pieces)
        if answer := self._end_request():
            answer.set_result(self._response)
        del self._response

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
        left = self.active_at + silence - self._loop.time()
        if left > 0:
            self._timer = self._loop.call_later(left, self._check_timeout, silence)
        else:
            self._fail(TimeoutError())


def _size(digits: bytes, base: int) -> int:
    try:
        size = int(digits, base)
    except ValueError:
        size = -1
    if size < 0:
        raise ProtocolError("the answer has a bad length")
    return size
