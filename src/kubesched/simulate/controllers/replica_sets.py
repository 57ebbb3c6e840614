"""ReplicaSets and ReplicationControllers."""

from collections.abc import Callable

from kubesched.manifests.kinds import Json
from kubesched.objects import Pod
from kubesched.simulate.controllers.deletion_order import DeletionOrder
from kubesched.simulate.controllers.owned_pods import Controller
from kubesched.simulate.readiness import is_active


class ReplicaSetController(Controller):
    notify_owner: Callable[[], None] | None = None

    def starts_idle(self) -> bool:
        failing = self.workload.has_condition("ReplicaFailure")
        return self.workload.terminating or (failing and not self.depends_on_admission())

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if is_active(old) != is_active(new):
            self.wake()
        if self.notify_owner:
            self.notify_owner()

    def status(self) -> Json:
        return super().status() | ({} if self.idle else {"conditions": None})

    def sync(self) -> None:
        owned, wanted = self.owned, self.workload.size
        for missing in range(wanted - owned.active, 0, -1):
            if not self.create(self.desired.pod(), missing):
                return
        if owned.active <= wanted:
            return
        if not wanted:
            owned.deletion_order = None
            self.context.delete_pods(*owned.waiting.values(), *owned.ready.values())
            return
        if owned.deletion_order is None:
            related = (pod for each in owned.related for pod in each.pods.values())
            owned.deletion_order = DeletionOrder(owned.pods.values(), related)
        now = self.context.api.clock.wall()
        self.context.delete_pods(*owned.deletion_order.take(owned.active - wanted, now))
