"""What the cluster itself has said about a pod."""

import difflib
import re
import shlex
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from msgspec import Struct

from kubesched.explain.results import Evaluation
from kubesched.objects import Pod
from kubesched.questions.explain.view import View

_NO_NODE = re.compile(r"0/\d+ nodes are available: (.*?)\.(?: |$)")

# The reasons of default plugins that no setting brings about. If one of them does not hold today,
# the cluster has changed since. Default constraints can give a pod the reason for spreading.
_ANY_CONFIGURATION = re.compile(
    r"Insufficient |Too many pods|no nodes available|were unschedulable|had untolerated taint"
    r"|Pod's node affinity|plugin\(s\) \[NodeAffinity\]|free ports|pods? (anti-)?affinity rules"
    r"|(?i:persistent ?volume|resourceclaim)|enough free storage|available (disk|volume zone)"
    r"|non-existent pv|max volume count|allocate all claims|device class|pod is not owner"
)
_LEASES = "kubectl get leases -n kube-system"
_SPREAD = "pod topology spread constraints"


class Unexplained(Struct, rename="camel"):
    """What a live cluster shows of a pod, and this configuration cannot account for."""

    finding: str
    """A clause about the pod."""
    likely_cause: str
    command: str
    """The one that settles it."""


class Statement(NamedTuple):
    source: str
    """The condition's type, a component, or a container or claim of the pod."""
    message: str
    time: datetime | None = None

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"time": self.time and self.time.isoformat()}


def statements(pod: Pod, view: View) -> list[Statement]:
    if pod.spec.node_name and pod.status.phase != "Pending":
        return []
    of_pod = _of_starting if pod.spec.node_name else _of_scheduling
    return [*of_pod(pod, view), *_of_claims(pod, view)]


def disagreement(pod: Pod, evaluation: Evaluation) -> str:
    """How our result departs from the pod's condition; empty when it does not."""
    condition = pod.condition("PodScheduled")
    if pod.spec.node_name or condition is None or condition.reason != "Unschedulable":
        return ""
    if evaluation.outcome == "fits":
        return "it fits now"
    if evaluation.outcome == "preempts" and not pod.status.nominated_node_name:
        return "preemption would make room"
    if evaluation.outcome == "unschedulable" and recorded_reasons(pod):
        said = _without_taints(condition.message)
        is_new = any(_without_taints(each) not in said for each in evaluation.reason_counts)
        if is_new or _not_found(pod, evaluation):
            return "it finds other reasons"
    return ""


def unexplained_refusal(
    pod: Pod, evaluation: Evaluation, *, configured: bool
) -> Unexplained | None:
    """For a pending pod of a live cluster, whose condition is the running scheduler's word."""
    condition = pod.condition("PodScheduled")
    if condition is None or evaluation.outcome in ("gated", "unknown", "error"):
        return None
    if condition.reason == "SchedulerError":
        finding = f"its scheduler fails on it: {condition.message}"
    elif condition.reason == "Unschedulable":
        unread = not recorded_reasons(pod) and evaluation.outcome != "unschedulable"
        foreign = [
            reason
            for reason in ([condition.message] if unread else _not_found(pod, evaluation))
            if not _ANY_CONFIGURATION.search(reason)
            if not (_SPREAD in reason and pod.spec.topology_spread_constraints)
        ]
        if not foreign:
            return None
        finding = f"its scheduler refuses it: {', '.join(foreign)}"
    else:
        return None
    cause = "a plugin or a setting that was not given here with --config and --plugin"
    if configured:
        cause = "a plugin that --config lacks, a step after the choice of a node, or a change since"
    command = f"kubesched explain {shlex.quote(pod.key)} --scheduler https://LEADER:10259"
    return Unexplained(finding, cause, command)


def unserved(pod: Pod, served: Collection[str]) -> Unexplained:
    """For a pod that no scheduler has tried. `served` has the names that some answer to."""
    name = pod.spec.scheduler_name
    cause = f"no scheduler named {name} is running"
    if name in served:
        cause = f"{name} is down or busy, or a plugin keeps the pod out of its queue"
    elif close := difflib.get_close_matches(name, sorted(served), 1):
        cause = f"a mistake for {close[0]}"
    return Unexplained(f"it names the scheduler {name}, and none has tried it", cause, _LEASES)


def recorded_reasons(pod: Pod) -> list[str]:
    """If the pod's condition says that no node fits: its reasons, without their counts."""
    condition = pod.condition("PodScheduled")
    listed = condition and _NO_NODE.match(_without_taints(condition.message))
    return sorted({re.sub(r"^\d+ ", "", each) for each in listed[1].split(", ")}) if listed else []


def _not_found(pod: Pod, evaluation: Evaluation) -> list[str]:
    """A reason may hold commas and full stops, so those read from a message may be parts."""
    ours = _without_taints(evaluation.message or "")
    return [reason for reason in recorded_reasons(pod) if reason not in ours]


def _without_taints(text: str) -> str:
    """Older versions of kube-scheduler name the taint."""
    return re.sub(r"taint ?(\{.*?\}|\(s\))", "taint", text)


def _of_scheduling(pod: Pod, view: View) -> Iterator[Statement]:
    condition = pod.condition("PodScheduled")
    said = condition.message if condition and condition.status == "False" else ""
    if condition and said:
        yield Statement("PodScheduled", said, condition.last_transition_time)
    for event in view.events_about(pod):
        # An autoscaler may use the scheduler's reason for a message of its own.
        by_scheduler = event.reporter in ("", pod.spec.scheduler_name)
        if not (said and by_scheduler and event.reason == "FailedScheduling"):
            yield Statement(event.reporter or event.reason, event.message, event.time)


def _of_starting(pod: Pod, view: View) -> Iterator[Statement]:
    status = pod.raw.get("status") or {}
    for key in ("initContainerStatuses", "containerStatuses"):
        for container in status.get(key) or ():
            waiting = (container.get("state") or {}).get("waiting") or {}
            if waiting.get("reason") not in (None, "PodInitializing"):
                why = ": ".join(str(waiting[k]) for k in ("reason", "message") if waiting.get(k))
                yield Statement(f"container {container.get('name')}", why)
    for event in view.events_about(pod):
        if event.type == "Warning" and event.reason != "FailedScheduling":
            yield Statement(event.reporter or event.reason, event.message, event.time)


def _of_claims(pod: Pod, view: View) -> Iterator[Statement]:
    visible = pod.namespace in view.seen_in.get("PersistentVolumeClaim", [pod.namespace])
    for name, claim in view.claims_of(pod).items():
        if claim is None:
            if view.live and visible:
                yield Statement(f"claim {name}", "there is no such claim")
        elif not view.manifests.is_new(claim) and claim.status.phase != "Bound":
            phase, events = claim.status.phase or "Pending", view.events_about(claim)
            why = f"{phase}: {events[0].message}" if events else phase
            yield Statement(f"claim {name}", why, events[0].time if events else None)
