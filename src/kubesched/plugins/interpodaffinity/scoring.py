"""Preferred terms: each pod that a term matches adds the term's weight to its domain."""

from collections.abc import Sequence

import numpy as np

from kubesched import MAX_SCORE, IntArray, Nodes, PodSet
from kubesched.plugins.domains import labelled, sum_in_domain
from kubesched.plugins.interpodaffinity.terms import Term


def sum_weights(weighted: Sequence[tuple[Term, int, PodSet]], nodes: Nodes) -> IntArray | None:
    """The sum for each of all nodes; None if none of the pods is in a domain."""
    by_key: dict[str, IntArray] = {}
    in_a_domain = False
    for term, weight, pods in weighted:
        if pods:
            counts, key = nodes.count(pods), term.key
            in_a_domain = in_a_domain or bool(((counts > 0) & labelled(nodes, (key,))).any())
            weights = counts * weight
            by_key[key] = by_key[key] + weights if key in by_key else weights
    if not in_a_domain:
        return None
    first, *others = (sum_in_domain(nodes, key, weights) for key, weights in by_key.items())
    return sum(others, first)


def normalized(scores: IntArray) -> IntArray | int:
    lowest, highest = int(scores.min()), int(scores.max())
    if lowest == highest:
        return 0
    # Upstream divides first, in floats, so 29 of 100 gives 28.
    shares = (scores - lowest) / (highest - lowest)
    shares *= MAX_SCORE
    return shares.astype(np.int64)
