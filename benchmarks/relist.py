"""The longest pause in scheduling while a fresh list of all pods is applied.

    python -m benchmarks.relist [--pods 60000]

A pause is the CPU time between two turns of the event loop, in each of which cycles can run.
"""

import argparse
import asyncio
import time
from itertools import pairwise

from kubesched.cluster import ClusterState
from kubesched.framework.api import DryApi
from kubesched.objects import Node, Pod
from kubesched.questions.configuration import read_config
from kubesched.scheduler import Scheduler
from kubesched.scheduler.collector import short_pauses

PODS_PER_NODE = 30


def node(index: int) -> Node:
    room = {"cpu": "64", "memory": "256Gi", "pods": "110"}
    return Node.from_dict({"metadata": {"name": f"n{index}"}, "status": {"allocatable": room}})


def pods(numbers: range, nodes: int, version: int) -> list[Pod]:
    containers = [{"name": "app", "resources": {"requests": {"cpu": "100m", "memory": "1Gi"}}}]
    return [
        Pod.from_dict(
            {
                "metadata": {
                    "name": f"p{index}",
                    "namespace": f"team{index % 50}",
                    "uid": f"p{index}",
                    "resourceVersion": str(version),
                    "labels": {"app": f"app{index % 1000}"},
                },
                "spec": {"nodeName": f"n{index % nodes}", "containers": containers},
            }
        )
        for index in numbers
    ]


async def measure(count: int) -> None:
    nodes = max(count // PODS_PER_NODE, 1)
    scheduler = Scheduler(read_config(None, []), DryApi(ClusterState()))
    await scheduler.start()
    scheduler.replace(Node, [node(index) for index in range(nodes)])
    scheduler.replace(Pod, pods(range(count), nodes, 1))
    await scheduler.catch_up()
    running = asyncio.create_task(scheduler.run())
    cases = {
        "nothing has changed": (range(count), 1),
        "every pod has changed": (range(count), 2),
        "half are gone, and as many are new": (range(count // 2, count + count // 2), 2),
    }
    print(f"{f'{count:,} pods on {nodes:,} nodes':<36}{'in all':>10}{'longest pause':>16}")
    for name, (numbers, version) in cases.items():
        scheduler.replace(Pod, pods(numbers, nodes, version))
        # This report waits behind the list, so it shows when that has been applied.
        [last] = pods(range(-1, 0), nodes, version)
        scheduler.notify(last)
        times = [time.process_time()]
        while scheduler.cluster.current(last) is not last:
            await asyncio.sleep(0)
            times.append(time.process_time())
        pause = max(after - before for before, after in pairwise(times))
        print(f"{name:<36}{times[-1] - times[0]:>8.2f} s{pause * 1000:>13.0f} ms")
    running.cancel()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=60_000)
    with short_pauses():
        asyncio.run(measure(parser.parse_args().pods))
