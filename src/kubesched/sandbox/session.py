"""A whole cluster to play with: control plane, controllers, fake nodes and schedulers."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path

from kubesched.apiclient.client import Client
from kubesched.framework.api import ApiError
from kubesched.manifests import load
from kubesched.objects import InputError, Node
from kubesched.objects.node import HOSTNAME_LABEL, ZONE_LABEL
from kubesched.sandbox.kubelet import FakeKubelet
from kubesched.sandbox.plane import ControlPlane, Json
from kubesched.sandbox.processes import Process, free_port
from kubesched.sandbox.schedulers import APISERVER_FLAGS, SchedulerProgram, route_pods

_DEFAULT_ACCOUNT = "/api/v1/namespaces/default/serviceaccounts/default"
_PARALLEL_REQUESTS = 8
_ZONES = ("zone-a", "zone-b", "zone-c")
_PLATFORM = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
_READY = {"type": "Ready", "status": "True", "reason": "KubeletReady"}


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
                await route_pods(client, [n for each in schedulers for n in each.profiles])
            on_ready(plane.write_kubeconfig(**endpoints))
            await asyncio.gather(FakeKubelet(client).run(), _supervise(processes))

    flags = [*APISERVER_FLAGS, "--disable-admission-plugins=TaintNodesByCondition"]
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
            await client.request("POST", "/api/v1/nodes", node)
        except ApiError as error:
            name = node["metadata"]["name"]
            raise InputError(f"The API server refused Node {name}: {error}") from error


async def _supervise(processes: Sequence[Process]) -> None:
    while True:
        for process in processes:
            process.check_running()
        await asyncio.sleep(0.2)


def fake_nodes(count: int) -> list[Json]:
    """Returns equal nodes, `node-1` and so on, dealt out over three zones."""
    room = {"cpu": "8", "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "110"}
    status, nodes = {"capacity": room, "allocatable": room}, []
    for number, zone in zip(range(1, count + 1), cycle(_ZONES), strict=False):
        name = f"node-{number}"
        labels = _PLATFORM | {HOSTNAME_LABEL: name, ZONE_LABEL: zone}
        nodes.append(_copy({"metadata": {"name": name, "labels": labels}, "status": status}))
    return nodes


def nodes_from(paths: Sequence[str]) -> list[Json]:
    """Returns the nodes of some manifests, ready to be created."""
    manifests = load(paths)
    manifests.require_nodes()
    return [_copy(obj.raw) for obj in manifests.objects if isinstance(obj, Node)]


def _copy(node: Json) -> Json:
    """Keeps what scheduling reads.

    Addresses would send `kubectl logs` to the real machines, and owners that do not exist here
    would have the garbage collector delete the node.
    """
    status = _pick(node, "status", "capacity", "allocatable", "images", "nodeInfo", "conditions")
    return {
        "metadata": _pick(node, "metadata", "name", "labels", "annotations"),
        "spec": _pick(node, "spec", "taints", "unschedulable"),
        "status": {"conditions": [_READY]} | status,
    }


def _pick(node: Json, part: str, *names: str) -> Json:
    return {name: value for name in names if (value := (node.get(part) or {}).get(name))}
