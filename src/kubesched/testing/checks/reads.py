"""Finds out which labels, annotations and resources a plugin reads, by watching it."""

import sys
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import partial
from types import CodeType, FrameType
from typing import Any, TypeVar

from msgspec.structs import force_setattr, replace

from kubesched.cluster import NodeInfo, Nodes
from kubesched.objects import Node, Object, Pod

T = TypeVar("T", bound=Object)

_COLUMNS = Nodes.allocatable, Nodes.allocatable_range, Nodes.requested, Nodes.short_of
_RESOURCE_READERS = {f.__code__ for f in (*_COLUMNS, NodeInfo.allocatable, NodeInfo.requested)}

Read = tuple[type[Object], str, str]
"""A kind; labels, annotations or resources; and the key."""


class Reads(dict[Read, None]):
    """In the order in which they were first seen."""

    def recording(self, obj: T) -> T:
        """A copy that reports every key which is looked up in it."""
        kind, meta = type(obj), obj.metadata
        labels = self._recording(kind, "labels", meta.labels)
        annotations = self._recording(kind, "annotations", meta.annotations)
        obj = replace(obj, metadata=replace(meta, labels=labels, annotations=annotations))
        if isinstance(obj, Pod):
            totals = copy(obj.totals)
            totals.wanted = self._recording(Pod, "resources", totals.wanted)
            force_setattr(obj, "_totals", totals)
        elif isinstance(obj, Node):
            offered = self._recording(Pod, "resources", obj.status.allocatable)
            force_setattr(obj, "status", replace(obj.status, allocatable=offered))
        return obj

    def note_call(self, frame: FrameType, event: str, argument: object) -> None:
        """Columns read no node for a key that none has, so their calls are noted as well."""
        if event == "call" and frame.f_code is Nodes.label.__code__:
            self._note(Node, "labels", frame.f_locals["key"])
        elif event == "call" and frame.f_code in _RESOURCE_READERS:
            self._note(Pod, "resources", frame.f_locals["resource"])

    def _note(self, kind: type[Object], part: str, key: object) -> None:
        if isinstance(key, str) and key:
            self[kind, part, key] = None

    def _recording(self, kind: type[Object], part: str, items: Mapping[str, Any]) -> dict[str, Any]:
        recording = _RecordingDict(items)
        recording.note = partial(self._note, kind, part)
        return recording


class _RecordingDict(dict[str, Any]):
    note: Callable[[object], None] = staticmethod(lambda key: None)

    def get(self, key: str, default: Any = None) -> Any:
        self.note(key)
        return super().get(key, default)

    def __getitem__(self, key: str) -> Any:
        self.note(key)
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        self.note(key)
        return super().__contains__(key)


@contextmanager
def lines_run(code: Container[CodeType]) -> Iterator[set[object]]:
    """Collects the instructions of this code that run, which tell one branch from another."""
    lines: set[object] = set()

    def trace(frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code not in code:
            return None
        frame.f_trace_opcodes = True
        lines.add((frame.f_code, frame.f_lasti))
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield lines
    finally:
        sys.settrace(before)


@contextmanager
def profiled(listener: Callable[[FrameType, str, Any], None]) -> Iterator[None]:
    before = sys.getprofile()
    sys.setprofile(listener)
    try:
        yield
    finally:
        sys.setprofile(before)
