"""Splits a stream of JSON values into objects, holding little more than a chunk at a time.

The standard library finds where a value ends, and what is wrong with a bad one. It builds the
whole value to do so, which is slow, so the end of an object is first guessed from its braces.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator

import msgspec
import numpy as np

from kubesched.manifests import limits
from kubesched.manifests.raw_values import (
    CUT_OFF,
    TOO_DEEP,
    PastLimit,
    RawValue,
    Unreadable,
    check_depth,
    too_large,
)

# This much text is held past the position, so a chunk seldom ends within a value.
_LOOKAHEAD = 2**14
# A document up to this size is kept, so that it can be read again as YAML.
_REWINDABLE = 4 * limits.MIB
_BATCH = 200

_raw_decode = json.JSONDecoder(parse_int=len, parse_float=len, object_pairs_hook=len).raw_decode
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_COMMA = re.compile(r",[ \t\r\n]*+(?=\{)")
_LIKE_JSON = re.compile(r'\{\s*["}]|\[')
# YAML's document markers, byte-order mark, and comments that are shorter than the lookahead.
_BETWEEN_VALUES = re.compile(r"(?:(---)|\.\.\.)(?!\S)|\ufeff|#[^\r\n]{0,9999}+(?![^\r\n])")
# A string, number, word or escape that goes on past the end of the text.
_UNFINISHED = re.compile(r'(?:"(?:[^"\\]++|\\.)*+\\?|[\w.+\\-]{0,12})\Z')
_DEPTH_STEPS = np.array([{"{": 1, "}": 255}.get(chr(code), 0) for code in range(128)], np.uint8)


class JsonReader:
    """Reads JSON documents between `---` lines, each with any number of values."""

    def __init__(self, chunks: Iterator[str], *, split_lists: bool) -> None:
        self._chunks = chunks
        self._split_lists = split_lists
        self._limit = limits.MAX_OBJECT_BYTES if split_lists else limits.MAX_DOCUMENT_BYTES
        self._buffer = ""
        self._at = 0
        self._ended = False
        self._index = _Index("")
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
        text = "".join(self._passed) + self._buffer[self._document_at :]
        return text, self._document_line, self._values_read

    def peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        while True:
            found = _NOT_SPACE.search(self._buffer, self._at)
            self._at = found.start() if found else len(self._buffer)
            if self._ended or len(self._buffer) - self._at > _LOOKAHEAD:
                return found[0] if found else ""
            self._read_more()

    def _start_document(self) -> None:
        self.can_rewind = True
        self._passed: list[str] = []
        self._document_at, self._document_line, self._values_read = self._at, self._line_here(), 0

    def _top_level(self) -> Iterator[RawValue]:
        first, line = self.peek(), self._line_here()
        if self._split_lists and first == "[":
            yield from self._items()
            yield RawValue(b'{"kind":"List","items":[]}', line)
        elif self._split_lists and first == "{":
            fields = bytearray()
            for _ in self._members("{", "}"):
                if self.peek() != '"':
                    raise self._invalid("expected a key in double quotes")
                key = self._value()
                self._take(":")
                if key == b'"items"' and self.peek() == "[":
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
        for _ in self._members("[", "]"):
            items = [RawValue(self._value(), self._line, True)]
            # Splitting a batch before any of it is decoded makes better use of the CPU's caches.
            while len(items) < _BATCH and (comma := _COMMA.match(self._buffer, self._at)):
                if not (data := self._guessed_value(comma.end())):
                    break
                items.append(RawValue(data, self._line, True))
            yield from items

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        """Stop before each member of an array or object, for the caller to read it."""
        self._take(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._at += 1
                yield
        self._take(closing, f"',' or {closing!r}")

    def _take(self, expected: str, wording: str = "") -> None:
        if self.peek() != expected:
            raise self._invalid(f"expected {wording or repr(expected)}")
        self._at += 1

    def _value(self) -> bytes:
        """The next value, as compact JSON. `_line` is then the line on which it starts."""
        if self.peek() == "{" and (data := self._guessed_value(self._at)):
            return data
        line = self._line_here()
        try:
            end = self._parse_to_end()
            data = msgspec.json.format(self._buffer[self._at : end], indent=-1).encode()
        except RecursionError as error:
            raise PastLimit(line, TOO_DEEP) from error
        except msgspec.DecodeError as error:
            raise self._invalid("NaN, Infinity or half a surrogate pair is in the value") from error
        if len(data) > self._limit:
            raise too_large(line, self._limit)
        check_depth(data, line)
        self._at = end
        return data

    def _guessed_value(self, start: int) -> bytes | None:
        """The same, if the braces show where it ends and it is valid and within the limits."""
        end, braces = self._index.guess(start)
        try:
            data = msgspec.json.format(self._buffer[start:end], indent=-1).encode()
        except (msgspec.DecodeError, RecursionError):
            return None
        if len(data) > self._limit:
            return None
        self._line += self._index.newlines(self._counted, start)
        self._counted, self._at = start, end
        if braces + data.count(b"[") > limits.MAX_DEPTH:
            check_depth(data, self._line)
        return data

    def _parse_to_end(self) -> int:
        while True:
            try:
                return _raw_decode(self._buffer, self._at)[1]
            except json.JSONDecodeError as error:
                unfinished = _UNFINISHED.match(self._buffer, error.pos)
                if unfinished and len(self._buffer) - self._at > self._limit:
                    raise too_large(self._line, self._limit) from error
                if self._ended or not unfinished:
                    self._at = error.pos
                    problem = error.msg.lower().removesuffix(" at").replace("expecting", "expected")
                    raise self._invalid(problem.replace("value", "a value")) from error
            self._read_more()

    def _invalid(self, problem: str) -> Unreadable:
        if self._ended and _UNFINISHED.match(self._buffer, self._at):
            return Unreadable(
                self._line_here(),
                f"the JSON ends in the middle of a value, so it is cut off. {CUT_OFF}",
            )
        return Unreadable(self._line_here(), f"is not valid JSON: {problem}", column=self._column())

    def _line_here(self) -> int:
        self._line += self._index.newlines(self._counted, self._at)
        self._counted = self._at
        return self._line

    def _column(self) -> int:
        newline = self._buffer.rfind("\n", 0, self._at)
        return self._at - newline + (self._columns_before if newline < 0 else 0)

    def _read_more(self) -> None:
        """At least doubles what is held, so that a long value is not scanned many times."""
        self._line_here()
        self._columns_before = self._column() - 1
        if self.can_rewind:
            self._passed.append(self._buffer[self._document_at : self._at])
            if sum(map(len, self._passed)) > _REWINDABLE:
                self.can_rewind, self._passed, self._document_line = False, [], self._line
        parts = [self._buffer[self._at :]]
        added = 0
        for chunk in self._chunks:
            parts.append(chunk)
            added += len(chunk)
            if added > len(parts[0]):
                break
        else:
            self._ended = True
        self._buffer = "".join(parts)
        self._index = _Index(self._buffer)
        self._at = self._counted = self._document_at = 0


class _Index:
    """Where a text's lines and braces are. Braces in strings count, so a pair is a guess."""

    def __init__(self, text: str) -> None:
        codes = np.frombuffer(text.encode("ascii", "replace"), np.uint8)
        self._newlines = codes == ord("\n")
        # Of ASCII, only the braces, "|", "~" and DEL are this high.
        places = np.flatnonzero(codes >= ord("{"))
        self._places = places.data
        # Modulo 256, so that `bytes.find` can search them.
        self._depths = _DEPTH_STEPS.take(codes.take(places)).cumsum(dtype=np.uint8).tobytes()

    def newlines(self, start: int, end: int) -> int:
        return int(np.count_nonzero(self._newlines[start:end]))

    def guess(self, start: int) -> tuple[int, int]:
        """The end of the object at `start` (`start` if unclosed), and a bound on objects in it."""
        opening = bisect_left(self._places, start)
        closing = self._depths.find((self._depths[opening] - 1) % 256, opening)
        if closing < 0:
            return start, 0
        return self._places[closing] + 1, (closing - opening + 1) // 2
