"""Collects what bears on an offline answer, and could not be seen or is not modelled.

Any part calls `add`, as it would log a warning. The gate fails on each entry, so add one only where
it can change this answer. Outside a question, as in a live scheduler, `add` does nothing.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, TypedDict

What = Literal[
    "admission",
    "annotations",
    "autoscaler",
    "budgets",
    "devices",
    "estimate",
    "fields",
    "gang",
    "kinds",
    "namespace",
    "nodes",
    "operator",
    "pods",
    "queue",
    "scheduler",
    "unfinished",
    "volumes",
    "webhooks",
]


class Unchecked(TypedDict):
    what: What
    kind: str
    """What `--allow-unchecked WHAT:KIND` matches. It may be empty."""
    objects: list[str]
    """Those of the answer that it bears on, each as `Kind namespace/name`."""
    detail: str
    fix: str
    """How to supply what is missing, as a sentence."""


class UncheckedEntries:
    """Entries that differ only in their objects become one."""

    def __init__(self, entries: Iterable[Unchecked] = ()) -> None:
        self._objects: dict[tuple[What, str, str, str], set[str]] = {}
        self.extend(entries)

    def extend(self, entries: Iterable[Unchecked]) -> None:
        for each in entries:
            key = each["what"], each["kind"], each["detail"], each["fix"]
            self._objects.setdefault(key, set()).update(each["objects"])

    @property
    def entries(self) -> list[Unchecked]:
        return [
            Unchecked(what=what, kind=kind, objects=sorted(objects), detail=detail, fix=fix)
            for (what, kind, detail, fix), objects in sorted(self._objects.items())
        ]


_current: ContextVar[UncheckedEntries | None] = ContextVar("unchecked", default=None)


def add(what: What, detail: str, fix: str, objects: Iterable[str] = (), *, kind: str = "") -> None:
    """Keep objects' names out of `detail`, so that many objects make one entry."""
    extend([Unchecked(what=what, kind=kind, objects=list(objects), detail=detail, fix=fix)])


def extend(entries: Iterable[Unchecked]) -> None:
    if collector := _current.get():
        collector.extend(entries)


def so_far() -> list[Unchecked]:
    return collector.entries if (collector := _current.get()) else []


@contextmanager
def collecting(earlier: Iterable[Unchecked] = ()) -> Iterator[UncheckedEntries]:
    collector = UncheckedEntries(earlier)
    token = _current.set(collector)
    try:
        yield collector
    finally:
        _current.reset(token)
