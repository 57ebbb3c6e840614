"""The log lines that come for every pod, which a live scheduler writes in batches.

A batch takes one write, and its lines are formatted in a row: less than half the CPU time of
logging each line between two scheduling cycles.
"""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_logger = logging.getLogger("kubesched")
_BATCH_SECONDS = 0.1

Fields = Callable[[], dict[str, Any]]


def level_of(verbosity: int) -> int:
    return max(1, logging.INFO - verbosity)


class Line:
    """One kind of line. Its records name the place where it was defined."""

    def __init__(self, verbosity: int, message: str) -> None:
        self.level = level_of(verbosity)
        self.message = message
        self.file, self.number, *_ = _logger.findCaller(stacklevel=2)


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
