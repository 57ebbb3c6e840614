"""The metrics of the scheduler as a whole: attempts, the queue and the cache."""

from collections import Counter
from collections.abc import Mapping, Sized
from functools import partial
from time import perf_counter

from kubesched.cluster import ClusterState
from kubesched.framework.metrics import Metrics
from kubesched.framework.runtime import Framework
from kubesched.queue import Place, QueuedPod, SchedulingQueue

_QUEUES = {
    Place.ACTIVE: "active",
    Place.BACKOFF: "backoff",
    Place.ERROR_BACKOFF: "backoff",
    Place.POOL: "unschedulable",
    Place.GATED: "gated",
}


def pending_by_queue(places: Mapping[Place, int]) -> dict[str, int]:
    """From the number of pods in each place to upstream's four queues."""
    pending = dict.fromkeys(_QUEUES.values(), 0)
    for place, name in _QUEUES.items():
        pending[name] += places.get(place, 0)
    return pending


class SchedulerMetrics:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        durations = partial(metrics.histogram, buckets=(0.001, 2, 15))
        self._attempts = metrics.counter(
            "schedule_attempts_total", "Attempts to schedule a pod.", ("result", "profile")
        )
        self._attempt_durations = durations(
            "scheduling_attempt_duration_seconds",
            "Time that an attempt took, binding included.",
            ("result", "profile"),
        )
        self.algorithm_durations = durations(
            "scheduling_algorithm_duration_seconds", "Time that choosing a node took."
        )[()]
        self._attempts_per_pod = metrics.histogram(
            "pod_scheduling_attempts", "Attempts that a bound pod needed.", buckets=(1, 2, 5)
        )[()]
        self._waits = metrics.histogram(
            "pod_scheduling_sli_duration_seconds",
            "Time from a pod's first attempt to its binding.",
            ("attempts",),
            buckets=(0.01, 2, 20),
        )
        self.permit_waits = durations(
            "permit_wait_duration_seconds", "Time that a pod waited at Permit.", ("result",)
        )
        self.event_durations = metrics.histogram(
            "event_handling_duration_seconds",
            "Time that handling a change in the cluster took.",
            ("event",),
            buckets=(0.0001, 2, 12),
        )
        self._incoming = metrics.counter(
            "queue_incoming_pods_total", "Pods put in a queue, by cause.", ("queue", "event")
        )
        self._preemption_attempts = metrics.counter(
            "preemption_attempts_total", "Times that preemption was tried."
        )[()]
        self.preemption_victims = metrics.histogram(
            "preemption_victims", "Pods that one preemption evicted.", buckets=(1, 2, 7)
        )[()]
        self.flush_rescues = metrics.counter(
            "pod_scheduled_after_flush_total",
            "Pods that fit after only the periodic flush woke them, so that a hint was wrong.",
        )[()]
        self.rechecks = metrics.counter(
            "requeue_checks_total",
            "Rechecks of a group of pods that a hint woke: whether it was retried or held back.",
            ("result",),
        )

    def attempt_ended(self, profile: str, result: str, started: float) -> None:
        self._attempts[result, profile].inc()
        self._attempt_durations[result, profile].observe(perf_counter() - started)

    def post_filter_ended(self, framework: Framework, victims: int) -> None:
        """For one pod, or for a whole unit."""
        if victims or framework.preemptors:
            self._preemption_attempts.inc()
        if victims:
            self.preemption_victims.observe(victims)

    def bound(self, queued: QueuedPod, now: float) -> None:
        self._attempts_per_pod.observe(queued.attempts)
        attempts = str(queued.attempts) if queued.attempts < 15 else "15+"
        assert queued.first_attempt_at is not None
        self._waits[attempts].observe(now - queued.first_attempt_at)

    def moved(self, queued: QueuedPod, before: Place, cause: str) -> None:
        queue = "active" if cause == "PopFromBackoffQ" else _QUEUES.get(queued.place)
        if queue == "gated":
            queue = None if before is Place.POOL else "unschedulable"
        if queue is not None:
            self._incoming[queue, cause].inc()

    def watch(self, queue: SchedulingQueue, cluster: ClusterState, binder: Sized) -> None:
        """Adds the metrics that are read off the scheduler's state, from any thread."""
        rejectors_seen: set[tuple[str, str]] = set()

        def pending() -> dict[str, int]:
            return pending_by_queue(Counter(queued.place for queued in queue))

        def unschedulable() -> dict[tuple[str, str], int]:
            counts = Counter(
                (plugin, queued.framework.name)
                for queued in queue
                for plugin in queued.rejected.plugins
            )
            rejectors_seen.update(counts)
            return {labels: counts[labels] for labels in rejectors_seen}

        def in_flight() -> dict[str, int]:
            events = Counter(event.type.label for event in queue.in_flight_events)
            events["PodPopped"] = sum(queued.place is Place.IN_FLIGHT for queued in queue)
            return events

        def cache() -> dict[str, int]:
            sizes = cluster.sizes()
            return {name: sizes[name] for name in ("nodes", "pods", "assumed_pods")}

        computed = self._metrics.computed
        computed("pending_pods", "Pods that wait, by queue.", ["queue"], pending)
        computed(
            "unschedulable_pods",
            "Waiting pods that each plugin has rejected.",
            ["plugin", "profile"],
            unschedulable,
        )
        computed("inflight_events", "Events kept for pods in flight.", ["event"], in_flight)
        computed("cache_size", "Nodes and pods that the scheduler counts.", ["type"], cache)
        computed("goroutines", "Tasks under way.", ["operation"], lambda: {"binding": len(binder)})
