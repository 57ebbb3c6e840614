"""Counts pods by topology domain: the nodes that share a value of one label."""

from collections.abc import Iterable

import numpy as np

from kubesched import BoolArray, IntArray, Nodes, Values


def labelled(nodes: Nodes, keys: Iterable[str]) -> BoolArray:
    """The nodes that have all of these labels."""
    wanted = tuple(keys)

    def has_all(nodes: Nodes) -> BoolArray:
        mask = np.ones(len(nodes), np.bool_)
        for key in wanted:
            mask &= nodes.label(key).present
        return mask

    return nodes.derive((labelled, wanted), has_all)


def labelled_unless_all(nodes: Nodes, keys: Iterable[str]) -> BoolArray | None:
    """As `labelled`, but None if every node of the cluster has these labels."""
    lacking = [key for key in keys if not nodes.label(key).everywhere]
    return labelled(nodes, lacking) if lacking else None


def sum_by_code(domains: Values[str], amounts: IntArray) -> IntArray:
    """For each code, the sum over the nodes that have it. Code 0, no label, stays 0."""
    # Few nodes hold any one app's pods, and finding those is cheaper than adding up zeros.
    holders = (amounts != 0).nonzero()[0]
    sums = np.zeros(len(domains.distinct), np.int64)
    np.add.at(sums, domains.codes[holders], amounts[holders])
    sums[0] = 0
    return sums


def sum_in_domain(nodes: Nodes, key: str, amounts: IntArray) -> IntArray:
    """For each of all nodes, the sum over its domain; 0 if it has none. Do not change it."""
    domains = nodes.label(key)
    return amounts if domains.unique else sum_by_code(domains, amounts).take(domains.codes)
