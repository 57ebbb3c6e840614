"""Hands pods to the sandbox's scheduler, whichever of the two usual names they ask for.

An admission policy renames the scheduler in each pod. A second profile would serve the other
name too, but with a second instance of every plugin, and not with the user's configuration as is.
"""

import asyncio
import json
from collections.abc import Sequence

from kubesched.apiclient.client import Client
from kubesched.apiclient.resources import is_served
from kubesched.objects import Kind
from kubesched.sandbox.plane import Json

# The policy is beta in some releases and alpha in others.
_VERSIONS = ("admissionregistration.k8s.io/v1beta1", "admissionregistration.k8s.io/v1alpha1")
APISERVER_FLAGS = [f"--runtime-config={version}=true" for version in _VERSIONS]
APISERVER_FLAGS += ["--feature-gates=MutatingAdmissionPolicy=true"]
_DRY_RUN = "/api/v1/namespaces/default/pods?dryRun=All"
_USUAL_NAMES = ("default-scheduler", "kubesched")


async def route_pods(client: Client, profiles: Sequence[str]) -> None:
    """Gives the first profile all pods that ask for a usual name that no profile has."""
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
