"""ReplicaSets and ReplicationControllers."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property

from kubesched.manifests.admission import newest_first
from kubesched.objects import Pod
from kubesched.simulate.controllers.owned_pods import Controller, is_active, is_ready

_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


class ReplicaSetController(Controller):
    notify_owner: Callable[[], None] | None = None

    def starts_idle(self) -> bool:
        workload = self.workload
        return workload.has_condition("ReplicaFailure") or workload.terminating

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if is_ready(new):
            self.__dict__.pop("_deletion_order", None)
        if is_active(old) != is_active(new):
            self.wake()
        if self.notify_owner:
            self.notify_owner()

    def sync(self) -> None:
        owned, wanted = self.owned, self.workload.size
        for missing in range(wanted - owned.active, 0, -1):
            if not self.create(self.desired.pod(), missing):
                return
        while owned.active > wanted:
            if owned.waiting:
                self.context.delete_pod(next(reversed(owned.waiting.values())))
            elif pod := owned.ready.get(self._deletion_order.pop()):
                self.context.delete_pod(pod)

    @cached_property
    def _deletion_order(self) -> list[str]:
        """From the end: lowest deletion cost, then most replicas on its node, then newest."""
        on_node: Counter[str] = Counter()
        ranks = {}
        for pod in sorted(self.owned.ready.values(), key=newest_first, reverse=True):
            on_node[pod.spec.node_name] += 1
            ranks[pod.name] = (-_deletion_cost(pod), on_node[pod.spec.node_name])
        return sorted(ranks, key=ranks.__getitem__)


def _deletion_cost(pod: Pod) -> int:
    try:
        return int(pod.annotations.get(_DELETION_COST, 0))
    except ValueError:
        return 0
