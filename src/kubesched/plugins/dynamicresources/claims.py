"""Finds the claims of a pod."""

from collections.abc import Iterator
from typing import Any

from kubesched import Cause, Pod, Status, Store
from kubesched.devices import ResourceClaim


class UnusableClaimError(Exception):
    """The pod cannot be scheduled on any node, until a claim or a class changes."""

    def __init__(self, summary: str, kind: str, **values: Any) -> None:
        self.cause = Cause(summary, kind=kind, **values)

    @property
    def status(self) -> Status:
        return Status.unresolvable(self.cause.summary).because(self.cause)


def claims_of(pod: Pod, store: Store[ResourceClaim]) -> list[ResourceClaim]:
    """Each claim once, even if the pod lists it twice. Raises `UnusableClaimError`."""
    claims: dict[str, ResourceClaim] = {}
    for name, generated in _names(pod):
        claim = store.get(name, pod.namespace)
        if claim is None:
            raise UnusableClaimError(
                'could not find ResourceClaim "{claim}"',
                "missing-claim",
                claim=f"{pod.namespace}/{name}",
            )
        if claim.terminating:
            raise UnusableClaimError(
                'resourceclaim "{claim}" is being deleted', "deleted-claim", claim=name
            )
        if generated and ((owner := claim.controller) is None or owner.uid != pod.uid):
            raise UnusableClaimError(
                "ResourceClaim {claim} was not created for pod {pod} (pod is not owner)",
                "foreign-claim",
                claim=claim.key,
                pod=pod.key,
            )
        claims[name] = claim
    return list(claims.values())


def uses(pod: Pod, claim: ResourceClaim) -> bool:
    name = claim.metadata.name
    return claim.metadata.namespace == pod.metadata.namespace and any(
        entry.resource_claim_name == name
        for entry in pod.spec.resource_claims + pod.status.resource_claim_statuses
    )


def _names(pod: Pod) -> Iterator[tuple[str, bool]]:
    """Each with whether the claim was generated from a template."""
    generated = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    for entry in pod.spec.resource_claims:
        if entry.resource_claim_name is not None:
            yield entry.resource_claim_name, False
        elif entry.resource_claim_template_name is None:
            raise UnusableClaimError(
                'pod "{pod}", spec.resourceClaim "{entry}": none of the supported fields are set',
                "invalid-claim",
                pod=pod.key,
                entry=entry.name,
            )
        elif entry.name not in generated:
            raise UnusableClaimError(
                'pod "{pod}": ResourceClaim not created yet', "missing-claim", pod=pod.key
            )
        # A status with no name says that the pod needs no claim for this entry.
        elif (name := generated[entry.name]) is not None:
            yield name, True
