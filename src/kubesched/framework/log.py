"""Structured logging: a constant message, with the details as fields.

Records go to the standard `logging` module, under "kubesched", with a `fields` attribute.
"""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kubesched.objects import Object

NOTE = logging.INFO + 5

_logger = logging.getLogger("kubesched")
_BATCH_SECONDS = 0.1

Fields = Callable[[], dict[str, Any]]


def set_verbosity(verbosity: int) -> None:
    """As kube-scheduler's `--v`."""
    _logger.setLevel(_level(verbosity))


def enabled(verbosity: int) -> bool:
    """Ask before doing any work for a message."""
    return _logger.isEnabledFor(_level(verbosity))


def info(message: str, /, *, v: int = 0, **fields: object) -> None:
    if enabled(v):
        backlog.write()
        _logger.log(_level(v), message, extra=_extra(fields), stacklevel=2)


def note(message: str) -> None:
    """What a command tells its user although nothing is wrong."""
    _logger.log(NOTE, message)


def warning(message: str, /, **fields: object) -> None:
    backlog.write()
    _logger.warning(message, extra=_extra(fields), stacklevel=2)


def error(message: str, /, *, exception: BaseException | None = None, **fields: object) -> None:
    backlog.write()
    _logger.error(message, exc_info=exception, extra=_extra(fields), stacklevel=2)


def _level(verbosity: int) -> int:
    return max(1, logging.INFO - verbosity)


def _extra(fields: dict[str, object]) -> dict[str, object]:
    # An object stands for its name: a pod's spec can hold secrets.
    named = {key: each.key if isinstance(each, Object) else each for key, each in fields.items()}
    return {"fields": named}


class Line:
    """One kind of line. Its records name the place where it was defined."""

    def __init__(self, verbosity: int, message: str) -> None:
        self.level = _level(verbosity)
        self.message = message
        self.file, self.number, *_ = _logger.findCaller(stacklevel=2)


class Backlog:
    """The lines that come for every pod, which a live scheduler writes in batches. That takes
    less than half the CPU time of logging each line between two scheduling cycles."""

    def __init__(self) -> None:
        self._lines: deque[tuple[float, Line, Fields]] = deque()
        self._loop: asyncio.AbstractEventLoop | None = None
        # Any thread that logs writes these first, and a field may itself log.
        self._writing = threading.RLock()

    @contextmanager
    def batching(self) -> Iterator[None]:
        """On the running loop. Outside of this, each line is written at once."""
        self._loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            self._loop = None
            self.write()

    def add(self, line: Line, fields: Fields) -> None:
        """Ask `enabled` first. `fields` is called later, so must read nothing that changes."""
        self._lines.append((time.time(), line, fields))
        if self._loop is None:
            self.write()
        elif len(self._lines) == 1:
            self._loop.call_later(_BATCH_SECONDS, self.write)

    def write(self) -> None:
        """Each record has the time of its `add`. Its `more` says that another follows at once."""
        with self._writing:
            while self._lines:
                at, line, fields = self._lines.popleft()
                record = _logger.makeRecord(
                    _logger.name, line.level, line.file, line.number, line.message, (), None
                )
                record.created, record.msecs = at, at % 1 * 1000
                record.fields, record.more = fields(), bool(self._lines)
                _logger.handle(record)


backlog = Backlog()
