"""Keeps a pod out of the queue while it has scheduling gates."""

from kubesched import Action, Hint, Plugin, Pod, Status
from kubesched.plugins.common import is_own_update


class SchedulingGates(Plugin):
    def events_to_register(self) -> list[Hint]:
        return [Hint(Pod, Action.UPDATE_POD_SCHEDULING_GATES_ELIMINATED, is_own_update)]

    def pre_enqueue(self, pod: Pod) -> Status | None:
        if not pod.spec.scheduling_gates:
            return None
        names = " ".join(gate.name for gate in pod.spec.scheduling_gates)
        return Status.unresolvable(f"waiting for scheduling gates: [{names}]")
