"""StatefulSets: numbered pods with claims of their own, made and replaced in order."""

import heapq
from itertools import islice

from kubesched.manifests.kinds import Json, Workload
from kubesched.manifests.pod_templates import TemplateVersion, unbound_template
from kubesched.manifests.revisions import REVISION_LABEL
from kubesched.objects import Pod
from kubesched.simulate.controllers.context import ControllerContext
from kubesched.simulate.controllers.owned_pods import Controller, OwnedPods, Stall


class StatefulSetController(Controller):
    """Keeps lists of what is left to do, so that a large set is not walked at every step."""

    def __init__(self, context: ControllerContext, owned: OwnedPods, workload: Workload) -> None:
        super().__init__(context, owned, workload)
        self._earlier = self.dumped
        """The version of the last rollout that ended, which pods below the partition keep."""
        behind = (pod for pod in owned.pods.values() if not self.was_updated_in_dump(pod))
        if pod := min(behind, key=_ordinal, default=None):
            self._earlier = TemplateVersion(workload, unbound_template(pod))
        self._plan()

    def changed(self, workload: Workload) -> None:
        if self._earlier is None or all(map(self.is_current, self.owned.pods.values())):
            self._earlier = self.desired
        super().changed(workload)
        self._plan()

    def was_updated_in_dump(self, pod: Pod) -> bool:
        status = self.dumped.workload.status if self.dumped else None
        if status is None or status.update_revision in ("", status.current_revision):
            return True
        return pod.labels.get(REVISION_LABEL) == status.update_revision

    def status(self) -> Json:
        pods = sorted(self.owned.pods.values(), key=_ordinal)
        updated, behind = (
            [pod.labels.get(REVISION_LABEL, "") for pod in pods if self.is_current(pod) is current]
            for current in (True, False)
        )
        revision = updated[0] if updated else f"{self.owned.name}-{self.desired.revision}"
        return super().status() | {
            "updatedReplicas": len(updated),
            "currentReplicas": len(behind or updated),
            "updateRevision": revision,
            "currentRevision": behind[0] if behind else revision,
        }

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and not self.owned.is_available(new):
            if _ordinal(old) in self._ordinals:
                heapq.heappush(self._to_check, _ordinal(old))
            self.context.soon(self.finish_terminating)
        self.wake()

    def sync(self) -> None:
        if not self._make_missing():
            return
        while self._surplus:
            if pod := self._pod(self._surplus[-1]):
                if self._in_order and self._waits_for_lower_surplus(pod):
                    return
                self.context.delete_pods(pod)
                if self._in_order:
                    return
            self._surplus.pop()
        pod = self._next_outdated()
        if pod and not pod.terminating and self._updated_pods_are_ready(_ordinal(pod)):
            self.context.delete_pods(pod)

    def stall(self) -> Stall | None:
        stuck = self.stuck_pods()
        if not (self.owned.waiting or stuck):
            return None
        unmade = sum(self._pod(ordinal) is None for ordinal in self._ordinals)
        if any(_ordinal(pod) in self._ordinals for pod in stuck):
            reason = "a pod is replaced only once it has gone"
        elif unmade and self._in_order and not self.refusal:
            reason = f"{unmade} more pod(s) are made only once the one before is ready"
        elif self._in_order and any(map(self._pod, self._surplus)):
            reason = "it shrinks only while its pods are ready"
        elif self._next_outdated():
            reason = "its rollout goes on only once its pods are ready"
        else:
            return None
        stall = self.stalled(reason, [*self.owned.waiting.values(), *stuck])
        shrunk = self.dumped is not None and self.workload.size < self.dumped.workload.size
        return stall._replace(new=stall.new or (shrunk and any(map(self._pod, self._surplus))))

    def _plan(self) -> None:
        spec = self.workload.spec
        self._in_order = spec.pod_management_policy == "OrderedReady"
        self._ordinals = dict.fromkeys(islice(self.workload.ordinals(), spec.replicas))
        self._last = max(self._ordinals, default=-1)
        self._partition = spec.ordinals.start + spec.update_strategy.rolling_update.partition
        self._to_check = list(self._ordinals)
        """A heap of the ordinals whose pod may be missing or, in an ordered set, not ready."""
        held = sorted(map(_ordinal, self.owned.pods.values()))
        self._surplus = [n for n in held if n >= 0 and n not in self._ordinals]
        rolling = held if spec.update_strategy.type == "RollingUpdate" else ()
        self._to_update = [n for n in rolling if n in self._ordinals and n >= self._partition]

    def _make_missing(self) -> bool:
        """Whether the set may go on to shrink and to update."""
        while self._to_check:
            ordinal = self._to_check[0]
            pod = self._pod(ordinal)
            if pod is not None and pod.finished:
                self.context.delete_pods(pod)
            if self._pod(ordinal) is None:
                earlier = self._earlier if ordinal < self._partition else None
                made = (earlier or self.desired).pod(ordinal=ordinal)
                missing = max(1, len(self._ordinals) - len(self.owned.pods))
                if not self.create(made, missing, self.desired.claims(ordinal)):
                    return False
            if self._in_order and not self.owned.is_available(self._pod(ordinal)):
                return False
            heapq.heappop(self._to_check)
        return True

    def _waits_for_lower_surplus(self, pod: Pod) -> bool:
        """An ordered set removes an unavailable pod only if it is the lowest such."""
        if pod.terminating or self.owned.is_available(pod):
            return False
        lower = filter(None, map(self._pod, self._surplus[:-1]))
        return not all(map(self.owned.is_available, lower))

    def _next_outdated(self) -> Pod | None:
        while self._to_update:
            pod = self._pod(self._to_update[-1])
            if pod is not None and not self.is_current(pod):
                return pod
            self._to_update.pop()
        return None

    def _updated_pods_are_ready(self, below: int) -> bool:
        owned = self.owned
        above = (self._pod(n) for n in range(below + 1, self._last + 1) if n in self._ordinals)
        return owned.available == len(owned.pods) or all(map(owned.is_available, above))

    def _pod(self, ordinal: int) -> Pod | None:
        return self.owned.pods.get(f"{self.owned.name}-{ordinal}")


def _ordinal(pod: Pod) -> int:
    suffix = pod.name.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() and len(suffix) < 12 else -1
