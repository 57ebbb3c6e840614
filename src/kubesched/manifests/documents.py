"""Reads YAML or JSON, whichever a file holds, and writes YAML that reads back the same."""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import yaml

from kubesched.manifests import limits
from kubesched.manifests.json_reader import read_json
from kubesched.manifests.pieces import CUT_OFF, UNRENDERED, PastLimit, Piece, Unreadable
from kubesched.manifests.scalars import resolve
from kubesched.manifests.sources import PathLike, Source, find_sources
from kubesched.manifests.yaml_reader import read_yaml
from kubesched.objects import InputError

# A file up to this size is held whole, so that a second format can be tried on it.
_SMALL = 4 * limits.MIB
_LIKE_JSON = re.compile(rb'\s*(?:\[\s*)*(?:\{\s*["}]|\[)')
_TEMPLATE_ACTION = re.compile(rb"\{\{[-\s]*[.$a-zA-Z/(\"]")
_CONTINUED = re.compile(rb'"continue":"[^"]')
# How kubectl and the API server start an object; it saves a pass over each one.
_USUAL_START = re.compile(rb'\{"apiVersion":"([\w./-]+)","kind":"(\w+)","metadata":')


class DocumentEntry(NamedTuple):
    """One object, as compact JSON. `kind` and `api_version` are empty where it has none."""

    api_version: str
    kind: str
    data: bytes
    line: int


class _Header(msgspec.Struct, rename="camel"):
    api_version: Any = None
    kind: Any = None
    items: msgspec.Raw = msgspec.Raw()


# To kubectl, 3.0 is the integer 3.
_decode_any = msgspec.json.Decoder(float_hook=resolve).decode
_decode_header = msgspec.json.Decoder(_Header).decode


def read_documents(path: PathLike) -> list[dict[str, Any]]:
    """The documents of a YAML or JSON file (or `-`), whole, without the empty ones."""
    documents = []
    for source in find_sources([path]):
        for piece in _pieces(source, split_lists=False):
            if piece.data != b"null":
                _require_map(source, piece)
                documents.append(decode(piece.data, f"{source.name}: line {piece.line}"))
    return documents


def decode(data: bytes, place: str) -> Any:
    try:
        return _decode_any(data)
    except msgspec.DecodeError as error:
        raise InputError(f"{place}: {error}. Mend the value.") from error


def read_entries(source: Source, warn: Callable[[str], None]) -> Iterator[DocumentEntry]:
    """The objects of a file in order, with lists taken apart."""
    pieces = (piece for piece in _pieces(source, split_lists=True) if piece.data != b"null")
    if first := next(pieces, None):
        yield from _entries(source, chain([first], pieces), warn)
    elif not source.in_folder:
        warn(f"{source.name}: is empty. Did the command that wrote it fail?")


def _entries(
    source: Source, pieces: Iterator[Piece], warn: Callable[[str], None]
) -> Iterator[DocumentEntry]:
    # The items of a typed list have no kind, and the list may give its own only at its end.
    waiting: list[DocumentEntry] = []
    for piece in pieces:
        data, line, is_item = piece
        if data == b"null" or data == b"{}":
            continue
        found = _USUAL_START.match(data)
        if found and not found[2].endswith(b"List"):
            entry, items = DocumentEntry(found[1].decode(), found[2].decode(), data, line), b""
        else:
            entry, items = _inspect(source, piece)
        is_list = items.startswith(b"[") or (items == b"null" and entry.kind.endswith("List"))
        if is_list and is_item:
            inner = read_json(iter([data]), split_lists=True)
            waiting += _entries(source, (each._replace(line=line) for each in inner), warn)
        elif is_list:
            if _CONTINUED.search(data):
                warn(f"{source.name}: line {line}: the list is only one page of a longer one.")
            yield from _close_list(source, entry, waiting)
            waiting = []
        elif is_item and (waiting or not entry.kind or not entry.api_version):
            waiting.append(entry)
        else:
            yield from waiting
            waiting = []
            yield entry


def _inspect(source: Source, piece: Piece) -> tuple[DocumentEntry, bytes]:
    if source.in_folder and not piece.data.startswith(b"{"):
        return DocumentEntry("", "", b"{}", piece.line), b""
    _require_map(source, piece)
    try:
        header = _decode_header(piece.data)
    except msgspec.DecodeError as error:
        raise InputError(f"{source.name}: line {piece.line}: {error}. Mend it.") from error
    entry = DocumentEntry(
        str(header.api_version or ""), str(header.kind or ""), piece.data, piece.line
    )
    return entry, bytes(header.items)


def _close_list(
    source: Source, whole: DocumentEntry, waiting: list[DocumentEntry]
) -> Iterator[DocumentEntry]:
    if whole.api_version and not whole.kind:
        raise InputError(
            f"{source.name}: line {whole.line}: the list lacks the `kind: List` that kubectl "
            f"writes after the last item, so it is cut off. {CUT_OFF}"
        )
    item_kind = whole.kind.removesuffix("List")
    for item in waiting:
        if item_kind:
            api_version = item.api_version or whole.api_version
            item = DocumentEntry(api_version, item.kind or item_kind, item.data, item.line)
        yield item


def _require_map(source: Source, piece: Piece) -> None:
    if not piece.data.startswith(b"{"):
        text = piece.data[:60].decode(errors="replace")
        raise InputError(
            f"{source.name}: line {piece.line}: expected an object with apiVersion and kind, "
            f"not {text!r}. Remove the text, or give the file that holds the objects."
        )


def _pieces(source: Source, *, split_lists: bool) -> Iterator[Piece]:
    chunks = source.chunks()
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) > _SMALL:
            break
    like_json = _LIKE_JSON.match(head) is not None
    try:
        if like_json and len(head) <= _SMALL:
            pieces = iter(_json_or_yaml(head, split_lists))
        else:
            read = read_json if like_json else read_yaml
            pieces = read(chain([head], chunks), split_lists=split_lists)
        for count, piece in enumerate(pieces):
            if count > limits.MAX_OBJECTS:
                raise too_many_objects(source)
            yield piece
    except Unreadable as error:
        problem = error if isinstance(error, PastLimit) else _in_context(error, head)
        raise InputError(f"{source.name}: {problem}") from error


def too_many_objects(source: Source) -> InputError:
    return InputError(
        f"{source.name}: the input has more than the limit of {limits.MAX_OBJECTS:,} objects. "
        "Save only what scheduling needs, with `kubesched snapshot`."
    )


def _json_or_yaml(text: bytes, split_lists: bool) -> list[Piece]:
    """YAML in flow style, or JSON values parted by `---`, starts just as JSON does."""
    try:
        return list(read_json(iter([text]), split_lists=split_lists))
    except PastLimit:
        raise
    except Unreadable as json_error:
        try:
            return list(read_yaml(iter([text]), split_lists=split_lists))
        except Unreadable as yaml_error:
            raise (yaml_error if b"\n---" in text else json_error) from None


def _in_context(error: Unreadable, text: bytes) -> str:
    """Blame a template action at or just before a syntax error; else quote a short line."""
    lines = text.split(b"\n", error.line)
    for number in range(min(error.line, len(lines)), max(0, error.line - 3), -1):
        if _TEMPLATE_ACTION.search(lines[number - 1]):
            return f"line {number}: {UNRENDERED}"
    if len(lines) > error.line and 0 < len(line := lines[error.line - 1].rstrip()) <= 100:
        return f"{error} The line is {line.decode(errors='replace')!r}."
    return str(error)


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: Any, text: str) -> Any:
    # The dumper also quotes what YAML 1.1 would misread, so other tools agree.
    style = None if resolve(text) == text else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _represent_text)


def to_yaml(value: Any) -> str:
    """One YAML document that kubesched, kubectl and PyYAML all read back as `value`."""
    return yaml.dump(
        msgspec.to_builtins(value), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30
    )
