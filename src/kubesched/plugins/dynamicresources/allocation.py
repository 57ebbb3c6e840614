"""Turns the solution of a search into what a claim's status records."""

from collections.abc import Iterator
from uuid import NAMESPACE_OID, uuid5

from msgspec.structs import replace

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
    compact = demand.features.compact_allocation_config
    for position, claim in enumerate(demand.claims):
        picks = [
            (option, published) for option, published in solution.picks if option.claim == position
        ]
        chosen = [option for option in solution.chosen if option.claim == position]
        results = tuple(_result(claim, number, *pick) for number, pick in enumerate(picks))
        config = (*_class_config(chosen), *_claim_config(claim, chosen, compact))
        if compact:
            config = tuple(
                replace(each, requests=())
                if all(o.is_named_in(each.requests) for o in chosen)
                else each
                for each in config
            )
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


def _class_config(chosen: list[Option]) -> Iterator[DeviceConfiguration]:
    for device_class in dict.fromkeys(option.device_class for option in chosen):
        requests = tuple(option.name for option in chosen if option.device_class is device_class)
        for config in device_class.spec.config:
            yield DeviceConfiguration("FromClass", requests, config.opaque)


def _claim_config(
    claim: ResourceClaim, chosen: list[Option], compact: bool
) -> Iterator[DeviceConfiguration]:
    """Unless `compact`, an entry is repeated for each request that it names, as upstream does."""
    for config in claim.spec.devices.config:
        named = sum(option.is_named_in(config.requests) for option in chosen)
        for _ in range((min(named, 1) if compact else named) if config.requests else 1):
            yield DeviceConfiguration("FromClaim", config.requests, config.opaque)


def _node_selector(devices: list[PublishedDevice], node_name: str) -> NodeSelector | None:
    """The nodes that can use all of the devices; None for every node."""
    if any(isinstance(each.reach, str) or each.device.binds_to_node for each in devices):
        this_node = Requirement("metadata.name", "In", (node_name,))
        return NodeSelector((NodeSelectorTerm(match_fields=(this_node,)),))
    # The API server admits only slices whose selector has one term.
    terms = [
        term
        for published in devices
        if isinstance(published.reach, NodeSelector)
        for term in published.reach.node_selector_terms
    ]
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
