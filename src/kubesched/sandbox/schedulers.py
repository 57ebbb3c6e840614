"""The schedulers that a sandbox can run, and which pods they get.

Each looks for its files before anything is started.
"""

import asyncio
import json
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from kubesched.apiclient.client import Client
from kubesched.apiclient.resources import is_served
from kubesched.manifests import read_documents
from kubesched.objects import InputError, Kind
from kubesched.questions.configuration import read_config
from kubesched.questions.warnings import collecting_warnings
from kubesched.sandbox.plane import ControlPlane, Json
from kubesched.sandbox.processes import Process
from kubesched.scheduler import schema
from kubesched.scheduler.config import DEFAULT_PROFILE
from kubesched.scheduler.registry import load_plugins, plugin_file
from kubesched.scheduler.strict import convert

# The policy is beta in some releases and alpha in others.
_VERSIONS = ("admissionregistration.k8s.io/v1beta1", "admissionregistration.k8s.io/v1alpha1")
APISERVER_FLAGS = [f"--runtime-config={version}=true" for version in _VERSIONS]
APISERVER_FLAGS += ["--feature-gates=MutatingAdmissionPolicy=true"]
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


async def route_pods(client: Client, profiles: Sequence[str]) -> None:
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
