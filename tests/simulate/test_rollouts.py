"""Replicas that change during a rollout, and rollouts that a dump shows under way."""

from collections import Counter
from copy import deepcopy

import pytest

from kubesched.manifests.revisions import made_from, template_of
from tests.support.manifests import node, pod_spec, workload

NODES = [node(name, cpu=10) for name in "abc"]
TOO_BIG = pod_spec(image="app:2", cpu=99)


def images(cluster):
    return Counter(pod.spec.containers[0].image for pod in cluster.pods.values())


def web(replicas, template=None):
    strategy = {"rollingUpdate": {"maxSurge": 3, "maxUnavailable": 2}}
    return workload("Deployment", "web", template, replicas=replicas, strategy=strategy)


def test_the_old_version_gets_new_replicas_before_it_is_replaced(world):
    cluster = world(*world(*NODES, web(2)).dump(), web(10, TOO_BIG))
    assert images(cluster) == {"app:1": 8, "app:2": 5}


@pytest.mark.parametrize(("replicas", "old", "new"), [(15, 11, 7), (5, 3, 5), (0, 0, 0)])
def test_a_stalled_rollout_is_scaled_in_proportion(replicas, old, new, world):
    stalled = world(*world(*NODES, web(10)).dump(), web(10, TOO_BIG)).dump()
    assert images(world(*stalled, web(replicas, TOO_BIG))) == +Counter({"app:1": old, "app:2": new})


@pytest.mark.parametrize("kind", ["StatefulSet", "DaemonSet"])
def test_a_dumped_rollout_stays_stalled_until_its_pod_fits(kind, world):
    size = {"replicas": 3} if kind == "StatefulSet" else {}
    first = world(*NODES, workload(kind, "web", **size)).dump()
    dump = world(*first, workload(kind, "web", TOO_BIG, **size)).dump()
    cluster = world(*dump)
    assert (cluster.created, [each.new for each in cluster.findings.stalled]) == ([], [False])
    assert world(*dump, *(node(name, cpu=99) for name in "abc")).running() == {"app:2": 3}


def test_a_pod_below_the_partition_keeps_its_version_through_dumps_and_releases(world):
    def db(image):
        strategy = {"rollingUpdate": {"partition": 2}}
        return workload(
            "StatefulSet", "db", pod_spec(image=image), replicas=3, updateStrategy=strategy
        )

    running = world(*NODES, db("app:1"))
    running.apply(db("app:2"))
    running.apply(db("app:3"))
    for cluster in (world(*running.dump()), running):
        cluster.evict(cluster.pods["db-0"])
        assert cluster.running() == {"app:1": 2, "app:3": 1}


def surging(template=None):
    strategy = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    return workload("DaemonSet", "agent", template, updateStrategy=strategy)


def test_a_node_whose_daemon_cannot_start_uses_up_no_surge(world):
    dump = world(node("0-full", cpu=0), *NODES, surging(pod_spec(cpu=1))).dump()
    assert world(*dump, surging(pod_spec(image="app:2", cpu=1))).running() == {"app:2": 3}


@pytest.mark.parametrize(
    ("template", "kept"), [(pod_spec(image="app:2"), "app:2"), (TOO_BIG, "app:1")]
)
def test_a_surging_daemon_set_leaves_a_node_that_it_no_longer_tolerates(template, kept, world):
    dump = world(*NODES, surging()).dump()
    tainted = node("a", cpu=10) | {"spec": {"taints": [{"key": "x", "effect": "NoSchedule"}]}}
    cluster = world(*dump, tainted, surging(template))
    assert cluster.running() == {kept: 2}
    assert "a" not in {pod.spec.node_name for pod in cluster.pods.values()}


def test_a_daemon_tolerates_an_unreachable_node_for_ever_whatever_its_template_says(world):
    forever = {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}
    agent = surging(pod_spec(tolerations=[forever | {"tolerationSeconds": 5}]))
    cluster = world(NODES[0], agent)
    [pod] = cluster.pods.values()
    tolerations = pod.raw["spec"]["tolerations"]
    assert [each for each in tolerations if each["key"] == forever["key"]] == [forever]
    assert made_from(pod, template_of(cluster.find("DaemonSet", "agent")))


@pytest.mark.parametrize(("surge", "running"), [(1, {"app:1": 3}), (0, {"app:1": 2})])
def test_a_release_replaces_the_surge_pod_of_a_stalled_daemon_set(surge, running, world):
    stalled = world(*world(*NODES, surging()).dump(), surging(TOO_BIG)).dump()
    release = surging(pod_spec(image="app:3", cpu=1000))
    bounds = {"maxSurge": surge, "maxUnavailable": 1 - surge}
    release["spec"]["updateStrategy"]["rollingUpdate"] = bounds
    cluster = world(*stalled, release)
    [pending] = (pod for pod in cluster.pods.values() if not pod.spec.node_name)
    assert pending.raw["spec"]["containers"][0]["image"] == "app:3"
    assert cluster.running() == running


def test_a_daemon_set_dumped_before_its_first_new_pod_rolls_out(world):
    dump = world(*NODES, surging()).dump()
    [agent] = (obj for obj in dump if obj["kind"] == "DaemonSet")
    agent["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "A", "value": "1"}]
    agent["metadata"].pop("annotations", None)
    agent["status"] = {"desiredNumberScheduled": 3, "numberMisscheduled": 0}
    for pod in (obj for obj in dump if obj["kind"] == "Pod"):
        pod["spec"]["containers"][0]["env"] = [{"name": "A", "value": "1"}]
    assert len(world(*dump).created) == 3
    agent["status"]["updatedNumberScheduled"] = 3
    assert world(*dump).created == []


@pytest.mark.parametrize(("image", "created"), [("app:1", 0), ("app:2", 1)])
def test_a_daemon_that_the_status_does_not_count_is_old_only_if_it_differs(image, created, world):
    dump = world(NODES[0], surging()).dump()
    [agent] = (obj for obj in dump if obj["kind"] == "DaemonSet")
    [pod] = (obj for obj in dump if obj["kind"] == "Pod")
    agent["spec"]["template"]["spec"]["containers"][0]["image"] = image
    agent["metadata"].pop("annotations", None)
    agent["status"] = {"desiredNumberScheduled": 1, "numberMisscheduled": 0}
    pod["metadata"]["labels"]["controller-revision-hash"] = "second"
    older = deepcopy(pod)
    older["metadata"] |= {"name": "old", "uid": "old", "creationTimestamp": "1960-01-01T00:00:00Z"}
    older["metadata"]["labels"]["controller-revision-hash"] = "first"
    older["spec"]["containers"][0]["image"] = "app:0"
    cluster = world(*dump, older)
    assert (len(cluster.created), cluster.running()) == (created, {image: 1})
