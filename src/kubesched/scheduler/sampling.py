"""Stops the search for feasible nodes early, where a profile asks for that or needs it."""

from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from kubesched.cluster import IntArray, Nodes
from kubesched.framework.runtime import Framework
from kubesched.objects.node import BETA_REGION_LABEL, BETA_ZONE_LABEL, REGION_LABEL, ZONE_LABEL

_MIN_NODES = 100


class Sampler(NamedTuple):
    """Successive searches start where the last one stopped, so every node gets its turn."""

    start: int = 0

    def wanted(self, framework: Framework, node_count: int) -> int:
        percentage = framework.profile.percentage_of_nodes_to_score
        if not percentage:
            # On columns, all nodes cost next to nothing more than some.
            if not framework.works_per_node:
                return node_count
            percentage = max(5, 50 - node_count // 125)
        return min(node_count, max(_MIN_NODES, node_count * percentage // 100))

    def order(self, nodes: Nodes) -> IntArray:
        """The positions of the nodes, in the order in which to try them."""
        order = nodes.positions_of(nodes.all._derive_for_all(_in_turns, _in_turns))
        if not nodes.is_all:
            order = order[order >= 0]
        return np.roll(order, -self.start)

    def advanced(self, examined: int, node_count: int) -> "Sampler":
        return Sampler((self.start + examined) % node_count)


def _in_turns(nodes: Nodes) -> IntArray:
    """All rows: the first of each zone, then the second of each, and so on."""
    zones: dict[tuple[str, str], list[int]] = {}
    for row, node in enumerate(nodes):
        labels = node.labels
        region = labels.get(BETA_REGION_LABEL, labels.get(REGION_LABEL, ""))
        zone = labels.get(BETA_ZONE_LABEL, labels.get(ZONE_LABEL, ""))
        zones.setdefault((region, zone), []).append(row)
    in_turns = chain.from_iterable(zip_longest(*zones.values()))
    return np.array([row for row in in_turns if row is not None], np.int64)
