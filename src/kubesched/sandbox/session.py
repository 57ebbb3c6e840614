"""A whole cluster to play with: control plane, controllers, fake nodes and a scheduler."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from kubesched.framework.api import ApiError
from kubesched.objects import InputError
from kubesched.sandbox import routing
from kubesched.sandbox.client import BlockingClient, Json, in_parallel
from kubesched.sandbox.kubelet import FakeKubelet
from kubesched.sandbox.plane import ControlPlane, wait_for_server
from kubesched.sandbox.processes import Process, free_port
from kubesched.sandbox.schedulers import SchedulerProgram

# With no controller that misses their heartbeats, nodes stay as they were created.
_CONTROLLERS = ("*", "-node-lifecycle-controller")
_DISABLED_ADMISSION = ("TaintNodesByCondition",)


@dataclass(frozen=True)
class Sandbox:
    plane: ControlPlane
    processes: Sequence[Process]

    def serve(self) -> NoReturn:
        """Blocks, and raises when one of the programs exits."""
        while True:
            self.plane.check_running()
            for process in self.processes:
                process.check_running()
            time.sleep(0.2)


@contextmanager
def open_sandbox(
    binaries: Path, nodes: Sequence[Json], scheduler: SchedulerProgram | None
) -> Iterator[Sandbox]:
    """Yields a sandbox in which pods can be created and will be scheduled."""
    with ControlPlane(
        binaries=binaries,
        feature_gates=routing.FEATURE_GATES,
        runtime_config=routing.RUNTIME_CONFIG,
        disabled_admission=_DISABLED_ADMISSION,
    ) as plane:
        client = plane.client
        processes = [plane.start_controller_manager(_CONTROLLERS)]
        in_parallel(lambda node: _create_node(client, node), nodes)
        if scheduler:
            port = free_port()
            processes.append(scheduler.start(plane, port))
            _add_scheduler_context(plane.kubeconfig, port)
        wait_for_server(processes[0], lambda: bool(client.find("ServiceAccount", "default")))
        if scheduler:
            routing.route_pods(client, scheduler.profiles)
        kubelet = FakeKubelet(client)
        kubelet.start()
        try:
            yield Sandbox(plane, processes)
        finally:
            kubelet.stop()


def _create_node(client: BlockingClient, node: Json) -> None:
    try:
        client.create(node)
    except ApiError as error:
        name = node["metadata"]["name"]
        raise InputError(f"The API server refused Node {name}: {error}") from error


def _add_scheduler_context(kubeconfig: Path, port: int) -> None:
    """Lets kubectl read the scheduler's endpoint, which has the same certificate and users."""
    config = json.loads(kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"] | {"server": f"https://127.0.0.1:{port}"}
    context = config["contexts"][0]["context"] | {"cluster": "scheduler"}
    config["clusters"].append({"name": "scheduler", "cluster": cluster})
    config["contexts"].append({"name": "scheduler", "context": context})
    # The scheduler may read the file again at any moment.
    draft = kubeconfig.with_suffix(".new")
    draft.write_text(json.dumps(config, indent=2))
    draft.replace(kubeconfig)
