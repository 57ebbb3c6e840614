"""Default constraints: those that are configured, and their selector, which comes from a pod's
Services and its controller."""

from collections.abc import Iterator

from kubesched import (
    HOSTNAME_LABEL,
    ZONE_LABEL,
    ClusterView,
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
    is_qualified_name,
)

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
    def __init__(self, cluster: ClusterView) -> None:
        self._controllers = {name: cluster.objects(kind) for name, kind in CONTROLLERS.items()}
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
        controller = self._controller(pod)
        if isinstance(controller, ReplicationController):
            labels |= controller.spec.selector
        elif controller is not None and controller.spec.selector is not None:
            selector = Selector.from_labels(labels) & compile_selector(controller.spec.selector)
            return selector if selector.requirements else None
        return Selector.from_labels(labels) if labels else None

    def _controller(self, pod: Pod) -> Controller | None:
        if (owner := pod.controller) is None:
            return None
        store = self._controllers.get((owner.api_version, owner.kind))
        return None if store is None else store.get(owner.name, pod.metadata.namespace)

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
