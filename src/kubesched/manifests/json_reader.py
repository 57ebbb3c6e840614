"""Splits a stream of JSON values into objects, holding little more than a chunk at a time."""

import re
from collections.abc import Iterator

import msgspec

from kubesched.manifests import limits
from kubesched.manifests.limits import check_depth, too_deep, too_large
from kubesched.manifests.raw_values import CUT_OFF, RawValue, Unreadable
from kubesched.objects.base import trimmed

# This much text is held past the position, so a chunk seldom ends within a value.
_LOOKAHEAD = 2**14
# A document up to this size is kept, so that it can be read again as YAML.
_REWINDABLE = 4 * limits.MIB
_BATCH = 200

_skip_value = msgspec.json.Decoder(msgspec.Raw).decode
_MALFORMED = re.compile(r"JSON is malformed: (.*) \(byte ([0-9]+)\)")
_NOT_SPACE = re.compile(rb"[^ \t\r\n]")
_COMMA = re.compile(rb",[ \t\r\n]*+(?=\{)")
_LIKE_JSON = re.compile(rb'\{\s*["}]|\[')
# YAML's document markers, byte-order mark, and comments that are shorter than the lookahead.
_BETWEEN_VALUES = re.compile(rb"(?:(---)|\.\.\.)(?!\S)|\xef\xbb\xbf|#[^\r\n]{0,9999}+(?![^\r\n])")


class JsonReader:
    """Reads JSON documents between `---` lines, each with any number of values."""

    def __init__(self, chunks: Iterator[str], *, split_lists: bool) -> None:
        self._chunks = chunks
        self._split_lists = split_lists
        self._limit = limits.MAX_OBJECT_BYTES if split_lists else limits.MAX_DOCUMENT_BYTES
        self._buffer = bytearray()
        self._at = 0
        self._ended = False
        self._line = 1
        self._counted = 0
        """The position up to which lines have been counted."""
        self._columns_before = 0
        """How much of its first line the buffer lacks."""
        self._start_document()

    def values(self) -> Iterator[RawValue]:
        """Stops early, at a document that does not start as JSON does."""
        while self.peek():
            if between := _BETWEEN_VALUES.match(self._buffer, self._at):
                if between[1]:
                    self._start_document()
                self._at = between.end()
            elif self._values_read or _LIKE_JSON.match(self._buffer, self._at):
                for value in self._top_level():
                    self._values_read += 1
                    yield value
            else:
                return

    def rewind(self) -> tuple[str, int, int]:
        """The text held from the document's start on, its line, and the values read from it."""
        return self._buffer[self._document_at :].decode(), self._document_line, self._values_read

    def peek(self) -> bytes:
        """The next byte that is not white space; empty at the end."""
        while True:
            found = _NOT_SPACE.search(self._buffer, self._at)
            self._at = found.start() if found else len(self._buffer)
            if self._ended or len(self._buffer) - self._at > _LOOKAHEAD:
                return bytes(found[0]) if found else b""
            self._read_more()

    def _start_document(self) -> None:
        self.can_rewind = True
        self._document_at, self._document_line, self._values_read = self._at, self._line_here(), 0

    def _top_level(self) -> Iterator[RawValue]:
        first, line = self.peek(), self._line_here()
        if self._split_lists and first == b"[":
            yield from self._items()
            yield RawValue(b'{"kind":"List","items":[]}', line)
        elif self._split_lists and first == b"{":
            fields = bytearray()
            for _ in self._members(b"{", b"}"):
                if self.peek() != b'"':
                    raise self._invalid("expected a key in double quotes")
                key = self._value()
                self._take(b":", "':'")
                if key == b'"items"' and self.peek() == b"[":
                    yield from self._items()
                    fields += b',"items":[]'
                else:
                    fields += b",%b:%b" % (key, self._value())
                if len(fields) > self._limit:
                    raise too_large(line, self._limit)
            yield RawValue(b"{%b}" % bytes(fields[1:]), line)
        else:
            yield RawValue(self._value(), line)

    def _items(self) -> Iterator[RawValue]:
        for _ in self._members(b"[", b"]"):
            items = [RawValue(self._value(), self._line, True)]
            # Splitting a batch before any of it is decoded makes better use of the CPU's caches.
            while len(items) < _BATCH and (comma := _COMMA.match(self._buffer, self._at)):
                self._at = comma.end()
                items.append(RawValue(self._value(), self._line, True))
            yield from items

    def _members(self, opening: bytes, closing: bytes) -> Iterator[None]:
        """Stop before each member of an array or object, for the caller to read it."""
        self._at += len(opening)
        if self.peek() != closing:
            yield
            while self.peek() == b",":
                self._take(b",", "','")
                yield
        self._take(closing, f"',' or {closing.decode()!r}")

    def _take(self, expected: bytes, wording: str) -> None:
        if self.peek() != expected:
            raise self._invalid(f"expected {wording}")
        self._at += 1
        self.peek()

    def _value(self) -> bytes:
        """The value that starts here, as compact JSON. `_line` is then its first line."""
        line = self._line_here()
        while (end := self._end_of_value()) is None:
            if len(self._buffer) - self._at > self._limit:
                raise too_large(line, self._limit)
            if self._ended:
                self._at = len(self._buffer)
                raise self._invalid("expected a value")
            self._read_more()
        data = trimmed(msgspec.json.format(self._buffer[self._at : end], indent=-1))
        if len(data) > self._limit:
            raise too_large(line, self._limit)
        check_depth(data, line)
        self._at = end
        return data

    def _end_of_value(self) -> int | None:
        """None if it may lie past the buffer. msgspec reads only whole documents, but it says
        where the text that follows one starts, and it finds that without building the value."""
        try:
            _skip_value(memoryview(self._buffer)[self._at :])
        except RecursionError as error:
            raise too_deep(self._line) from error
        except msgspec.DecodeError as error:
            if not (found := _MALFORMED.match(str(error))):
                return None
            problem, at = found[1], self._at + int(found[2])
            if problem == "trailing characters":
                return at - 1
            if at >= len(self._buffer):
                return None
            self._at = at
            raise self._invalid(problem.replace("invalid character", "expected a value")) from error
        return len(self._buffer) if self._ended else None

    def _invalid(self, problem: str) -> Unreadable:
        line = self._line_here()
        if self._ended and self._at == len(self._buffer):
            return Unreadable(line, f"the JSON ends within a value, so it is cut off. {CUT_OFF}")
        return Unreadable(line, f"is not valid JSON: {problem}", column=self._columns(self._at) + 1)

    def _line_here(self) -> int:
        self._line += self._buffer.count(b"\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def _columns(self, at: int) -> int:
        """How many characters of its line come before a position."""
        start = self._buffer.rfind(b"\n", 0, at) + 1
        characters = len(self._buffer[start:at].decode(errors="replace"))
        return characters if start else characters + self._columns_before

    def _read_more(self) -> None:
        """At least doubles what is unread, so that a long value is not scanned many times."""
        line = self._line_here()
        if not self.can_rewind or self._at - self._document_at > _REWINDABLE:
            self.can_rewind, self._document_at, self._document_line = False, self._at, line
        self._columns_before = self._columns(self._document_at)
        del self._buffer[: self._document_at]
        self._at = self._counted = self._at - self._document_at
        self._document_at, wanted = 0, 2 * len(self._buffer) - self._at
        for chunk in self._chunks:
            self._buffer += chunk.encode()
            if len(self._buffer) > wanted:
                return
        self._ended = True
