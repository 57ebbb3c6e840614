"""The state that the parts of one scheduler share, and the steps that several of them take."""

import math

from kubesched.framework import log
from kubesched.framework.hints import Action, ClusterEvent, EventType, Whose
from kubesched.framework.status import Status
from kubesched.objects import Object, Pod
from kubesched.queue import Place, QueuedPod, Rejected, SchedulingQueue
from kubesched.scheduler.host import PluginHost
from kubesched.scheduler.metrics import SchedulerMetrics
from kubesched.scheduler.statuswriter import StatusWriter

ASSIGNED_POD_ADD = EventType(Pod, Action.ADD, Whose.ASSIGNED)
ASSIGNED_POD_DELETE = EventType(Pod, Action.DELETE, Whose.ASSIGNED)


class Context:
    def __init__(self, host: PluginHost, queue: SchedulingQueue) -> None:
        self.services, self.cluster, self.queue = host, host.cluster, queue
        self.inbox, self.observers = host.inbox, host.observers
        self.statuses = StatusWriter(host)
        self.metrics = SchedulerMetrics(host.metrics)
        self.assumptions: list[tuple[Object, Object]] = []
        """What plugins have assumed and taken back, as old and new, until it is announced."""

    def announce(self, event: ClusterEvent, max_priority: float = math.inf) -> None:
        self.queue.on_event(event, max_priority)
        if self.services.auditor is not None:
            self.services.auditor.saw(event)

    def room_freed(self, pod: Pod) -> None:
        self.announce(ClusterEvent(ASSIGNED_POD_DELETE, pod, None))

    def nomination_lost(self, nominee: Pod | None) -> None:
        """The room that was kept for it was kept only from pods of no higher priority."""
        if nominee is not None:
            highest = nominee.priority if self.services.priority_rules else math.inf
            self.announce(ClusterEvent(ASSIGNED_POD_DELETE, nominee, None), highest)

    def drop_undone_assumptions(self) -> None:
        """Nobody saw what one cycle both assumed and took back. As events, it would wake the
        very pod that Reserve has just rejected, again and again."""
        net: dict[tuple[type[Object], str], tuple[Object, Object]] = {}
        for old, new in self.assumptions:
            key = type(new), new.key
            net[key] = net[key][0] if key in net else old, new
        self.assumptions = [(old, new) for old, new in net.values() if old is not new]

    def fail(
        self,
        queued: QueuedPod,
        status: Status,
        rejected: Rejected,
        nominated_node: str | None,
        started: float,
    ) -> None:
        """Ends an attempt. `nominated_node` is None to keep the pod's nomination."""
        pod = queued.pod
        result = "unschedulable" if status.rejected else "error"
        self.metrics.attempt_ended(queued.framework.name, result, started)
        if not status.rejected:
            log.error("Error scheduling pod; retrying", pod=pod.key, err=status.message)
        elif log.enabled(2):
            log.info("Unable to schedule pod; waiting", v=2, pod=pod.key, err=status.message)
        lost = None if nominated_node is None else self.cluster.nominate(pod, nominated_node)
        if self.cluster.nominated_node(pod):
            wakers = rejected.wakers | queued.framework.nominators
            rejected = rejected._replace(wakers=wakers, must_try=True)
        self.nomination_lost(lost)
        points = queued.framework.profile.points
        late = queued.place is Place.IN_FLIGHT and status.rejected and status.plugin
        if late and status.plugin not in points["reserve"] + points["permit"]:
            # A plugin with no say at Reserve or Permit ended the pod's wait, as preemption does.
            # Other nodes may have room, and that plugin's hints would never tell.
            self.queue.activate(pod)
        self.queue.fail(queued, rejected, status.message)
        if self.queue.get(pod) is queued and status.message:
            reason = "Unschedulable" if status.rejected else "SchedulerError"
            self.report(queued, reason, status.message)

    def report(self, queued: QueuedPod, reason: str, message: str) -> None:
        pod, handle = queued.pod, queued.framework.handle
        handle.record_event(pod, "Warning", "FailedScheduling", "Scheduling", message)
        self.statuses.report_failure(pod, reason, message)
