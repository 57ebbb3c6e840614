"""When a Job fails, and when it replaces a pod."""

import pytest

from kubesched import InputError
from kubesched.manifests import load
from kubesched.manifests.pod_templates import JOB_INDEX
from tests.support.manifests import node, pod, pod_spec, workload

INDEXED = {"completionMode": "Indexed", "completions": 8, "parallelism": 8}


def job(*rules, **spec):
    policy = {"podFailurePolicy": {"rules": list(rules)}} if rules else {}
    return workload("Job", "j", pod_spec(cpu="100m", restartPolicy="Never"), **policy, **spec)


def disrupted(action):
    return {"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}


def exits(action, operator, *values, **more):
    return {"action": action, "onExitCodes": {"operator": operator, "values": values, **more}}


def failure(cluster):
    return " ".join(each.reason for each in cluster.findings.stalled if each.new)


def of_index(cluster, index):
    return [each for each in cluster.pods.values() if each.annotations[JOB_INDEX] == str(index)]


def lose(cluster, how):
    if how == "evicted":
        cluster.evict(cluster.created[0])
    elif how == "preempted":
        cluster.apply(pod("urgent", cpu=4, priority=10))
    else:
        cluster.remove(cluster.find("Node", "a"))


@pytest.mark.parametrize("how", ["evicted", "preempted", "node lost"])
@pytest.mark.parametrize(
    ("action", "limit", "why"),
    [("FailJob", 6, "FailJob"), ("Count", 0, "backoffLimit"), ("Count", 1, ""), ("Ignore", 0, "")],
)
def test_a_rule_decides_what_a_disruption_does(how, action, limit, why, world):
    cluster = world(node("a"), job(disrupted(action), backoffLimit=limit))
    lose(cluster, how)
    assert why in failure(cluster)
    assert bool(why) == bool(failure(cluster))
    assert sum(name.startswith("j-") for name in cluster.pods) == (0 if why else 1)


@pytest.mark.parametrize(
    ("rule", "how", "fails"),
    [
        (exits("FailJob", "NotIn", 1), "evicted", True),
        (exits("FailJob", "In", 137), "evicted", True),
        (exits("FailJob", "NotIn", 137, 143), "evicted", False),
        (exits("FailJob", "In", 143, containerName="other"), "evicted", False),
        (exits("FailJob", "NotIn", 1), "node lost", False),
    ],
)
def test_a_rule_on_exit_codes_sees_the_signal_that_stops_a_pod(rule, how, fails, world):
    cluster = world(node("a"), job(rule, disrupted("Ignore")))
    lose(cluster, how)
    assert bool(failure(cluster)) == fails


def test_a_plain_deletion_is_no_disruption(world):
    cluster = world(node("a"), job(disrupted("Ignore"), backoffLimit=0))
    cluster.delete(cluster.created[0])
    assert "backoffLimit" in failure(cluster)


@pytest.mark.parametrize(("policy", "pods"), [("Failed", 1), ("TerminatingOrFailed", 2)])
def test_a_job_that_waits_for_a_pod_on_a_dead_node_is_stalled(policy, pods, world):
    cluster = world(node("a"), job(podReplacementPolicy=policy))
    cluster.apply(node("b"))
    cluster.apply(
        node("a", taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}])
    )
    assert len(cluster.pods) == pods
    assert ("never finishes terminating" in failure(cluster)) == (policy == "Failed")


def test_a_failed_job_stops_its_other_pods(world):
    cluster = world(node("a"), job(parallelism=3, backoffLimit=0))
    cluster.evict(cluster.created[0])
    assert (cluster.pods, len(cluster.created)) == ({}, 3)


def test_each_index_has_its_own_limit_which_survives_a_dump(world):
    cluster = world(node("a"), job(**INDEXED, backoffLimitPerIndex=1))
    for each in list(cluster.created):
        cluster.evict(each)
    assert (failure(cluster), len(cluster.pods)) == ("", 8)
    for later in (world(*cluster.dump()), cluster):
        later.evict(*of_index(later, 3))
        assert "index 3 lost more pods than its backoffLimitPerIndex of 1" in failure(later)
        assert (len(later.pods), of_index(later, 3)) == (7, [])


def test_too_many_failed_indexes_stop_the_job(world):
    spec = INDEXED | {"backoffLimitPerIndex": 5, "maxFailedIndexes": 1}
    cluster = world(node("a"), job(disrupted("FailIndex"), **spec))
    cluster.evict(*of_index(cluster, 0))
    assert ("FailIndex" in failure(cluster), len(cluster.pods)) == (True, 7)
    cluster.evict(*of_index(cluster, 1))
    assert ("maxFailedIndexes" in failure(cluster), len(cluster.pods)) == (True, 0)


@pytest.mark.parametrize(
    ("given", "at_once"),
    [(job(), True), (job(podReplacementPolicy="Failed"), False), (job(disrupted("Count")), False)],
)
def test_a_terminating_pod_is_replaced_as_the_policy_says(given, at_once, world):
    cluster = world(node("a"), given)
    cluster.pause_after = 20
    cluster.evict(cluster.created[0])
    assert len(cluster.created) == 1 + at_once
    cluster.apply(node("b"))
    assert (len(cluster.created), len(cluster.pods), failure(cluster)) == (2, 1, "")


@pytest.mark.parametrize(("manager", "pods"), [("kubernetes.io/job-controller", 1), ("a.io/b", 0)])
def test_a_job_of_another_manager_makes_no_pods_and_is_named(manager, pods, world):
    assert len(world(node("a"), job(managedBy=manager)).pods) == pods
    assert len(load([job(managedBy=manager)]).unexpanded) == 1 - pods


@pytest.mark.parametrize("given", [job(disrupted("FailIndex")), job(backoffLimitPerIndex=1)])
def test_a_policy_that_needs_indexes_is_refused_without_them(given):
    with pytest.raises(InputError, match=r"Job default/j: spec\."):
        load([given])
