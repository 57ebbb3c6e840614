"""Jobs: as many pods at a time as `parallelism` allows, until enough have succeeded."""

import re
from itertools import count, islice

from kubesched.manifests.kinds import PodConditionPattern, Workload
from kubesched.manifests.limits import MAX_REPLICAS
from kubesched.manifests.pod_templates import JOB_INDEX
from kubesched.objects import Pod
from kubesched.simulate.controllers.context import ControllerContext
from kubesched.simulate.controllers.owned_pods import Controller, OwnedPods, Stall, is_active


class JobController(Controller):
    def __init__(self, context: ControllerContext, owned: OwnedPods, workload: Workload) -> None:
        super().__init__(context, owned, workload)
        # A Job's template cannot be changed, so another one stands for a new Job of that name.
        replaces = not all(map(self.inherited_is_current, islice(owned.pods.values(), 1)))
        self._of_replaced_job = list(owned.pods.values()) if replaces else []
        own = () if self._of_replaced_job else owned.pods.values()
        done = [pod for pod in own if pod.status.phase == "Succeeded"]
        self._succeeded = max(workload.status.succeeded, len(done))
        self._lost = 0
        self._done_indexes = {pod.annotations.get(JOB_INDEX, "") for pod in done}
        for first, last in re.findall(
            r"(\d{1,9})(?:-(\d{1,9}))?", workload.status.completed_indexes
        ):
            indexes = range(int(first), min(int(last or first), MAX_REPLICAS) + 1)
            self._done_indexes.update(map(str, indexes))

    def starts_idle(self) -> bool:
        """A Job with a failed pod may be backing off."""
        return self.workload.terminating or self.workload.status.failed > 0

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is None or not is_active(old) or is_active(new):
            return
        if new is not None and new.status.phase == "Succeeded":
            self._succeeded += 1
            self._done_indexes.add(new.annotations.get(JOB_INDEX, ""))
        elif old.uid not in self.context.retired:
            self._lost += 1
        self.wake()

    def sync(self) -> None:
        spec, owned = self.workload.spec, self.owned
        while self._of_replaced_job:
            self.context.delete_pod(self._of_replaced_job.pop())
        if self.workload.has_condition("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"):
            return
        if spec.suspend:
            wanted = 0
        elif spec.completions is not None:
            wanted = max(0, min(spec.parallelism, spec.completions - self._succeeded))
        else:
            # In a work queue, one success means that the work has run out.
            wanted = owned.active if self._succeeded else spec.parallelism
        if owned.active > wanted:
            for pod in [*owned.ready.values(), *owned.waiting.values()][wanted:]:
                self.context.delete_pod(pod)
        for index in self._free_indexes(max(0, wanted - owned.active)):
            if not self.create(self.desired.pod(ordinal=index), wanted - owned.active):
                return

    def stall(self) -> Stall | None:
        workload = self.workload
        failures = workload.status.failed + self._lost
        if (
            not self._lost
            or _ignores_disruptions(workload)
            or failures <= workload.spec.backoff_limit
        ):
            return None
        return self.stalled(
            f"it lost {failures} pod(s), more than its backoffLimit of "
            f"{workload.spec.backoff_limit}. They were replaced here, but a cluster fails the Job",
            (),
        )

    def _free_indexes(self, wanted: int) -> list[int]:
        if self.workload.spec.completion_mode != "Indexed":
            return [0] * wanted
        active = (self.owned.ready | self.owned.waiting).values()
        taken = self._done_indexes | {pod.annotations.get(JOB_INDEX, "") for pod in active}
        return list(islice((index for index in count() if str(index) not in taken), wanted))


def _ignores_disruptions(job: Workload) -> bool:
    """The first rule that matches an evicted pod decides."""
    rules, evicted = job.spec.pod_failure_policy.rules, PodConditionPattern("DisruptionTarget")
    return (
        next((rule.action for rule in rules if evicted in rule.on_pod_conditions), "") == "Ignore"
    )
