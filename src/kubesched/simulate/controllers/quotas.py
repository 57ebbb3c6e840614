"""The quota controller stops charging for a pod that outlasts its grace period."""

from kubesched.objects import Pod
from kubesched.simulate.controllers.context import ControllerContext
from kubesched.simulate.memory import MAX_WAIT_SECONDS


class QuotaController:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        context.subscribe("Pod", self._pod_changed)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        context = self._context
        if old is None or new is None or old.terminating or not new.terminating:
            return
        if context.admission.all_in("ResourceQuota", new.namespace):
            grace = min(new.spec.termination_grace_period_seconds, MAX_WAIT_SECONDS)
            context.api.later(grace, lambda: self._stop_charging(new))

    def _stop_charging(self, pod: Pod) -> None:
        if self._context.api.current(pod) is not None:
            self._context.admission.stop_charging(pod)
            self._context.soon(self._announce, pod.namespace)

    def _announce(self, namespace: str) -> None:
        """A change to a quota makes the controllers that it refused try again."""
        for quota in list(self._context.admission.all_in("ResourceQuota", namespace)):
            self._context.api.put(quota)
