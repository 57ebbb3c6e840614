"""Soft constraints: the fewer of its peers share a node's domains, the better the node."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kubesched import (
    HOSTNAME_LABEL,
    MAX_SCORE,
    ZONE_LABEL,
    BoolArray,
    ClusterView,
    IntArray,
    Node,
    Nodes,
    Pod,
)
from kubesched.plugins.domains import labelled, sum_by_code
from kubesched.plugins.podtopologyspread.constraints import Constraint


class SpreadScores(NamedTuple):
    """The scores of the feasible nodes before they are normalized; lower is better."""

    raw: IntArray
    ranked: BoolArray | None
    """The nodes that take part, while the rest score 0. None if all do."""

    def normalized(self, scores: IntArray) -> IntArray | int:
        ranked = scores if self.ranked is None else scores[self.ranked]
        if not len(ranked):
            return 0
        lowest, highest = int(ranked.min()), int(ranked.max())
        result: IntArray | int = MAX_SCORE
        if lowest < highest:
            result = (highest + lowest - scores) * MAX_SCORE // highest
        return result if self.ranked is None else result * self.ranked


def raw_scores(
    cluster: ClusterView, pod: Pod, constraints: Sequence[Constraint], nodes: Nodes, *, system: bool
) -> SpreadScores:
    """Under the `system` defaults a node takes part with whichever of the labels it has."""
    keys = () if system else [each.key for each in constraints]
    has_keys = labelled(nodes, keys)
    size = int(np.count_nonzero(has_keys))
    ranked = None if size == len(nodes) else has_keys
    costs = []
    peers, selector = None, None
    for constraint in constraints:
        if peers is None or constraint.selector != selector:
            peers, selector = constraint.peers_on(cluster, pod), constraint.selector
        if constraint.key == HOSTNAME_LABEL:
            cost = _cost(nodes.take(peers), size, constraint)
        else:
            eligible = constraint.eligible(pod, cluster.nodes, keys)
            counted = peers if eligible is None else peers * eligible
            cost = _cost_by_domain(nodes, counted, ranked, constraint, system)
        if system and not (has_label := labelled(nodes, (constraint.key,))).all():
            cost *= has_label
        costs.append(cost)
    total, *others = costs
    for cost in others:
        total += cost
    # Halves round up, where NumPy's own rounding would go to the even number.
    total += 0.5
    raw = total.astype(np.int64)
    return SpreadScores(raw if ranked is None else raw * ranked, ranked)


def _cost_by_domain(
    nodes: Nodes, peers: IntArray, ranked: BoolArray | None, constraint: Constraint, system: bool
) -> NDArray[np.float64]:
    everywhere = nodes.all
    domains = everywhere.column(_zone_or_blank) if system else everywhere.label(constraint.key)
    codes = nodes.take(domains.codes)
    if nodes.is_all and ranked is None:
        size = len(domains.distinct) - domains.distinct.count(None)
    else:
        in_use = np.zeros(len(domains.distinct), np.bool_)
        in_use[codes if ranked is None else codes[ranked]] = True
        size = int(np.count_nonzero(in_use))
    return _cost(sum_by_code(domains, peers), size, constraint).take(codes)


def _cost(counts: IntArray, domains: int, constraint: Constraint) -> NDArray[np.float64]:
    cost: NDArray[np.float64] = counts.astype(np.float64)
    cost *= math.log(domains + 2)
    cost += constraint.max_skew - 1
    return cost


def _zone_or_blank(node: Node) -> str:
    """Under the system defaults, the nodes with no zone form the zone whose name is empty."""
    return node.labels.get(ZONE_LABEL, "")
