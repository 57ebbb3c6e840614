"""StatefulSets: numbered pods with claims of their own, made and replaced in order."""

import heapq

from kubesched.manifests.kinds import Workload
from kubesched.objects import Pod
from kubesched.simulate.controllers.context import ControllerContext
from kubesched.simulate.controllers.owned_pods import Controller, OwnedPods, Stall, is_ready


class StatefulSetController(Controller):
    """Keeps lists of what is left to do, so that a large set is not walked at every step."""

    def __init__(self, context: ControllerContext, owned: OwnedPods, workload: Workload) -> None:
        super().__init__(context, owned, workload)
        self._earlier = self.dumped
        self._plan()

    def starts_idle(self) -> bool:
        """A set that waits for a pod to become ready would not have gone on by itself."""
        pods = self.owned.pods.values()
        return self.workload.terminating or (
            self._in_order
            and self.workload.status.replicas == len(pods) < self.workload.size
            and not all(map(_reports_ready, pods))
        )

    def changed(self, workload: Workload) -> None:
        before = self.desired
        super().changed(workload)
        if before.revision != self.desired.revision:
            self._earlier = before
        self._plan()

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and not is_ready(new) and _ordinal(old) in self._ordinals:
            heapq.heappush(self._to_check, _ordinal(old))
        self.wake()

    def sync(self) -> None:
        if not self._make_missing():
            return
        while self._surplus:
            if pod := self._pod(self._surplus[-1]):
                self.context.delete_pod(pod)
                if self._in_order:
                    return
            self._surplus.pop()
        pod = self._next_outdated()
        if pod and not pod.terminating and self._updated_pods_are_ready(_ordinal(pod)):
            self.context.delete_pod(pod)

    def stall(self) -> Stall | None:
        if not self.owned.waiting:
            return None
        unmade = sum(self._pod(ordinal) is None for ordinal in self._ordinals)
        if unmade and self._in_order:
            reason = f"{unmade} more pod(s) are made only once the one before is ready"
        elif self._next_outdated():
            reason = "its rollout goes on only once its pods are ready"
        else:
            return None
        return self.stalled(reason, self.owned.waiting.values())

    def _plan(self) -> None:
        spec = self.workload.spec
        self._in_order = spec.pod_management_policy == "OrderedReady"
        self._ordinals = range(spec.ordinals.start, spec.ordinals.start + spec.replicas)
        self._partition = spec.ordinals.start + spec.update_strategy.rolling_update.partition
        self._to_check = list(self._ordinals)
        """A heap of the ordinals whose pod may be missing or, in an ordered set, not ready."""
        held = sorted(map(_ordinal, self.owned.pods.values()))
        self._surplus = [ordinal for ordinal in held if ordinal not in self._ordinals]
        rolls = spec.update_strategy.type == "RollingUpdate"
        self._to_update = [
            n for n in held if rolls and n in self._ordinals and n >= self._partition
        ]

    def _make_missing(self) -> bool:
        """Whether the set may go on to shrink and to update."""
        while self._to_check:
            ordinal = self._to_check[0]
            pod = self._pod(ordinal)
            if pod is not None and pod.finished:
                self.context.delete_pod(pod)
            if self._pod(ordinal) is None:
                earlier = self._earlier if ordinal < self._partition else None
                made = (earlier or self.desired).pod(ordinal=ordinal)
                missing = max(1, len(self._ordinals) - len(self.owned.pods))
                if not self.create(made, missing, self.desired.claims(ordinal)):
                    return False
            if self._in_order and not is_ready(self._pod(ordinal)):
                return False
            heapq.heappop(self._to_check)
        return True

    def _next_outdated(self) -> Pod | None:
        while self._to_update:
            pod = self._pod(self._to_update[-1])
            if pod is not None and not self.is_current(pod):
                return pod
            self._to_update.pop()
        return None

    def _updated_pods_are_ready(self, below: int) -> bool:
        owned = self.owned
        if len(owned.ready) == len(owned.pods):
            return True
        return all(is_ready(self._pod(n)) for n in range(below + 1, self._ordinals.stop))

    def _pod(self, ordinal: int) -> Pod | None:
        return self.owned.pods.get(f"{self.owned.name}-{ordinal}")


def _ordinal(pod: Pod) -> int:
    suffix = pod.name.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() and len(suffix) < 12 else -1


def _reports_ready(pod: Pod) -> bool:
    condition = pod.condition("Ready")
    return condition is not None and condition.status == "True"
