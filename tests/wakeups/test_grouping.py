"""Replicas are judged once per event, even if each has a label of its own."""

import pytest

from kubesched import Pod
from kubesched.testing import Cluster, node, pod
from tests.support.topology import HOST, member, spread, term

INDEX = "batch.kubernetes.io/job-completion-index"


def replicas(count, **rules):
    return [member(f"w{i}", "job", cpu=4, labels={INDEX: str(i)}, **rules) for i in range(count)]


def repeller(name, index):
    against = {"labelSelector": {"matchLabels": {INDEX: index}}, "topologyKey": HOST}
    return member(name, "other", apart=[against], on="n")


@pytest.mark.parametrize(
    ("count", "rules"),
    [(2000, {}), (50, {"apart": [term("job")], "spreads": [spread("job", HOST)]})],
    ids=["plain", "spread"],
)
def test_the_pods_of_an_indexed_job_cost_one_hint_and_one_look_per_event(count, rules):
    small = [pod(f"small-{i}", cpu=1, on="n") for i in range(4)]
    cluster = Cluster(node("n"), *small, *replicas(count, **rules)).run()
    for i in range(3):
        cluster.delete(Pod, f"small-{i}")
        cluster.run()
    assert cluster.metric("scheduler_requeue_checks_total") == 3

    cluster.delete(Pod, "small-3")
    assert cluster.run().pods_on("n") == ["w0"]
    assert cluster.metric("scheduler_schedule_attempts_total") == count + 1
    assert cluster.metric("scheduler_requeue_checks_total") == 5


def test_a_group_splits_when_a_placed_pod_comes_to_tell_its_members_apart():
    cluster = Cluster(node("n"), pod("holder", cpu=4, on="n"), *replicas(3)).run()
    cluster.add(repeller("no-0", "0"), repeller("no-1", "1"))
    cluster.delete(Pod, "holder")
    assert cluster.run().pods_on("n") == ["no-0", "no-1", "w2"]
