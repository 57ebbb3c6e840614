"""Log records as lines. Nothing in a message or a field can start a line or steer a terminal."""

import json
import logging
import re
import sys
import threading
import time
import traceback
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from kubesched.framework.log import NOTE

REPEATS_SECONDS = 10.0
_FORGET_SECONDS = 600.0
_KINDS_REMEMBERED = 1000
_EXCEPTION_TEXT = re.compile(r"(?<=Error): .*", re.DOTALL)

_encode = msgspec.json.Encoder(
    enc_hook=lambda value: value.tolist() if isinstance(value, np.generic) else str(value)
).encode


class StderrHandler(logging.Handler):
    def __init__(self, logging_format: str, *, daemon: bool) -> None:
        super().__init__()
        text_line = _klog_line if daemon else _plain_line
        self._line = _json_line if logging_format == "json" else text_line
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


class RepeatFilter:
    """Drops a warning or error that differs from a recent one only in its pod.

    A daemon drops only errors, and logs the latest every `REPEATS_SECONDS`, with their count.
    """

    def __init__(self, *, daemon: bool) -> None:
        self._level = logging.ERROR if daemon else logging.WARNING
        self._counted = daemon
        self._seen_at: dict[str, float] = {}
        self._dropped: dict[str, tuple[int, logging.LogRecord]] = {}
        self._lock = threading.Lock()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < self._level or "repeats" in (fields := _fields(record)):
            return True
        fields.pop("pod", None)
        # An exception's text tends to name the pod, or a key that was read from it.
        if isinstance(fields.get("err"), str):
            fields["err"] = _EXCEPTION_TEXT.sub("", fields["err"])
        kind = f"{record.getMessage()} {fields}"
        with self._lock:
            is_new = record.created - self._seen_at.pop(kind, 0) > _FORGET_SECONDS
            self._seen_at[kind] = record.created
            if len(self._seen_at) > _KINDS_REMEMBERED:
                del self._seen_at[next(iter(self._seen_at))]
            if self._counted and not is_new:
                if not self._dropped:
                    timer = threading.Timer(REPEATS_SECONDS, self.log_repeats)
                    timer.daemon = True
                    timer.start()
                self._dropped[kind] = self._dropped.get(kind, (0,))[0] + 1, record
        return is_new

    def log_repeats(self) -> None:
        with self._lock:
            dropped, self._dropped = self._dropped, {}
        for count, record in dropped.values():
            record.fields, record.exc_info = _fields(record) | {"repeats": count}, None
            logging.getLogger().handle(record)


def _klog_line(record: logging.LogRecord) -> str:
    second, microsecond = divmod(int(record.created * 1e6), 1_000_000)
    rest = _source(record.process, record.filename, record.lineno, record.getMessage())
    letter = _severity(record)[0].upper()
    return _text(f"{letter}{_moment(second)}.{microsecond:06d} {rest}", record)


def _plain_line(record: logging.LogRecord) -> str:
    return _text(f"{_severity(record)}: {record.getMessage()}", record)


def _json_line(record: logging.LogRecord) -> str:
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
    pairs = (f"{_json(str(key))}:{_json(value)}" for key, value in entry.items())
    return _printable(f"{{{','.join(pairs)}}}")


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
    error = record.exc_info[1] if record.exc_info else None
    return "" if error is None else "".join(traceback.format_exception(error))


def _json(value: object) -> str:
    try:
        return _encode(value).decode()
    except (TypeError, ValueError, RecursionError):
        # Half a surrogate pair, a key that JSON cannot have, or a cycle.
        return json.dumps(str(value))


def _printable(text: str) -> str:
    """Escapes as JSON does, so that it is safe to apply to JSON."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
