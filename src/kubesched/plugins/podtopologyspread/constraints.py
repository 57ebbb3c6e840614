"""The constraints that apply to a pod, and which pods and nodes each of them counts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kubesched import (
    BoolArray,
    ClusterView,
    IntArray,
    Nodes,
    Pod,
    Selector,
    TopologySpreadConstraint,
    compile_selector,
    fingerprint,
)
from kubesched.plugins.domains import labelled
from kubesched.plugins.podtopologyspread.defaults import DefaultSelectors


class Constraint(NamedTuple):
    key: str
    max_skew: int
    min_domains: int
    honors_affinity: bool
    honors_taints: bool
    selector: Selector

    def peers_on(self, cluster: ClusterView, pod: Pod) -> IntArray:
        """How many pods count on each of all nodes."""
        nodes = cluster.nodes
        # Upstream counts no pod for an empty selector.
        if not self.selector.requirements:
            return np.zeros(len(nodes), np.int64)
        namespaces = (pod.metadata.namespace,)
        return nodes.count(cluster.select(self.selector, namespaces, terminating=False))

    def eligible(self, pod: Pod, nodes: Nodes, keys: Sequence[str]) -> BoolArray | None:
        """The nodes with these labels that the inclusion policies let in; None if all are."""
        mask = labelled(nodes, keys)
        if self.honors_affinity and (required := pod.required_nodes) is not None:
            mask = mask & nodes.matching(required)
        if self.honors_taints:
            mask = mask & nodes.tolerated_by(pod)
        return None if mask.all() else mask


class Constraints:
    """Finds a pod's hard constraints, or its soft ones."""

    def __init__(
        self, cluster: ClusterView, when: str, defaults: Sequence[TopologySpreadConstraint]
    ) -> None:
        self._when = when
        self.defaults = [each for each in defaults if each.when_unsatisfiable == when]
        self._selectors = cluster.shared(DefaultSelectors) if self.defaults else None
        self._compiled = cluster.cache(4096)

    def of(self, pod: Pod) -> Sequence[Constraint]:
        if written := pod.spec.topology_spread_constraints:
            labels = pod.metadata.labels
            values = [labels.get(key) for each in written for key in each.match_label_keys]
            own: list[Constraint] = self._compiled.get(
                fingerprint((written, values)), lambda: self._own(pod)
            )
            return own
        if self._selectors is None or (selector := self._selectors.of(pod)) is None:
            return ()
        return [_compile(each, selector) for each in self.defaults]

    def _own(self, pod: Pod) -> list[Constraint]:
        constraints = []
        for each in pod.spec.topology_spread_constraints:
            if each.when_unsatisfiable == self._when:
                same = {key: pod.labels[key] for key in each.match_label_keys if key in pod.labels}
                selector = compile_selector(each.label_selector) & Selector.from_labels(same)
                constraints.append(_compile(each, selector))
        return constraints


def _compile(written: TopologySpreadConstraint, selector: Selector) -> Constraint:
    return Constraint(
        written.topology_key,
        written.max_skew,
        1 if written.min_domains is None else written.min_domains,
        written.node_affinity_policy == "Honor",
        written.node_taints_policy == "Honor",
        selector,
    )
