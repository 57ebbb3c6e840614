"""The metrics about the process that dashboards of kube-scheduler show beside the scheduler's."""

from collections.abc import Callable

from prometheus_client import ProcessCollector
from yarl import URL

from kubesched.apiclient.client import Client
from kubesched.framework.metrics import Metrics

_REQUEST_SECONDS = [0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60]


def process_metrics(client: Client, leading: Callable[[], bool] | None) -> Metrics:
    """Starts to count the client's requests. `leading` is None where there is no election."""
    metrics = Metrics(prefix="")
    ProcessCollector(registry=metrics.registry)
    if leading is not None:
        metrics.computed(
            "leader_election_master_status",
            "Whether this replica holds the Lease.",
            ["name"],
            lambda: {("kube-scheduler",): leading()},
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
