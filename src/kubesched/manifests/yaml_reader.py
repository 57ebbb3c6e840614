"""Builds values from the YAML parser's events, so that a long list is read item by item."""

import json
import math
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import msgspec
import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent

from kubesched.manifests import limits
from kubesched.manifests.limits import PastLimit, check_depth, too_deep, too_large
from kubesched.manifests.raw_values import CUT_OFF, RawValue, Unreadable

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_RESOLVED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
# What a value counts for beyond its text, so that many empty ones add up too.
_OVERHEAD = 16
Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    spelling: value
    for value, words in ((True, "y yes on true"), (False, "n no off false"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.capitalize(), word.upper())
}
_WORDS[""] = None
_INTEGER = re.compile(
    r"[-+]?(?:0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|0[oO][0-7]{1,22}|(0[0-7]{1,22})|[0-9]{1,20})"
)
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")


def read_yaml(chunks: Iterator[str], first_line: int, *, split_lists: bool) -> Iterator[RawValue]:
    limit = limits.MAX_OBJECT_BYTES if split_lists else limits.MAX_DOCUMENT_BYTES
    reader = _YamlReader(chunks, first_line, limit)
    try:
        yield from reader.values(split_lists)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error) from error
    except yaml.reader.ReaderError as error:
        problem = f"is not text ({error.reason}). Give a YAML or JSON file."
        raise Unreadable(reader.line, problem) from error


def _syntax_error(error: yaml.MarkedYAMLError) -> Unreadable:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    start = error.context_mark.line + 1 if error.context_mark else line
    problem = f"{error.problem} {error.context or ''}".strip()
    if "exceeded maximum" in problem:
        return too_deep(line)
    if start != line:
        problem += f" that starts on line {start}"
    if "end of stream" in problem or "flow" in problem or "simple key" in problem:
        fix = f"Check its quotes and brackets. If it is the last, the file is cut off. {CUT_OFF}"
    else:
        fix = "Check the indentation (spaces, not tabs), and quote text that holds ': '."
    return Unreadable(line, f"is not valid YAML: {problem}. {fix}")


class _YamlReader:
    def __init__(self, chunks: Iterator[str], first_line: int, limit: int) -> None:
        self.line = first_line
        self._lines_before = first_line - 1
        self._chunks = chunks
        self._limit = limit
        self._held = memoryview(b"")
        self._value_size = 0
        self._aliased = 0
        self._anchors: dict[str, tuple[Any, int]] = {}
        # Grows with all that is built, so the difference across a value is its size.
        self._built = 0
        self._next: Callable[[], Any] = _Parser(self).get_event  # type: ignore[arg-type]

    def read(self, size: int) -> bytes:
        """Feeds the parser, first with blank lines so that its line numbers are the file's."""
        if blank := min(size, self._lines_before):
            self._lines_before -= blank
            return b"\n" * blank
        while not self._held:
            if (chunk := next(self._chunks, None)) is None:
                return b""
            # YAML lets each document start with a byte-order mark, but libyaml only the first.
            self._held = memoryview(chunk.replace("\n\ufeff", "\n").removeprefix("\ufeff").encode())
        data, self._held = bytes(self._held[:size]), self._held[size:]
        self._value_size += len(data)
        if self._value_size > self._limit:
            raise too_large(self.line, self._limit)
        return data

    def values(self, split_lists: bool) -> Iterator[RawValue]:
        while type(event := self._next()) is not yaml.StreamEndEvent:
            if type(event) is not yaml.DocumentStartEvent:
                continue
            self._anchors.clear()
            event = self._next()
            line = self._begin(event)
            if split_lists and type(event) is yaml.SequenceStartEvent:
                yield from self._items()
                value = {"kind": "List", "items": []}
            elif split_lists and type(event) is MappingStartEvent:
                value = {}
                yield from self._top_mapping(value)
            else:
                value = self._value(event, 1)
            yield RawValue(_encode(value, line), line)

    def _top_mapping(self, mapping: dict[str, Any]) -> Iterator[RawValue]:
        while type(key := self._next()) is not MappingEndEvent:
            event = self._next() if type(key) is ScalarEvent else None
            if type(event) is yaml.SequenceStartEvent and key.value == "items":
                yield from self._items()
                mapping["items"] = []
            else:
                self._set(mapping, key, event, 1)

    def _items(self) -> Iterator[RawValue]:
        while type(event := self._next()) is not SequenceEndEvent:
            line = self._begin(event)
            yield RawValue(_encode(self._value(event, 1), line), line, True)

    def _begin(self, event: Any) -> int:
        self.line = int(event.start_mark.line) + 1
        self._value_size = 0
        return self.line

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        before = self._built
        self._built += _OVERHEAD
        value: Any
        if kind is ScalarEvent:
            value = event.value
            self._built += len(value)
            if event.tag in _RESOLVED_TAGS if event.tag else not event.style:
                value = resolve(value)
        elif kind is AliasEvent:
            return self._alias(event)
        elif depth > limits.MAX_DEPTH:
            raise too_deep(event.start_mark.line + 1)
        elif kind is MappingStartEvent:
            value = {}
            while type(key := self._next()) is not MappingEndEvent:
                self._set(value, key, self._next() if type(key) is ScalarEvent else None, depth)
        else:
            value = []
            while type(item := self._next()) is not SequenceEndEvent:
                value.append(self._value(item, depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = (value, self._built - before)
        return value

    def _set(self, mapping: dict[str, Any], key: Any, event: Any, depth: int) -> None:
        """Add one entry. `event` starts its value, and is None unless the key is a scalar."""
        name = self._value(key, depth + 1)
        if type(name) is not str:
            if isinstance(name, dict | list):
                raise Unreadable(key.start_mark.line + 1, "a key must be plain text. Quote it.")
            # JSON has only strings for keys.
            name = json.dumps(name)
        value = self._value(event or self._next(), depth + 1)
        if name != "<<" or event is None or key.style:
            mapping[name] = value
            return
        # As in kubectl, a merge also replaces the keys that stand before it.
        for merged in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(merged, dict):
                raise Unreadable(key.start_mark.line + 1, "`<<` merges only maps. Give it one.")
            mapping.update(merged)

    def _alias(self, event: Any) -> Any:
        line = event.start_mark.line + 1
        if event.anchor not in self._anchors:
            raise Unreadable(
                line,
                f"the alias *{event.anchor} has no finished anchor before it in its document. "
                f"Define &{event.anchor} first, or quote the text.",
            )
        value, size = self._anchors[event.anchor]
        self._built += size
        self._aliased += size
        self._value_size += size
        if self._value_size > self._limit or self._aliased > limits.MAX_ALIAS_BYTES:
            raise PastLimit(
                line,
                f"aliases expand past the limit of {limits.size_text(self._limit)} in one object "
                f"or {limits.size_text(limits.MAX_ALIAS_BYTES)} in one file. Use fewer of them.",
            )
        return value


def _encode(value: Any, line: int) -> bytes:
    # Aliases can nest a value deeper than the text does.
    try:
        data = msgspec.json.encode(value)
    except RecursionError as error:
        raise too_deep(line) from error
    check_depth(data, line)
    return data


def resolve(text: str) -> Scalar:
    """What unquoted text means to kubectl, which is neither YAML 1.1 nor 1.2."""
    if text in _WORDS:
        return _WORDS[text]
    return _number(text) if text[0] in "0123456789+-." else text


@lru_cache(maxsize=4096)
def _number(text: str) -> Scalar:
    digits = text.replace("_", "")
    if found := _INTEGER.fullmatch(digits):
        integer = int(digits, 8 if found[1] else 10 if digits.lstrip("+-").isdigit() else 0)
        if -(2**63) <= integer < 2**64:
            return integer
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # On its way through JSON, 1e3 becomes the integer 1000.
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text
