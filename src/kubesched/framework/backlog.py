"""The log lines that come for every pod, which a live scheduler writes in batches.

A batch takes one write, and its lines are formatted in a row, which is cheaper.
"""

import asyncio
import logging
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

_logger = logging.getLogger("kubesched")
_LONGEST_WAIT = 0.1

Fields = Callable[[], dict[str, Any]]


@lru_cache(maxsize=16)
def level_of(verbosity: int) -> int:
    return max(1, logging.INFO - verbosity)


class Line:
    """One kind of line. Copying its record is cheaper than making one."""

    def __init__(self, verbosity: int, message: str) -> None:
        caller = sys._getframe(1)
        place = caller.f_code.co_filename, caller.f_lineno
        level = level_of(verbosity)
        self.blank = vars(_logger.makeRecord(_logger.name, level, *place, message, (), None))


class Backlog:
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
        """Ask `log.enabled` first. `fields` is called later, so must read nothing that changes."""
        self._lines.append((time.time(), line, fields))
        if self._loop is None:
            self.write()
        elif len(self._lines) == 1:
            self._loop.call_later(_LONGEST_WAIT, self.write)

    def write(self) -> None:
        """Each record keeps its own time, and says with `more` whether another follows at once."""
        with self._writing:
            while self._lines:
                at, line, fields = self._lines.popleft()
                record: Any = logging.LogRecord.__new__(logging.LogRecord)
                record.__dict__ = line.blank.copy()
                record.created, record.msecs = at, at % 1 * 1000
                record.fields, record.more = fields(), bool(self._lines)
                _logger.handle(record)


backlog = Backlog()
