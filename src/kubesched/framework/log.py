"""Structured logging: a constant message, with the details as fields.

Records go to the standard `logging` module, under "kubesched", with a `fields` attribute.
"""

import logging

from kubesched.framework.backlog import backlog, level_of
from kubesched.objects import Object

NOTE = logging.INFO + 5

_logger = logging.getLogger("kubesched")


def set_verbosity(verbosity: int) -> None:
    """As kube-scheduler's `--v`."""
    _logger.setLevel(level_of(verbosity))


def enabled(verbosity: int) -> bool:
    """Ask before doing any work for a message."""
    return _logger.isEnabledFor(level_of(verbosity))


def info(message: str, /, *, v: int = 0, **fields: object) -> None:
    if enabled(v):
        backlog.write()
        _logger.log(level_of(v), message, extra=_extra(fields), stacklevel=2)


def note(message: str) -> None:
    """What a command tells its user although nothing is wrong."""
    _logger.log(NOTE, message)


def warning(message: str, /, **fields: object) -> None:
    backlog.write()
    _logger.warning(message, extra=_extra(fields), stacklevel=2)


def error(message: str, /, *, exception: BaseException | None = None, **fields: object) -> None:
    backlog.write()
    _logger.error(message, exc_info=exception, extra=_extra(fields), stacklevel=2)


def _extra(fields: dict[str, object]) -> dict[str, object]:
    # An object stands for its name: a pod's spec can hold secrets.
    named = {key: each.key if isinstance(each, Object) else each for key, each in fields.items()}
    return {"fields": named}
