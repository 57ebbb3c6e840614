"""Readiness, for rollouts and for the order of a scale-down."""

import math
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from kubesched.objects import Pod
from kubesched.simulate.controllers.deletion_order import DeletionOrder
from kubesched.simulate.readiness import is_ready
from tests.support.manifests import node, pod, pod_spec, workload

NODES = [node(name) for name in "abc"]
NOW = datetime(2026, 1, 1, tzinfo=UTC)
COST = "controller.kubernetes.io/pod-deletion-cost"
ONE_AT_A_TIME = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}


def unready(dump, *names):
    for each in dump:
        if each["kind"] == "Pod" and each["metadata"]["name"] in names:
            each["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    return dump


@pytest.mark.parametrize(
    ("status", "ready"),
    [
        ({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}, True),
        ({"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}, False),
        ({"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "True"}]}, False),
        ({"phase": "Unknown"}, False),
        ({"phase": "Succeeded"}, False),
        pytest.param({"phase": "Running"}, True, id="written by hand"),
        pytest.param({"phase": "Pending"}, True, id="new, and names its node"),
    ],
)
def test_which_pods_with_a_node_are_ready(status, ready):
    assert is_ready(Pod.from_dict(pod("p", nodeName="a") | {"status": status})) is ready


def test_an_unready_pod_holds_up_an_ordered_stateful_set(world):
    dump = unready(world(*NODES, workload("StatefulSet", "db", replicas=3)).dump(), "db-0")
    assert world(*dump).findings.stalled == []
    for change in (
        workload("StatefulSet", "db", replicas=4),
        workload("StatefulSet", "db", replicas=2),
        workload("StatefulSet", "db", pod_spec(image="app:2"), replicas=3),
    ):
        cluster = world(*dump, change)
        assert (cluster.created, cluster.findings.retired) == ([], [])
        assert [(s.waiting, s.new) for s in cluster.findings.stalled] == [(("default/db-0",), True)]
    cluster = world(*dump)
    cluster.evict(cluster.pods["db-2"])
    assert (cluster.created, [each.new for each in cluster.findings.stalled]) == ([], [True])


def test_a_rollout_takes_unready_pods_first(world):
    def web(image):
        return workload(
            "Deployment", "web", pod_spec(image=image), replicas=3, strategy=ONE_AT_A_TIME
        )

    first = world(*NODES, web("app:1"))
    broken = first.created[0].name
    cluster = world(*unready(first.dump(), broken), web("app:2"))
    assert cluster.findings.retired[0].name == broken
    assert cluster.running() == {"app:2": 3}


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
def test_a_rollout_waits_for_min_ready_seconds(kind, world):
    def web(image):
        template = pod_spec(image=image, terminationGracePeriodSeconds=0)
        spec = {"Deployment": {"strategy": ONE_AT_A_TIME}}.get(kind, {})
        size = {} if kind == "DaemonSet" else {"replicas": 3}
        return workload(kind, "web", template, minReadySeconds=100, **spec, **size)

    cluster = world(*world(*NODES, web("app:1")).dump(), web("app:2"))
    times = [each.metadata.creation_timestamp for each in cluster.created]
    assert [(each - times[0]).seconds for each in times] == [0, 100, 200]


def test_a_pod_is_unready_for_as_long_as_a_check_objects(world):
    def web(image):
        return workload("Deployment", "web", pod_spec(image=image), strategy=ONE_AT_A_TIME)

    cluster = world(*NODES, web("app:1"))
    cluster.kubelet.start_checks.append(lambda pod: "its volume is elsewhere")
    cluster.apply(web("app:2"))
    [(held, reason)] = cluster.findings.unready
    assert (cluster.running(), reason) == ({"app:1": 1}, "its volume is elsewhere")
    assert cluster.findings.stalled[0].waiting == (held.key,)
    cluster.kubelet.start_checks.clear()
    cluster.change(cluster.kubelet.retry, held)
    assert (cluster.running(), cluster.findings.unready) == ({"app:2": 1}, [])


def test_a_scale_down_empties_the_fullest_node_unless_the_set_has_no_owner(world):
    def left(kind):
        cluster = world(node("a"), workload(kind, "web", pod_spec(cpu=1), replicas=3))
        cluster.apply(node("b", cpu=2))
        cluster.apply(workload(kind, "web", pod_spec(cpu=1), replicas=6))
        cluster.apply(workload(kind, "web", pod_spec(cpu=1), replicas=2))
        return [each.spec.node_name for each in cluster.pods.values()]

    assert (left("Deployment"), left("ReplicaSet")) == (["b", "b"], ["a", "a"])


def replica(uid, on="a", phase="Running", ready=1000, age=5000, restarts=0, sidecar=0, cost=None):
    """`ready` and `age` are in seconds before now."""
    since = NOW - timedelta(seconds=ready or 0)
    meta = {"uid": uid, "creationTimestamp": NOW - timedelta(seconds=age)}
    meta["annotations"] = {} if cost is None else {COST: cost}
    status = {
        "phase": phase,
        "conditions": [{"type": "Ready", "status": str(bool(ready)), "lastTransitionTime": since}],
        "containerStatuses": [{"name": "app", "restartCount": restarts}],
        "initContainerStatuses": [{"name": "proxy", "restartCount": sidecar}],
    }
    proxy = {"name": "proxy", "restartPolicy": "Always"}
    return Pod.from_dict(
        pod(uid, meta=meta, nodeName=on, initContainers=[proxy]) | {"status": status}
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"on": "", "phase": "Pending", "cost": "9"}, {"phase": "Pending", "ready": None}),
        ({"phase": "Pending", "ready": None}, {"phase": "Unknown", "ready": None}),
        ({"phase": "Unknown", "ready": None}, {"ready": None, "cost": "-1"}),
        ({"ready": None, "cost": "9"}, {}),
        ({"cost": "-1"}, {"on": "crowded"}),
        pytest.param({"cost": "+5"}, {"cost": "1"}, id="a malformed cost is 0"),
        ({"on": "crowded"}, {"ready": 10}),
        ({"ready": 10}, {"restarts": 5}),
        ({"restarts": 1}, {"sidecar": 9}),
        ({"sidecar": 1}, {"age": 2000}),
        ({"age": 2000}, {}),
    ],
)
def test_each_rule_of_the_order_outranks_the_next(first, second):
    pods = [replica("z", **first), replica("y", **second)]
    related = [replica(f"other-{n}", on="crowded") for n in range(2)]
    for given in (pods, pods[::-1]):
        assert DeletionOrder(given, pods + related).take(1, NOW) == pods[:1]


@pytest.mark.parametrize("time", ["ready", "age"])
def test_times_within_a_factor_of_two_leave_it_to_the_uid(time):
    pods = [replica("b", **{time: 600}), replica("a", **{time: 1000})]
    assert DeletionOrder(pods, ()).take(1, NOW) == pods[1:]


@pytest.mark.parametrize("seed", range(20))
def test_the_kept_order_is_that_of_sorting_anew(seed):
    generator = random.Random(seed)
    ages = generator.sample(range(1, 900), 40)
    own = [replica(f"p{n}", generator.choice("abcdef"), ready=age) for n, age in enumerate(ages)]
    related, now = list(own), NOW
    order = DeletionOrder(own, related)

    def place(each):
        age = (now - each.condition("Ready").last_transition_time).total_seconds()
        crowding = Counter(other.spec.node_name for other in related)[each.spec.node_name]
        return -crowding, int(math.log2(age * 1e9)), each.uid

    while own:
        now += timedelta(seconds=generator.choice([0, 30, 200]))
        related.append(replica("new", generator.choice("abcdef")))
        order.related_changed(None, related[-1])
        expected = sorted(own, key=place)[: generator.randint(1, 3)]
        assert order.take(len(expected), now) == expected
        for each in expected:
            own.remove(each)
            related.remove(each)
            order.related_changed(each, None)
