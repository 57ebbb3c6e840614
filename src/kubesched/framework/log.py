"""Structured logging: a constant message, with the details as fields.

Records go to the standard `logging` module, under "kubesched", with a `fields` attribute.
"""

import logging
import sys
import threading
import time
from functools import lru_cache

_logger = logging.getLogger("kubesched")


def set_verbosity(verbosity: int) -> None:
    """As kube-scheduler's `--v`."""
    _logger.setLevel(_level(verbosity))


def enabled(verbosity: int) -> bool:
    """Ask before doing any work for a message."""
    return _logger.isEnabledFor(_level(verbosity))


def info(message: str, /, *, v: int = 0, **fields: object) -> None:
    level = _level(v)
    if not _logger.isEnabledFor(level):
        return
    # These can come for every pod, and copying a record takes a third of the time of making one.
    caller, now = sys._getframe(1), time.time()
    record = logging.LogRecord.__new__(logging.LogRecord)
    record.__dict__ = {
        **_blank_record(level, caller.f_code.co_filename, caller.f_lineno, threading.get_ident()),
        "msg": message,
        "fields": fields,
        "created": now,
        "msecs": now % 1 * 1000,
    }
    _logger.handle(record)


def warning(message: str, /, **fields: object) -> None:
    _logger.warning(message, extra={"fields": fields}, stacklevel=2)


def error(message: str, /, *, exception: BaseException | None = None, **fields: object) -> None:
    _logger.error(message, exc_info=exception, extra={"fields": fields}, stacklevel=2)


@lru_cache(maxsize=256)
def _blank_record(level: int, file: str, line: int, thread: int) -> dict[str, object]:
    return vars(_logger.makeRecord(_logger.name, level, file, line, "", (), None))


@lru_cache(maxsize=16)
def _level(verbosity: int) -> int:
    return max(1, logging.INFO - verbosity)
