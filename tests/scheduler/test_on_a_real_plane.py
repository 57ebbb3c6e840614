"""Preemption, extenders and requeueing, through `kubesched run`."""

from kubesched.sandbox import wait_until
from kubesched.testing import node, pod
from tests.support.extender import Extender, only, prefer
from tests.support.plane import placements, scheduled_condition, wait_for_node
from tests.support.run import start_kubesched

FAILED_ATTEMPT = "Unable to schedule pod"


def create(plane, *objects):
    plane.client.create_many([each.raw for each in objects])


def priority_classes(plane, *values):
    for value in values:
        head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        plane.client.create(head | {"metadata": {"name": f"p{value}"}, "value": value})


def ranked(name, priority, **fields):
    return pod(name, cpu=4, spec={"priorityClassName": f"p{priority}"}, **fields)


def wait_until_rejected(plane, name):
    return wait_until(lambda: scheduled_condition(plane.client.get("Pod", name)), f"{name} to fail")


def test_a_preemptor_spares_a_budget_with_an_empty_selector_evicts_and_binds(plane):
    client = plane.client
    priority_classes(plane, 1, 5, 9)
    client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "guarded"}})
    client.create(
        {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": "all", "namespace": "guarded"},
            "spec": {"selector": {}, "maxUnavailable": 0},
        }
    )
    start_kubesched(plane)
    create(plane, node("a"), node("b"))
    create(plane, ranked("one", 1, namespace="guarded", on="a"), ranked("five", 5, on="b"))
    create(plane, pod("huge", memory="50E", spec={"priorityClassName": "p9"}))
    assert "2 Insufficient memory" in wait_until_rejected(plane, "huge")["message"]
    create(plane, ranked("high", 9))

    wait_until(lambda: client.get("Pod", "five")["metadata"].get("deletionTimestamp"), "eviction")
    condition = client.get("Pod", "five")["status"]["conditions"][0]
    assert (condition["type"], condition["reason"]) == ("DisruptionTarget", "PreemptionByScheduler")
    wait_until(lambda: client.get("Pod", "high")["status"].get("nominatedNodeName") == "b", "b")
    note = f"Preempted by pod {client.get('Pod', 'high')['metadata']['uid']} on node b"
    wait_until(lambda: note in [each["message"] for each in client.list("Event")], "the event")

    client.delete("Pod", "five", grace=0)
    assert wait_for_node(client, "high") == "b"
    assert "deletionTimestamp" not in client.get("Pod", "one", "guarded")["metadata"]
    assert "nodeName" not in client.get("Pod", "huge")["spec"]


def test_an_extender_filters_scores_and_binds(plane):
    refusals = [{"Error": "not yet"}]

    def bind(request):
        if refusals:
            return refusals.pop()
        target = {"kind": "Node", "name": request["Node"]}
        binding = {"metadata": {"name": request["PodName"]}, "target": target}
        path = f"/api/v1/namespaces/default/pods/{request['PodName']}/binding"
        plane.client.request("POST", path, binding)
        return {}

    create(plane, node("a", cpu=64), node("b", cpu=32), node("c"))
    with Extender(filter=only("b", "c"), prioritize=prefer("c"), bind=bind) as extender:
        start_kubesched(plane, {"extenders": [extender.config()]})
        create(plane, pod("p", cpu=1))
        assert wait_for_node(plane.client, "p") == "c"
    assert [verb for verb, _ in extender.requests] == ["filter", "prioritize", "bind"] * 2


READS_ANNOTATIONS = """
from kubesched import Plugin, Status

class NoBusyNeighbour(Plugin):
    def filter_node(self, state, pod, node):
        if any(other.annotations.get("busy") == "yes" for other in node.pods):
            return Status.unschedulable("a neighbour is busy")
"""


def test_a_plugin_with_no_hints_hears_of_an_annotation_that_spread_skips(plane, tmp_path):
    (tmp_path / "busy.py").write_text(READS_ANNOTATIONS)
    spread = {
        "maxSkew": 1,
        "topologyKey": "topology.kubernetes.io/zone",
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    web = {"labels": {"app": "web"}}
    create(plane, node("a", zone="a"), node("b", zone="b"), pod("peer", on="a", **web))
    create(plane, pod("neighbour", annotations={"busy": "yes"}, on="b"))
    create(plane, pod("p", spec={"topologySpreadConstraints": [spread]}, **web))
    config = {"profiles": [{"plugins": {"multiPoint": {"enabled": [{"name": "NoBusyNeighbour"}]}}}]}
    start_kubesched(plane, config, ["--plugin", tmp_path / "busy.py"])
    message = wait_until_rejected(plane, "p")["message"]
    assert "1 a neighbour is busy, 1 node(s) didn't match pod topology spread" in message

    plane.client.patch("Pod", "neighbour", {"metadata": {"annotations": {"busy": "no"}}})
    assert wait_for_node(plane.client, "p") == "b"


def test_small_pods_that_leave_cost_the_large_ones_no_attempt(plane):
    client = plane.client
    create(plane, *(node(f"n{i}", cpu=8) for i in range(20)))
    create(plane, *(pod(f"big-{i}", cpu=4, on=f"n{i}") for i in range(20)))
    create(plane, *(pod(f"small-{i}", cpu="100m", on=f"n{i % 20}") for i in range(40)))
    create(plane, *(pod(f"waiting-{i}", cpu=8) for i in range(300)))
    scheduler = start_kubesched(plane, flags=["--v=2"])
    wait_until(lambda: scheduler.log().count(FAILED_ATTEMPT) == 300, "the first attempts")

    for i in range(40):
        client.delete("Pod", f"small-{i}", grace=0)
    client.delete("Pod", "big-7", grace=0)

    wait_until(lambda: "Successfully bound" in scheduler.log(), "a waiting pod to be bound")
    assert list(placements(client).values()).count("n7") == 1
    assert scheduler.log().count(FAILED_ATTEMPT) == 300
