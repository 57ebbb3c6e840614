"""The metrics that only a live scheduler has: about its requests, and how long pods have waited."""

import time
from collections.abc import Callable

from yarl import URL

from kubesched.apiclient.client import Client
from kubesched.endpoint.configz import build_info
from kubesched.endpoint.routes import Check
from kubesched.framework.metrics import Metrics
from kubesched.objects import Pod
from kubesched.queue import Place, QueuedPod
from kubesched.scheduler import Scheduler
from kubesched.scheduler.config import Config

_REQUEST_SECONDS = [0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60]


def process_metrics(
    config: Config, client: Client, unready: Check, leading: Callable[[], bool] | None
) -> Metrics:
    """Starts to count the client's requests. `leading` is None where there is no election."""
    metrics = Metrics(prefix="")
    info = build_info(config)
    metrics.computed(
        "kubesched_build_info", "What runs here.", [*info], lambda: {(*info.values(),): 1}
    )
    metrics.computed("kubesched_ready", "Whether /readyz passes.", [], lambda: {(): not unready()})
    if leading is not None:
        metrics.computed(
            "leader_election_master_status",
            "Whether this replica holds the Lease.",
            ["name"],
            lambda: {"kube-scheduler": leading()},
        )
    requests = metrics.counter(
        "rest_client_requests_total", "Requests to the API server.", ["code", "host", "method"]
    )
    durations = metrics.histogram(
        "rest_client_request_duration_seconds",
        "Time that the API server took to answer.",
        ["host", "verb"],
        buckets=_REQUEST_SECONDS,
    )
    host = URL(client.server).host_port_subcomponent

    def count(method: str, status: int, seconds: float) -> None:
        requests[status or "<error>", host, method].inc()
        durations[host, method].observe(seconds)

    client.on_answer = count
    return metrics


def add_waiting_ages(scheduler: Scheduler) -> None:
    """Ages come from the pods themselves, so a new leader does not start them at zero."""

    def age(pod: Pod, queued: QueuedPod | None) -> float:
        created = pod.metadata.creation_timestamp
        if created is None or pod.terminating or (queued and queued.place is Place.GATED):
            return 0
        if queued is not None and queued.ungated_at is not None:
            return scheduler.clock.now() - queued.ungated_at
        return time.time() - created.timestamp()

    def pending() -> dict[str, float]:
        oldest: dict[str, float] = dict.fromkeys(scheduler.frameworks, 0)
        for queued in scheduler.queue:
            key = queued.framework.name
            oldest[key] = max(oldest[key], age(queued.pod, queued))
        return oldest

    def untried() -> dict[str, float]:
        oldest: dict[str, float] = {}
        for pod in scheduler.cluster.objects(Pod).copy():
            if not (pod.spec.node_name or pod.condition("PodScheduled")):
                # A pod that waits at Permit or PreBind has no condition either.
                waited = 0 if scheduler.cluster.placed(pod) else age(pod, scheduler.queue.get(pod))
                key = pod.spec.scheduler_name
                oldest[key] = max(oldest.get(key, 0), waited)
        return oldest

    scheduler.metrics.computed(
        "oldest_pending_pod_age_seconds",
        "Time since the oldest pod that waits for a node was created or ungated.",
        ["profile"],
        pending,
    )
    scheduler.metrics.computed(
        "oldest_untried_pod_age_seconds",
        "The same for pods of any scheduler that have had no answer from it.",
        ["scheduler_name"],
        untried,
    )
