"""Says, for people, why a node cannot give a pod its devices."""

from collections import Counter
from collections.abc import Iterator, Mapping

from kubesched import Cause
from kubesched.devices import DeviceId, ResourceClaim
from kubesched.plugins.dynamicresources.demand import DeviceDemand, Option, Traits
from kubesched.plugins.dynamicresources.ledger import DeviceUsage
from kubesched.plugins.dynamicresources.pools import DevicePool


def unavailable(claim: ResourceClaim, fault: str) -> Cause:
    """For a claim that is allocated. `fault` is that of its binding conditions, if any."""
    if fault:
        summary = "the devices of claim {claim} did not become ready"
        return Cause(summary, "{fault}", kind="device-binding", claim=claim.name, fault=fault)
    devices = [f"{each.pool}/{each.device}" for each in claim.results]
    texts = "claim {claim} is already allocated elsewhere", "has {devices}" if devices else ""
    return Cause(*texts, kind="allocated-claim", claim=claim.name, devices=devices)


def shortages(
    demand: DeviceDemand, pools: list[DevicePool], usage: Mapping[DeviceId, DeviceUsage]
) -> Iterator[Cause]:
    """For a node on which the search found nothing."""
    candidates = demand.candidates(pools, usage)
    traits = {each.published.id: each.traits for each in candidates if each.published}
    supplies = [[_Supply(each, pools, traits) for each in options] for options in demand.requests]
    short = [request for request in supplies if not any(each.is_enough for each in request)]
    for request in short:
        yield Cause(
            "too few free devices for claim {claim}, request {request}",
            "{counts}",
            kind="devices",
            claim=demand.claims[request[0].option.claim].name,
            request=request[0].option.name.partition("/")[0],
            counts=_labelled(request) if len(request) > 1 else request[0].text,
        )
    if not short:
        yield _too_few_together(demand, "; ".join(map(_labelled, supplies)))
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
    for supply in (each for request in short for each in request):
        option, summary = supply.option, "device taint {taint} is not tolerated"
        claim = demand.claims[option.claim].name
        for taint in dict.fromkeys(option.wanted.untolerated(supply.taints)):
            yield Cause(summary, kind="device-taint", taint=taint, claim=claim, request=option.name)


class _Supply:
    """What a node has for one alternative of a request, were that alone."""

    def __init__(self, option: Option, pools: list[DevicePool], traits: dict[DeviceId, Traits]):
        devices = [each for pool in pools for each in pool.devices]
        matching = [each for each in devices if option.selects(each) is True]
        found = [(_obstacle(option, traits.get(each.id)), each.taints) for each in matching]
        obstacles = Counter(why for why, _ in found)
        free = obstacles.pop("", 0)
        needed = max(len(matching), 1) if option.wants_all else option.wanted.count
        wanted = f"{'all' if option.wants_all else needed} of class {option.device_class.name}"
        wanted += "".join(f", {q} of {name}" for name, q in option.wanted.capacity.requests.items())
        have = f"{len(matching)} of {len(devices)} match, {free} free"
        have += "".join(f", {count} {why}" for why, count in obstacles.items() if why != "taken")
        self.option, self.is_enough = option, free >= needed
        self.text = f"wants {wanted}, {have if devices else 'node has no devices'}"
        self.taints = tuple(each for why, taints in found if why == "tainted" for each in taints)


def _labelled(request: list[_Supply]) -> str:
    return "; ".join(f"{each.option.name}: {each.text}" for each in request)


def _too_few_together(demand: DeviceDemand, counts: str) -> Cause:
    constraints = " and ".join(
        f"the same {same}" if (same := c.match_attribute) else f"different {c.distinct_attribute}"
        for c in demand.constraints
    )
    summary = "too few free devices for all requests of claim {claims} together"
    if constraints:
        summary = "too few free devices with {constraints} for claim {claims}"
    claims = [claim.name for claim in demand.claims]
    return Cause(
        summary, "{counts}", kind="devices", claims=claims, constraints=constraints, counts=counts
    )


def _obstacle(option: Option, traits: Traits | None) -> str:
    """What keeps the option from a device that it selects, if anything."""
    if traits is None or (traits.taken and not option.wanted.admin_access):
        return "taken"
    if not traits.answers[option.index]:
        return "short of capacity"
    if any(need > left for _, need, left in traits.counters):
        return "short of shared counters"
    return "tainted" if option.index in traits.barred else ""
