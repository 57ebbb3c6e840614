"""Quotas on counts and on pods that are stuck, and changes that admission refuses."""

from contextlib import closing

import pytest

from kubesched.manifests import load
from tests.support.controllers import World
from tests.support.manifests import dumped, manifest, node, of_kind, pod, pod_spec, workload


def quota(hard, used=()):
    return dumped(manifest("ResourceQuota", "q", spec={"hard": hard}, status={"used": dict(used)}))


def other(name, kind="Secret", api_version="v1"):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}


@pytest.mark.parametrize(
    ("kind", "api_version", "resource"),
    [
        ("CronJob", "batch/v1", "cronjobs.batch"),
        ("Ingress", "networking.k8s.io/v1", "ingresses.networking.k8s.io"),
        ("NetworkPolicy", "networking.k8s.io/v1", "networkpolicies.networking.k8s.io"),
        ("Gateway", "example.com/v1", "gateways.example.com"),
    ],
)
def test_any_kind_is_counted_and_an_update_adds_nothing(kind, api_version, resource):
    a, b = (other(name, kind, api_version) for name in "ab")
    (refusal,) = load([[quota({f"count/{resource}": 1}), dumped(a), a, b]]).refused
    assert str(refusal).startswith(f"{kind} default/b is refused: exceeded quota: q")


@pytest.mark.parametrize(("used", "entries"), [(1, 0), (2, 1)])
def test_a_count_that_the_dump_cannot_settle_is_unchecked(used, entries):
    loaded = load([[quota({"secrets": 2}, {"secrets": used}), other("a")]])
    assert loaded.refused == []
    assert [each["kind"] for each in loaded.unchecked].count("ResourceQuota") == entries


def test_a_refused_update_leaves_the_dumped_object():
    def web(resources):
        return workload("Deployment", "web", pod_spec(resources=resources))

    full = quota({"count/deployments.apps": 1})
    assert load([[full, dumped(web(None)), web({"limits": {"a.io/gpu": 1}})]]).refused == []
    loaded = load([[full, dumped(web(None)), web({"requests": {"a.io/gpu": 1}})]])
    assert [each.kind for each in loaded.refused] == ["Deployment"]
    kept = of_kind(loaded.objects, "Deployment")["web"]
    assert not loaded.is_new(kept)
    assert not kept.spec.template.spec.containers[0].resources.requests


def test_a_quota_on_replica_sets_stops_a_rollout_until_it_is_raised(tmp_path):
    limit = quota({"count/replicasets.apps": 1})
    with closing(World(tmp_path, node("a"), limit, workload("Deployment", "web"))) as world:
        world.apply(workload("Deployment", "web", pod_spec(image="app:2")))
        assert world.running() == {"app:1": 1}
        assert "count/replicasets.apps=1" in world.findings.refused[0].reason
        world.apply(quota({"count/replicasets.apps": 2}))
        assert (world.running(), world.findings.refused) == ({"app:2": 1}, [])


@pytest.mark.parametrize(("name", "refused"), [("requests.cpu", 0), ("pods", 0), ("count/pods", 1)])
def test_a_pod_past_its_grace_period_is_only_counted_as_an_object(name, refused):
    stuck = dumped(pod("old", cpu=1, meta={"deletionTimestamp": "2025-01-01T00:00:00Z"}))
    assert len(load([[quota({name: 1}), stuck, pod("new", cpu=1)]]).refused) == refused


def test_relaxing_a_namespace_lets_its_refused_pods_in(tmp_path):
    def namespace(level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        return manifest("Namespace", "default", meta={"labels": labels})

    agent = workload("DaemonSet", "agent", pod_spec(hostPID=True))
    with closing(World(tmp_path, node("a"), agent, namespace("baseline"))) as world:
        assert "host namespaces (hostPID)" in world.findings.refused[0].reason
        world.apply(namespace("privileged"))
        assert (world.running(), world.findings.refused) == ({"app:1": 1}, [])


def test_a_pod_that_gets_stuck_on_a_dead_node_gives_back_its_quota(world):
    cluster = world(node("a"), quota({"pods": 1}), workload("Deployment", "web"))
    cluster.apply(node("b"))
    cluster.apply(
        node("a", taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}])
    )
    assert (len(cluster.pods), cluster.running(), cluster.findings.refused) == (2, {"app:1": 1}, [])


def test_a_workload_that_arrives_past_a_count_is_itself_said_to_be_refused(tmp_path):
    with closing(World(tmp_path, node("a"), quota({"count/deployments.apps": 0}))) as world:
        world.apply(workload("Deployment", "web"))
        (refusal,) = world.findings.refused
        assert str(refusal).startswith("Deployment default/web is refused: exceeded quota: q")
