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

    def is_as_its_controller_left_it(self) -> bool:
        workload = self.workload
        return workload.has_condition("ReplicaFailure") or workload.terminating

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if is_ready(new):
            self.__dict__.pop("_leaving_order", None)
        if is_active(old) != is_active(new):
            self.wake()
        if self.notify_owner:
            self.notify_owner()

    def sync(self) -> None:
        family, wanted = self.family, self.workload.size
        for missing in range(wanted - family.active, 0, -1):
            if not self.create(self.blueprint.pod(), missing):
                return
        while family.active > wanted:
            if family.waiting:
                self.context.delete_pod(next(reversed(family.waiting.values())))
            elif pod := family.ready.get(self._leaving_order.pop()):
                self.context.delete_pod(pod)

    @cached_property
    def _leaving_order(self) -> list[str]:
        """Last goes first: the cheapest, then one that shares its node, then the newest."""
        on_node: Counter[str] = Counter()
        ranks = {}
        for pod in sorted(self.family.ready.values(), key=newest_first, reverse=True):
            on_node[pod.spec.node_name] += 1
            ranks[pod.name] = (-_deletion_cost(pod), on_node[pod.spec.node_name])
        return sorted(ranks, key=ranks.__getitem__)


def _deletion_cost(pod: Pod) -> int:
    try:
        return int(pod.annotations.get(_DELETION_COST, 0))
    except ValueError:
        return 0
