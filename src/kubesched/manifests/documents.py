"""Reads YAML or JSON, whichever a file holds, and writes YAML that reads back the same."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

import msgspec
import yaml

from kubesched.framework import unchecked
from kubesched.manifests import limits
from kubesched.manifests.json_reader import JsonReader
from kubesched.manifests.raw_values import (
    CUT_OFF,
    NO_BREAK_ADVICE,
    NO_BREAK_SPACE,
    UNRENDERED,
    RawValue,
    Unreadable,
)
from kubesched.manifests.sources import PathLike, Source, find_sources
from kubesched.manifests.yaml_reader import read_yaml, resolve
from kubesched.objects import InputError
from kubesched.scheduler.strict import convert

S = TypeVar("S", bound=msgspec.Struct)

API_VERSION = "kubesched/v1"
_MAX_FAULTS = 10
# This much of what was last read is kept, to quote from in an error.
_QUOTABLE_CHUNKS = 8
# A parser notices a no-break space up to about this many lines after it.
_LINES_BACK = 20
_TEMPLATE_ACTION = re.compile(r"\{\{[-\s]*[.$a-zA-Z/(\"]")
# How kubectl and the API server start an object. Matching it saves a pass over each one.
_USUAL_START = re.compile(rb'\{"apiVersion":"([\w./-]+)","kind":"(\w+)","metadata":')
_WHERE_SYNTAX_NEEDS_A_SPACE = re.compile(
    r"^[-. ]*\xa0|[:,\[\]{}\"'|>] *\xa0|\xa0(?= *(?:[#\]}]|\r?$))"
)


class DocumentEntry(NamedTuple):
    """One object, as compact JSON. `kind` and `api_version` are empty where it has none."""

    api_version: str
    kind: str
    data: bytes
    line: int


_Read = DocumentEntry | dict[str, Any]


class NotADocument(InputError):
    """The text at `line` is no YAML or JSON map. The message may quote it."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


class _Header(msgspec.Struct, rename="camel"):
    api_version: Any = None
    kind: Any = None
    items: msgspec.Raw = msgspec.Raw()


# To kubectl, 3.0 is the integer 3.
_decode_any = msgspec.json.Decoder(float_hook=resolve).decode
_decode_header = msgspec.json.Decoder(_Header).decode


def read_documents(path: PathLike) -> list[dict[str, Any]]:
    """The documents of a YAML or JSON file (or `-`), whole, without the empty ones."""
    return [
        _decode_map(source, value, _decode_any)
        for source in find_sources([path])
        for value in _values(source, split_lists=False)
    ]


def convert_document(raw: dict[str, Any], kind: str, cls: type[S], source: str) -> S:
    """One of kubesched's own, such as a Scenario. Raises `InputError`."""
    if raw.get("kind") != kind:
        raise InputError(
            f"{source}: kind: is {raw.get('kind')!r:.60}, not {kind}. "
            f"Start the file with `apiVersion: {API_VERSION}` and `kind: {kind}`."
        )
    if raw.get("apiVersion") != API_VERSION:
        raise InputError(
            f"{source}: apiVersion: {raw.get('apiVersion')!r:.60} is not a version that this "
            f"kubesched reads. Write {API_VERSION}, or upgrade kubesched."
        )
    faults: list[str] = []
    document = convert(raw, cls, "", faults)
    if faults or document is None:
        raise faults_error(source, faults)
    return document


def faults_error(source: str, faults: list[str]) -> InputError:
    return InputError("\n".join(f"{source}: {fault}" for fault in faults[:_MAX_FAULTS]))


def decode(data: bytes, place: str, decoder: Callable[[bytes], Any] = _decode_any) -> Any:
    try:
        return decoder(data)
    except msgspec.DecodeError as error:
        raise InputError(f"{place}: {error}. Correct the value.") from error


def read_entries(source: Source) -> Iterator[_Read]:
    """The objects of a file in order. Each list's own fields follow its items, as a dict."""
    values = _values(source, split_lists=True)
    if first := next(values, None):
        yield from _entries(source, chain([first], values))
    elif not source.in_folder:
        fix = "Check that the command that wrote it did not fail, or leave it out."
        unchecked.add("kinds", f"{source.name} is empty.", fix, kind="empty")


def _entries(source: Source, values: Iterator[RawValue]) -> Iterator[_Read]:
    # The items of a typed list have no kind, and the list may give its own only at its end.
    waiting: list[_Read] = []
    for value in values:
        data, line, is_item = value
        if data == b"null" or data == b"{}":
            continue
        found = _USUAL_START.match(data)
        if found and not found[2].endswith(b"List"):
            entry, items = DocumentEntry(found[1].decode(), found[2].decode(), data, line), b""
        elif source.in_folder and not data.startswith(b"{"):
            entry, items = DocumentEntry("", "", b"{}", line), b""
        else:
            header = _decode_map(source, value, _decode_header)
            entry = DocumentEntry(str(header.api_version or ""), str(header.kind or ""), data, line)
            items = bytes(header.items)
        is_list = items.startswith(b"[") or (items == b"null" and entry.kind.endswith("List"))
        if is_list and is_item:
            inner = JsonReader(iter([data.decode()]), split_lists=True).values()
            waiting += _entries(source, (each._replace(line=line) for each in inner))
        elif is_list:
            yield from _close_list(source, entry, waiting)
            yield decode(data, source.name)
            waiting = []
        elif is_item and (waiting or not entry.kind or not entry.api_version):
            waiting.append(entry)
        else:
            yield from waiting
            waiting = []
            yield entry


def _close_list(source: Source, whole: DocumentEntry, waiting: list[_Read]) -> Iterator[_Read]:
    if whole.api_version and not whole.kind:
        raise InputError(
            f"{source.name}: line {whole.line}: the list lacks the `kind: List` that kubectl "
            f"writes after the last item, so it is cut off. {CUT_OFF}"
        )
    item_kind = whole.kind.removesuffix("List")
    for item in waiting:
        if item_kind and isinstance(item, DocumentEntry):
            api_version = item.api_version or whole.api_version
            item = DocumentEntry(api_version, item.kind or item_kind, item.data, item.line)
        yield item


def _decode_map(source: Source, value: RawValue, decoder: Callable[[bytes], Any]) -> Any:
    place = f"{source.name}: line {value.line}"
    if value.data.startswith(b"{"):
        return decode(value.data, place, decoder)
    text = value.data[:60].decode(errors="replace")
    fix = "Remove the text, or give the file that holds the objects."
    fix = NO_BREAK_ADVICE if NO_BREAK_SPACE.encode() in value.data else fix
    problem = f"expected an object with apiVersion and kind, not {text!r}."
    raise NotADocument(f"{place}: {problem} {fix}", value.line)


def _values(source: Source, *, split_lists: bool) -> Iterator[RawValue]:
    recent: deque[str] = deque()
    lines_before = 0

    def chunks() -> Iterator[str]:
        nonlocal lines_before
        for chunk in source.chunks():
            recent.append(chunk)
            if len(recent) > _QUOTABLE_CHUNKS:
                lines_before += recent.popleft().count("\n")
            yield chunk

    try:
        for count, value in enumerate(_json_then_yaml(chunks(), split_lists)):
            if count > limits.MAX_OBJECTS:
                raise too_many_objects(source.name)
            if value.data != b"null":
                yield value
    except Unreadable as error:
        problem = _in_context(error, "".join(recent), lines_before + 1)
        raise NotADocument(f"{source.name}: {problem}", error.line) from error


def too_many_objects(place: str) -> InputError:
    return InputError(
        f"{place}: the input has more than the limit of {limits.MAX_OBJECTS:,} objects. "
        "Save only what scheduling needs, with `kubesched snapshot`."
    )


def _json_then_yaml(chunks: Iterator[str], split_lists: bool) -> Iterator[RawValue]:
    """Read JSON, which is far faster, up to the first document that is not JSON."""
    reader = JsonReader(chunks, split_lists=split_lists)
    json_error = None
    try:
        yield from reader.values()
        if not reader.peek():
            return
    except Unreadable as error:
        json_error = error
        if isinstance(error, limits.PastLimit) or not reader.can_rewind:
            raise
    # YAML in flow style starts just as JSON does, so part of the document may have been read.
    text, line, done = reader.rewind()
    try:
        values = read_yaml(chain([text], chunks), line, split_lists=split_lists)
        yield from islice(values, done, None)
    except Unreadable as yaml_error:
        end = text.find("\n---")
        in_later_document = end >= 0 and yaml_error.line > line + text.count("\n", 0, end) + 1
        raise (yaml_error if in_later_document else json_error or yaml_error) from None


def _in_context(error: Unreadable, text: str, first_line: int) -> str:
    """Name the likely cause of a syntax error, from its line or those just before; or quote it."""
    lines = dict(enumerate(text.split("\n"), first_line))
    at_fault = lines.get(error.line, "").rstrip()
    if isinstance(error, limits.PastLimit) or (at_fault.startswith("\t") and "{{" not in at_fault):
        return str(error)
    if at_fault.startswith("```"):
        return f"line {error.line}: is a Markdown code fence. Remove the lines that start with ```."
    for number in range(error.line, error.line - 3, -1):
        if _TEMPLATE_ACTION.search(lines.get(number, "")):
            return f"line {number}: {UNRENDERED}"
    for number in range(error.line - _LINES_BACK, error.line + 1):
        if _WHERE_SYNTAX_NEEDS_A_SPACE.search(lines.get(number, "")):
            return f"{error} The likely cause is on line {number}. {NO_BREAK_ADVICE}"
    if error.line + 1 in lines and 0 < len(at_fault) <= 100:
        return f"{error} The line is {at_fault!r}."
    return str(error)


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def represent_text(self, text: str) -> Any:
        # The dumper also quotes what YAML 1.1 would misread, so other tools agree.
        style = None if resolve(text) == text else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _Dumper.represent_text)


def to_yaml(value: Any, *, flow: bool = False) -> str:
    """One YAML document that kubesched, kubectl and PyYAML all read back as `value`."""
    plain = msgspec.to_builtins(value)  # No two parts of the copy are one, so it gets no aliases.
    layout: Any = {"default_flow_style": flow, "sort_keys": False, "width": 2**30}
    return str(yaml.dump(plain, Dumper=_Dumper, allow_unicode=True, **layout))
