"""A pod's constraints, its own or the defaults, and which pods and nodes each of them counts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kubesched import (
    HOSTNAME_LABEL,
    ZONE_LABEL,
    BoolArray,
    ClusterView,
    IntArray,
    Nodes,
    PluginArgs,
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
    is_qualified_name,
)
from kubesched.plugins.domains import labelled

HARD = "DoNotSchedule"
SOFT = "ScheduleAnyway"

_SYSTEM_DEFAULTS = (
    TopologySpreadConstraint(3, HOSTNAME_LABEL, SOFT),
    TopologySpreadConstraint(5, ZONE_LABEL, SOFT),
)

Controller = ReplicationController | ReplicaSet | StatefulSet

CONTROLLERS: dict[tuple[str, str], type[Controller]] = {
    (kind.KIND.api_version, kind.KIND.name): kind
    for kind in (ReplicationController, ReplicaSet, StatefulSet)
}


class SpreadArgs(PluginArgs, frozen=True):
    default_constraints: tuple[TopologySpreadConstraint, ...] = ()
    defaulting_type: str = "System"

    @property
    def system_defaulted(self) -> bool:
        return self.defaulting_type in ("", "System")

    @property
    def defaults(self) -> tuple[TopologySpreadConstraint, ...]:
        """The constraints of a pod that has none of its own."""
        return _SYSTEM_DEFAULTS if self.system_defaulted else self.default_constraints

    def faults(self) -> Iterator[str]:
        if not self.system_defaulted and self.defaulting_type != "List":
            yield f"defaultingType: {self.defaulting_type!r} is not one of System, List"
        elif self.system_defaulted and self.default_constraints:
            yield "defaultingType: must be List when there are defaultConstraints"
        seen = set()
        for index, each in enumerate(self.default_constraints):
            path = f"defaultConstraints[{index}]"
            yield from (f"{path}.{fault}" for fault in _constraint_faults(each))
            if (each.topology_key, each.when_unsatisfiable) in seen:
                yield f"{path}: repeats an earlier topologyKey and whenUnsatisfiable; keep one"
            seen.add((each.topology_key, each.when_unsatisfiable))


def _constraint_faults(constraint: TopologySpreadConstraint) -> Iterator[str]:
    if not 0 < constraint.max_skew < 2**31:
        yield f"maxSkew: must be from 1 to {2**31 - 1}, not {constraint.max_skew}"
    if not is_qualified_name(constraint.topology_key):
        yield f"topologyKey: {constraint.topology_key!r} is not a label key such as {ZONE_LABEL}"
    if constraint.when_unsatisfiable not in (HARD, SOFT):
        yield f"whenUnsatisfiable: {constraint.when_unsatisfiable!r} is not one of {HARD}, {SOFT}"
    if constraint.label_selector is not None:
        yield "labelSelector: remove it; each pod's Services and controller give the selector"


class DefaultSelectors:
    """The selector of default constraints comes from a pod's Services and its controller."""

    def __init__(self, cluster: ClusterView) -> None:
        self._controllers = {kind: cluster.objects(kind) for kind in CONTROLLERS.values()}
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
        controller = None
        if (owner := pod.controller) and (kind := CONTROLLERS.get((owner.api_version, owner.kind))):
            controller = self._controllers[kind].get(owner.name, meta.namespace)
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


def service_hint(pod: Pod, old: Service | None, new: Service | None) -> bool:
    def contribution(service: Service | None) -> dict[str, str]:
        if service is None or service.namespace != pod.namespace:
            return {}
        selector = service.spec.selector
        return selector if selector.items() <= pod.labels.items() else {}

    return not pod.spec.topology_spread_constraints and contribution(old) != contribution(new)


def controller_hint(pod: Pod, old: Controller | None, new: Controller | None) -> bool:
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
        """The nodes with these labels that the inclusion policies let in; None if all are."""
        mask = labelled(nodes, keys)
        if self.spec.node_affinity_policy == "Honor" and (required := pod.required_nodes):
            mask = mask & nodes.matching(required)
        if self.spec.node_taints_policy == "Honor":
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
        return [Constraint(each.topology_key, selector, each) for each in self.defaults]

    def _own(self, pod: Pod) -> list[Constraint]:
        constraints = []
        for each in pod.spec.topology_spread_constraints:
            if each.when_unsatisfiable == self._when:
                same = {key: pod.labels[key] for key in each.match_label_keys if key in pod.labels}
                selector = compile_selector(each.label_selector) & Selector.from_labels(same)
                constraints.append(Constraint(each.topology_key, selector, each))
        return constraints
