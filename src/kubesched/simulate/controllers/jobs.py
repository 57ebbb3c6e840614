"""Jobs: as many pods at a time as `parallelism` allows, until enough have succeeded."""

import re
from itertools import count, islice

from kubesched.manifests.kinds import Workload
from kubesched.manifests.limits import MAX_REPLICAS
from kubesched.manifests.pod_templates import JOB_INDEX
from kubesched.objects import Pod
from kubesched.simulate.controllers.context import ControllerContext
from kubesched.simulate.controllers.owned_pods import Controller, OwnedPods, Stall, is_active


class JobController(Controller):
    def __init__(self, context: ControllerContext, family: OwnedPods, workload: Workload) -> None:
        super().__init__(context, family, workload)
        # A Job's template cannot be changed, so another one stands for a new Job of that name.
        replaces = not all(map(self.inherited_is_current, islice(family.pods.values(), 1)))
        self._of_replaced_job = list(family.pods.values()) if replaces else []
        own = () if self._of_replaced_job else family.pods.values()
        done = [pod for pod in own if pod.status.phase == "Succeeded"]
        self._succeeded = max(workload.status.succeeded, len(done))
        self._lost = 0
        self._done_indexes = {pod.annotations.get(JOB_INDEX, "") for pod in done}
        for first, last in re.findall(
            r"(\d{1,9})(?:-(\d{1,9}))?", workload.status.completed_indexes
        ):
            indexes = range(int(first), min(int(last or first), MAX_REPLICAS) + 1)
            self._done_indexes.update(map(str, indexes))

    def is_as_its_controller_left_it(self) -> bool:
        """One with a failed pod may be backing off."""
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
        spec, family = self.workload.spec, self.family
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
            wanted = family.active if self._succeeded else spec.parallelism
        if family.active > wanted:
            for pod in [*family.ready.values(), *family.waiting.values()][wanted:]:
                self.context.delete_pod(pod)
        for index in self._free_indexes(max(0, wanted - family.active)):
            if not self.create(self.blueprint.pod(ordinal=index), wanted - family.active):
                return

    def stall(self) -> Stall | None:
        workload = self.workload
        failures = workload.status.failed + self._lost
        ignores = b'"DisruptionTarget"' in workload.to_json()
        if not self._lost or ignores or failures <= workload.spec.backoff_limit:
            return None
        return self.stalled(
            f"it lost {failures} pod(s), more than its backoffLimit of "
            f"{workload.spec.backoff_limit}. They were replaced here, but a cluster fails the Job",
            (),
        )

    def _free_indexes(self, wanted: int) -> list[int]:
        if self.workload.spec.completion_mode != "Indexed":
            return [0] * wanted
        active = (self.family.ready | self.family.waiting).values()
        taken = self._done_indexes | {pod.annotations.get(JOB_INDEX, "") for pod in active}
        return list(islice((index for index in count() if str(index) not in taken), wanted))
