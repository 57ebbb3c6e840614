"""Hints that hear only of their pod's namespace, of what it names, or of the nodes it could use."""

import pytest

from kubesched import Action, Hint, Node, Pod, Status
from kubesched.scheduler import scheduler
from kubesched.testing import Cluster, node, pod
from tests.support.scripted import scripted
from tests.support.topology import HOST


@pytest.mark.parametrize(
    ("same_namespace", "namespace", "attempts"),
    [(True, "default", 2), (True, "other", 1), (False, "other", 2)],
)
def test_it_wakes_a_pod_for_its_own_namespace_alone(same_namespace, namespace, attempts):
    hints = [Hint(Pod, Action.ADD, same_namespace=same_namespace)]
    plugin = scripted("X", filter_node=Status.unresolvable("x"), events_to_register=hints)
    with Cluster(node("n"), pod("p"), plugins=[plugin]).run() as cluster:
        bound = pod("q", spec={"nodeName": "n"})
        cluster.add(bound.patched({"metadata": {"namespace": namespace}}))
        assert cluster.run_for(20).attempts("p") == attempts


def refuse(self, state, pod, node):
    return Status.unresolvable("x") if node.name == "never" else Status.unschedulable("x")


@pytest.mark.parametrize(
    ("same_node", "left", "attempts"), [(True, "full", 2), (True, "never", 1), (False, "never", 2)]
)
def test_a_pod_that_leaves_wakes_only_pods_that_could_use_its_node(same_node, left, attempts):
    hints = [Hint(Pod, Action.DELETE, same_node=same_node)]
    plugin = scripted("X", filter_node=refuse, events_to_register=hints)
    other = pod("q", on=left)
    with Cluster(node("never"), node("full"), other, pod("p"), plugins=[plugin]).run() as cluster:
        cluster.delete(Pod, "q")
        assert cluster.run_for(20).attempts("p") == attempts


@pytest.mark.parametrize(("leaving", "rechecks"), [("lower", 0), ("equal", 1)])
def test_a_pod_that_preemption_could_do_without_wakes_nobody(leaving, rechecks, monkeypatch):
    asked, recheck = [], scheduler.recheck
    monkeypatch.setattr(scheduler, "recheck", lambda queued: asked.append(1) or recheck(queued))
    running = [
        pod(name, cpu=2, priority=rank, on="n") for rank, name in enumerate(["lower", "equal"])
    ]
    with Cluster(node("n", cpu=4), *running, pod("p", cpu=3, priority=1)).run_for(20) as cluster:
        cluster.delete(Pod, leaving)
        cluster.run_for(100)
    assert len(asked) == rechecks


def test_a_lower_pod_does_wake_one_that_needs_another_lower_pod_beside_it():
    term = {"labelSelector": {"matchLabels": {"app": "peer"}}, "topologyKey": HOST}
    near = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    running = pod("peer", labels={"app": "peer"}, on="n"), pod("large", cpu=2, on="n")
    waiting = pod("p", cpu=3, priority=1, spec={"affinity": near})
    with Cluster(node("n", cpu=4), *running, waiting).run_for(20) as cluster:
        cluster.delete(Pod, "large")
        assert "p" in cluster.run_for(60).pods_on("n")


def test_a_term_that_looks_into_another_namespace_hears_of_its_pods():
    term = {"labelSelector": {}, "topologyKey": HOST, "namespaces": ["other"]}
    near = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    with Cluster(node("n"), pod("p", spec={"affinity": near})).run_for(20) as cluster:
        cluster.add(pod("q", namespace="other", on="n"))
        assert "p" in cluster.run_for(20).pods_on("n")


def test_the_pods_of_a_node_that_is_gone_wake_nobody():
    hints = [Hint(Pod, Action.DELETE, same_node=True)]
    plugin = scripted("X", filter_node=refuse, events_to_register=hints)
    objects = node("full"), node("lost"), pod("q", on="lost"), pod("p")
    with Cluster(*objects, plugins=[plugin]).run() as cluster:
        cluster.delete(Node, "lost")
        assert cluster.run_for(100).attempts("p") == 1
        assert cluster.pods_on("lost") == []


def test_a_node_that_takes_the_row_of_a_useless_one_still_wakes_the_pod():
    useless, other = node("a", taints=["no:NoSchedule"]), pod("q", cpu=1, on="b")
    with Cluster(useless, node("b", cpu=1), other, pod("p", cpu=1)).run() as cluster:
        cluster.delete(Node, "a")
        cluster.delete(Pod, "q")
        assert cluster.run_for(20).pods_on("b") == ["p"]


def wanted_node(each):
    return [each.labels["wants"]]


def waiting_for_nodes(*pods, names=wanted_node):
    hints = [Hint(Node, Action.ADD, names=names)]
    plugin = scripted("X", filter_node=Status.unresolvable("x"), events_to_register=hints)
    return Cluster(node("n"), *pods, plugins=[plugin]).run()


def test_an_object_wakes_only_the_pods_that_name_it():
    with waiting_for_nodes(*(pod(name, labels={"wants": name}) for name in "ab")) as cluster:
        cluster.add(node("b"))
        cluster.run_for(20)
        assert [cluster.attempts(name) for name in "ab"] == [1, 2]


@pytest.mark.parametrize("names", [wanted_node, lambda _: "other", lambda _: None])
def test_a_pod_whose_names_cannot_be_had_hears_of_every_object(names):
    with waiting_for_nodes(pod("p"), names=names) as cluster:
        cluster.add(node("b"))
        assert cluster.run_for(20).attempts("p") == 2


def test_a_pod_that_changes_hears_of_the_object_that_it_names_now():
    with waiting_for_nodes(pod("p", labels={"wants": "a"})) as cluster:
        cluster.patch(Pod, "p", {"metadata": {"labels": {"wants": "b"}}})
        before = cluster.run_for(20).attempts("p")
        cluster.add(node("a"))
        assert cluster.run_for(20).attempts("p") == before
        cluster.add(node("b"))
        assert cluster.run_for(20).attempts("p") == before + 1


def test_an_object_costs_no_call_for_the_pods_that_name_others():
    asked = []
    pods = (pod(f"p{index}", labels={"wants": f"n{index}"}) for index in range(20))

    def names(each):
        asked.append(each.name)
        return wanted_node(each)

    with waiting_for_nodes(*pods, names=names) as cluster:
        asked.clear()
        cluster.add(node("n7"))
        cluster.run_for(20)
    assert set(asked) == {"p7"}
