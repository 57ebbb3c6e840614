"""A whole cluster to play with: control plane, controllers, fake nodes and schedulers."""

import asyncio
import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from kubesched.apiclient.client import Client
from kubesched.framework.api import ApiError
from kubesched.objects import InputError
from kubesched.sandbox import routing
from kubesched.sandbox.kubelet import FakeKubelet
from kubesched.sandbox.plane import ControlPlane, Json
from kubesched.sandbox.processes import Process, free_port
from kubesched.sandbox.schedulers import KubeschedProgram, UpstreamProgram

SchedulerProgram = KubeschedProgram | UpstreamProgram

_DEFAULT_ACCOUNT = "/api/v1/namespaces/default/serviceaccounts/default"
_PARALLEL_REQUESTS = 8


def run_sandbox(
    binaries: Path,
    nodes: Sequence[Json],
    schedulers: Sequence[SchedulerProgram],
    verbosity: int,
    on_ready: Callable[[Path], None],
) -> None:
    """Calls `on_ready` with a kubeconfig once pods can be created. Raises when a program exits."""

    async def serve() -> None:
        async with plane.connect(plane.url) as client:
            pending = iter(nodes)
            await asyncio.gather(*(_create(client, pending) for _ in range(_PARALLEL_REQUESTS)))
            if schedulers:
                await routing.route_pods(client, [n for each in schedulers for n in each.profiles])
            on_ready(plane.write_kubeconfig(**endpoints))
            await asyncio.gather(FakeKubelet(client).run(), _supervise(processes))

    flags = [*routing.APISERVER_FLAGS, "--disable-admission-plugins=TaintNodesByCondition"]
    with ControlPlane(binaries, flags) as plane:
        # With no controller that misses their heartbeats, nodes stay as they were created.
        manager = plane.start_controller_manager(["*", "-node-lifecycle-controller"])
        processes = list(plane.processes)
        common = [
            # A Lease would be lost, and the sandbox with it, whenever the computer sleeps.
            "--leader-elect=false",
            f"--authentication-kubeconfig={plane.kubeconfig}",
            f"--authorization-kubeconfig={plane.kubeconfig}",
            f"--v={verbosity}",
        ]
        endpoints = {}
        for context, scheduler in zip(("scheduler", "upstream"), schedulers, strict=False):
            port = free_port()
            endpoints[context] = f"https://127.0.0.1:{port}"
            processes.append(scheduler.start(plane, [*common, *plane.serving_flags(port)]))
            processes[-1].wait_for(partial(plane.answers, endpoints[context]))
        manager.wait_for(partial(plane.answers, plane.url, _DEFAULT_ACCOUNT))
        asyncio.run(serve())


async def _create(client: Client, nodes: Iterator[Json]) -> None:
    for node in nodes:
        try:
            await client.request("POST", "/api/v1/nodes", json.dumps(node).encode())
        except ApiError as error:
            name = node["metadata"]["name"]
            raise InputError(f"The API server refused Node {name}: {error}") from error


async def _supervise(processes: Sequence[Process]) -> None:
    while True:
        for process in processes:
            process.check_running()
        await asyncio.sleep(0.2)
