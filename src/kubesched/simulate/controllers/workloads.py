"""Routes each change to the controller of the workload that it concerns."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from kubesched.cluster.selectorindex import SelectorIndex
from kubesched.manifests import Refusal, Refused, pod_templates
from kubesched.manifests.kinds import WORKLOAD_KINDS, Workload, as_workload, known_classes
from kubesched.manifests.revisions import TEMPLATE_HASH_LABEL
from kubesched.objects import LabelSelector, Node, Object, Pod, ReplicaSet, compile_selector
from kubesched.objects.patch import without_nulls
from kubesched.simulate.controllers.context import ControllerContext
from kubesched.simulate.controllers.daemon_sets import DaemonSetController
from kubesched.simulate.controllers.deployments import DeploymentController, ReplicaSetController
from kubesched.simulate.controllers.jobs import JobController
from kubesched.simulate.controllers.owned_pods import Controller, OwnedPods, Stall
from kubesched.simulate.controllers.stateful_sets import StatefulSetController
from kubesched.simulate.memory import MAX_WAIT_SECONDS, MemoryApi
from kubesched.simulate.readiness import is_active, is_ready

_CONTROLLERS: dict[str, type[Controller]] = {
    "Deployment": DeploymentController,
    "ReplicaSet": ReplicaSetController,
    "ReplicationController": ReplicaSetController,
    "StatefulSet": StatefulSetController,
    "DaemonSet": DaemonSetController,
    "Job": JobController,
}
# These replace a pod as soon as it starts to terminate; other owners wait until it has gone.
_REPLACE_AT_ONCE = ("ReplicaSet", "ReplicationController", "Job")


class Workloads:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._by_owner: dict[tuple[str, str, str, str], OwnedPods] = {}
        self._daemon_sets: dict[OwnedPods, DaemonSetController] = {}
        self._evicted: dict[str, Pod] = {}
        """Terminating pods, of which a copy comes back once they have gone."""
        self._changed: set[OwnedPods | None] = set()
        """The owners whose pods have changed."""
        self._writing_statuses = False
        self._refusals: dict[str, Refusal] = {}
        self._refused_in_dump: dict[Controller, int] = {}
        workloads = [as_workload(obj) for kind in WORKLOAD_KINDS for obj in context.objects(kind)]
        _adopt_orphans(context.api, workloads)
        for pod in context.objects("Pod"):
            if owned := self.owned_pods_of(pod):
                owned.update(pod.name, pod)
                owned.replicas_in_dump += is_active(pod) or owned.kind == "StatefulSet"
        for controller in filter(None, [self._add(each) for each in workloads]):
            controller.start()
        for owned in self._by_owner.values():
            if owned.kind == "StatefulSet" and not owned.controller:
                self._evicted |= {pod.uid: pod for pod in owned.pods.values() if pod.terminating}
        context.subscribe("Pod", self._pod_changed)
        context.subscribe("Node", self._node_changed)
        for kind in WORKLOAD_KINDS:
            context.subscribe(kind, self._workload_changed)

    def pods_of(self, workload: Object) -> OwnedPods:
        return self._owned_by("", workload.KIND.name, workload.namespace, workload.name)

    def write_statuses(self) -> None:
        """Nothing reads a workload's status in a simulation, so it is written only at the end."""
        api, self._writing_statuses = self._context.api, True
        for controller in self._controllers():
            owned = controller.owned
            if owned in self._changed or controller.dumped is not controller.desired:
                stored = known_classes()[owned.kind].from_json(controller.workload.to_json())
                generation = {"observedGeneration": stored.metadata.generation}
                api.change(stored, {"status": controller.status() | generation})
        self._writing_statuses = False

    def stalls(self) -> list[Stall]:
        """Ask when the simulation has ended; until then, a rollout under way looks stalled."""
        stalls = [each.stall() for each in self._controllers()]
        for pod in self._evicted.values():
            owned, why = self.owned_pods_of(pod), self._context.kubelet.why_stuck(pod)
            if owned and why and owned.kind != "DaemonSet":
                reason = f"{pod.name} never finishes terminating, because {why}"
                new = not self._context.troubled_in_dump.get(pod.uid)
                stalls.append(Stall(owned.kind, owned.key, reason, (pod.key,), new))
        return sorted(filter(None, stalls))

    def refusals(self) -> list[Refusal]:
        refusals = (each.refusal for each in self._controllers())
        return [*self._refusals.values(), *filter(None, refusals)]

    def note_refusals_of_dump(self) -> None:
        """Call when the controllers have first settled, before any change but the release."""
        for controller in self._controllers():
            owner = _topmost(controller)
            if controller.refusal and owner.dumped:
                added = max(0, owner.workload.size - owner.dumped.workload.size)
                self._refused_in_dump[controller] = max(0, controller.refusal.count - added)

    def refused_before(self) -> Counter[tuple[str, str]]:
        """How many of the `refusals` the dump had. Pods of another template are refused anew."""
        counts: Counter[tuple[str, str]] = Counter()
        for controller, count in self._refused_in_dump.items():
            current = controller.owned.controller is controller
            if current and controller.refusal and _topmost(controller).has_template_of_dump():
                counts[controller.refusal[:2]] += min(count, controller.refusal.count)
        return counts

    def _controllers(self) -> Iterator[Controller]:
        return (owned.controller for owned in self._by_owner.values() if owned.controller)

    def _owned_by(self, api_version: str, kind: str, namespace: str, name: str) -> OwnedPods:
        # Operators have kinds of their own that are called Job or StatefulSet too.
        group = api_version.rpartition("/")[0]
        key = (group if "." in group else "", kind, namespace, name)
        if (owned := self._by_owner.get(key)) is None:
            owned = self._by_owner[key] = OwnedPods(*key)
        return owned

    def owned_pods_of(self, pod: Pod) -> OwnedPods | None:
        owner = pod.controller
        # A node owns the mirror of a static pod.
        if owner is None or owner.kind == "Node":
            return None
        owned = self._owned_by(owner.api_version, owner.kind, pod.metadata.namespace, owner.name)
        if not owned.pods and not owned.controller and owner.kind == "ReplicaSet":
            self._link_by_name(owned, pod.labels)
        return owned

    def _link_by_name(self, version: OwnedPods, labels: dict[str, str]) -> None:
        if version.name.endswith(suffix := f"-{labels.get(TEMPLATE_HASH_LABEL)}"):
            self._link("Deployment", version.name.removesuffix(suffix), version)

    def _link(self, kind: str, name: str, version: OwnedPods) -> None:
        owner = self._owned_by("", kind, version.namespace, name)
        if version not in owner.versions:
            owner.versions.append(version)
        version.related = owner.versions
        version.deployment = owner if kind == "Deployment" else None

    def _add(self, workload: Workload) -> Controller | None:
        kind, owned = workload.KIND.name, self.pods_of(workload)
        if not workload.spec.template.spec.containers:
            return None
        owned.controller = _CONTROLLERS[kind](self._context, owned, workload)
        if isinstance(owned.controller, DaemonSetController):
            self._daemon_sets[owned] = owned.controller
        if (owner := workload.controller) and kind == "ReplicaSet":
            self._link(owner.kind, owner.name, owned)
        elif owner is None and kind == "ReplicaSet":
            self._link_by_name(owned, workload.spec.template.metadata.labels)
        return owned.controller

    def _workload_changed(self, old: Object | None, new: Object | None) -> None:
        obj = new or old
        assert obj is not None
        if self._writing_statuses:
            return
        owned = self.pods_of(obj)
        if new is None:
            owned.controller = None
            self._daemon_sets.pop(owned, None)
            self._context.soon(self._delete_dependents, owned, obj.uid)
        elif owned.controller is not None:
            owned.controller.changed(as_workload(new))
        elif controller := self._add(as_workload(new)):
            # Whatever arrives during a simulation is new, though it is not among the manifests.
            controller.dumped = None
            controller.start()

    def _delete_dependents(self, owned: OwnedPods, uid: str) -> None:
        its_own = (p for p in owned.pods.values() if p.controller and p.controller.uid == uid)
        self._context.delete_pods(*its_own)
        if owned.kind == "Deployment" and owned.controller is None:
            versions, owned.versions = owned.versions, []
            for version in versions:
                if stored := self._context.api.find(ReplicaSet, version.name, version.namespace):
                    self._context.api.remove(stored)
                self._context.delete_pods(*version.pods.values())

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        if not pod.metadata.owner_references or (owned := self.owned_pods_of(pod)) is None:
            return
        owned.update(pod.metadata.name, new)
        if old and new and old.spec.node_name == new.spec.node_name and _stage(old) == _stage(new):
            return
        self._changed.update((owned, owned.deployment))
        if owned.controller:
            seconds = min(owned.controller.workload.spec.min_ready_seconds, MAX_WAIT_SECONDS)
            if seconds > 0 and is_ready(new):
                owned.newly_ready[pod.name] = pod
                self._context.api.later(seconds, lambda: _make_available(owned, pod))
            owned.controller.pod_changed(old, new)
        elif old and not is_active(new) and not pod.finished:
            self._note_eviction(owned, old, new)

    def _note_eviction(self, owned: OwnedPods, old: Pod, new: Pod | None) -> None:
        """The dump lacks the owner, or it is a custom resource, so a copy of the pod comes back."""
        if is_active(old) and old.uid not in self._context.retired:
            self._evicted[old.uid] = new or old
        if old.uid in self._evicted and (new is None or owned.kind in _REPLACE_AT_ONCE):
            del self._evicted[old.uid]
            self._context.soon(self._recreate_pod, owned, old)

    def _recreate_pod(self, owned: OwnedPods, pod: Pod) -> None:
        self._refusals.pop(pod.uid, None)
        node = self._context.api.find(Node, pod.spec.node_name)
        if owned.controller or (owned.kind == "DaemonSet" and node is None):
            return
        keep_name = owned.kind == "StatefulSet"
        if keep_name and pod.name in owned.pods:
            return
        try:
            self._context.create(Pod, pod_templates.copy_of(pod, keep_name=keep_name))
        except Refused as refused:
            self._refusals[pod.uid] = Refusal(owned.kind, owned.key, str(refused))
            self._context.retry_admission_later(owned.namespace, self._recreate_pod, owned, pod)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        for controller in self._daemon_sets.values():
            controller.node_changed(old, new)


def _topmost(controller: Controller) -> Controller:
    deployment = controller.owned.deployment
    return (deployment and deployment.controller) or controller


def _make_available(owned: OwnedPods, pod: Pod) -> None:
    if owned.newly_ready.get(pod.name) is pod:
        del owned.newly_ready[pod.name]
        if owned.controller:
            owned.controller.pod_changed(owned.pods[pod.name], owned.pods[pod.name])


def _stage(pod: Pod) -> tuple[bool, bool, bool]:
    return pod.terminating, pod.finished, is_ready(pod)


def _adopt_orphans(api: MemoryApi, workloads: Iterable[Workload]) -> None:
    """Gives pods with no owner to the workload that selects them. Scrubbed dumps have many."""
    orphans = [pod for pod in api.objects(Pod) if pod.controller is None and pod.labels]
    namespaces = {pod.namespace for pod in orphans}
    selectors: dict[str, SelectorIndex[tuple[int, Workload]]] = defaultdict(SelectorIndex)
    for rank, workload in enumerate(workloads):
        if workload.namespace not in namespaces:
            continue
        raw = without_nulls(workload.spec.selector)
        labels = {"matchLabels": raw} if workload.KIND.name == "ReplicationController" else raw
        if (selector := compile_selector(msgspec.convert(labels, LabelSelector))).requirements:
            selectors[workload.namespace].add((rank, workload), selector)
    for pod in orphans:
        for _, workload in sorted(selectors[pod.namespace].matching(pod.labels)):
            if _adopt(api, workload, pod):
                break


def _adopt(api: MemoryApi, workload: Workload, pod: Pod) -> bool:
    owner = pod_templates.reference_to(workload)
    if owner["kind"] == "StatefulSet" and pod.name.rpartition("-")[0] != workload.name:
        return False
    if owner["kind"] == "Deployment":
        if TEMPLATE_HASH_LABEL not in pod.labels:
            return False
        name = f"{workload.name}-{pod.labels[TEMPLATE_HASH_LABEL]}"
        stored = api.find(ReplicaSet, name, pod.namespace)
        owner |= {"kind": "ReplicaSet", "name": name, "uid": stored.uid if stored else ""}
    others = pod.raw["metadata"].get("ownerReferences") or []
    api.change(pod, {"metadata": {"ownerReferences": [*others, owner]}})
    return True
