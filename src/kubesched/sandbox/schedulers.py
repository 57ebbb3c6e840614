"""The schedulers that a sandbox can run. Each looks for its files before anything is started."""

import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from kubesched.manifests import read_documents
from kubesched.objects import InputError
from kubesched.questions.configuration import read_config
from kubesched.questions.warnings import collecting_warnings
from kubesched.sandbox.plane import ControlPlane, Json
from kubesched.sandbox.processes import Process
from kubesched.scheduler.registry import load_plugins, plugin_file


class UpstreamProgram:
    name = "kube-scheduler"

    def __init__(self, config: str | None) -> None:
        self._document = _read_document(config) if config else {}
        self.profiles = _profile_names(self._document)

    def start(self, plane: ControlPlane, flags: Sequence[str]) -> Process:
        return plane.start_scheduler(self._document, flags, echo=True)


class KubeschedProgram:
    name = "kubesched"

    def __init__(self, config: str | None, plugins: Sequence[str]) -> None:
        self.profiles = _profile_names(_read_document(config)) if config else ["kubesched"]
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


def _is_module(source: str) -> bool:
    """`python -m` also looks in the working folder."""
    top = source.partition(".")[0]
    return bool(top and (find_spec(top) or Path(top).is_dir() or Path(f"{top}.py").is_file()))


def _profile_names(document: Json) -> list[str]:
    profiles = document.get("profiles") or [{}]
    return [profile.get("schedulerName") or "default-scheduler" for profile in profiles]


def _read_document(path: str) -> Json:
    """Reads as much as the sandbox needs. The scheduler itself reports all other faults."""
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
