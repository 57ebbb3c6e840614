"""Starts the scheduler of a sandbox: kubesched, or the real kube-scheduler."""

import os
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field

from kubesched.objects import InputError
from kubesched.sandbox.client import BlockingClient, Json
from kubesched.sandbox.plane import ControlPlane, wait_for_server
from kubesched.sandbox.processes import Process
from kubesched.scheduler.registry import plugin_file


@dataclass
class SchedulerProgram:
    """Which scheduler to run, and how. Looks for its files at once."""

    upstream: bool = False
    config_path: str | None = None
    plugins: Sequence[str] = ()
    verbosity: int | None = None
    config: Json | None = field(init=False)

    def __post_init__(self) -> None:
        self.config = _read_config(self.config_path) if self.config_path else None
        for source in self.plugins:
            plugin_file(source)

    @property
    def name(self) -> str:
        return "kube-scheduler" if self.upstream else "kubesched"

    @property
    def profiles(self) -> list[str]:
        if self.config is None and not self.upstream:
            return ["kubesched"]
        profiles = (self.config or {}).get("profiles") or [{}]
        return [profile.get("schedulerName") or "default-scheduler" for profile in profiles]

    def start(self, plane: ControlPlane, port: int) -> Process:
        """Starts it, with its endpoint on `port`, and waits until it is ready."""
        flags = [
            # A Lease would be lost, and the sandbox with it, whenever the computer sleeps.
            "--leader-elect=false",
            "--bind-address=127.0.0.1",
            f"--secure-port={port}",
            f"--tls-cert-file={plane.certificate}",
            f"--tls-private-key-file={plane.key}",
            f"--authentication-kubeconfig={plane.kubeconfig}",
            f"--authorization-kubeconfig={plane.kubeconfig}",
            *([f"--v={self.verbosity}"] if self.verbosity is not None else []),
        ]
        if self.upstream:
            process = plane.start_scheduler(self.config, flags, echo=True)
        else:
            process = self._start_kubesched(plane, flags)
        with closing(BlockingClient(port, plane.certificate, plane.token)) as endpoint:
            wait_for_server(process, endpoint.is_ready)
        return process

    def _start_kubesched(self, plane: ControlPlane, flags: list[str]) -> Process:
        command = [
            *(sys.executable, "-m", "kubesched", "run", f"--kubeconfig={plane.kubeconfig}"),
            *([f"--config={self.config_path}"] if self.config_path else []),
            *(f"--plugin={plugin}" for plugin in self.plugins),
            *flags,
        ]
        # Plugins keep the user's environment, but a client of their own finds the sandbox.
        env = {k: v for k, v in os.environ.items() if not k.startswith("KUBERNETES_")}
        no_proxy = f"127.0.0.1,{env.get('no_proxy') or env.get('NO_PROXY', '')}".rstrip(",")
        env |= {"KUBECONFIG": str(plane.kubeconfig), "no_proxy": no_proxy, "NO_PROXY": no_proxy}
        return plane.spawn(self.name, command, env=env | {"PYTHONUNBUFFERED": "1"}, echo=True)


def _read_config(path: str) -> Json:
    """Reads as much as the sandbox needs. The scheduler itself reports all other faults."""
    from kubesched.manifests import read_documents

    documents = read_documents(path)
    if len(documents) != 1 or documents[0].get("kind") != "KubeSchedulerConfiguration":
        raise InputError(f"{path}: expected one document, of kind KubeSchedulerConfiguration.")
    config = documents[0]
    profiles = config.get("profiles") or []
    if not (isinstance(profiles, list) and all(isinstance(each, dict) for each in profiles)):
        raise InputError(f"{path}: profiles: expected a list, such as `- schedulerName: mine`.")
    if not isinstance(config.get("clientConnection") or {}, dict):
        raise InputError(f"{path}: clientConnection: expected a map, such as `qps: 50`.")
    return config
