"""The log lines that come for every pod, which a live scheduler writes in batches.

Between two cycles a line costs three times what it does in a row with others like it.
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


class Backlog:
    def __init__(self) -> None:
        self._lines: deque[tuple[float, int, str, int, str, Fields]] = deque()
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

    def add(self, verbosity: int, message: str, fields: Fields) -> None:
        """Ask `log.enabled` first. `fields` is called later, so must read nothing that changes."""
        caller = sys._getframe(1)
        file, line = caller.f_code.co_filename, caller.f_lineno
        self._lines.append((time.time(), verbosity, file, line, message, fields))
        if self._loop is None:
            self.write()
        elif len(self._lines) == 1:
            self._loop.call_later(_LONGEST_WAIT, self.write)

    def write(self) -> None:
        """Each record keeps its own time, and says with `more` whether another follows at once."""
        with self._writing:
            while self._lines:
                at, verbosity, file, line, message, fields = self._lines.popleft()
                # Copying a record takes a third of the time of making one.
                record = logging.LogRecord.__new__(logging.LogRecord)
                record.__dict__ = {
                    **_blank(verbosity, file, line, message),
                    "fields": fields(),
                    "created": at,
                    "msecs": at % 1 * 1000,
                    "more": bool(self._lines),
                }
                _logger.handle(record)


backlog = Backlog()


@lru_cache(maxsize=16)
def _blank(verbosity: int, file: str, line: int, message: str) -> dict[str, object]:
    level = level_of(verbosity)
    return vars(_logger.makeRecord(_logger.name, level, file, line, message, (), None))
