"""Asks the server at start-up whether our writes will be allowed, so that it fails early."""

import asyncio

from kubesched.apiclient.client import Client
from kubesched.apiclient.resources import AccessDecision, review
from kubesched.framework import log
from kubesched.framework.api import ApiError
from kubesched.objects import Kind
from kubesched.scheduler.config import Config

_REVIEW = Kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews")
_CLAIMS = "resourceclaims.resource.k8s.io"


async def missing_permissions(client: Client, config: Config) -> list[str]:
    """Returns those that scheduling cannot do without, and warns about the others."""
    features, election = config.features, config.document.leader_election
    essential = ["get pods", "create pods/binding", "patch pods/status"]
    effects = {
        "delete pods": "preemption will fail",
        "create events.events.k8s.io": "no events will be recorded",
        "update persistentvolumeclaims": "volumes will not be provisioned",
        "update persistentvolumes": "claims will not be matched with volumes",
    }
    if features.dynamic_resources:
        effects[f"update {_CLAIMS}/status"] = "no device will be allocated"
    if features.claim_binding_permission:
        effects[f"update {_CLAIMS}/binding"] = "no device will be allocated"
    if features.extended_resources_from_devices:
        effects[f"create {_CLAIMS}"] = "devices will not serve extended resources"
        effects[f"delete {_CLAIMS}"] = "a failed attempt keeps the devices of extended resources"
    checks = [_if_refused(client, each) for each in (*essential, *effects)]
    if election.leader_elect:
        checks += [
            _if_refused(client, each, election.resource_name, election.resource_namespace)
            for each in ("get leases.coordination.k8s.io", "update leases.coordination.k8s.io")
        ]
    missing = list(filter(None, await asyncio.gather(*checks)))
    for permission in filter(effects.get, missing):
        log.warning("A permission is missing", permission=permission, effect=effects[permission])
    return [each for each in missing if each not in effects]


async def _if_refused(client: Client, action: str, name: str = "", namespace: str = "") -> str:
    """The permission in words, if it is missing. `action` is VERB PLURAL[.GROUP][/SUBRESOURCE]."""
    verb, target = action.split()
    resource, _, subresource = target.partition("/")
    plural, _, group = resource.partition(".")
    attributes = {"verb": verb, "resource": plural, "group": group, "subresource": subresource}
    spec = {"resourceAttributes": attributes | {"name": name, "namespace": namespace}}
    permission = f"{action} named {name} in {namespace}" if name else action
    try:
        return "" if (await review(client, _REVIEW, spec, AccessDecision)).allowed else permission
    except ApiError as error:
        log.info("Cannot check a permission", v=1, permission=permission, err=str(error))
        return ""
