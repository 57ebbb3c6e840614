"""The flight recorder, on virtual time."""

import gc
import json
import sys
import threading
from types import FunctionType, ModuleType

import pytest

from kubesched import Plugin, Status
from kubesched.explain.flight_recorder import Recorder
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
    return json.loads(json.dumps(recorder.decisions(f"default/{name}")))["decisions"]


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


def test_the_queue_shows_who_waits_and_why():
    gated = pod("gated", priority=5, spec={"schedulingGates": [{"name": "example.com/quota"}]})
    cluster, recorder = recorded(node("a"), pod("huge", cpu=99), gated, pod("fits"))
    cluster.run_for(seconds=7)

    queue = recorder.queue()

    assert queue["pending"] == {"active": 0, "backoff": 0, "unschedulable": 1, "gated": 1}
    assert [
        (each["pod"], each["place"], each["rejectedBy"], each["waitedSeconds"])
        for each in queue["pods"]
    ] == [
        ("default/gated", "gated", ["SchedulingGates"], 7),
        ("default/huge", "unschedulable", ["NodeResourcesFit"], 7),
    ]
    assert (recorder.queue(limit=1)["total"], len(recorder.queue(limit=1)["pods"])) == (2, 1)
    assert recorder.queue("default/huge")["pods"] == queue["pods"][1:]
    assert recorder.queue("default/fits")["pods"] == []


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

    assert 5 < recorder.decisions()["total"] < 100
    assert 50_000 < bytes_held(recorder) < 110_000


def test_another_thread_can_read_while_pods_are_scheduled():
    cluster, recorder = recorded(node("a", pods=150), node("b"), max_bytes=100_000)
    metrics = cluster._simulation.scheduler.metrics
    done, faults, reads = threading.Event(), [], []

    def read():
        try:
            while not done.is_set() or not reads:
                recorder.decisions(limit=1), recorder.queue(limit=1)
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
