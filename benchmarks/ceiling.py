"""Binds every pending pod without deciding, and writes its event: the most the API server allows.

python -m benchmarks.ceiling KUBECONFIG
"""

import asyncio
import sys
from functools import partial
from itertools import cycle

from kubesched.apiclient.client import Client
from kubesched.apiclient.credentials import Credentials
from kubesched.apiclient.kubeconfig import find_target
from kubesched.apiclient.reader import ClusterReader
from kubesched.framework.api import Event
from kubesched.live.api import LiveApi
from kubesched.objects import Node, Pod
from kubesched.scheduler.binding import MAX_BINDS_UNDER_WAY


async def bind_all(kubeconfig, placements):
    async def work():
        for pod, node in placements:
            await api.bind(pod, node.name)
            api.record_event(Event(pod, "Normal", "Scheduled", "Binding", "bound", "ceiling"))

    async with Client(Credentials(partial(find_target, kubeconfig))) as client:
        api = LiveApi(client)
        await asyncio.gather(api.events.run(), *(work() for _ in range(MAX_BINDS_UNDER_WAY)))


if __name__ == "__main__":
    with ClusterReader(sys.argv[1]) as reader:
        pairs = zip(reader.list_objects(Pod), cycle(reader.list_objects(Node)), strict=False)
        pairs = iter(list(pairs))
    asyncio.run(bind_all(sys.argv[1], pairs))
