"""Keeps a pod out of the queue while it has scheduling gates."""

from kubesched import Hint, Plugin, Pod, Status


class SchedulingGates(Plugin):
    def events_to_register(self) -> list[Hint]:
        """None is needed, since any update of a gated pod has PreEnqueue run again."""
        return []

    def pre_enqueue(self, pod: Pod) -> Status | None:
        if not pod.spec.scheduling_gates:
            return None
        names = " ".join(gate.name for gate in pod.spec.scheduling_gates)
        return Status.unresolvable(f"waiting for scheduling gates: [{names}]")
