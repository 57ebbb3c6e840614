"""What the cluster itself has said about a pod."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from kubesched.explain.results import Evaluation
from kubesched.objects import Pod
from kubesched.questions.explain.event_kinds import CoreEvent, latest_about
from kubesched.questions.explain.view import View

_NO_NODE = re.compile(r"0/\d+ nodes are available: (.*?)\.(?: |$)")


class Statement(NamedTuple):
    source: str
    """The condition's type, a component, or a container or claim of the pod."""
    message: str
    time: datetime | None = None

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"time": self.time and self.time.isoformat()}


def statements(pod: Pod, view: View) -> list[Statement]:
    if not pod.spec.node_name:
        return [*_of_scheduling(pod, view), *_of_claims(pod, view)]
    if pod.status.phase == "Pending":
        return [*_of_starting(pod, view), *_of_claims(pod, view)]
    return []


def disagreement(pod: Pod, evaluation: Evaluation) -> str:
    """How our result departs from the pod's condition; empty when it does not."""
    condition = pod.condition("PodScheduled")
    if pod.spec.node_name or condition is None or condition.reason != "Unschedulable":
        return ""
    if evaluation.outcome == "fits":
        return "it fits now"
    if evaluation.outcome == "preempts" and not pod.status.nominated_node_name:
        return "preemption would make room"
    ours = evaluation.reason_counts
    if evaluation.outcome == "unschedulable" and _differ(ours, condition.message):
        return "it finds other reasons"
    return ""


def recorded_reasons(pod: Pod) -> list[str]:
    """The reasons in the pod's condition, if it says that no node fits."""
    condition = pod.condition("PodScheduled")
    return sorted(_reasons(condition.message)) if condition else []


def _differ(ours: Iterable[str], message: str) -> bool:
    """A reason may hold commas and full stops, so those read from the message may be parts."""
    theirs, ours = _reasons(message), list(map(_without_taints, ours))
    return bool(theirs) and not (
        all(reason in _without_taints(message) for reason in ours)
        and all(any(part in reason for reason in ours) for part in theirs)
    )


def _without_taints(text: str) -> str:
    """Older versions of kube-scheduler name the taint."""
    return re.sub(r"taint ?(\{.*?\}|\(s\))", "taint", text)


def _reasons(message: str) -> set[str]:
    """The reasons in a real scheduler's message, without the counts, which change all the time."""
    listed = _NO_NODE.match(_without_taints(message))
    return {item.lstrip("0123456789 ") for item in listed[1].split(", ")} if listed else set()


def _of_scheduling(pod: Pod, view: View) -> Iterator[Statement]:
    condition = pod.condition("PodScheduled")
    has_message = condition is not None and condition.status == "False" and bool(condition.message)
    if condition is not None and has_message:
        yield Statement("PodScheduled", condition.message, condition.last_transition_time)
    for event in latest_about(pod, view.events):
        # An autoscaler may use the scheduler's reason for a message of its own.
        repeats_condition = event.reason == "FailedScheduling" and event.reporter in (
            "",
            pod.spec.scheduler_name,
        )
        if not (has_message and repeats_condition):
            yield _quoted(event, event.reporter or event.reason)


def _of_starting(pod: Pod, view: View) -> Iterator[Statement]:
    status = pod.raw.get("status") or {}
    for key in ("initContainerStatuses", "containerStatuses"):
        for container in status.get(key) or ():
            waiting = (container.get("state") or {}).get("waiting") or {}
            if waiting.get("reason") not in (None, "PodInitializing"):
                why = ": ".join(str(waiting[k]) for k in ("reason", "message") if waiting.get(k))
                yield Statement(f"container {container.get('name')}", why)
    for event in latest_about(pod, view.events):
        if event.type == "Warning" and event.reason != "FailedScheduling":
            yield _quoted(event, event.reporter or event.reason)


def _of_claims(pod: Pod, view: View) -> Iterator[Statement]:
    visible = pod.namespace in view.seen_in.get("PersistentVolumeClaim", [pod.namespace])
    for name, claim in view.claims_of(pod).items():
        if claim is None:
            if view.live and visible:
                yield Statement(f"claim {name}", "there is no such claim")
        elif claim.uid not in view.new_uids:
            phase = claim.status.phase or "Pending"
            if phase != "Bound":
                events = latest_about(claim, view.events)
                why = f"{phase}: {events[0].message}" if events else phase
                yield Statement(f"claim {name}", why, events[0].time if events else None)


def _quoted(event: CoreEvent, source: str) -> Statement:
    return Statement(source, event.message, event.time)
