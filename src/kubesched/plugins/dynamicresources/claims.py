"""Finds the claims of a pod."""

from collections.abc import Iterator

from kubesched import Pod, Store
from kubesched.devices import ResourceClaim


class UnusableClaimError(Exception):
    """The pod cannot be scheduled on any node, until a claim or a class changes."""


def claims_of(pod: Pod, store: Store[ResourceClaim]) -> list[ResourceClaim]:
    """Each claim once, even if the pod lists it twice. Raises `UnusableClaimError`."""
    claims: dict[str, ResourceClaim] = {}
    for name, generated in _names(pod):
        claim = store.get(name, pod.namespace)
        if claim is None:
            raise UnusableClaimError(f'could not find ResourceClaim "{pod.namespace}/{name}"')
        if claim.terminating:
            raise UnusableClaimError(f'resourceclaim "{name}" is being deleted')
        if generated and ((owner := claim.controller) is None or owner.uid != pod.uid):
            raise UnusableClaimError(
                f"ResourceClaim {claim.key} was not created for pod {pod.key} (pod is not owner)"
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
                f'pod "{pod.key}", spec.resourceClaim "{entry.name}": '
                "none of the supported fields are set"
            )
        elif entry.name not in generated:
            raise UnusableClaimError(f'pod "{pod.key}": ResourceClaim not created yet')
        # A status with no name says that the pod needs no claim for this entry.
        elif (name := generated[entry.name]) is not None:
            yield name, True
