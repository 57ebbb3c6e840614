"""Wake-ups that kube-scheduler leaves to its five-minute flush, on the real control plane."""

from kubesched.sandbox import wait_until
from tests.support.plane import node, pod, scheduled_condition, wait_for_node
from tests.support.run import start_kubesched
from tests.support.topology import term


def required(kind, *terms):
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": list(terms)}}


def assert_deleting_a_binds_b(client, a, b, reason):
    def message():
        return (scheduled_condition(client.get("Pod", "b")) or {}).get("message", "")

    client.create(a)
    client.create(b)
    wait_until(lambda: reason in message(), f"b to be refused with {reason!r}")
    client.delete("Pod", "a")
    assert wait_for_node(client, "b") == "open"
    client.delete("Pod", "b")


def test_deleting_the_pod_in_the_way_binds_the_one_that_waits(plane):
    client = plane.client
    client.create_many([node("open"), node("cordoned", unschedulable=True)])
    start_kubesched(plane)

    assert_deleting_a_binds_b(
        client,
        pod("a", nodeName="open", affinity=required("podAntiAffinity", term("b"))),
        pod("b", labels={"app": "b"}),
        "didn't satisfy existing pods anti-affinity rules",
    )
    assert_deleting_a_binds_b(
        client,
        pod("a", nodeName="open", labels={"app": "a"}),
        pod("b", affinity=required("podAntiAffinity", term("a"), term("other"))),
        "didn't match pod anti-affinity rules",
    )
    assert_deleting_a_binds_b(
        client,
        pod("a", nodeName="cordoned", labels={"app": "ring"}),
        pod("b", labels={"app": "ring"}, affinity=required("podAffinity", term("ring"))),
        "didn't match pod affinity rules",
    )
