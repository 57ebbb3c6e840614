"""A pod's constraints, its own or the defaults, and how the pods that each counts are spread."""

from collections.abc import Sequence
from functools import cached_property, reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from kubesched import (
    Action,
    BoolArray,
    Cause,
    ClusterView,
    Hint,
    IntArray,
    NodeInfo,
    Nodes,
    Pod,
    ReplicaSet,
    ReplicationController,
    Selector,
    SelectorIndex,
    Service,
    StatefulSet,
    TopologySpreadConstraint,
    compile_selector,
    fingerprint,
)
from kubesched.plugins.domains import labelled_unless_all, sum_in_domain

# The minimum over no domains, which no count exceeds.
_NO_MINIMUM = 2**31 - 1

Controller = ReplicationController | ReplicaSet | StatefulSet

_CONTROLLERS: tuple[type[Controller], ...] = (ReplicationController, ReplicaSet, StatefulSet)


class DefaultSelectors:
    """The selector of default constraints comes from a pod's Services and its controller."""

    def __init__(self, cluster: ClusterView) -> None:
        self._controllers = {
            (kind.KIND.api_version, kind.KIND.name): cluster.objects(kind) for kind in _CONTROLLERS
        }
        self._services: dict[str, SelectorIndex[Service]] = {}
        cluster.objects(Service).subscribe(self._service_changed)

    def of(self, pod: Pod) -> Selector | None:
        """None if the pod has no Service or controller with a selector."""
        meta = pod.metadata
        services = self._services.get(meta.namespace)
        if services is None and not meta.owner_references:
            return None
        labels: dict[str, str] = {}
        for service in () if services is None else services.matching(meta.labels):
            labels |= service.spec.selector
        controller, owner = None, pod.controller
        if owner and (store := self._controllers.get((owner.api_version, owner.kind))) is not None:
            controller = store.get(owner.name, meta.namespace)
        if isinstance(controller, ReplicationController):
            labels |= controller.spec.selector
        elif controller is not None and controller.spec.selector is not None:
            selector = Selector.from_labels(labels) & compile_selector(controller.spec.selector)
            return selector if selector.requirements else None
        return Selector.from_labels(labels) if labels else None

    def _service_changed(self, old: Service | None, new: Service | None) -> None:
        if old is not None and old.spec.selector:
            self._services[old.namespace].remove(old)
            if not self._services[old.namespace]:
                del self._services[old.namespace]
        if new is not None and new.spec.selector:
            index = self._services.setdefault(new.namespace, SelectorIndex())
            index.add(new, Selector.from_labels(new.spec.selector))


def _service_hint(pod: Pod, old: Service | None, new: Service | None) -> bool:
    def contribution(service: Service | None) -> dict[str, str]:
        if service is None or service.namespace != pod.namespace:
            return {}
        selector = service.spec.selector
        return selector if selector.items() <= pod.labels.items() else {}

    return not pod.spec.topology_spread_constraints and contribution(old) != contribution(new)


def _controller_hint(pod: Pod, old: Controller | None, new: Controller | None) -> bool:
    subject, owner = new or old, pod.controller
    if subject is None or owner is None or pod.spec.topology_spread_constraints:
        return False
    named = (owner.kind, pod.namespace, owner.name)
    return named == (subject.KIND.name, subject.namespace, subject.name) and (
        old is None or new is None or old.spec != new.spec
    )


class Constraint(NamedTuple):
    key: str
    selector: Selector
    spec: TopologySpreadConstraint

    def peers_on(self, cluster: ClusterView, pod: Pod) -> IntArray:
        """How many pods count on each of all nodes."""
        nodes = cluster.nodes
        # Upstream counts no pod for an empty selector.
        if not self.selector.requirements:
            return np.zeros(len(nodes), np.int64)
        namespaces = (pod.metadata.namespace,)
        return nodes.count(cluster.select(self.selector, namespaces, terminating=False))

    def eligible(self, pod: Pod, nodes: Nodes, keys: Sequence[str]) -> BoolArray | None:
        """The nodes with these labels that the inclusion policies let in. None stands for all."""
        has_keys = labelled_unless_all(nodes, keys)
        masks = [] if has_keys is None else [has_keys]
        if self.spec.node_affinity_policy == "Honor" and (required := pod.required_nodes):
            masks.append(nodes.matching(required))
        if self.spec.node_taints_policy == "Honor":
            masks.append(nodes.tolerated_by(pod))
        return reduce(and_, masks) if masks else None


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
        return [Constraint(each.topology_key, selector, each) for each in self.defaults]

    def hints_for_defaults(self) -> list[Hint]:
        controllers = (Hint(kind, Action.ALL, _controller_hint) for kind in _CONTROLLERS)
        return [Hint(Service, Action.ALL, _service_hint), *controllers]

    def _own(self, pod: Pod) -> list[Constraint]:
        constraints = []
        for each in pod.spec.topology_spread_constraints:
            if each.when_unsatisfiable == self._when:
                same = {key: pod.labels[key] for key in each.match_label_keys if key in pod.labels}
                selector = compile_selector(each.label_selector) & Selector.from_labels(same)
                constraints.append(Constraint(each.topology_key, selector, each))
        return constraints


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
