"""The flight recorder, on virtual time."""

import gc
import json
import sys
import threading
from types import FunctionType, ModuleType

import pytest

from kubesched import Plugin, Status
from kubesched.explain.flight_recorder import Recorder, RecordQuery, Role
from kubesched.objects import Pod
from kubesched.testing import Cluster, node, pod


def recorded(*objects, plugins=(), **settings):
    cluster = Cluster(plugins=plugins)
    scheduler = cluster._simulation.scheduler
    recorder = Recorder(scheduler, **settings)
    scheduler.observers.append(recorder)
    cluster.add(*objects)
    return cluster.run(), recorder


def history(recorder, name):
    return json.loads(json.dumps(recorder.decisions(RecordQuery(f"default/{name}"))))["decisions"]


def test_it_keeps_what_happened_at_the_time():
    cluster, recorder = recorded(
        node("small", cpu=1), node("gpu", taints=["gpu:NoSchedule"]), pod("cart", cpu=2)
    )
    cluster.run_for(seconds=20).add(node("big", cpu=8), node("bigger", cpu=16), pod("late"))
    cluster.run_for(seconds=5).delete(Pod, "cart")
    cluster.run()

    bound, refused = history(recorder, "cart")

    assert refused["message"].startswith("0/2 nodes are available: 1 Insufficient cpu, 1 node(s)")
    assert (refused["outcome"], refused["nodes"], refused["node"]) == ("unschedulable", 2, None)
    assert [(each["plugin"], each["nodes"]) for each in refused["rejections"]] == [
        ("TaintToleration", ["gpu"]),
        ("NodeResourcesFit", ["small"]),
    ]
    assert (refused["time"], bound["time"]) == (
        "2025-01-01T00:00:00.000Z",
        "2025-01-01T00:00:20.000Z",
    )
    assert (bound["outcome"], bound["node"], bound["attempt"]) == ("bound", "bigger", 2)
    assert (bound["nodes"], bound["feasible"]) == (4, 2)
    assert bound["scores"]["runnerUp"]["node"] == "big"
    assert bound["queue"] == {
        "wokenBy": "NodeAdd",
        "waitedSeconds": 20,
        "pending": {"active": 1, "backoff": 0, "unschedulable": 0, "gated": 0},
    }


@pytest.mark.parametrize("method", ["reserve", "permit", "pre_bind", "bind"])
@pytest.mark.parametrize(
    ("status", "outcome"),
    [(Status.error("no licence"), "error"), (Status.unschedulable("no licence"), "unschedulable")],
)
def test_it_names_the_plugin_that_failed_after_the_node_was_chosen(method, status, outcome):
    plugin = type("Licence", (Plugin,), {method: lambda self, state, pod, node_name: status})
    _, recorder = recorded(node("a"), pod("cart"), plugins=[plugin])

    decision = history(recorder, "cart")[-1]

    assert (decision["outcome"], decision["node"]) == (outcome, "a")
    assert decision["failedPlugin"] == "Licence"
    assert "no licence" in decision["message"]


def test_a_pod_at_permit_shows_while_it_waits():
    class Gang(Plugin):
        def permit(self, state, pod, node_name):
            return Status.wait(30)

    cluster, recorder = recorded(node("a"), pod("cart"), plugins=[Gang])
    assert [each["outcome"] for each in history(recorder, "cart")] == ["waiting"]

    cluster.run_for(seconds=30.5)

    first = history(recorder, "cart")[-1]
    assert (first["outcome"], first["failedPlugin"]) == ("unschedulable", "Gang")
    assert first["bindingSeconds"] == 30


def test_a_preemption_names_its_victims():
    _, recorder = recorded(node("a"), pod("batch", cpu=4, on="a"), pod("web", cpu=4, priority=9))

    first = history(recorder, "web")[-1]

    assert (first["outcome"], first["nominatedNode"]) == ("preempts", "a")
    assert first["victims"] == ["default/batch"]


def test_history_is_found_by_victim_and_by_node():
    nodes = node("a"), node("b", taints=["gpu:NoSchedule"])
    placed = pod("batch", cpu=4, on="a", priority=2), pod("web", cpu=4, priority=9)
    cluster, recorder = recorded(*nodes, *placed, pod("huge", cpu=99))
    cluster.run_for(seconds=60)

    def found(**query):
        decisions = recorder.decisions(RecordQuery(**query))["decisions"]
        return [(each["pod"], each["outcome"]) for each in decisions]

    [why] = recorder.decisions(RecordQuery(victim="default/batch"))["decisions"]
    assert (why["pod"], why["priority"]) == ("default/web", 9)
    assert (why["victimPriorities"], why["obstacles"]) == (
        {"default/batch": 2},
        ("Insufficient cpu",),
    )
    assert found(node="a") == [("default/web", "bound"), ("default/web", "preempts")]
    assert found(node="b") == found(victim="default/web") == found(namespace="def") == []


def test_the_whole_queue_is_grouped_by_cause_whatever_the_limit_on_pods():
    class Odd(Plugin):
        def pre_filter(self, state, pod, nodes):
            return Status.error("no data") if pod.name == "odd" else None

        def permit(self, state, pod, node_name):
            return Status.wait(30)

    owned = {"metadata": {"ownerReferences": [{"kind": "Job", "name": "j", "controller": True}]}}
    large = [pod(f"large-{index}", cpu=5 + index).patched(owned) for index in range(9)]
    _, recorder = recorded(node("a"), *large, pod("odd"), pod("held"), plugins=[Odd])

    first, *others = recorder.queue(RecordQuery(limit=5))["causes"]

    assert first == {
        "outcome": "unschedulable",
        "reasons": ["Insufficient cpu"],
        "rejectedBy": ["NodeResourcesFit"],
        "workloads": {"default/job/j": 9},
        "example": "default/large-0",
    }
    assert {each["example"]: each["outcome"] for each in others} == {
        "default/odd": "error",
        "default/held": "under-way",
    }
    assert recorder.queue(RecordQuery(workload="default/job/j"))["causes"] == [first]
    assert recorder.decisions(RecordQuery(workload="default/job/j"))["total"] == 9


def test_records_go_back_to_the_takeover_or_to_the_last_one_dropped():
    role = Role(None, "other_1")
    cluster, recorder = recorded(node("a"), role=lambda: role, max_bytes=4_000)

    def replica():
        found = recorder.decisions(RecordQuery())["replica"]
        return found["standby"], found["leader"], found["recordedSince"]

    assert replica() == (True, "other_1", None)
    role = Role(7, "this_1")
    cluster.run_for(seconds=20).add(pod("first"))
    cluster.run_for(seconds=10)
    assert replica() == (False, "this_1", "2025-01-01T00:00:07.000Z")
    cluster.add(pod("second"), pod("third"))
    cluster.run()
    assert replica()[2] == "2025-01-01T00:00:20.000Z"


def test_the_queue_shows_who_waits_and_why():
    gated = pod("gated", priority=5, spec={"schedulingGates": [{"name": "example.com/quota"}]})
    cluster, recorder = recorded(node("a"), pod("huge", cpu=99), gated, pod("fits"))
    cluster.run_for(seconds=7)

    queue = recorder.queue(RecordQuery())

    assert queue["pending"] == {"active": 0, "backoff": 0, "unschedulable": 1, "gated": 1}
    assert [
        (each["pod"], each["place"], each["rejectedBy"], each["waitedSeconds"])
        for each in queue["pods"]
    ] == [
        ("default/gated", "gated", ["SchedulingGates"], 7),
        ("default/huge", "unschedulable", ["NodeResourcesFit"], 7),
    ]
    assert (
        recorder.queue(RecordQuery(limit=1))["total"],
        len(recorder.queue(RecordQuery(limit=1))["pods"]),
    ) == (2, 1)
    assert recorder.queue(RecordQuery("default/huge"))["pods"] == queue["pods"][1:]
    assert recorder.queue(RecordQuery("default/fits"))["pods"] == []


def test_pods_that_fit_do_not_push_out_one_that_does_not():
    fitting = [pod(f"p{index}") for index in range(60)]
    _, recorder = recorded(node("a"), node("b"), pod("huge", cpu=99), *fitting, max_bytes=40_000)

    assert [len(history(recorder, name)) for name in ("huge", "p0", "p59")] == [1, 0, 1]


def bytes_held(recorder):
    seen, size = set(), 0
    reached = [each for name, each in vars(recorder).items() if name not in ("_scheduler", "_now")]
    while reached:
        each = reached.pop()
        if id(each) not in seen and not isinstance(each, type | ModuleType | FunctionType):
            seen.add(id(each))
            size += sys.getsizeof(each)
            reached += gc.get_referents(each)
    return size


@pytest.mark.parametrize("fits", [True, False])
def test_memory_is_bounded_in_bytes_though_each_node_has_its_own_reason(fits):
    nodes = [
        node(f"node-{index}", cpu=index + 1, taints=[] if fits else [f"team=é{index}:NoSchedule"])
        for index in range(150)
    ]
    pods = [pod(f"pod-{index}", cpu="10m") for index in range(100)]
    cluster, recorder = recorded(*nodes, *pods, max_bytes=200_000)
    for each in pods:
        cluster.delete(Pod, each.name)
    cluster.run()

    assert 5 < recorder.decisions(RecordQuery())["total"] < 100
    assert 50_000 < bytes_held(recorder) < 110_000


def test_another_thread_can_read_while_pods_are_scheduled():
    cluster, recorder = recorded(node("a", pods=150), node("b"), max_bytes=100_000)
    metrics = cluster._simulation.scheduler.metrics
    done, faults, reads = threading.Event(), [], []

    def read():
        try:
            while not done.is_set() or not reads:
                recorder.decisions(RecordQuery(limit=1)), recorder.queue(RecordQuery(limit=1))
                reads.append("scheduler_pending_pods{" in metrics.exposition())
        except Exception as error:
            faults.append(error)

    interval, reader = sys.getswitchinterval(), threading.Thread(target=read)
    sys.setswitchinterval(1e-5)
    reader.start()
    try:
        cluster.add(*(pod(f"p{index}") for index in range(400)))
        cluster.run()
    finally:
        done.set()
        reader.join()
        sys.setswitchinterval(interval)

    assert (faults, set(reads)) == ([], {True})
