"""StatefulSets: numbered pods with claims of their own, made and replaced in order."""

from kubesched.manifests.blueprints import Blueprint
from kubesched.manifests.kinds import Workload
from kubesched.objects import Pod
from kubesched.simulate.controllers.family import Controller, Stall, is_ready


class StatefulSetController(Controller):
    # So that a set of thousands is not walked from its start for each pod that is bound.
    _ready_below = 0
    _settled = False
    """Nothing is left to do when another pod gets a node."""
    _earlier: Blueprint | None = None

    @property
    def _ordinals(self) -> range:
        start = self.workload.spec.ordinals.start
        return range(start, start + self.workload.size)

    @property
    def _in_order(self) -> bool:
        return self.workload.spec.pod_management_policy == "OrderedReady"

    def is_as_its_controller_left_it(self) -> bool:
        """A set that waits for a pod to become ready would not have gone on by itself."""
        pods = self.family.pods.values()
        return self.workload.terminating or (
            self._in_order
            and self.workload.status.replicas == len(pods) < self.workload.size
            and not all(map(_reports_ready, pods))
        )

    def changed(self, workload: Workload) -> None:
        self._ready_below = 0
        before = self.blueprint
        super().changed(workload)
        if before.revision != self.blueprint.revision:
            self._earlier = before

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and not is_ready(new):
            self._ready_below = 0
        elif self._settled:
            return
        self.wake()

    def sync(self) -> None:
        self._settled = False
        if not self._make_missing():
            return
        pods = self.family.pods
        names = {self._name(ordinal) for ordinal in self._ordinals}
        surplus = sorted(pods.keys() - names, key=lambda name: (len(name), name), reverse=True)
        for name in surplus[:1] if self._in_order else surplus:
            self.context.delete_pod(pods[name])
        if surplus and self._in_order:
            return
        self._settled = self._next_outdated() is None
        for ordinal in () if self._settled else self._updatable():
            pod = pods.get(self._name(ordinal))
            if pod is not None and not self.is_current(pod):
                self.context.delete_pod(pod)
                return
            if not is_ready(pod):
                return

    def stall(self) -> Stall | None:
        if self.resting or not self.family.waiting:
            return None
        unmade = sum(self._name(ordinal) not in self.family.pods for ordinal in self._ordinals)
        if unmade and self._in_order:
            reason = f"{unmade} more pod(s) are made only once the one before is ready"
        elif self._next_outdated():
            reason = "its rollout goes on only once its pods are ready"
        else:
            return None
        return self.stalled(reason, self.family.waiting.values())

    def _make_missing(self) -> bool:
        """Whether the set may go on to shrink and to update."""
        ordinals = self._ordinals
        for ordinal in ordinals[self._ready_below :]:
            pod = self.family.pods.get(self._name(ordinal))
            if pod is None:
                made = self._blueprint_for(ordinal).pod(ordinal=ordinal)
                missing = max(1, len(ordinals) - len(self.family.pods))
                if not self.create(made, missing, self.blueprint.claims(ordinal)):
                    return False
            elif pod.finished:
                self.context.delete_pod(pod)
            if self._in_order:
                if not is_ready(self.family.pods.get(self._name(ordinal))):
                    return False
                self._ready_below += 1
        return True

    def _blueprint_for(self, ordinal: int) -> Blueprint:
        """Pods below the partition stay on the version before."""
        partition = self.workload.spec.update_strategy.rolling_update.partition
        earlier = self._earlier or self.dumped
        return earlier if earlier and ordinal < self._ordinals.start + partition else self.blueprint

    def _updatable(self) -> range:
        strategy = self.workload.spec.update_strategy
        if strategy.type == "OnDelete":
            return range(0)
        return self._ordinals[max(0, strategy.rolling_update.partition) :][::-1]

    def _next_outdated(self) -> Pod | None:
        pods = (self.family.pods.get(self._name(ordinal)) for ordinal in self._updatable())
        return next((pod for pod in pods if pod and not self.is_current(pod)), None)

    def _name(self, ordinal: int) -> str:
        return f"{self.family.name}-{ordinal}"


def _reports_ready(pod: Pod) -> bool:
    condition = pod.condition("Ready")
    return condition is not None and condition.status == "True"
