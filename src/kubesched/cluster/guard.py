"""Plugins hand the cluster functions to call. A fault in one must not corrupt the tables."""

import logging
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def guarded(function: Callable[P, R], fallback: R) -> Callable[P, R]:
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except Exception:
            report_failure(function)
            return fallback

    return call


def report_failure(function: object) -> None:
    """Call it while handling the exception."""
    fields = {"callback": getattr(function, "__qualname__", repr(function))}
    logging.getLogger("kubesched").exception("A plugin's callback failed", extra={"fields": fields})
