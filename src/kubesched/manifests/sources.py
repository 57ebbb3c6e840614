"""Finds the files behind the paths that a user names, and reads each as chunks of UTF-8."""

import codecs
import gzip
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

from kubesched.manifests import limits
from kubesched.objects import InputError

PathLike = str | os.PathLike[str]

_CHUNK = limits.MIB
_SUFFIXES = tuple(
    suffix + packed
    for suffix in (".yaml", ".yml", ".json", ".jsonl", ".ndjson")
    for packed in ("", ".gz")
)
_KUSTOMIZATIONS = {"kustomization.yaml", "kustomization.yml", "Kustomization"}
_LOG_START = b"\n==== START logs for container "
_LOG_END = b"==== END logs for container "


class Source(NamedTuple):
    name: str
    path: Path | None
    """None for standard input."""
    in_folder: bool = False

    def chunks(self) -> Iterator[bytes]:
        try:
            with self.path.open("rb") if self.path else nullcontext(sys.stdin.buffer) as file:
                if self.path:
                    self._check_size(self.path.stat().st_size)
                yield from _without_logs(_as_utf8(self._unpacked(file)))
        except EOFError as error:
            raise InputError(
                f"{self.name}: the gzip data ends early, so the file is cut off. "
                "Save or copy it again."
            ) from error
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(
                f"{self.name}: the gzip data is damaged ({error}). Save or copy the file again."
            ) from error
        except OSError as error:
            raise _unreadable(self.name, error) from error

    def _unpacked(self, file: IO[bytes]) -> Iterator[bytes]:
        counted = _CountingReader(file)
        stream = gzip.GzipFile(fileobj=counted, mode="rb") if counted.gzipped else counted  # type: ignore[call-overload]
        size = 0
        while chunk := stream.read(_CHUNK):
            size += len(chunk)
            self._check_size(size)
            if size > max(limits.MAX_OBJECT_BYTES, counted.size * limits.MAX_GZIP_RATIO):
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


class _CountingReader:
    """Counts what is read, and looks ahead without seeking, which a pipe cannot do."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._ahead = file.read(2)
        self.gzipped = self._ahead == b"\x1f\x8b"
        self.size = 0

    def read(self, size: int) -> bytes:
        ahead, self._ahead = self._ahead[:size], self._ahead[size:]
        data = ahead + self._file.read(size - len(ahead))
        self.size += len(data)
        return data


def find_sources(paths: Iterable[PathLike]) -> Iterator[Source]:
    for given in paths:
        name = os.fspath(given)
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
        raise InputError(
            f"{folder}: is an unrendered Helm chart. Render it first: "
            "pipe the output of `helm template RELEASE CHART` to `-f -`."
        )
    for name in names:
        if name.startswith("."):
            continue
        if os.path.isdir(folder / name):
            yield from _walk(folder / name, visited)
        elif name.lower().endswith(_SUFFIXES):
            yield folder / name


def _unreadable(name: str, error: OSError) -> InputError:
    return InputError(f"{name}: cannot be read: {error.strerror or error}. Check the path.")


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    encoding = _encoding(first)
    # Like kubectl, let a stray byte pass: it is most often in a comment.
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    for chunk in chain([first], chunks):
        mid_character = decoder.getstate()[0]
        if encoding == "utf-8" and not mid_character and chunk.isascii():
            yield chunk
        else:
            # Files that were joined end to end have a byte-order mark each.
            yield decoder.decode(chunk).replace("\n\ufeff", "\n").removeprefix("\ufeff").encode()


def _encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if start[:2].count(0) == 1:
        return "utf-16-le" if start[0] else "utf-16-be"
    return "utf-8"


def _without_logs(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Blank the logs that `kubectl cluster-info dump` prints between objects; lines still count."""
    # What ends the present stretch: objects, a log, the rest of the log's last line.
    markers = (_LOG_START, _LOG_END, b"\n")
    state = 0
    held = b""

    def passed(text: bytes) -> bytes:
        return b"\n" * text.count(b"\n") if state else text

    for chunk in chunks:
        held += chunk
        while (at := held.find(markers[state])) >= 0:
            yield passed(held[:at])
            held, state = held[at:], (state + 1) % len(markers)
        # A marker may straddle two chunks. Where none can, the chunk passes without a copy.
        tail = held[-len(_LOG_START) :]
        may_straddle = b"=" in tail or tail.endswith(b"\n")
        at = len(held) - len(tail) if may_straddle else len(held)
        yield passed(held[:at])
        held = held[at:]
    yield passed(held)
