"""Hands pods to the sandbox's scheduler, whichever of the two usual names they ask for.

An admission policy renames the scheduler in each pod. A second profile would serve the other
name too, but with a second instance of every plugin, and not with the user's configuration as is.
"""

import json
from collections.abc import Sequence

from kubesched.sandbox.client import BlockingClient, Json
from kubesched.sandbox.polling import wait_until

FEATURE_GATES = {"MutatingAdmissionPolicy": True}
# The policy is alpha in some releases and beta in others.
RUNTIME_CONFIG = ("admissionregistration.k8s.io/v1alpha1", "admissionregistration.k8s.io/v1beta1")
_USUAL_NAMES = ("default-scheduler", "kubesched")


def route_pods(client: BlockingClient, profiles: Sequence[str]) -> None:
    """Gives the first profile all pods that ask for a usual name that no profile has."""
    unserved = [name for name in _USUAL_NAMES if name not in profiles]
    if not unserved:
        return
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "resources": ["pods"],
        # Without UPDATE, applying a pod again would try to change the name back, and fail.
        "operations": ["CREATE", "UPDATE"],
    }
    applies = f"object.spec.schedulerName in {json.dumps(unserved)}"
    name = json.dumps(profiles[0], ensure_ascii=False)
    patch = f'[JSONPatch{{op: "replace", path: "/spec/schedulerName", value: {name}}}]'
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [{"name": "unserved", "expression": applies}],
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
        "reinvocationPolicy": "Never",
    }
    _create(client, "MutatingAdmissionPolicy", policy)
    _create(client, "MutatingAdmissionPolicyBinding", {"policyName": "sandbox"})
    wait_until(lambda: _admitted_name(client, unserved[0]) == profiles[0], "the admission policy")


def _create(client: BlockingClient, kind: str, spec: Json) -> None:
    client.request("POST", client.path(kind), {"metadata": {"name": "sandbox"}, "spec": spec})


def _admitted_name(client: BlockingClient, scheduler: str) -> str:
    spec = {"schedulerName": scheduler, "containers": [{"name": "trial", "image": "trial"}]}
    path = f"{client.path('Pod', namespace='default')}?dryRun=All"
    pod = client.request("POST", path, {"metadata": {"name": "trial"}, "spec": spec})
    return str(pod["spec"]["schedulerName"])
