"""Log records as lines. Nothing in a message or a field can start a line or steer a terminal."""

import json
import logging
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from kubesched.framework.log import NOTE

_KINDS_REMEMBERED = 1000

_encode = msgspec.json.Encoder(
    enc_hook=lambda value: value.tolist() if isinstance(value, np.generic) else str(value)
).encode


class StderrHandler(logging.Handler):
    def __init__(self, line: Callable[[logging.LogRecord], str]) -> None:
        super().__init__()
        self._line = line
        self._unwritten: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._unwritten.append(f"{self._line(record)}\n")
        except Exception:
            self.handleError(record)
        if not getattr(record, "more", False):
            lines, self._unwritten = self._unwritten, []
            # A closed pipe or a full disk must not stop the scheduler.
            with suppress(OSError, ValueError):
                sys.stderr.write("".join(lines))


class RepeatFilter(logging.Filter):
    """Drops a warning or an error that differs from an earlier one only in its pod."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        fields = [(key, value) for key, value in _fields(record).items() if key != "pod"]
        kind = _json((record.msg, record.args, fields))
        if kind in self._seen:
            return False
        if len(self._seen) < _KINDS_REMEMBERED:
            self._seen.add(kind)
        return True


def klog_line(record: logging.LogRecord) -> str:
    second, microsecond = divmod(int(record.created * 1e6), 1_000_000)
    rest = _source(record.process, record.filename, record.lineno, record.getMessage())
    letter = _severity(record)[0].upper()
    return _text(f"{letter}{_moment(second)}.{microsecond:06d} {rest}", record)


def plain_line(record: logging.LogRecord) -> str:
    return _text(f"{_severity(record)}: {record.getMessage()}", record)


def json_line(record: logging.LogRecord) -> str:
    entry: dict[str, Any] = {
        "ts": round(record.created * 1000, 3),
        "level": _severity(record),
        "caller": f"{record.filename}:{record.lineno}",
        "msg": record.getMessage(),
    }
    if record.levelno < logging.ERROR:
        entry["v"] = max(0, logging.INFO - record.levelno)
    if stack := _traceback(record):
        entry["traceback"] = stack
    for key, value in _fields(record).items():
        entry[f"{key}_" if key in entry else key] = value
    return _printable(_json(entry))


@lru_cache(maxsize=1)
def _moment(second: int) -> str:
    return time.strftime("%m%d %H:%M:%S", time.localtime(second))


@lru_cache(maxsize=16)
def _source(process: int, file: str, line: int, message: str) -> str:
    return f"{process:7d} {file}:{line}] {_json(message)}"


def _text(start: str, record: logging.LogRecord) -> str:
    fields = "".join([f" {key}={_json(value)}" for key, value in _fields(record).items()])
    line = _printable(start + fields)
    if stack := _traceback(record):
        # As klog writes a value of several lines.
        lines = "".join(f"\t{_printable(each)}\n" for each in stack.rstrip().split("\n"))
        return f"{line} traceback=<\n{lines} >"
    return line


def _severity(record: logging.LogRecord) -> str:
    if record.levelno < logging.WARNING:
        return "note" if record.levelno == NOTE else "info"
    return "warning" if record.levelno < logging.ERROR else "error"


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    given = getattr(record, "fields", None)
    fields = given.copy() if isinstance(given, dict) else {}
    if record.exc_info and (error := record.exc_info[1]) is not None:
        fields.setdefault("err", traceback.format_exception_only(error)[-1].rstrip())
    return fields


def _traceback(record: logging.LogRecord) -> str:
    if record.exc_info and (error := record.exc_info[1]) is not None:
        return "".join(traceback.format_exception(error))
    return ""


def _json(value: object) -> str:
    try:
        return _encode(value).decode()
    except (TypeError, ValueError, RecursionError):
        # Half a surrogate pair, a key that JSON cannot have, or a cycle.
        if isinstance(value, dict):
            pairs = (f"{_json(str(key))}:{_json_or_text(each)}" for key, each in value.items())
            return f"{{{','.join(pairs)}}}"
        return _json_or_text(value)


def _json_or_text(value: object) -> str:
    try:
        return _encode(value).decode()
    except (TypeError, ValueError, RecursionError):
        return json.dumps(str(value))


def _printable(text: str) -> str:
    """Escapes as JSON does, so that it is safe to apply to JSON."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape(char) for char in text)


def _escape(char: str) -> str:
    return "\\u007f" if char == "\x7f" else json.dumps(char)[1:-1]
