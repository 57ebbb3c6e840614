"""Says, for people, why a node cannot give a pod its devices."""

from collections.abc import Container, Iterator

from kubesched import Cause
from kubesched.devices import DeviceId, ResourceClaim
from kubesched.plugins.dynamicresources.demand import DeviceDemand, Option
from kubesched.plugins.dynamicresources.pools import DevicePool


def out_of_reach(claim: ResourceClaim) -> Cause:
    allocation = claim.status.allocation
    assert allocation is not None
    devices = ", ".join(f"{each.pool}/{each.device}" for each in allocation.devices.results)
    return Cause(f"claim {claim.name} is already allocated elsewhere", devices and f"has {devices}")


def shortages(
    demand: DeviceDemand, pools: list[DevicePool], taken: Container[DeviceId]
) -> list[Cause]:
    """For a node on which the search found nothing."""
    counts = [list(_counts(options, pools, taken)) for options in demand.requests]
    causes = [
        Cause(
            f"too few free devices for {_name(demand, options[0])}",
            "; ".join(text for _, text in counted),
        )
        for options, counted in zip(demand.requests, counts, strict=True)
        if not any(enough for enough, _ in counted)
    ]
    if causes:
        return causes
    names = ", ".join(claim.name for claim in demand.claims)
    rules = [
        f"the same {each.match_attribute}"
        if each.match_attribute
        else f"different {each.distinct_attribute}"
        for each in demand.constraints
    ]
    summary = f"too few free devices for all requests of claim {names} together"
    if rules:
        summary = f"too few free devices with {' and '.join(rules)} for claim {names}"
    detail = "; ".join(
        text if len(options) > 1 else f"{options[0].name}: {text}"
        for options, counted in zip(demand.requests, counts, strict=True)
        for _, text in counted
    )
    return [Cause(summary, detail)]


def _name(demand: DeviceDemand, option: Option) -> str:
    return f"claim {demand.claims[option.claim].name}, request {option.name.partition('/')[0]}"


def _counts(
    options: list[Option], pools: list[DevicePool], taken: Container[DeviceId]
) -> Iterator[tuple[bool, str]]:
    """For each alternative of a request: whether it alone could be served, and its numbers."""
    offers = [offer for pool in pools for offer in pool.offers]
    for option in options:
        matching = [offer for offer in offers if option.selects(offer) is True]
        free = sum(
            (option.wanted.admin_access or offer.id not in taken)
            and not offer.device.consumes_counters
            for offer in matching
        )
        needed = max(len(matching), 1) if option.wants_all else option.wanted.count
        wanted = f"{'all' if option.wants_all else needed} of class {option.device_class.name}"
        have = f"{len(matching)} of {len(offers)} match, {free} free"
        label = f"{option.name}: " if len(options) > 1 else ""
        yield free >= needed, f"{label}wants {wanted}, {have if offers else 'node has no devices'}"
