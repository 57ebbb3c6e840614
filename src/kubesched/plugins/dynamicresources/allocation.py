"""Turns the solution of a search into what a claim's status records."""

from collections.abc import Iterator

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
        picks = [
            (option, published) for option, published in solution.picks if option.claim == position
        ]
        chosen = [option for option in solution.chosen if option.claim == position]
        results = tuple(
            AllocatedDevice(option.name, *published.id, admin_access=option.wanted.admin_access)
            for option, published in picks
        )
        config = (*_class_config(chosen), *_claim_config(claim, chosen))
        node_selector = _node_selector([published for _, published in picks], node_name)
        yield Allocation(DeviceAllocation(results, config), node_selector)


def _class_config(chosen: list[Option]) -> Iterator[DeviceConfiguration]:
    for device_class in dict.fromkeys(option.device_class for option in chosen):
        requests = tuple(option.name for option in chosen if option.device_class is device_class)
        for config in device_class.spec.config:
            yield DeviceConfiguration("FromClass", requests, config.opaque)


def _claim_config(claim: ResourceClaim, chosen: list[Option]) -> Iterator[DeviceConfiguration]:
    """As upstream, an entry is repeated for each request that it names."""
    for config in claim.spec.devices.config:
        named = sum(
            option.name in config.requests or option.name.partition("/")[0] in config.requests
            for option in chosen
        )
        for _ in range(named if config.requests else 1):
            yield DeviceConfiguration("FromClaim", config.requests, config.opaque)


def _node_selector(devices: list[PublishedDevice], node_name: str) -> NodeSelector | None:
    """The nodes that can use all of the devices; None for every node."""
    if any(published.slice.node_name or published.device.binds_to_node for published in devices):
        this_node = Requirement("metadata.name", "In", (node_name,))
        return NodeSelector((NodeSelectorTerm(match_fields=(this_node,)),))
    # The API server admits only slices whose selector has one term.
    terms = [
        term
        for published in devices
        if published.slice.node_selector is not None
        for term in published.slice.node_selector.node_selector_terms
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
