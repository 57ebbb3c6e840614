"""The garbage collector's settings."""

import asyncio
import gc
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
