"""Jobs: as many pods at a time as `parallelism` allows, until enough have succeeded or failed."""

import re
from collections import Counter
from itertools import count, islice

from kubesched.manifests.admission import note_unchecked
from kubesched.manifests.kinds import Json, PodFailurePolicy, PodFailureRule, Workload
from kubesched.manifests.limits import MAX_REPLICAS
from kubesched.manifests.overlay import is_rerun_hook
from kubesched.manifests.pod_templates import JOB_INDEX
from kubesched.objects import Node, Pod
from kubesched.simulate.controllers.context import ControllerContext, annotated_number
from kubesched.simulate.controllers.owned_pods import Controller, OwnedPods, Stall
from kubesched.simulate.kubelet import is_unreachable
from kubesched.simulate.readiness import is_active

_FAILURE_COUNT = "batch.kubernetes.io/job-index-failure-count"
_DEFAULT_BACKOFF_LIMIT = 6
_MILDEST_FIRST = ("Ignore", "Count", "FailIndex", "FailJob")
# How a container ends on SIGTERM, and on the SIGKILL that follows if it ignores that.
_SIGNAL_EXIT_CODES = (143, 137)


class JobController(Controller):
    def __init__(self, context: ControllerContext, owned: OwnedPods, workload: Workload) -> None:
        super().__init__(context, owned, workload)
        # A Job's template cannot be changed, so another one stands for a new Job of that name.
        replaces = not all(map(self.inherited_is_current, islice(owned.pods.values(), 1)))
        replaces |= not context.is_dumped(workload) and is_rerun_hook(workload)
        self._of_replaced_job = list(owned.pods.values()) if replaces else []
        own = () if self._of_replaced_job else owned.pods.values()
        status = workload.status
        done = [pod for pod in own if pod.status.phase == "Succeeded"]
        self._succeeded = max(status.succeeded, len(done))
        self._failed = status.failed
        self._done_indexes = _indexes(status.completed_indexes) | set(map(_index_of, done))
        self._failed_indexes = _indexes(status.failed_indexes)
        self._index_failures: Counter[int] = Counter()
        for pod in own:
            if (before := annotated_number(pod, _FAILURE_COUNT, -1)) >= 0:
                failures = before + (pod.status.phase == "Failed")
                self._index_failures |= Counter({_index_of(pod): failures})
        self._stopping = {pod.uid: pod for pod in own if self._holds_its_place(pod)}
        self._failure = ""
        """Why a change makes the Job fail."""
        self._stopped = False
        """A failed index fails the Job only once the others have ended."""
        self._started = context.api.clock.now()

    def starts_idle(self) -> bool:
        """A Job with a failed pod may be backing off."""
        failing = self.workload.status.failed > 0
        return self.workload.terminating or (failing and not self.depends_on_admission())

    def changed(self, workload: Workload) -> None:
        differs = workload.spec.backoff_limit != self.workload.spec.backoff_limit
        if self.workload.spec.suspend:
            self._started = self.context.api.clock.now()
        super().changed(workload)
        if differs:
            self._check_backoff_limit()

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and new is not None and not new.terminating:
            self._check_deadline(old, new)
        if old is None or not (is_active(old) or old.uid in self._stopping) or is_active(new):
            return
        self.wake()
        if new is not None and self._holds_its_place(new):
            self._stopping[new.uid] = new
            return
        self._stopping.pop(old.uid, None)
        if new is not None and new.status.phase == "Succeeded":
            self._succeeded += 1
            self._done_indexes.add(_index_of(new))
            if self.workload.spec.success_policy.rules:
                detail = "A successPolicy may end these Jobs sooner, and is not modelled."
                fix = "Remove it, or delete the Job at the time when it would end."
                note_unchecked(self.workload, "estimate", detail, fix)
        elif old.uid not in self.context.retired and self._is_running():
            self._pod_failed(new or old)

    def sync(self) -> None:
        spec, owned = self.workload.spec, self.owned
        while self._of_replaced_job:
            self.context.delete_pods(self._of_replaced_job.pop())
        if not self._is_running() and not self._stopped:
            return
        if spec.suspend or self._stopped:
            wanted = 0
        elif spec.completions is not None:
            left = spec.completions - self._succeeded - len(self._failed_indexes)
            wanted = max(0, min(spec.parallelism, left))
        else:
            # In a work queue, one success means that the work has run out.
            wanted = owned.active if self._succeeded else spec.parallelism
        if owned.active > wanted:
            self.context.delete_pods(*[*owned.ready.values(), *owned.waiting.values()][wanted:])
        for index in self._free_indexes(max(0, wanted - owned.active - len(self._stopping))):
            pod_json = self.desired.pod(ordinal=index)
            if spec.backoff_limit_per_index is not None:
                failures = self._index_failures[index]
                pod_json["metadata"]["annotations"][_FAILURE_COUNT] = str(failures)
            if not self.create(pod_json, wanted - owned.active - len(self._stopping)):
                return

    def stall(self) -> Stall | None:
        if self._failure:
            return self.stalled(f"it fails, because {self._failure}", ())
        if not self._stopping or not self._is_running() or self.workload.spec.suspend:
            return None
        return self.stalled("it replaces a pod only once that has stopped", self._stopping.values())

    def status(self) -> Json:
        status: Json = {
            "active": self.owned.active,
            "ready": len(self.owned.ready),
            "succeeded": self._succeeded,
            "failed": self._failed,
        }
        if self.workload.spec.completion_mode == "Indexed":
            status["completedIndexes"] = ",".join(map(str, sorted(self._done_indexes - {-1})))
            status["failedIndexes"] = ",".join(map(str, sorted(self._failed_indexes)))
        if self._stopped:
            status["conditions"] = [{"type": "Failed", "status": "True", "message": self._failure}]
        return status

    def _is_running(self) -> bool:
        job = self.workload
        ended = job.has_condition("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet")
        return not (ended or self._stopped or job.spec.is_managed_elsewhere)

    def _check_deadline(self, old: Pod, new: Pod) -> None:
        """How long a pod runs is not known, so only one that starts or succeeds late counts."""
        deadline = self.workload.spec.active_deadline_seconds
        starts = new.spec.node_name and not old.spec.node_name
        succeeds = new.status.phase == "Succeeded" and not old.finished
        if deadline is None or not (starts or succeeds) or not self._is_running():
            return
        if self.context.api.clock.now() - self._started > deadline:
            self._stop(f"pod {new.name} is not done within its activeDeadlineSeconds of {deadline}")
            self.wake()
        elif starts and self.workload.status.start_time:
            detail = "Running Jobs start a pod, and the time that they have left is not known."
            fix = "Let them finish first, or compare status.startTime with activeDeadlineSeconds."
            note_unchecked(self.workload, "unfinished", detail, fix)

    def _holds_its_place(self, pod: Pod) -> bool:
        """Under the replacement policy `Failed`, a terminating pod has not failed yet."""
        spec = self.workload.spec
        waits = spec.pod_replacement_policy == "Failed" or spec.pod_failure_policy is not None
        return waits and pod.terminating and not pod.finished

    def _pod_failed(self, pod: Pod) -> None:
        spec, action = self.workload.spec, "Count"
        if spec.pod_failure_policy is not None:
            node = self.context.api.find(Node, pod.spec.node_name)
            killed = node is not None and not is_unreachable(node)
            action = _action_for(spec.pod_failure_policy, pod, killed=killed)
        if action == "FailJob":
            self._stop(f"the loss of pod {pod.name} matches a FailJob rule of its podFailurePolicy")
        elif action != "Ignore":
            self._failed += 1
            self._check_backoff_limit()
            if (limit := spec.backoff_limit_per_index) is not None and not self._stopped:
                self._index_failed_once(_index_of(pod), action, limit)

    def _check_backoff_limit(self) -> None:
        spec = self.workload.spec
        limit = spec.backoff_limit
        if limit is None and spec.backoff_limit_per_index is None:
            limit = _DEFAULT_BACKOFF_LIMIT
        if limit is not None and self._failed > limit and self._is_running():
            self._stop(f"it lost {self._failed} pod(s), more than its backoffLimit of {limit}")

    def _index_failed_once(self, index: int, action: str, limit: int) -> None:
        self._index_failures[index] += 1
        if action == "FailIndex":
            why = "matches a FailIndex rule of its podFailurePolicy"
        elif self._index_failures[index] > limit:
            why = f"lost more pods than its backoffLimitPerIndex of {limit}"
        else:
            return
        self._failed_indexes.add(index)
        self._failure = self._failure or f"index {index} {why}"
        most, failed = self.workload.spec.max_failed_indexes, len(self._failed_indexes)
        if most is not None and failed > most:
            self._stop(f"{failed} index(es) failed, more than its maxFailedIndexes of {most}")

    def _stop(self, failure: str) -> None:
        self._failure, self._stopped = failure, True

    def _free_indexes(self, wanted: int) -> list[int]:
        if self.workload.spec.completion_mode != "Indexed" or not wanted:
            return [0] * wanted
        placed = (self.owned.ready | self.owned.waiting | self._stopping).values()
        taken = self._done_indexes | self._failed_indexes | set(map(_index_of, placed))
        return list(islice((index for index in count() if index not in taken), wanted))


def _index_of(pod: Pod) -> int:
    return annotated_number(pod, JOB_INDEX, -1)


def _indexes(ranges: str) -> set[int]:
    """From a status's text, such as `1,3-5`."""
    pairs = re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", ranges)
    return {n for a, b in pairs for n in range(int(a), min(int(b or a), MAX_REPLICAS) + 1)}


def _action_for(policy: PodFailurePolicy, pod: Pod, *, killed: bool) -> str:
    """`killed` says that a kubelet stopped the pod. On a lost node, none reports exit codes.

    Which signal ends a container cannot be known, so the worse outcome counts.
    """
    conditions = {each.type: each.status for each in pod.status.conditions}
    conditions |= {"Ready": "False", "ContainersReady": "False"}
    outcomes = [_reported_exit_codes(pod)]
    if killed and pod.status.phase == "Running":
        names = [each.name for each in pod.spec.containers]
        outcomes = [dict.fromkeys(names, code) | outcomes[0] for code in _SIGNAL_EXIT_CODES]
    rules = [rule for rule in policy.rules if rule.action in _MILDEST_FIRST]
    actions = (
        next((rule.action for rule in rules if _matches(rule, conditions, codes)), "Count")
        for codes in outcomes
    )
    return max(actions, key=_MILDEST_FIRST.index)


def _matches(rule: PodFailureRule, conditions: dict[str, str], exit_codes: dict[str, int]) -> bool:
    if (wanted := rule.on_exit_codes) is None:
        return any(conditions.get(each.type) == each.status for each in rule.on_pod_conditions)
    return any(
        code and (code in wanted.values) == (wanted.operator == "In")
        for name, code in exit_codes.items()
        if wanted.container_name in (None, name)
    )


def _reported_exit_codes(pod: Pod) -> dict[str, int]:
    status, codes = pod.raw.get("status") or {}, {}
    for field in ("containerStatuses", "initContainerStatuses"):
        for container in status.get(field) or ():
            match container:
                case {"name": str(name), "state": {"terminated": {"exitCode": int(code)}}}:
                    codes[name] = code
    return codes
