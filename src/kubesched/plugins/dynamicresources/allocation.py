"""Turns the solution of a search into what a claim's status records."""

from collections.abc import Iterator
from uuid import NAMESPACE_OID, uuid5

from kubesched import NodeSelector, NodeSelectorTerm, Requirement
from kubesched.devices import (
    AllocatedDevice,
    Allocation,
    DeviceAllocation,
    DeviceConfiguration,
    ResourceClaim,
)
from kubesched.plugins.dynamicresources.demand import DeviceDemand, Option
from kubesched.plugins.dynamicresources.pools import PublishedDevice
from kubesched.plugins.dynamicresources.search import Solution


def allocations(demand: DeviceDemand, solution: Solution, node_name: str) -> Iterator[Allocation]:
    """One for each claim of the demand."""
    for position, claim in enumerate(demand.claims):
        picks = [pick for pick in solution.picks if pick[0].claim == position]
        chosen = [option for option in solution.chosen if option.claim == position]
        results = tuple(_result(claim, number, *pick) for number, pick in enumerate(picks))
        config = tuple(_config(claim, chosen, demand.features.compact_allocation_config))
        node_selector = _node_selector([published for _, published in picks], node_name)
        yield Allocation(DeviceAllocation(results, config), node_selector)


def _result(
    claim: ResourceClaim, number: int, option: Option, published: PublishedDevice
) -> AllocatedDevice:
    device, shared = published.device, published.device.allow_multiple_allocations
    # Not random, so that a simulation can be repeated.
    share = f"{claim.uid}/{claim.metadata.resource_version}/{number}"
    return AllocatedDevice(
        option.name,
        *published.id,
        admin_access=option.wanted.admin_access,
        tolerations=option.wanted.tolerations,
        share_id=str(uuid5(NAMESPACE_OID, share)) if shared else "",
        consumed_capacity=(shared and option.consumes(device)) or {},
        binding_conditions=device.binding_conditions,
        binding_failure_conditions=device.binding_failure_conditions,
    )


def _config(
    claim: ResourceClaim, chosen: list[Option], compact: bool
) -> Iterator[DeviceConfiguration]:
    """Unless `compact`, a claim's entry is repeated for each request that it names, as upstream."""
    entries = [
        ("FromClass", tuple(o.name for o in chosen if o.device_class is device_class), each.opaque)
        for device_class in dict.fromkeys(option.device_class for option in chosen)
        for each in device_class.spec.config
    ]
    for each in claim.spec.devices.config:
        times = sum(option.is_named_in(each.requests) for option in chosen) if each.requests else 1
        times = min(times, 1) if compact else times
        entries += [("FromClaim", each.requests, each.opaque)] * times
    for source, requests, opaque in entries:
        is_for_all = compact and all(option.is_named_in(requests) for option in chosen)
        yield DeviceConfiguration(source, () if is_for_all else requests, opaque)


def _node_selector(devices: list[PublishedDevice], node_name: str) -> NodeSelector | None:
    """The nodes that can use all of the devices; None for every node."""
    if any(isinstance(each.reach, str) or each.device.binds_to_node for each in devices):
        this_node = Requirement("metadata.name", "In", (node_name,))
        return NodeSelector((NodeSelectorTerm(match_fields=(this_node,)),))
    # The API server admits only slices whose selector has one term.
    selectors = [each.reach for each in devices if isinstance(each.reach, NodeSelector)]
    terms = [term for each in selectors for term in each.node_selector_terms]
    merged = NodeSelectorTerm(
        _distinct([each for term in terms for each in term.match_expressions]),
        _distinct([each for term in terms for each in term.match_fields]),
    )
    return None if merged.empty else NodeSelector((merged,))


def _distinct(requirements: list[Requirement]) -> tuple[Requirement, ...]:
    first: dict[object, Requirement] = {}
    for each in requirements:
        first.setdefault((each.key, each.operator, frozenset(each.values)), each)
    return tuple(first.values())
