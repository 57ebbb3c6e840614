"""Splits a stream of JSON values into objects, holding little more than a chunk at a time."""

import re
from collections.abc import Iterator

import msgspec
import numpy as np

from kubesched.manifests import limits
from kubesched.manifests.pieces import (
    CUT_OFF,
    TOO_DEEP,
    PastLimit,
    Piece,
    Unreadable,
    check_depth,
    too_large,
)

_skip_value = msgspec.json.Decoder(msgspec.Raw).decode
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_SIGNIFICANT = re.compile(rb"[^ \t\r\n]")
_MALFORMED = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")


def read_json(chunks: Iterator[bytes], *, split_lists: bool) -> Iterator[Piece]:
    limit = limits.MAX_OBJECT_BYTES if split_lists else limits.MAX_DOCUMENT_BYTES
    scanner = _Scanner(chunks, limit)
    while first := scanner.peek():
        line = scanner.line()
        if split_lists and first == b"[":
            yield from _items(scanner)
            yield Piece(b'{"kind":"List","items":[]}', line)
        elif split_lists and first == b"{":
            yield from _object(scanner)
        else:
            yield Piece(scanner.value(), line)


def _object(scanner: "_Scanner") -> Iterator[Piece]:
    line = scanner.line()
    fields = bytearray()
    for _ in scanner.members(b"{", b"}"):
        if scanner.peek() != b'"':
            raise scanner.unexpected("a key in double quotes")
        key = scanner.value()
        scanner.take(b":")
        if key == b'"items"' and scanner.peek() == b"[":
            yield from _items(scanner)
            fields += b',"items":[]'
        else:
            fields += b",%b:%b" % (key, scanner.value())
        if len(fields) > limits.MAX_OBJECT_BYTES:
            raise too_large(line, limits.MAX_OBJECT_BYTES)
    yield Piece(b"{%b}" % bytes(fields[1:]), line)


def _items(scanner: "_Scanner") -> Iterator[Piece]:
    for _ in scanner.members(b"[", b"]"):
        scanner.peek()
        line = scanner.line()
        yield from scanner.indented_items() or [Piece(scanner.value(), line, True)]


class _Scanner:
    def __init__(self, chunks: Iterator[bytes], limit: int) -> None:
        self._chunks = chunks
        self._limit = limit
        self._buffer = b""
        self._at = 0
        self._line = 1
        self._counted = 0
        self._tried_at_once = False

    def line(self) -> int:
        self._line += self._buffer.count(b"\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def peek(self) -> bytes:
        """The next byte that is not white space; empty at the end."""
        while (found := _SIGNIFICANT.search(self._buffer, self._at)) is None:
            self._at = len(self._buffer)
            if not self._read_more():
                return b""
        self._at = found.start()
        return found[0]

    def take(self, expected: bytes) -> None:
        if self.peek() != expected:
            raise self.unexpected(repr(expected.decode()))
        self._at += 1

    def members(self, opening: bytes, closing: bytes) -> Iterator[None]:
        """Stop before each member of an array or object, for the caller to read it."""
        self.take(opening)
        if self.peek() != closing:
            yield
            while self.peek() == b",":
                self._at += 1
                yield
        self.take(closing)

    def value(self) -> bytes:
        while (end := self._end_of_value()) is None:
            if len(self._buffer) - self._at > self._limit:
                raise too_large(self.line(), self._limit)
            if not self._read_more():
                end = self._end_of_value(final=True)
                break
        if end is None:
            self._at = len(self._buffer)
            raise self.unexpected("more")
        data = msgspec.json.format(memoryview(self._buffer)[self._at : end], indent=-1)
        kept = self._kept(data, self.line())
        self._at = end
        return kept

    def indented_items(self) -> list[Piece]:
        """All the whole items that are held, if they are laid out as kubectl does; else none.

        Two thirds of such a text are spaces, which this passes over once and `value` twice.
        """
        # Once for each buffer, or a text of another layout would be searched for every item.
        if self._tried_at_once:
            return []
        buffer, at, self._tried_at_once = self._buffer, self._at, True
        margin = buffer[buffer.rfind(b"\n", 0, at) : at]
        if not margin.isspace() or (last := buffer.rfind(margin + b"}", at)) < 0:
            return []
        end = last + len(margin) + 1
        text = b"".join((b"[", memoryview(buffer)[at:end], b"]"))
        try:
            items = _split_array(msgspec.json.format(text, indent=-1))
        except (msgspec.DecodeError, RecursionError):
            return []
        codes = np.frombuffer(text, np.uint8)
        breaks = np.flatnonzero(codes == ord("\n"))
        opening = np.flatnonzero(codes.take(breaks + len(margin), mode="clip") == ord("{"))
        lines = [self.line(), *(opening + self.line() + 1).tolist()]
        if len(lines) != len(items):
            return []
        self._at, self._counted, self._line = end, end, self._line + len(breaks)
        return [
            Piece(self._kept(item, line), line, True)
            for item, line in zip(items, lines, strict=True)
        ]

    def _kept(self, compact: bytes | msgspec.Raw, line: int) -> bytes:
        # A copy, since msgspec leaves spare room after what it writes and objects keep their JSON.
        data = bytes(memoryview(compact))
        if len(data) > self._limit:
            raise too_large(line, self._limit)
        check_depth(data, line)
        return data

    def unexpected(self, wanted: str) -> Unreadable:
        if self.peek():
            return Unreadable(self.line(), f"is not valid JSON: expected {wanted}. Mend it.")
        return Unreadable(
            self.line(), f"the JSON ends in the middle of a value, so it is cut off. {CUT_OFF}"
        )

    def _end_of_value(self, *, final: bool = False) -> int | None:
        try:
            _skip_value(memoryview(self._buffer)[self._at :])
        except msgspec.DecodeError as error:
            # msgspec cannot decode a prefix, but it does say where the first value ended.
            found = _MALFORMED.fullmatch(str(error))
            if found is None:
                return None
            end = self._at + int(found[2])
            if found[1] == "trailing characters":
                return end - 1
            if end >= len(self._buffer) - len(r"\ud800\udc00") and not final:
                return None
            if end >= len(self._buffer):
                return None
            self._at = end
            raise Unreadable(self.line(), f"is not valid JSON: {found[1]}. Mend it.") from error
        except RecursionError as error:
            raise PastLimit(self.line(), TOO_DEEP) from error
        # A number may go on in the next chunk.
        return len(self._buffer) if final else None

    def _read_more(self) -> bool:
        """At least doubles what is held, so that a long value is not scanned many times."""
        self.line()
        parts = [self._buffer[self._at :]]
        added = 0
        for chunk in self._chunks:
            parts.append(chunk)
            added += len(chunk)
            if added > len(parts[0]):
                break
        self._buffer, self._at, self._counted = b"".join(parts), 0, 0
        self._tried_at_once = False
        return added > 0
