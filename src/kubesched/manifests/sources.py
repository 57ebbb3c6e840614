"""Finds the files behind the paths that a user names, and reads each as chunks of text."""

import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from itertools import groupby
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeGuard

import msgspec

from kubesched.manifests import limits
from kubesched.manifests.raw_values import CUT_OFF, UNRENDERED
from kubesched.objects import InputError, Object

PathLike = str | os.PathLike[str]
Given = PathLike | Mapping[str, Any] | Object
"""A file, a folder or `-`; or an object that is in memory already."""

IN_MEMORY = "the given objects"

# Small enough that the JSON reader's passes over a chunk stay in the CPU's cache.
_CHUNK = limits.MIB // 4
_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", ".ndjson")
_KUSTOMIZATIONS = {"kustomization.yaml", "kustomization.yml", "Kustomization"}
_LOG_START = "\n==== START logs for container "
_LOG_END = "==== END logs for container "


class Source(NamedTuple):
    name: str
    path: Path | None
    """None for standard input, or for `objects`."""
    in_folder: bool = False
    objects: tuple[Given, ...] = ()

    def chunks(self) -> Iterator[str]:
        if self.objects:
            # One to a line, so that an error's line is the object's number.
            yield from (f"{to_json(each, self.name).decode()}\n" for each in self.objects)
            return
        try:
            with self.path.open("rb") if self.path else nullcontext(sys.stdin.buffer) as file:
                if self.path:
                    self._check_size(self.path.stat().st_size)
                yield from _without_logs(self._text(file))
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            problem = f"the gzip data is damaged or cut off ({error})."
            raise InputError(f"{self.name}: {problem} {CUT_OFF}") from error
        except OSError as error:
            raise _unreadable(self.name, error) from error

    def _text(self, file: IO[bytes]) -> Iterator[str]:
        counted = _CountingReader(file)
        stream: Any = io.BufferedReader(counted)
        if stream.peek(2).startswith(b"\x1f\x8b"):
            stream = gzip.open(stream)  # noqa: SIM115
        # Like kubectl, let a stray byte pass: it is most often in a comment.
        text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), "replace", "\n")
        while chunk := text.read(_CHUNK):
            size = stream.tell()
            self._check_size(size)
            if size > max(limits.MAX_OBJECT_BYTES, counted.tell() * limits.MAX_GZIP_RATIO):
                raise InputError(
                    f"{self.name}: unpacks to more than {limits.MAX_GZIP_RATIO} times its size, "
                    "which is the limit. If it really holds manifests, gunzip it first."
                )
            yield chunk

    def _check_size(self, size: int) -> None:
        if size > limits.MAX_FILE_BYTES:
            raise InputError(
                f"{self.name}: is larger than the limit of "
                f"{limits.size_text(limits.MAX_FILE_BYTES)}. Save only what scheduling needs, "
                "with `kubesched snapshot`."
            )


class _CountingReader(io.RawIOBase):
    """Knows how much was read, which a pipe does not, and leaves the file open."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._file.readinto(buffer)
        self._size += size
        return size

    def tell(self) -> int:
        return self._size


def to_json(given: object, place: str) -> bytes:
    """For data that a program hands over in place of a file."""

    def plain(value: Any) -> Any:
        # NumPy's and pandas' numbers have this.
        return value.item() if hasattr(value, "item") else dict(value)

    raw = given.raw if isinstance(given, Object) else given
    try:
        return msgspec.json.encode(raw, enc_hook=plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{place}: {given!r:.60} cannot be written as JSON ({error}). "
            "Give dicts that hold what a manifest would."
        ) from error


def is_path(given: Given) -> TypeGuard[PathLike]:
    return isinstance(given, str | os.PathLike)


def find_sources(given: Iterable[Given]) -> Iterator[Source]:
    for are_paths, group in groupby(given, is_path):
        run: tuple[Any, ...] = tuple(group)
        yield from _files(run) if are_paths else [Source(IN_MEMORY, None, objects=run)]


def _files(paths: Iterable[PathLike]) -> Iterator[Source]:
    for name in (os.fspath(each) for each in paths):
        if name == "-":
            yield Source("standard input", None)
        elif not os.path.isdir(name):
            if os.path.basename(name) in _KUSTOMIZATIONS:
                raise kustomize_error(os.path.dirname(name) or ".")
            yield Source(name, Path(name))
        elif files := list(_walk(Path(name), set())):
            yield from (Source(str(file), file, in_folder=True) for file in files)
        else:
            raise InputError(
                f"{name}: the folder holds no .yaml, .yml or .json file. "
                "Name the folder that has the manifests, or the files themselves."
            )


def kustomize_error(name: PathLike) -> InputError:
    return InputError(
        f"{name}: is Kustomize source, whose patches are not applied yet. Build it first: "
        "pipe the output of `kubectl kustomize FOLDER` to `-f -`."
    )


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise _unreadable(str(folder), error) from error
    if _KUSTOMIZATIONS.intersection(names):
        raise kustomize_error(folder)
    if "Chart.yaml" in names:
        raise InputError(f"{folder}: {UNRENDERED}")
    for name in (each for each in names if not each.startswith(".")):
        if os.path.isdir(folder / name):
            yield from _walk(folder / name, visited)
        elif name.lower().removesuffix(".gz").endswith(_SUFFIXES):
            yield folder / name


def _unreadable(name: str, error: OSError) -> InputError:
    return InputError(f"{name}: cannot be read: {error.strerror or error}. Check the path.")


def _without_logs(chunks: Iterator[str]) -> Iterator[str]:
    """Blank the logs that `kubectl cluster-info dump` prints between objects; lines still count."""
    # The text that ends each state: in objects, in a log, in the log's END line.
    markers = (_LOG_START, _LOG_END, "\n")
    state = 0
    held = ""

    def passed(text: str) -> str:
        return "\n" * text.count("\n") if state else text

    for chunk in chunks:
        held += chunk
        while (at := held.find(markers[state])) >= 0:
            yield passed(held[:at])
            held, state = held[at:], (state + 1) % len(markers)
        # A marker may straddle two chunks. Where none can, the chunk passes without a copy.
        tail = held[-len(_LOG_START) :]
        may_straddle = "=" in tail or tail.endswith("\n")
        at = len(held) - len(tail) if may_straddle else len(held)
        yield passed(held[:at])
        held = held[at:]
    yield passed(held)
