"""Workloads that lack pods which were never created, so that no pod is there to be explained."""

from collections.abc import Iterator
from typing import NamedTuple

from kubesched.manifests.kinds import WORKLOAD_KINDS, Workload, as_workload
from kubesched.objects import Condition
from kubesched.objects.omitted import OMITTED_VALUE
from kubesched.questions.explain.view import View
from kubesched.simulate.controllers.workloads import known_as
from kubesched.simulate.expansion import expand
from kubesched.simulate.readiness import is_active, is_ready


class Shortage(NamedTuple):
    kind: str
    name: str
    """`namespace/name`."""
    wanted: int
    missing: int
    reason: str | None
    """None if neither the cluster nor admission, as far as it is modelled, gives one."""


def find_shortages(view: View, namespace: str | None) -> Iterator[Shortage]:
    """A Deployment is judged by its ReplicaSets, if there are any: a surge may be refused too."""
    workloads = [
        as_workload(each)
        for kind in WORKLOAD_KINDS
        for each in view.all(kind)
        if namespace in (None, each.namespace)
    ]
    with_sets = {known_as(each) for each in workloads if each.KIND.name == "ReplicaSet"}
    for workload in workloads:
        kind, pods = workload.KIND.name, view.pods_of(workload)
        wanted = _wanted(workload)
        missing = wanted - sum(is_active(pod) or kind == "StatefulSet" for pod in pods)
        if missing <= 0 or (kind == "Deployment" and (kind, workload.key) in with_sets):
            continue
        failure = _failure(workload, view)
        # A snapshot leaves the message out.
        reason = failure.message if failure and failure.message != OMITTED_VALUE else None
        if not reason and "Pod" not in view.hidden:
            reason = expand(workload, view.manifests, count=1).refusal
        reason = reason or (failure.reason if failure else None)
        # Jobs back off and StatefulSets wait for their pods. Files may just leave pods out.
        is_due = kind != "Job" and (kind != "StatefulSet" or all(map(is_ready, pods)))
        if reason or (is_due and view.live and "Pod" not in view.hidden):
            yield Shortage(*known_as(workload), wanted, missing, reason)


def _wanted(workload: Workload) -> int:
    spec = workload.spec
    if workload.terminating or spec.suspend or workload.has_condition("Complete", "Failed"):
        return 0
    if workload.KIND.name == "DaemonSet":
        return workload.status.desired_number_scheduled
    if workload.KIND.name == "Job" and spec.completions is not None:
        return min(workload.size, spec.completions - workload.status.succeeded)
    return 0 if workload.status.succeeded or spec.paused else workload.size


def _failure(workload: Workload, view: View) -> Condition | None:
    """The cluster also knows of refusals that are not modelled, such as a webhook's."""
    if workload.uid in view.manifests.replaced:
        return None
    failures = (each for each in workload.status.conditions if each.type == "ReplicaFailure")
    return next((each for each in failures if each.status == "True"), None)
