"""Collects what is logged as a warning or an error while one question is answered."""

import logging
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_MOST_WARNINGS = 1000

_current: "ContextVar[_Collector | None]" = ContextVar("warnings", default=None)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """With this handler in place, a program that has not set up logging prints nothing."""
    collector, logger = _Collector(), logging.getLogger("kubesched")
    token = _current.set(collector)
    logger.addHandler(collector)
    try:
        yield collector.texts
    finally:
        logger.removeHandler(collector)
        _current.reset(token)


def keep_warnings(texts: Iterable[str]) -> None:
    """For those that an inner collector took."""
    if collector := _current.get():
        collector.texts += texts


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []
        self._seen: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        """Of records that differ only in their pod, the first is kept."""
        if _current.get() is not self or len(self.texts) == _MOST_WARNINGS:
            return
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info and record.exc_info[1] is not None:
            error = traceback.format_exception_only(record.exc_info[1])[-1]
            fields.setdefault("err", error.strip())
        message = record.getMessage()
        key = _text(message, {name: each for name, each in fields.items() if name != "pod"})
        if key not in self._seen:
            self._seen.add(key)
            self.texts.append(_text(message, fields))


def _text(message: str, fields: dict[str, object]) -> str:
    listed = ", ".join(f"{name}: {value}" for name, value in fields.items())
    return f"{message} ({listed})" if listed else message
