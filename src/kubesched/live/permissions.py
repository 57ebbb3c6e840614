"""Asks the server at start-up whether our writes will be allowed, so that it fails early."""

import asyncio
from functools import partial
from typing import NamedTuple

import msgspec

from kubesched.apiclient.client import Client
from kubesched.apiclient.resources import decode_answer
from kubesched.framework import log
from kubesched.framework.api import ApiError
from kubesched.live.election import LeaseSettings
from kubesched.objects import Features

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class Permission(NamedTuple):
    verb: str
    resource: str
    group: str = ""
    subresource: str = ""
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        resource = f"{self.resource}.{self.group}" if self.group else self.resource
        return " ".join(
            filter(
                None,
                (
                    self.verb,
                    f"{resource}/{self.subresource}" if self.subresource else resource,
                    self.name and f"named {self.name}",
                    self.namespace and f"in {self.namespace}",
                ),
            )
        )


class _SelfReviewStatus(msgspec.Struct):
    allowed: bool = False


class _SelfReview(msgspec.Struct):
    status: _SelfReviewStatus


_ESSENTIAL = (
    Permission("get", "pods"),
    Permission("create", "pods", subresource="binding"),
    Permission("patch", "pods", subresource="status"),
)


def _optional(features: Features) -> dict[Permission, str]:
    """With what fails for lack of each."""
    effects = {
        Permission("delete", "pods"): "preemption will fail",
        Permission("create", "events", "events.k8s.io"): "no events will be recorded",
        Permission("update", "persistentvolumeclaims"): "volumes will not be provisioned",
        Permission("update", "persistentvolumes"): "claims will not be matched with volumes",
    }
    claims = partial(Permission, resource="resourceclaims", group="resource.k8s.io")
    if features.dynamic_resources:
        effects[claims("update", subresource="status")] = "no device will be allocated"
    if features.claim_binding_permission:
        effects[claims("update", subresource="binding")] = "no device will be allocated"
    if features.extended_resources_from_devices:
        effects[claims("create")] = "devices will not serve extended resources"
        effects[claims("delete")] = "a failed attempt will keep the devices of extended resources"
    return effects


async def missing_permissions(
    client: Client, lease: LeaseSettings | None, features: Features
) -> list[Permission]:
    """Returns those that scheduling cannot do without, and warns about the others."""
    essential, optional = list(_ESSENTIAL), _optional(features)
    if lease is not None:
        get = Permission("get", "leases", "coordination.k8s.io", "", lease.namespace, lease.name)
        essential += [get, get._replace(verb="update")]
    wanted = [*essential, *optional]
    refusals = await asyncio.gather(*(_is_refused(client, each) for each in wanted))
    missing = [each for each, refused in zip(wanted, refusals, strict=True) if refused]
    for permission, consequence in optional.items():
        if permission in missing:
            log.warning("A permission is missing", permission=str(permission), effect=consequence)
    return [each for each in missing if each in essential]


async def _is_refused(client: Client, permission: Permission) -> bool:
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": permission._asdict()},
    }
    try:
        answer = await client.request("POST", _REVIEWS, msgspec.json.encode(review), seconds=10)
        return not decode_answer(answer, _SelfReview).status.allowed
    except ApiError as error:
        log.info("Cannot check a permission", v=1, permission=str(permission), err=str(error))
        return False
