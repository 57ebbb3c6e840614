"""Prefers the nodes that are least busy, by figures that it refreshes in the background.

`source` is a URL or a file that gives JSON such as {"node-1": 0.85}: each node's load, from 0 to 1.
No scheduling cycle waits for it, and figures that have gone stale are not used.
"""

import asyncio
import json
from functools import partial
from pathlib import Path
from urllib.request import urlopen

from kubesched import MAX_SCORE, Plugin, PluginArgs, Status, log

UNKNOWN = 0.5


class NodeLoad(Plugin):
    class Args(PluginArgs):
        source: str = "node-load.json"
        refresh_seconds: float = 15
        stale_seconds: float = 60

        def faults(self):
            if self.refresh_seconds <= 0:
                yield "refreshSeconds: must be greater than 0"

    async def start(self):
        self.loads, self.read_at = {}, 0
        # Once before the first pod, so that it too has figures.
        self._keep(await asyncio.to_thread(read_loads, self.args.source))
        self.handle.spawn(self._refresh())

    async def _refresh(self):
        while True:
            await asyncio.sleep(self.args.refresh_seconds)
            loads = await asyncio.to_thread(read_loads, self.args.source)
            # Between two cycles, so that each of them sees one set of figures.
            self.handle.defer(partial(self._keep, loads))

    def _keep(self, loads):
        if loads is not None:
            self.loads, self.read_at = loads, self.handle.clock.now()

    def pre_score(self, state, pod, nodes):
        stale = self.handle.clock.now() - self.read_at > self.args.stale_seconds
        return Status.skip() if stale else None

    def score(self, state, pod, nodes):
        return [round(MAX_SCORE * (1 - self.loads.get(name, UNKNOWN))) for name in nodes.names]


def read_loads(source):
    try:
        url = source if "://" in source else Path(source).resolve().as_uri()
        with urlopen(url, timeout=5) as answer:
            return {name: min(1, max(0, float(load))) for name, load in json.load(answer).items()}
    except Exception as error:
        log.warning("Failed to read node load", source=source, err=str(error))
        return None
