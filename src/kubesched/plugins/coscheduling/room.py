"""Tells from the columns that a gang cannot fit, before it takes any room or evicts anyone."""

from collections.abc import Mapping

import numpy as np

from kubesched import Nodes, Pod, Quantity, fingerprint, parse_amount, requested_by


def lacking(min_resources: Mapping[str, Quantity], placed: list[Pod], nodes: Nodes) -> list[str]:
    """The resources of which the free room and the gang's own are less than the minimum."""
    short = []
    for resource, quantity in sorted(min_resources.items()):
        own = requested_by(placed, resource)
        free = sum(np.maximum(nodes.free(resource), 0).tolist())
        if own + free < parse_amount(resource, quantity):
            short.append(resource)
    return short


def most_that_fit(pods: list[Pod], nodes: Nodes) -> int:
    """An upper bound: each group of like pods gets the whole cluster, and evicts all it may."""
    groups: dict[bytes, list[Pod]] = {}
    for pod in pods:
        spec = pod.spec
        rules = spec.node_selector, spec.affinity.node_affinity.required, spec.tolerations
        key = fingerprint((pod.requests, rules, spec.priority, spec.preemption_policy))
        groups.setdefault(key, []).append(pod)
    return sum(_copies_that_fit(alike[0], len(alike), nodes) for alike in groups.values())


def _copies_that_fit(pod: Pod, wanted: int, nodes: Nodes) -> int:
    eligible = nodes.matching(pod.required_nodes) & nodes.tolerated_by(pod)
    if pod.spec.preemption_policy != "Never":
        nodes = nodes.without(nodes.pods_below(pod.priority).ids)
    # A resource that no node offers may be an extender's. If not, Filter says so at once.
    needs = {name: amount for name, amount in pod.needs.items() if nodes.allocatable(name).any()}
    copies = np.minimum(nodes.copies_that_fit(needs), wanted)
    return min(wanted, int(copies[eligible].sum()))
