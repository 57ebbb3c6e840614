"""Says, for people, why a node cannot give a pod its devices."""

from collections import Counter
from collections.abc import Iterator, Mapping

from kubesched import Cause
from kubesched.devices import DeviceId, ResourceClaim
from kubesched.plugins.dynamicresources.demand import DeviceDemand, Option, Traits
from kubesched.plugins.dynamicresources.ledger import DeviceUsage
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


def not_ready(claim: ResourceClaim, fault: str) -> Cause:
    summary = "the devices of claim {claim} did not become ready"
    return Cause(summary, "{fault}", kind="device-binding", claim=claim.name, fault=fault)


def shortages(
    demand: DeviceDemand, pools: list[DevicePool], usage: Mapping[DeviceId, DeviceUsage]
) -> Iterator[Cause]:
    """For a node on which the search found nothing."""
    candidates = demand.candidates(pools, usage)
    traits = {each.published.id: each.traits for each in candidates if each.published}
    counts = [
        [_count(each, options, pools, traits) for each in options] for options in demand.requests
    ]
    yield from _too_few(demand, counts)
    for pool in pools:
        if (pool.invalid or pool.incomplete) and not pool.devices:
            yield Cause(
                "a pool of {driver} is {state}",
                "{pool}: {reason}",
                kind="device-pool",
                driver=pool.id[0],
                pool=pool.id[1],
                state="invalid" if pool.invalid else "incomplete",
                reason=pool.invalid or "its slices do not number resourceSliceCount",
            )
    in_the_way = {
        (taint, demand.claims[option.claim].name, option.name): None
        for options, counted in zip(demand.requests, counts, strict=True)
        if not any(enough for enough, _ in counted)
        for option in options
        for pool in pools
        for each in pool.devices
        if each.taints
        and option.selects(each) is True
        and _obstacle(option, traits.get(each.id)) == "tainted"
        for taint in option.wanted.untolerated(each.taints)
    }
    for taint, claim, request in in_the_way:
        summary = "device taint {taint} is not tolerated"
        yield Cause(summary, kind="device-taint", taint=taint, claim=claim, request=request)


def _too_few(demand: DeviceDemand, counts: list[list[tuple[bool, str]]]) -> list[Cause]:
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


def _count(
    option: Option, options: list[Option], pools: list[DevicePool], traits: dict[DeviceId, Traits]
) -> tuple[bool, str]:
    """For one alternative of a request: whether it alone could be served, and its numbers."""
    devices = [published for pool in pools for published in pool.devices]
    matching = [published for published in devices if option.selects(published) is True]
    obstacles = Counter(_obstacle(option, traits.get(each.id)) for each in matching)
    free = obstacles.pop("", 0)
    needed = max(len(matching), 1) if option.wants_all else option.wanted.count
    wanted = f"{'all' if option.wants_all else needed} of class {option.device_class.name}"
    wanted += "".join(f", {q} of {name}" for name, q in option.wanted.capacity.requests.items())
    have = f"{len(matching)} of {len(devices)} match, {free} free"
    have += "".join(f", {count} {why}" for why, count in obstacles.items() if why != "taken")
    label = f"{option.name}: " if len(options) > 1 else ""
    return free >= needed, f"{label}wants {wanted}, {have if devices else 'node has no devices'}"


def _obstacle(option: Option, traits: Traits | None) -> str:
    """What keeps the option from a device that it selects, if anything."""
    if traits is None or (traits.taken and not option.wanted.admin_access):
        return "taken"
    if not traits.answers[option.index]:
        return "short of capacity"
    if any(need > left for _, need, left in traits.counters):
        return "short of shared counters"
    return "tainted" if option.index in traits.barred else ""
