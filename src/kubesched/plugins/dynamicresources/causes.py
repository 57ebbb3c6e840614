"""Says, for people, why a node cannot give a pod its devices."""

from collections.abc import Container, Iterator

from kubesched import Cause
from kubesched.devices import DeviceId, ResourceClaim
from kubesched.plugins.dynamicresources.demand import DeviceDemand, Option
from kubesched.plugins.dynamicresources.pools import DevicePool


def allocated_elsewhere(claim: ResourceClaim) -> Cause:
    allocation = claim.status.allocation
    assert allocation is not None
    devices = [f"{each.pool}/{each.device}" for each in allocation.devices.results]
    return Cause(
        "claim {claim} is already allocated elsewhere",
        "has {devices}" if devices else "",
        kind="allocated-claim",
        claim=claim.name,
        devices=devices,
    )


def shortages(
    demand: DeviceDemand, pools: list[DevicePool], taken: Container[DeviceId]
) -> list[Cause]:
    """For a node on which the search found nothing."""
    counts = [list(_counts(options, pools, taken)) for options in demand.requests]
    causes = [
        Cause(
            "too few free devices for claim {claim}, request {request}",
            "{counts}",
            kind="devices",
            claim=demand.claims[options[0].claim].name,
            request=options[0].name.partition("/")[0],
            counts="; ".join(text for _, text in counted),
        )
        for options, counted in zip(demand.requests, counts, strict=True)
        if not any(enough for enough, _ in counted)
    ]
    if causes:
        return causes
    constraints = " and ".join(
        f"the same {each.match_attribute}"
        if each.match_attribute
        else f"different {each.distinct_attribute}"
        for each in demand.constraints
    )
    summary = "too few free devices for all requests of claim {claims} together"
    if constraints:
        summary = "too few free devices with {constraints} for claim {claims}"
    detail = "; ".join(
        text if len(options) > 1 else f"{options[0].name}: {text}"
        for options, counted in zip(demand.requests, counts, strict=True)
        for _, text in counted
    )
    claims = [claim.name for claim in demand.claims]
    return [
        Cause(
            summary,
            "{counts}",
            kind="devices",
            claims=claims,
            constraints=constraints,
            counts=detail,
        )
    ]


def _counts(
    options: list[Option], pools: list[DevicePool], taken: Container[DeviceId]
) -> Iterator[tuple[bool, str]]:
    """For each alternative of a request: whether it alone could be served, and its numbers."""
    devices = [published for pool in pools for published in pool.devices]
    for option in options:
        matching = [published for published in devices if option.selects(published) is True]
        free = sum(
            (option.wanted.admin_access or published.id not in taken)
            and not published.device.consumes_counters
            for published in matching
        )
        needed = max(len(matching), 1) if option.wants_all else option.wanted.count
        wanted = f"{'all' if option.wants_all else needed} of class {option.device_class.name}"
        have = f"{len(matching)} of {len(devices)} match, {free} free"
        label = f"{option.name}: " if len(options) > 1 else ""
        yield free >= needed, f"{label}wants {wanted}, {have if devices else 'node has no devices'}"
