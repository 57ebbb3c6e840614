"""Plugins hand the cluster functions to call. A fault in one must not corrupt the tables."""

import asyncio
import logging
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

PLUGIN_FAULTS = (Exception, SystemExit, asyncio.CancelledError)
"""What every call into a plugin catches. Where nothing is awaited, a CancelledError can only be
the plugin's own."""


def guarded(function: Callable[P, R], fallback: R) -> Callable[P, R]:
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except PLUGIN_FAULTS:
            report_failure(function)
            return fallback

    return call


def report_failure(function: object) -> None:
    """Call it while handling the exception."""
    fields = {"callback": getattr(function, "__qualname__", repr(function))}
    logging.getLogger("kubesched").exception("A plugin's callback failed", extra={"fields": fields})
