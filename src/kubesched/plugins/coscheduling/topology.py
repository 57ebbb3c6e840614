"""Ranks the domains that a gang may take, by an upper bound on the members that fit in each."""

from collections.abc import Sequence

import numpy as np

from kubesched import Domain, IntArray, Nodes, Pod, fingerprint, is_extended_resource
from kubesched.plugins.domains import sum_by_code


def ranked_domains(label: str, pods: Sequence[Pod], nodes: Nodes) -> list[Domain]:
    """Those that may hold all the pods, the tightest first; then the others, the roomiest first.

    The pods come largest first, and tightness is the room for more of the largest.
    """
    groups: dict[bytes, list[Pod]] = {}
    for pod in pods:
        key = fingerprint((pod.requests, pod.required_nodes, pod.spec.tolerations))
        groups.setdefault(key, []).append(pod)
    values = nodes.label(label)
    room, slack = np.zeros(len(values.distinct), np.int64), None
    for alike in groups.values():
        copies = sum_by_code(values, _copies_that_fit(alike[0], nodes))
        room += np.minimum(copies, len(alike))
        slack = copies if slack is None else slack
    assert slack is not None
    ranks = sorted(
        (-most, spare if most == len(pods) else -spare, value)
        for value, most, spare in zip(values.distinct, room.tolist(), slack.tolist(), strict=True)
        if value is not None
    )
    return [Domain(label, (value,), -most) for most, _, value in ranks]


def fewest_together(domains: list[Domain], count: int) -> Domain:
    """As few of the ranked domains as may hold this many pods between them."""
    enough = int(np.searchsorted(np.cumsum([each.room for each in domains]), count)) + 1
    return Domain(domains[0].label, tuple(each.values[0] for each in domains[:enough]))


def _copies_that_fit(pod: Pod, nodes: Nodes) -> IntArray:
    copies = nodes.copies_that_fit({"pods": 1})
    for name, amount in pod.needs.items():
        # Where a node offers none of an extended resource, devices or an extender may.
        counted = nodes.allocatable(name) > 0 if is_extended_resource(name) else True
        np.minimum(copies, nodes.copies_that_fit({name: amount}), out=copies, where=counted)
    eligible: IntArray = copies * (nodes.matching(pod.required_nodes) & nodes.tolerated_by(pod))
    return eligible
