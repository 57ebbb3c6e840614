"""The benchmarks of `make bench` and of whole runs, small."""

import sys
from collections import Counter
from itertools import chain, count

import pytest

from benchmarks import compare, measure, whole_runs
from benchmarks.busy_cluster import dump
from benchmarks.planes import fresh_plane, prepare
from benchmarks.workloads import WORKLOADS
from kubesched.sandbox import wait_until
from tests.support.plane import placements, pod


def create(plane, workload):
    for batch in *workload.cluster, *workload.setting, workload.pods:
        plane.client.create_many(batch)


def test_the_ceiling_binds_every_pod_on_a_copy_and_writes_no_event(binaries, tmp_path):
    workload = WORKLOADS["basic"](10)

    with fresh_plane(prepare(workload, tmp_path)) as plane:
        measure.burst(plane, workload, measure.ceiling)

        assert Counter(placements(plane.client).values()) == {f"node-{i}": 1 for i in range(10)}
        assert not plane.client.list("Event", fieldSelector="involvedObject.kind=Pod")


@pytest.mark.parametrize(
    ("bound_during", "lasted"),
    [
        pytest.param(1, False, id="the last bind is only replayed"),
        pytest.param(2, True, id="the watch is back before the last bind"),
    ],
)
def test_a_dropped_watch_is_resumed_and_checked(plane, monkeypatch, bound_during, lasted):
    client = plane.client
    watch, numbers, bound = client.watch, count(1), pod("cart", nodeName="worker")

    def first_ends_at_once(*arguments, **query):
        if (number := next(numbers)) == bound_during:
            client.create(bound)
        return watch(*arguments, **query) if number > 1 else []

    monkeypatch.setattr(client, "watch", first_ends_at_once)
    binds = measure.Binds(client, [bound])

    wait_until(binds.all_seen)
    assert (list(binds.times), binds.drops, binds.lasted) == ([("default", "cart")], 1, lasted)


def test_churn_leaves_the_stuck_pods_pending_and_the_nodes_as_they_were(plane):
    workload = WORKLOADS["churn"](20)
    stuck = {measure.key(p) for p in workload.existing("Pod") if "nodeName" not in p["spec"]}
    create(plane, workload)

    measure.steady_flow(plane, workload, measure.kubesched)

    def pending():
        return set(map(measure.key, plane.client.list("Pod", fieldSelector="spec.nodeName=")))

    wait_until(lambda: pending() == stuck, "only the stuck pods to be pending")
    assert len(plane.client.list("Node")) == len(workload.existing("Node"))


def test_the_burst_onto_the_generated_cluster_fits(tmp_path):
    workload = WORKLOADS["busy"](500)
    # The simulator plays their controllers, which would retire the new replicas.
    scaled = "Deployment", "ReplicaSet"
    objects = [each for each in chain(*workload.cluster) if each["kind"] not in scaled]
    (path := tmp_path / "dump.json").write_text(dump(objects + workload.pods))

    assert whole_runs.simulate(sys.executable, path).summary.scheduled == 500


def test_a_ratio_is_taken_within_the_pairs_in_which_both_ran(capsys):
    runs = {
        measure.upstream: [measure.Burst(100, 0.004, 200e6)],
        measure.kubesched: [measure.Burst(rate, 0.001, 100e6) for rate in (400, 450, 300)],
        measure.ceiling: [measure.Burst(rate) for rate in (500, 500, 600)],
    }

    compare.print_tables(["basic", "mixed"], {"basic": runs})

    assert capsys.readouterr().out.splitlines()[-1] == (
        "| `basic` | 100, 4.0 ms, 200 MB | 400, 1.0 ms, 100 MB | 4.00 | 0.25 | 0.50 "
        "| 500 | 80% (50% to 90%) |"
    )
