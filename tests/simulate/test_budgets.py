"""Budgets and evictions, by the rules of the disruption controller and of the eviction API."""

import pytest

from kubesched.objects import Selector
from tests.support.manifests import dumped, node, pod_spec, workload
from tests.support.whatif import budget, running

NODES = [node(name, cpu=8) for name in "ab"]
UNREADY = {"conditions": [{"type": "Ready", "status": "False"}]}
DRAIN = ("--drain=a", "--fail-on-pending")


def web(*nodes, owner="ReplicaSet/web", unready=(), **spec):
    return [
        running(
            f"web-{n}", on, owner=owner, app="web", status=UNREADY if n in unready else (), **spec
        )
        for n, on in enumerate(nodes)
    ]


def with_status(raw, expected, desired, healthy, allowed, **more):
    figures = {"expectedPods": expected, "desiredHealthy": desired, "currentHealthy": healthy}
    return dumped(raw) | {"status": figures | {"disruptionsAllowed": allowed} | more}


def figures(cluster):
    status = cluster.find("PodDisruptionBudget", "web").raw["status"]
    keys = ("expectedPods", "desiredHealthy", "currentHealthy", "disruptionsAllowed")
    return tuple(status.get(key, 0) for key in keys)


def drained(cli, objects, *flags):
    drain = cli.json("simulate", [*NODES, *objects], *DRAIN, *flags)["drain"]
    return len(drain["evicted"]), sum(len(each["pods"]) for each in drain["blocked"])


@pytest.mark.parametrize(
    ("owner", "spec", "expected"),
    [
        ("ReplicaSet/web", {"minAvailable": 2}, (4, 2, 3, 1)),
        ("ReplicaSet/web", {"minAvailable": "51%"}, (4, 3, 3, 0)),
        ("StatefulSet/web", {"maxUnavailable": "26%"}, (4, 2, 3, 1)),
        ("ReplicaSet/web", {"maxUnavailable": 9}, (4, 0, 3, 3)),
        ("Job/web", {"minAvailable": 2}, (4, 2, 3, 1)),
        ("Job/web", {"minAvailable": "10%"}, (0, 0, 0, 0)),
        ("DaemonSet/web", {"maxUnavailable": 3}, (0, 0, 0, 0)),
        (None, {"minAvailable": 2}, (4, 2, 3, 1)),
        (None, {"maxUnavailable": 3}, (0, 0, 3, 0)),
    ],
)
def test_the_figures_for_each_form_and_owner(owner, spec, expected, world):
    pods = web(*"aabb", owner=owner, unready=[0])
    assert figures(world(*NODES, *pods, budget("web", "web", **spec))) == expected


@pytest.mark.parametrize("origin", ["new", "dumped", "repeated"])
def test_a_budget_follows_the_replicas(origin, world):
    rule = budget("web", "web", maxUnavailable=1)
    first = [*NODES, workload("Deployment", "web", pod_spec(cpu=4), replicas=2), rule]
    dump = world(*first).dump()
    cluster = world(*{"new": first, "dumped": dump, "repeated": [*dump, rule]}[origin])
    assert figures(cluster) == (2, 1, 2, 1)
    cluster.apply(workload("Deployment", "web", pod_spec(cpu=4), replicas=6))
    assert figures(cluster) == (6, 5, 4, 0)
    cluster.apply(workload("Deployment", "web", pod_spec(cpu=4, image="app:2"), replicas=1))
    assert figures(cluster) == (1, 0, 1, 1)


@pytest.mark.parametrize(
    ("status", "evicted"),
    [
        pytest.param(None, 0, id="nothing shows that it scales"),
        pytest.param((2, 1, 2, 1), 1, id="the server counted its replicas"),
        pytest.param((3, 2, 2, 0), 0, id="it asks for more than it has"),
    ],
)
def test_a_custom_owner_scales_only_if_the_dump_shows_it(status, evicted, cli):
    pods, rule = web("a", "b", owner="Fleet/web"), budget("web", "web", maxUnavailable=1)
    for each in pods:
        each["metadata"]["ownerReferences"][0]["apiVersion"] = "example.com/v1"
    objects = [*pods, with_status(rule, *status), rule] if status else [*pods, rule]
    assert drained(cli, objects) == (evicted, 1 - evicted)


@pytest.mark.parametrize(
    ("spec", "phase", "evicted"),
    [
        pytest.param({"minAvailable": 1}, "Running", 1, id="enough are healthy"),
        pytest.param({"minAvailable": 2}, "Running", 0, id="too few are healthy"),
        ({"minAvailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow"}, "Running", 1),
        pytest.param({"minAvailable": 2}, "Pending", 1, id="it never started"),
        pytest.param({}, "Running", 0, id="none is desired"),
    ],
)
def test_whether_an_unready_pod_may_go(spec, phase, evicted, cli):
    pods = web("a", "b", unready=[0])
    pods[0]["status"]["phase"] = phase
    assert drained(cli, [*pods, budget("web", "web", **spec)]) == (evicted, 1 - evicted)


def test_an_unready_pod_goes_once_enough_others_are_healthy(cli):
    objects = [*web("a", "b", unready=[0]), budget("web", "web", minAvailable=2)]
    third = running("extra", "b", app="web")
    assert drained(cli, objects, cli.scenario({"at": "1m", "apply": third})) == (1, 0)


def test_a_stale_status_neither_opens_nor_shuts_a_budget(cli):
    for least, allowed, result in ((2, 1, (0, 1)), (1, 0, (1, 0))):
        rule = with_status(budget("web", "web", minAvailable=least), 2, 1, 1 + allowed, allowed)
        assert drained(cli, [*web("a", "b"), rule]) == result


def test_a_disrupted_pod_counts_as_unhealthy_for_two_minutes(cli):
    disrupted = {"web-1": "2025-01-01T00:00:00Z", "gone": "2025-01-01T00:00:00Z"}
    rule = with_status(budget("web", "web", minAvailable=1), 2, 1, 1, 0, disruptedPods=disrupted)
    assert drained(cli, [*web("a", "b"), rule], "--until=119s") == (0, 1)
    assert drained(cli, [*web("a", "b"), rule]) == (1, 0)


def test_a_drain_goes_on_when_the_second_budget_of_a_pod_is_deleted(cli):
    objects = [*web("a", "b"), *(budget(name, "web", minAvailable=1) for name in ("web", "too"))]
    delete = {"at": "1m", "delete": {"kind": "PodDisruptionBudget", "name": "too"}}
    assert drained(cli, objects) == (0, 1)
    assert drained(cli, objects, cli.scenario(delete)) == (1, 0)


def test_work_does_not_grow_with_budgets_times_pods(cli, monkeypatch):
    matches, calls = Selector.matches, []
    monkeypatch.setattr(Selector, "matches", lambda *given: calls.append(1) or matches(*given))

    def work(size):
        calls.clear()
        pods = [running(f"p{n}", "a", owner=f"ReplicaSet/p{n}") for n in range(size)]
        rules = [budget(f"p{n}", f"p{n}", maxUnavailable=1) for n in range(size)]
        assert drained(cli, [*pods, *rules]) == (size, 0)
        return len(calls)

    assert work(80) <= 5 * work(20)


def test_a_drain_names_the_data_that_it_loses_and_the_pods_that_ask_to_stay(cli):
    def annotated(name, key, value):
        started = {"startTime": "2025-06-01T00:00:00Z" if name == "old" else "2025-06-02T00:00:00Z"}
        return running(
            name, "a", owner="ReplicaSet/x", meta={"annotations": {key: value}}, status=started
        )

    volumes = [{"name": "tmp", "emptyDir": {}}, {"name": "etc", "configMap": {"name": "etc"}}]
    objects = [
        *web("a", "b", volumes=volumes),
        annotated("ca", "cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
        annotated("free", "cluster-autoscaler.kubernetes.io/safe-to-evict", "true"),
        annotated("karpenter", "karpenter.sh/do-not-disrupt", "true"),
        annotated("old", "karpenter.sh/do-not-disrupt", "1h"),
        annotated("young", "karpenter.sh/do-not-disrupt", "1h"),
    ]
    drain = cli.json("simulate", [*NODES, *objects], *DRAIN)["drain"]
    assert drain["emptyDirs"] == [{"pod": "default/web-0", "volumes": ["tmp"]}]
    protected = [each["pod"].removeprefix("default/") for each in drain["protected"]]
    assert protected == ["ca", "karpenter", "young"]
