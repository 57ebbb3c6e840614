"""Structured logging: a constant message, with the details as fields.

Records go to the standard `logging` module, under "kubesched", with a `fields` attribute.
"""

import logging

_logger = logging.getLogger("kubesched")


def set_verbosity(verbosity: int) -> None:
    """As kube-scheduler's `--v`."""
    _logger.setLevel(_level(verbosity))


def enabled(verbosity: int) -> bool:
    """Ask before doing any work for a message."""
    return _logger.isEnabledFor(_level(verbosity))


def info(message: str, /, *, v: int = 0, **fields: object) -> None:
    _logger.log(_level(v), message, extra={"fields": fields}, stacklevel=2)


def warning(message: str, /, **fields: object) -> None:
    _logger.warning(message, extra={"fields": fields}, stacklevel=2)


def error(message: str, /, *, exception: BaseException | None = None, **fields: object) -> None:
    _logger.error(message, exc_info=exception, extra={"fields": fields}, stacklevel=2)


def _level(verbosity: int) -> int:
    return max(1, logging.INFO - verbosity)
