"""The selector of default constraints, which comes from a pod's Services and its controller."""

from kubesched import (
    ClusterView,
    Pod,
    ReplicaSet,
    ReplicationController,
    Selector,
    SelectorIndex,
    Service,
    StatefulSet,
    compile_selector,
)

Controller = ReplicationController | ReplicaSet | StatefulSet

CONTROLLERS: dict[tuple[str, str], type[Controller]] = {
    (kind.KIND.api_version, kind.KIND.name): kind
    for kind in (ReplicationController, ReplicaSet, StatefulSet)
}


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
