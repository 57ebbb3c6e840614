"""Metrics: their text, and that they are the real kube-scheduler's."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kubesched.framework.metrics import Metrics
from kubesched.sandbox import wait_until
from tests.support.endpoint import serve
from tests.support.plane import node, pod, scheduled_condition, wait_for_node

EXTENSION_POINTS = "scheduler_framework_extension_point_duration_seconds_count"
HINTS = "scheduler_queueing_hint_execution_duration_seconds"
PLUGIN_TIMES = "scheduler_plugin_execution_duration_seconds"


def test_the_text_is_as_go_writes_it():
    metrics = Metrics()
    sizes = metrics.histogram("size", "Sizes.", ["kind"], buckets=(1, 1000, 3))
    metrics.counter("unused_total", "No series yet.", ["kind"])
    metrics.counter("runs_total", "Runs.")
    for size in (1, 1.5, 2e6):
        sizes['a"\n'].observe(size)

    assert [line for line in metrics.exposition().splitlines() if line[0] != "#"] == [
        "scheduler_runs_total 0.0",
        r'scheduler_size_bucket{kind="a\"\n",le="1"} 1.0',
        r'scheduler_size_bucket{kind="a\"\n",le="1000"} 2.0',
        r'scheduler_size_bucket{kind="a\"\n",le="1e+06"} 2.0',
        r'scheduler_size_bucket{kind="a\"\n",le="+Inf"} 3.0',
        r'scheduler_size_sum{kind="a\"\n"} 2.0000025e+06',
        r'scheduler_size_count{kind="a\"\n"} 3.0',
    ]


def test_a_mistake_in_one_metric_does_not_spoil_the_others():
    metrics = Metrics()
    runs = metrics.counter("runs_total", "Runs.", ["code"])
    metrics.computed("broken", "Fails.", [], lambda: 1 / 0)
    runs[200].inc()
    runs["200",].inc()

    with pytest.raises(ValueError, match="one value for each of the labels"):
        runs["200", "GET"]
    with pytest.raises(ValueError, match="cannot name a metric"):
        metrics.counter("my-runs", "Runs.")
    with pytest.raises(ValueError, match="already"):
        metrics.histogram("runs_total", "Runs.", buckets=(1, 2, 3))
    assert metrics.exposition().splitlines()[2:] == ['scheduler_runs_total{code="200"} 2.0']


def run_workload(plane, upstream):
    """One pod at a time, so that both schedulers make the same attempts. Returns the metrics
    before the preemption, and at the end."""
    client = plane.client
    client.create_many([node("a", cpu=4), node("b", cpu=4), node("c", unschedulable=True)])
    client.create(resource("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=100))
    storage = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = storage | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}}
    client.create(resource("v1", "PersistentVolume", "disk", spec=volume))
    wanted = storage | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": "disk"}
    claim = resource("v1", "PersistentVolumeClaim", "data", spec=wanted)
    claim["metadata"] |= {
        "namespace": "default",
        "annotations": {"pv.kubernetes.io/bind-completed": "yes"},
    }
    client.create(claim)
    served = serve(plane, upstream=upstream)

    def scrape():
        return Scrape(served.get("/metrics", plane.token).text)

    def place(item):
        client.create(item)
        wait_for_node(client, item["metadata"]["name"])

    def once_quiet(bound, nodes):
        def quiet():
            values = scrape().values
            post_bind = values.get(EXTENSION_POINTS, {}).get(
                ("PostBind", "default-scheduler", "Success")
            )
            # Upstream refreshes these once a second.
            cache = {("nodes",): nodes, ("pods",): 3, ("assumed_pods",): 0}
            return post_bind == bound and values.get("scheduler_cache_size") == cache

        wait_until(quiet, "the binds to end")
        return scrape()

    mount = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    place(pod("stateful", cpu=1, volumes=mount, priorityClassName="urgent"))
    place(pod("first", cpu=3, nodeSelector={"kubernetes.io/hostname": "a"}))
    place(pod("second", cpu=3))
    early = once_quiet(bound=3, nodes=3)
    place(pod("preemptor", cpu=4, priorityClassName="urgent"))
    client.create(pod("gated", schedulingGates=[{"name": "example.com/quota"}]))
    client.create(pod("huge", cpu=64))
    wait_until(lambda: scheduled_condition(client.get("Pod", "huge")), "huge to be refused")
    client.create(node("too-small", cpu=1, unschedulable=True))
    wait_until(
        lambda: any("NodeAdd" in labels for labels in scrape().values.get(f"{HINTS}_count", ())),
        "a hint to say no to the node",
    )
    return early, once_quiet(bound=4, nodes=4)


def resource(version, kind, name, **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


class Scrape:
    def __init__(self, text):
        self.shapes, self.values = {}, {}
        for family in text_string_to_metric_families(text):
            self.shapes[family.name] = (
                family.type,
                {(each.name, *sorted(each.labels)) for each in family.samples},
                list(dict.fromkeys(each.labels.get("le") for each in family.samples)),
            )
            for each in family.samples:
                labels = tuple(value for _, value in sorted(each.labels.items()))
                self.values.setdefault(each.name, {})[labels] = each.value


EQUAL = """
    cache_size pending_pods unschedulable_pods schedule_attempts_total queue_incoming_pods_total
    framework_extension_point_duration_seconds_count scheduling_attempt_duration_seconds_count
    scheduling_algorithm_duration_seconds_count pod_scheduling_attempts_bucket
    pod_scheduling_sli_duration_seconds_count plugin_evaluation_total
    preemption_attempts_total preemption_victims_bucket preemption_goroutines_execution_total
"""
BESIDE = """
    process_cpu_seconds process_resident_memory_bytes process_virtual_memory_bytes
    process_start_time_seconds process_open_fds process_max_fds
    rest_client_requests rest_client_request_duration_seconds
"""
OURS_ALONE = {
    "kubesched_build_info",
    "kubesched_ready",
    "scheduler_oldest_pending_pod_age_seconds",
    "scheduler_oldest_untried_pod_age_seconds",
    "scheduler_pod_scheduled_after_flush",
    "scheduler_requeue_checks",
}
# How a preemptor gets back in line depends on whether the watch or the deletion's reply is first.
RACES = {"PreEnqueue", "AssignedPodDelete", "ForceActivate", "PopFromBackoffQ", "BackoffComplete"}


def counts(scrape, but=frozenset()):
    return {
        (name, *labels): value
        for name in EQUAL.split()
        for labels, value in scrape.values.get(f"scheduler_{name}", {}).items()
        if but.isdisjoint(labels)
    }


def test_the_same_pods_give_the_metrics_of_the_real_scheduler(plane):
    theirs_early, theirs = run_workload(plane, upstream=True)
    plane.wipe()
    ours_early, ours = run_workload(plane, upstream=False)

    names = {name for name in theirs.shapes if name.startswith("scheduler_")} | {*BESIDE.split()}
    assert {name: ours.shapes.get(name) for name in names} == {
        name: theirs.shapes[name] for name in names
    }
    assert set(ours.shapes) - names - {PLUGIN_TIMES} <= OURS_ALONE
    assert counts(ours_early) == counts(theirs_early)
    assert counts(ours, but=RACES) == counts(theirs, but=RACES)
    assert {key[0] for key in counts(ours)} == set(EQUAL.split())
    # In so few attempts, upstream may have timed no plugin. It has the buckets of the hints.
    assert ours.shapes[PLUGIN_TIMES][2] == theirs.shapes[HINTS][2]
