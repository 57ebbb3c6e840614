"""A whole cluster to play with: control plane, controllers, fake nodes and schedulers."""

import asyncio
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path

from kubesched.apiclient.client import Client
from kubesched.apiclient.resources import is_served
from kubesched.framework import schema
from kubesched.framework.api import ApiError
from kubesched.manifests import load, read_documents
from kubesched.objects import InputError, Kind, Node
from kubesched.objects.node import HOSTNAME_LABEL, ZONE_LABEL
from kubesched.questions.configuration import read_config
from kubesched.questions.warnings import collecting_warnings
from kubesched.sandbox.kubelet import FakeKubelet
from kubesched.sandbox.plane import ControlPlane, Json
from kubesched.sandbox.processes import Process, free_port
from kubesched.scheduler.config import DEFAULT_PROFILE
from kubesched.scheduler.registry import load_plugins, plugin_file
from kubesched.scheduler.strict import convert

_DEFAULT_ACCOUNT = "/api/v1/namespaces/default/serviceaccounts/default"
_WRITERS = 8
_ZONES = ("zone-a", "zone-b", "zone-c")
_PLATFORM = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
_READY = {"type": "Ready", "status": "True", "reason": "KubeletReady"}

# The policy is beta in some releases and alpha in others.
_VERSIONS = ("admissionregistration.k8s.io/v1beta1", "admissionregistration.k8s.io/v1alpha1")
_APISERVER_FLAGS = (
    *(f"--runtime-config={version}=true" for version in _VERSIONS),
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--disable-admission-plugins=TaintNodesByCondition",
)
_DRY_RUN = "/api/v1/namespaces/default/pods?dryRun=All"
_USUAL_NAMES = (DEFAULT_PROFILE, "kubesched")


class UpstreamProgram:
    name = "kube-scheduler"

    def __init__(self, config: str | None) -> None:
        self._document, self.profiles = _read(config) if config else ({}, [DEFAULT_PROFILE])

    def start(self, plane: ControlPlane, flags: Sequence[str]) -> Process:
        return plane.start_scheduler(self._document, flags, echo=True)


class KubeschedProgram:
    name = "kubesched"

    def __init__(self, config: str | None, plugins: Sequence[str]) -> None:
        self.profiles = _read(config)[1] if config else ["kubesched"]
        self._flags = [f"--plugin={each}" for each in plugins]
        self._flags += [f"--config={config}"] if config else []
        # The user's own code is not imported here, where it would find the user's own cluster.
        for source in plugins:
            if not plugin_file(source) and not _is_module(source):
                load_plugins(source)
        if not plugins:
            with collecting_warnings():
                read_config(config)

    def start(self, plane: ControlPlane, flags: Sequence[str]) -> Process:
        command = [sys.executable, "-m", "kubesched", "run", f"--kubeconfig={plane.kubeconfig}"]
        # Plugins keep the user's environment, but a client of their own finds the sandbox.
        env = {k: v for k, v in os.environ.items() if not k.startswith("KUBERNETES_")}
        no_proxy = f"127.0.0.1,{env.get('no_proxy') or env.get('NO_PROXY', '')}".rstrip(",")
        env |= {"KUBECONFIG": str(plane.kubeconfig), "no_proxy": no_proxy, "NO_PROXY": no_proxy}
        env["PYTHONUNBUFFERED"] = "1"
        return plane.spawn(self.name, [*command, *self._flags, *flags], env=env, echo=True)


SchedulerProgram = KubeschedProgram | UpstreamProgram
"""Each looks for its files before anything is started."""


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
            await asyncio.gather(*(_create_nodes(client, pending) for _ in range(_WRITERS)))
            if schedulers:
                await _route_pods(client, [n for each in schedulers for n in each.profiles])
            on_ready(plane.write_kubeconfig(**endpoints))
            await asyncio.gather(FakeKubelet(client).run(), _supervise(processes))

    with ControlPlane(binaries, _APISERVER_FLAGS) as plane:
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


async def _create_nodes(client: Client, nodes: Iterator[Json]) -> None:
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


def _is_module(source: str) -> bool:
    """`python -m` also looks in the working folder."""
    top = source.partition(".")[0]
    return bool(top and (find_spec(top) or Path(top).is_dir() or Path(f"{top}.py").is_file()))


def _read(path: str) -> tuple[Json, list[str]]:
    """A configuration and its profiles' names. The scheduler reports all but faults of shape."""
    documents, faults = read_documents(path), list[str]()
    if len(documents) != 1 or documents[0].get("kind") != schema.KIND:
        raise InputError(f"{path}: expected one document, of kind {schema.KIND}.")
    if (typed := convert(documents[0], schema.Document, "", faults)) is None or faults:
        raise InputError("\n".join(f"{path}: {fault}" for fault in faults))
    profiles = typed.profiles or (schema.ProfileSection(),)
    return documents[0], [each.scheduler_name or DEFAULT_PROFILE for each in profiles]


async def _route_pods(client: Client, profiles: Sequence[str]) -> None:
    """Gives the first profile all pods that ask for a usual name that no profile has.

    An admission policy renames their scheduler. A second profile would serve the other name too,
    but with a second instance of every plugin, and not with the user's configuration as is.
    """
    unserved = [name for name in _USUAL_NAMES if name not in profiles]
    if not unserved:
        return
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    # Without UPDATE, applying a pod again would try to change the name back, and fail.
    rule["operations"] = ["CREATE", "UPDATE"]
    applies = f"object.spec.schedulerName in {json.dumps(unserved)}"
    name = json.dumps(profiles[0], ensure_ascii=False)
    patch = f'[JSONPatch{{op: "replace", path: "/spec/schedulerName", value: {name}}}]'
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [{"name": "unserved", "expression": applies}],
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
        "reinvocationPolicy": "Never",
    }
    for version in _VERSIONS:
        if await is_served(client, Kind(version, "", "mutatingadmissionpolicies", False)):
            break
    root = f"/apis/{version}"
    await _create(client, f"{root}/mutatingadmissionpolicies", policy)
    await _create(client, f"{root}/mutatingadmissionpolicybindings", {"policyName": "sandbox"})
    trial = {"schedulerName": unserved[0], "containers": [{"name": "trial", "image": "trial"}]}
    async with asyncio.timeout(60):
        while (await _create(client, _DRY_RUN, trial))["schedulerName"] != profiles[0]:
            await asyncio.sleep(0.05)


async def _create(client: Client, path: str, spec: Json) -> Json:
    """Returns the spec as it was admitted."""
    body = {"metadata": {"name": "sandbox"}, "spec": spec}
    return dict(json.loads(await client.request("POST", path, body))["spec"])
