"""Hard constraints: the nodes on which one more pod would make the spread too uneven."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from kubesched import (
    BoolArray,
    Cause,
    ClusterView,
    IntArray,
    NodeInfo,
    Nodes,
    Pod,
)
from kubesched.plugins.domains import sum_in_domain
from kubesched.plugins.podtopologyspread.constraints import Constraint

# The minimum over no domains, which no count exceeds.
_NO_MINIMUM = 2**31 - 1


class Spread:
    """How the pods that one constraint counts are spread now. Its arrays are over all nodes."""

    def __init__(
        self, cluster: ClusterView, pod: Pod, constraint: Constraint, keys: Sequence[str]
    ) -> None:
        self.constraint = constraint
        self._cluster, self._pod = cluster, pod
        self._nodes = nodes = cluster.nodes
        self._eligible = eligible = constraint.eligible(pod, nodes, keys)
        peers = constraint.peers_on(cluster, pod)
        counted = peers if eligible is None else peers * eligible
        self._counts = sum_in_domain(nodes, constraint.key, counted)
        self._itself = int(constraint.selector.matches(pod.metadata.labels))
        candidates = self._of_eligible(self._counts)
        self._min_domains = wanted = constraint.spec.min_domains or 1
        self._too_few_domains = wanted > (self._domain_count if wanted > 1 else len(candidates))
        self._minimum = 0 if self._too_few_domains else int(candidates.min(initial=_NO_MINIMUM))

    def exceeded(self, nodes: Nodes) -> BoolArray:
        counts, allowed = nodes.take(self._counts), self.constraint.spec.max_skew - self._itself
        if not nodes.what_if:
            return counts > self._minimum + allowed
        # Upstream's AddPod and RemovePod count whatever the selector matches: unlike its
        # PreFilter, also a terminating pod, and also under an empty selector.
        matched = self._cluster.select(self.constraint.selector, (self._pod.metadata.namespace,))
        change = nodes.count_change(matched)
        if self._eligible is not None:
            change = change * nodes.take(self._eligible)
        # A world changes only its own domain. If that becomes the emptiest the pod fits, so
        # what matters is how it compares with the others.
        exceeded: BoolArray = counts + change > nodes.take(self._minimum_elsewhere) + allowed
        return exceeded

    def cause(self, node: NodeInfo) -> Cause | None:
        key = self.constraint.key
        if (domain := node.labels.get(key)) is None:
            return Cause("no label {key} to spread over", kind="spread", key=key)
        count = int(node.alone.take(self._counts)[0]) + sum(
            other.namespace == self._pod.namespace
            and self.constraint.selector.matches(other.labels)
            for other in node.added_pods
        )
        skew = count + self._itself - self._minimum
        if skew <= self.constraint.spec.max_skew:
            return None
        values: dict[str, Any]
        if self._too_few_domains:
            lowest = "the minimum counts as 0 with only {domains} of minDomains {min_domains}"
            values = {"domains": self._domain_count, "min_domains": self._min_domains}
        else:
            lowest = "{emptiest} has {minimum}"
            values = {"emptiest": self._nodes.label(key).distinct[self._emptiest]}
        return Cause(
            "maxSkew {max_skew} for {selector} over {key}",
            "{domain} has {count} and " + lowest + ", so the skew would be {skew}",
            kind="spread",
            key=key,
            selector=self.constraint.selector,
            max_skew=self.constraint.spec.max_skew,
            domain=domain,
            count=count,
            minimum=self._minimum,
            skew=skew,
            **values,
        )

    def _of_eligible(self, array: IntArray) -> IntArray:
        return array if self._eligible is None else array[self._eligible]

    @cached_property
    def _codes(self) -> IntArray:
        return self._nodes.label(self.constraint.key).codes

    @cached_property
    def _domain_count(self) -> int:
        return int(np.count_nonzero(np.bincount(self._of_eligible(self._codes))))

    @cached_property
    def _emptiest(self) -> int:
        """The code of a domain that holds the minimum."""
        return int(self._of_eligible(self._codes)[self._of_eligible(self._counts).argmin()])

    @cached_property
    def _minimum_elsewhere(self) -> IntArray:
        """For each node, the minimum over the domains other than its own."""
        if self._too_few_domains or self._minimum == _NO_MINIMUM:
            return np.full(len(self._nodes), self._minimum)
        in_emptiest = self._codes == self._emptiest
        others = self._of_eligible(np.where(in_emptiest, _NO_MINIMUM, self._counts))
        return np.where(in_emptiest, others.min(), self._minimum)
