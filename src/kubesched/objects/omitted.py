"""Notices when a plugin reads what a snapshot left out."""

import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any, Protocol

OMITTED_ANNOTATION = "kubesched.io/omitted"
"""Marks a snapshot's objects. On a pod template, it has a checksum of what was left out."""

ALLOW_LISTED = "unread"
"""Starts that annotation, which is `unread[:CHECKSUM] [PATH...]`. The paths were kept for plugins.
The oldest snapshots, which lack only commands and environment values, have just a checksum."""

OMITTED_VALUE = "(omitted by kubesched)"


class OmittedReads(Protocol):
    def annotation(self, key: str) -> None:
        """A plugin read a value that was left out."""

    def field(self, cls: Any, mark: str, path: tuple[str, ...]) -> None:
        """A plugin sought a field in `raw` that is not there, whether or not it ever was."""


listener: ContextVar[OmittedReads | None] = ContextVar("omitted_reads", default=None)


def _plugin_reads() -> OmittedReads | None:
    """Whom to tell of a read, unless it is by kubesched itself, which copies whole objects."""
    if (reads := listener.get()) is None:
        return None
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        package = module.partition(".")[0]
        passes_it_on = module == __name__ or frame.f_code.co_name == "raw"
        if package not in sys.stdlib_module_names and not (passes_it_on and package == "kubesched"):
            return None if package == "kubesched" else reads
        frame = frame.f_back
    return None


class PartialAnnotations(dict[str, Any]):
    """Annotations of which some have lost their values. To a plugin, `get` gives its default."""

    __slots__ = ()

    def _noted(self, *keys: str) -> bool:
        omitted = [key for key in keys if dict.get(self, key) == OMITTED_VALUE]
        if omitted and (reads := _plugin_reads()) is not None:
            for key in omitted:
                reads.annotation(key)
            return True
        return False

    def __getitem__(self, key: str) -> Any:
        self._noted(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return default if self._noted(key) else super().get(key, default)

    def items(self) -> Any:
        self._noted(*self)
        return super().items()

    def values(self) -> Any:
        self._noted(*self)
        return super().values()

    def __iter__(self) -> Iterator[str]:
        # With this defined, `dict(self)` and `self | other` go through `__getitem__`.
        return super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        return PartialAnnotations, (list(super().items()),)


class _PartialMap(dict[str, Any]):
    """A map within `raw`."""

    __slots__ = ("place",)
    place: tuple[type, str, tuple[str, ...]]

    def __contains__(self, key: Any) -> bool:
        found = super().__contains__(key)
        if not found and (reads := _plugin_reads()) is not None:
            cls, mark, path = self.place
            reads.field(cls, mark, (*path, str(key)))
        return found

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return super().__getitem__(key) if key in self else default


def watched_raw(cls: type, mark: str, raw: dict[str, Any]) -> dict[str, Any]:
    """The JSON of a snapshot's object; for a plugin, in maps that note what it misses."""

    def watched(value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, list):
            return [watched(item, path) for item in value]
        if not isinstance(value, dict):
            return value
        if path[-2:] == ("metadata", "annotations"):
            return PartialAnnotations(value)
        made = _PartialMap({key: watched(item, (*path, key)) for key, item in value.items()})
        made.place = cls, mark, path
        return made

    if mark.startswith(ALLOW_LISTED) and _plugin_reads() is not None:
        raw = watched(raw, ())
    return raw
