"""The garbage collector's settings."""

import asyncio
import gc
import sys
import weakref

from kubesched.scheduler import collector


class Cycle:
    def __init__(self):
        self.itself = self


def test_collections_skip_old_objects_and_their_cycles_are_freed_at_the_thaw(monkeypatch):
    async def scenario():
        tuning = asyncio.create_task(collector.keep_pauses_short())
        await asyncio.sleep(0)
        old = Cycle()
        kept = [[] for _ in range(600_000)]
        walked = len(gc.get_objects())
        gone = weakref.ref(old)
        del old
        gc.collect()
        assert walked < len(kept) / 3
        assert gone() is not None

        await asyncio.sleep(0.02)
        await asyncio.sleep(0)
        assert gone() is None
        tuning.cancel()

    monkeypatch.setattr(collector, "THAW_SECONDS", 0.01)
    before = gc.get_threshold(), list(gc.callbacks)
    asyncio.run(scenario())

    assert (gc.get_threshold(), gc.callbacks) == before


def test_earlier_runs_are_freed_only_once_memory_has_grown_by_a_tenth(monkeypatch):
    collections = []
    monkeypatch.setattr(collector, "_blocks_in_use", 0)
    monkeypatch.setattr(gc, "collect", lambda: collections.append(blocks))
    monkeypatch.setattr(sys, "getallocatedblocks", lambda: blocks)
    for blocks in (1000, 1050, 1200, 1210, 500, 600):  # noqa: B007
        collector.free_earlier_runs()
    assert collections == [1000, 1200, 600]
