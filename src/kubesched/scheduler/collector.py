"""Keeps the garbage collector's pauses short, however large the cluster.

A full collection walks every object, and nearly all of ours are long-lived and in no cycle. So
what survives one is frozen, and the next walks only what is newer. Frozen objects are still
freed when their last reference goes; only cycles among them wait for a thaw.
"""

import asyncio
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLDS = (5_000, 4, 4)
THAW_SECONDS = 3600.0

_blocks_in_use = 0


@contextmanager
def short_pauses() -> Iterator[None]:
    """Leaving it is the thaw."""
    before = gc.get_threshold()
    gc.set_threshold(*_THRESHOLDS)
    gc.callbacks.append(_freeze_survivors)
    try:
        yield
    finally:
        gc.callbacks.remove(_freeze_survivors)
        gc.set_threshold(*before)
        gc.unfreeze()


def free_earlier_runs() -> None:
    """Collects their cycles, which the next run would keep frozen.

    That walks all that the process holds, so it waits until memory has grown by a tenth.
    """
    global _blocks_in_use
    _blocks_in_use = min(_blocks_in_use, sys.getallocatedblocks())
    if sys.getallocatedblocks() >= 1.1 * _blocks_in_use:
        gc.collect()
        _blocks_in_use = sys.getallocatedblocks()


async def keep_pauses_short() -> None:
    """For a process that runs for months: thaws every hour, until cancelled."""
    while True:
        with short_pauses():
            gc.collect()
            await asyncio.sleep(THAW_SECONDS)


def _freeze_survivors(phase: str, info: dict[str, int]) -> None:
    if phase == "stop" and info["generation"] == 2:
        gc.freeze()
